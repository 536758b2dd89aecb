"""Forks, checks and merge methods, with the real `gh` against a mock GitHub."""

import os
import shutil
import subprocess
from unittest import mock

import pytest

import obk
from rigs.github import TOKEN, GitHub
from rigs.inside import context_of
from rigs.shop import Shop

GH = shutil.which("gh")
UPSTREAM = "acme/shop"
FORK = "me/shop"
PRICES = {"prices.txt": "2\n"}

pytestmark = pytest.mark.skipif(not GH, reason="gh is not installed")


class HostedShop(Shop):
    """Its origin is on the mock GitHub."""

    def __init__(self, world, github):
        super().__init__(world, "--autonomy", "merge")
        self.github = github
        (world.tools / "gh").unlink()
        github.install(world.tools / "gh", GH)
        github.connect(self.path)
        self.git("remote", "set-url", "origin", github.create(UPSTREAM, self.origin))

    def fork(self):
        self.git("remote", "rename", "origin", "upstream")
        self.git("remote", "add", "origin", self.github.fork(UPSTREAM))
        self.git("fetch", "origin")

    def set_default(self, repo):
        line = [self.world.tools / "gh", "repo", "set-default", repo]
        subprocess.run(line, cwd=self.path, env=self.world.env, check=True)

    def push_upstream(self, files, branch="main", merging="HEAD"):
        """As another person does, so that the checkout knows nothing of it."""
        clone = self.world.folder / "their clone"
        shutil.rmtree(clone, ignore_errors=True)
        self.git("clone", "--branch", branch, self.github.path(UPSTREAM), clone)
        self.world.git("merge", "--no-edit", merging, cwd=clone)
        for name, text in files.items():
            (clone / name).write_text(text)
        for words in (["add", "--all"], ["commit", "--message", "Their change"], ["push"]):
            self.world.git(*words, cwd=clone)
        return self.github.tip(UPSTREAM, branch)

    def hosted(self, repo, branch="main"):
        """The text files of a branch on GitHub."""
        names = self.github.git(repo, "ls-tree", "--name-only", branch).split()
        return {name: self.github.git(repo, "show", f"{branch}:{name}") for name in names if name.endswith(".txt")}

    def waits(self, number, words):
        """Wait until its delivery waits for this, and return its commit. A hold or an end fails at once."""

        def there():
            row = self.row(number)
            assert not (row.hold or row.ended), (row.state, row.why)
            return words in (row.why or "") and row.head

        return self.world.until(there)

    def look(self):
        """Have the first mission ask GitHub now, and not when the clock next would."""
        with mock.patch.dict(os.environ, self.world.env, clear=True), context_of(self.world.bots) as ctx:
            obk.step_mission(ctx, "1")

    def report(self, commit, name, conclusion, log=""):
        self.github.report(commit, name, conclusion, log)
        self.look()

    def told_worker(self, number):
        worker = self.reaches(number, "working")["worker"]
        return "\n".join(self.world.until(lambda: self.world.check(worker)))


@pytest.fixture
def github(tmp_path):
    with GitHub(tmp_path / "github") as github:
        yield github


@pytest.fixture
def shop(github, make_world):
    return HostedShop(make_world(), github)


def require(github, *names):
    github.workflow += names
    github.required_checks.update(names)


def test_from_a_fork_the_pull_request_goes_upstream_with_upstreams_newer_commits(shop, github):
    shop.fork()
    number = shop.start("--mode", "pr")
    theirs = shop.push_upstream({"tea.txt": "tea\n"})
    shop.finish(number, PRICES)
    mission = shop.reaches(number, "done")
    [pull] = github.pulls
    assert (pull.repo, pull.base, pull.head_repo, pull.head) == (UPSTREAM, "main", FORK, mission["branch"])
    assert (pull.url, pull.commit, pull.state, pull.draft) == (mission["url"], mission["head"], "OPEN", True)
    assert shop.hosted(FORK, pull.head) == {"prices.txt": "2", "tea.txt": "tea"}
    assert (github.tip(UPSTREAM, pull.head), github.tip(UPSTREAM, "main")) == (None, theirs)
    assert shop.hosted(FORK) == shop.files("main") == {"prices.txt": "1"}


@pytest.mark.slow
def test_a_fork_that_is_ghs_default_gets_the_pull_request_itself(shop, github):
    shop.fork()
    shop.set_default(FORK)
    theirs = shop.push_upstream({"tea.txt": "tea\n"})
    shop.finish(number := shop.start(), PRICES)
    shop.reaches(number, "done")
    [pull] = github.pulls
    assert (pull.repo, pull.head_repo, pull.state) == (FORK, FORK, "MERGED")
    assert (shop.hosted(FORK), github.tip(UPSTREAM, "main")) == ({"prices.txt": "2"}, theirs)


def test_it_waits_for_required_checks_even_unreported_ones_and_then_merges_by_itself(shop, github):
    require(github, "test")
    github.required_checks.add("deploy")
    shop.finish(number := shop.start(), PRICES)
    head = shop.waits(number, "GitHub's checks: test")
    [pull] = github.pulls
    assert pull.draft
    shop.report(head, "test", "success")
    shop.waits(number, "what is required on GitHub")
    assert (pull.state, shop.hosted(UPSTREAM)) == ("OPEN", {"prices.txt": "1"})

    github.report(head, "deploy", "skipped")
    assert shop.reaches(number, "done")["delivered"] == "merge"
    assert (pull.method, pull.commit, shop.hosted(UPSTREAM)) == ("MERGE", head, {"prices.txt": "2"})
    assert (github.refused, shop.steps(number, "held")) == ([], [])


@pytest.mark.slow
def test_a_failed_check_goes_to_the_worker_with_its_log_and_the_next_round_is_merged(shop, github):
    require(github, "test", "lint")
    shop.finish(number := shop.start(), PRICES)
    first = shop.waits(number, "GitHub's checks")
    shop.report(first, "test", "failure", "expected 3\nbut got 2")
    shop.waits(number, "GitHub's log of test")  # which it gives only when the whole run is over
    shop.report(first, "lint", "success", "all tidy")
    letter = shop.told_worker(number)
    assert "/job/500\nexpected 3\nbut got 2" in letter and "all tidy" not in letter

    # The first commit's failure, which GitHub still shows, must not cost another round.
    github.lags = True
    shop.finish(number, {"prices.txt": "3\n"})
    second = shop.waits(number, "GitHub to show its commit")
    github.lags = False
    [pull] = github.pulls
    assert github.head_of(pull) == second
    github.report(second, "lint", "success")
    shop.report(second, "test", "success")
    assert shop.reaches(number, "done")["round"] == 2
    assert (github.pulls, pull.state, shop.hosted(UPSTREAM)) == ([pull], "MERGED", {"prices.txt": "3"})


@pytest.mark.slow
def test_a_check_that_fails_in_the_last_round_is_a_hold(shop, github):
    require(github, "test")
    shop.finish(number := shop.start("--rounds", "1"), PRICES)
    shop.report(shop.waits(number, "GitHub's checks"), "test", "failure", "expected 3")
    assert "failed in round 1, its last" in shop.reaches(number, "held", "checks")["hold"]["why"]
    assert (github.pulls[0].state, shop.hosted(UPSTREAM)) == ("OPEN", {"prices.txt": "1"})
    shop.act("resume", number)
    assert "expected 3" in shop.told_worker(number)


@pytest.mark.slow
def test_a_check_that_a_person_runs_again_ends_that_hold_without_a_round(shop, github):
    require(github, "test")
    shop.finish(number := shop.start("--rounds", "1"), PRICES)
    head = shop.waits(number, "GitHub's checks")
    shop.report(head, "test", "cancelled")
    shop.reaches(number, "held", "checks")
    github.report(head, "test", "success")
    mission = shop.act("resume", number)["mission"]
    assert (mission["state"], mission["round"], github.pulls[0].state) == ("done", 1, "MERGED")


@pytest.mark.slow
def test_commits_that_others_add_to_the_pull_request_are_gated_and_reviewed_before_they_are_merged(shop, github):
    require(github, "test")
    shop.finish(number := shop.start("--rounds", "2"), PRICES)
    shop.waits(number, "GitHub's checks")
    [pull] = github.pulls
    # As by "Update branch", and then a suggestion that breaks the tests.
    shop.push_upstream({"tea.txt": "tea\n"})
    shop.push_upstream({"note.txt": "broken\n"}, pull.head, merging="origin/main")
    shop.look()
    assert "obk's merge of your work with newer commits" in shop.told_worker(number)

    # And a formatter's, while the worker has the turn.
    shop.push_upstream({"style.txt": "tidy\n"}, pull.head)
    shop.finish(number, {"note.txt": "whole\n"})
    shop.world.until(lambda: len(shop.steps(number, "updated")) == 2)
    shop.reaches(number, "review")
    assert "tea.txt" not in shop.act("show", number, "--diff")["diff"]
    shop.review(number)
    shop.report(shop.waits(number, "GitHub's checks"), "test", "success")
    assert shop.reaches(number, "done")["round"] == 2
    assert shop.hosted(UPSTREAM) == {"prices.txt": "2", "tea.txt": "tea", "note.txt": "whole", "style.txt": "tidy"}


@pytest.mark.slow
def test_an_amended_commit_does_not_pass_on_what_github_still_shows_of_the_one_before(shop, github):
    require(github, "test")
    shop.finish(number := shop.start("--mode", "pr"), PRICES)
    shop.report(shop.waits(number, "GitHub's checks"), "test", "failure")
    shop.reaches(number, "working")
    github.lags = True
    shop.world.git("reset", "--soft", "HEAD~", cwd=shop.folder(number))
    shop.finish(number, {"prices.txt": "3\n"})
    shop.waits(number, "GitHub to show its commit")


@pytest.mark.slow
def test_a_check_that_fails_before_the_required_one_has_begun_costs_no_round(shop, github):
    github.workflow = ["spelling", "test"]
    github.required_checks = {"all-green"}
    shop.finish(number := shop.start(), PRICES)
    head = shop.waits(number, "GitHub's checks")
    shop.report(head, "spelling", "failure")
    assert shop.row(number).why == "it waits for GitHub's checks: test"
    github.report(head, "all-green", "success")
    shop.report(head, "test", "success")
    assert shop.reaches(number, "done")["round"] == 1


@pytest.mark.slow
def test_a_workflow_that_skips_drafts_has_time_to_begin_before_the_merge(shop, github):
    require(github, "test")
    shop.finish(number := shop.start(), PRICES | {".github/workflows/test.yml": "on: pull_request\n"})
    head = shop.waits(number, "GitHub's checks: test")
    github.report(head, "test", "skipped")
    shop.world.pass_time(awake=obk.CHECKS_START_SECONDS)
    [pull] = github.pulls
    shop.world.until(lambda: not pull.draft)
    shop.waits(number, "checks to begin")
    shop.report(head, "test", "success")
    assert shop.reaches(number, "done")["delivered"] == "merge"


@pytest.mark.slow
def test_a_default_of_ghs_that_is_no_remote_is_a_hold_that_names_the_mend(shop, github):
    shop.fork()
    address = shop.git("remote", "get-url", "upstream")
    shop.git("remote", "remove", "upstream")
    shop.set_default(UPSTREAM)
    shop.finish(number := shop.start("--mode", "pr"), PRICES)
    assert "git remote add upstream" in shop.reaches(number, "held", "delivery")["hold"]["why"]
    shop.git("remote", "add", "upstream", address)
    assert shop.act("resume", number)["mission"]["state"] == "done"
    assert [(pull.repo, pull.head_repo) for pull in github.pulls] == [(UPSTREAM, FORK)]


@pytest.mark.slow
def test_an_optional_check_that_fails_does_not_stop_a_merge_where_only_squashing_is_allowed(shop, github):
    require(github, "test")
    github.methods = {"SQUASH"}
    before = github.tip(UPSTREAM, "main")
    shop.finish(number := shop.start(), PRICES)
    head = shop.waits(number, "GitHub's checks")
    github.report(head, "spelling", "failure")
    shop.report(head, "test", "success")
    assert (shop.reaches(number, "done")["round"], github.pulls[0].method, github.refused) == (1, "SQUASH", [])
    assert (github.git(UPSTREAM, "rev-parse", "main^@"), shop.hosted(UPSTREAM)) == (before, {"prices.txt": "2"})


@pytest.mark.slow
def test_a_squashed_predecessor_that_was_reverted_does_not_come_back(shop, github):
    github.methods = {"SQUASH"}
    first = shop.start()
    second = shop.start("--after", first, text="Stock jam.")
    shop.finish(first, PRICES)
    assert shop.reaches(first, "done")["landed"] == github.tip(UPSTREAM, "main")
    shop.push_upstream({"prices.txt": "1\n"})
    shop.finish(second, {"jam.txt": "jam\n"})
    shop.reaches(second, "done")
    assert shop.hosted(UPSTREAM) == {"prices.txt": "1", "jam.txt": "jam"}


@pytest.mark.slow
def test_a_mission_whose_pull_request_a_person_has_squashed_is_not_reopened(shop, github):
    shop.finish(number := shop.start("--mode", "pr"), PRICES)
    shop.reaches(number, "done")
    github.merge(github.pulls[0], "SQUASH")
    assert "is merged; start a new mission" in shop.refusal("resume", number, "--text", "Add jam.")


@pytest.mark.slow
def test_a_repository_that_asks_for_a_squash_gets_one_where_a_merge_commit_is_allowed(shop, github):
    shop.world.obk("repo", "add", "shop", "--squash")
    shop.finish(number := shop.start(), PRICES)
    shop.reaches(number, "done")
    assert (github.pulls[0].method, shop.hosted(UPSTREAM)) == ("SQUASH", {"prices.txt": "2"})


@pytest.mark.slow
def test_a_target_that_moves_while_checks_run_is_brought_in_gated_and_pushed(shop, github):
    require(github, "test")
    shop.finish(number := shop.start(), PRICES)
    first = shop.waits(number, "GitHub's checks")
    theirs = shop.push_upstream({"tea.txt": "tea\n"})
    shop.report(first, "test", "success")
    [pull] = github.pulls
    shop.world.until(lambda: pull.commit != first)
    second = shop.waits(number, "GitHub's checks")
    assert (pull.commit, github.tip(UPSTREAM, "main")) == (second, theirs)
    shop.report(second, "test", "success")
    assert shop.reaches(number, "done")["round"] == 1
    steps = [step["step"] for step in shop.steps(number, "gate", "review", "updated")]
    assert steps == ["gate", "review", "updated", "gate"]
    assert github.git(UPSTREAM, "rev-parse", "main^{tree}") == shop.git("rev-parse", f"{second}^{{tree}}")
    assert shop.hosted(UPSTREAM) == {"prices.txt": "2", "tea.txt": "tea"}


@pytest.mark.slow
def test_it_waits_for_a_review_through_an_outage_and_for_the_merge_queue_until_its_time_is_up(shop, github):
    github.requires_review = True
    github.has_merge_queue = True
    shop.finish(number := shop.start(), PRICES)
    shop.waits(number, "an approving review")
    github.sign_in("expired")
    shop.look()
    shop.waits(number, "an approving review")
    github.sign_in(TOKEN)
    [pull] = github.pulls
    pull.review = "APPROVED"
    shop.look()
    shop.waits(number, "merge queue")
    shop.world.pass_time(awake=3 * 3600)
    assert "still waits in GitHub's merge queue" in shop.reaches(number, "held", "delivery")["hold"]["why"]
    github.run_queue()
    assert shop.act("resume", number)["mission"]["delivered"] == "merge"
    assert shop.hosted(UPSTREAM) == {"prices.txt": "2"}
