"""A target that moves, landing on it, and reopening a mission that is done."""

import subprocess

import pytest

from rigs.shop import STALL, Crew, Shop, write
from rigs.world import FATHER

TEA = {"tea.txt": "tea\n"}


@pytest.fixture
def shop(make_world):
    return Shop(make_world())


def finished(shop, files, *flags, **how):
    shop.finish(number := shop.start(*flags, **how), files)
    return shop.reaches(number, "done")


def test_newer_commits_are_gated_with_the_work_and_a_clean_merge_keeps_the_verdict(shop):
    shop.submit(number := shop.start(), TEA)
    shop.reaches(number, "review")
    shop.commit({"jam.txt": "jam\n"})
    shop.review(number, "--approve", "--text", "The tea is fresh.")
    mission = shop.reaches(number, "done")
    assert (mission["round"], mission["base"], mission["salvage"]) == (1, shop.git("rev-parse", "main"), None)
    assert shop.files(mission["branch"]) == {"prices.txt": "1", "tea.txt": "tea", "jam.txt": "jam"}
    steps = shop.steps(number, "gate", "review", "updated")
    assert [step["step"] for step in steps] == ["gate", "review", "updated", "gate"]
    assert steps[-1]["commit"] == shop.git("rev-parse", mission["branch"])
    [letter] = shop.world.check("@owner")
    for words in ("tea.txt | 1 +", "> The tea is fresh.", f"passed on {mission['head'][:8]}", "obk mission land 1"):
        assert words in letter
    assert "jam.txt" not in letter


def test_a_conflict_goes_to_the_worker_and_its_resolution_to_the_reviewer(shop):
    shop.submit(number := shop.start("--rounds", "1"), {"prices.txt": "2\n"})
    shop.reaches(number, "review")
    shop.commit({"prices.txt": "3\n", "jam.txt": "jam\n"})
    write(folder := shop.folder(number), {"prices.txt": "late\n", "kept.log": "ignored"})
    shop.review(number)
    mission = shop.reaches(number, "working")
    assert (mission["verdict"], shop.files(mission["salvage"])["prices.txt"]) == (None, "late")
    assert "conflicts in prices.txt" in shop.world.check("dev/worker-1")[-1]
    assert ((folder / "kept.log").exists(), shop.world.git("status", "--porcelain", cwd=folder)) == (True, "")
    assert "conflict markers" in shop.refusal("submit", number)
    assert shop.submit(number, {"prices.txt": "5\n"})["files"] == ["M prices.txt"]
    shop.review(number)
    assert shop.files(shop.reaches(number, "done")["branch"]) == {"prices.txt": "5", "jam.txt": "jam"}


def test_work_on_an_older_commit_gets_no_newer_ones_until_it_lands(shop):
    shop.git("tag", "v1")
    shop.commit({"jam.txt": "jam\n"})
    assert shop.files(finished(shop, TEA, "--base", "v1")["branch"]) == {"prices.txt": "1", "tea.txt": "tea"}
    shop.git("switch", "--quiet", shop.mission(1)["branch"])
    assert "is checked out in" in shop.act("land", 1, status=1)["mission"]["hold"]["why"]
    shop.git("switch", "--quiet", "--detach")
    shop.act("resume", 1)
    assert shop.reaches(1, "done")["landed"] == shop.history()[0]
    assert shop.files("main") == {"prices.txt": "1", "tea.txt": "tea", "jam.txt": "jam"}


def test_the_owners_land_is_a_yes_and_anyone_elses_waits_for_one(shop):
    before = shop.history()
    assert "only reviewed work" in shop.refusal("land", number := shop.start())
    shop.finish(number, TEA)
    head = shop.reaches(number, "done")["head"]
    hold = shop.act("land", number, by=FATHER)["mission"]["hold"]
    assert (hold["why"], shop.history()) == ("merging it needs approval: the autonomy of shop is branch", before)
    assert f"landed on main as {head[:8]}" in shop.world.run("mission", "land", number).stdout
    assert (shop.history(), (shop.path / "tea.txt").exists()) == ([head, *before], True)
    assert (shop.git("status", "--porcelain"), shop.git("rev-parse", "origin/main")) == ("", before[0])
    for verb in (["land"], ["resume", "--text", "More."]):
        assert "landed on main" in shop.refusal(verb[0], number, *verb[1:])


def test_landing_asks_before_it_brings_along_other_work_or_a_failed_gate(shop):
    finished(shop, TEA)
    finished(shop, {"jam.txt": "jam\n"}, "--after", "1", text="Add jam.")
    assert "bring along 1 commit that main lacks" in shop.act("land", 2)["mission"]["hold"]["why"]
    shop.commit({"old.txt": "broken\n"})
    shop.act("approve", 2)
    assert "its gate failed" in shop.reaches(2, "held", "approval")["hold"]["why"]
    assert "tea.txt" not in shop.files("main")
    landed = shop.act("approve", 2)["mission"]["landed"]
    assert "start a new one" in shop.refusal("resume", 1, "--text", "More.")
    assert (shop.act("land", 1)["mission"]["delivered"], shop.history()[0]) == ("merge", landed)


def test_landing_never_writes_over_uncommitted_work_and_keeps_the_rest(shop):
    finished(shop, {"prices.txt": "2\n", "tea.txt": "tea\n", ".gitignore": "", "a.log": "theirs"})
    before = shop.history()
    for name in ("prices.txt", "tea.txt", "a.log"):  # edited, untracked and ignored
        write(shop.path, {name: "mine\n"})
        why = shop.act("land", 1, status=1)["mission"]["hold"]["why"]
        assert f"write over uncommitted work in {name}" in why
        assert ((shop.path / name).read_text(), shop.history()) == ("mine\n", before)
        shop.git("stash", "--all")
    with pytest.raises(subprocess.CalledProcessError):
        shop.git("rebase", "--root", "--exec", "false")
    assert "being rebased" in shop.act("resume", 1, status=1)["mission"]["hold"]["why"]
    shop.git("rebase", "--abort")

    shop.git("config", "merge.autoStash", "true")
    write(shop.path, {"staged.txt": "mine\n", "check.sh": "mine\n", "new.txt": "mine\n"})
    shop.git("add", "staged.txt")
    status = shop.git("status", "--porcelain")
    assert shop.act("resume", 1)["mission"]["state"] == "done"
    assert (shop.git("status", "--porcelain"), (shop.path / "prices.txt").read_text()) == (status, "2\n")


@pytest.mark.parametrize(("flag", "commits"), [("--squash", 1), ("--no-squash", 3)])
def test_mode_merge_lands_where_there_is_no_remote_and_a_squash_leaves_no_failed_round(make_world, flag, commits):
    shop = Shop(make_world(), "--autonomy", "merge", flag).without_remote()
    [base] = shop.history()
    started = shop.act("start", "--bot", "dev", "--text", f"Add tea.{STALL}")
    shop.start("--after", "1", text="More tea.")
    write(shop.folder(1), {"tea.txt": "broken\n"})
    shop.act("submit", 1, "--text", "Stock tea\n\nIt sells.")
    shop.finish(1, TEA)
    mission = shop.reaches(1, "done")
    assert (started["found"], shop.history()) == ([], [mission["landed"], base])
    assert shop.git("log", "-1", "--format=%T %B") == (
        f"{shop.git('rev-parse', mission['head'] + '^{tree}')} Stock tea\n\nIt sells.\n\nMission: 1"
    )
    assert shop.git("rev-list", "--count", f"{base}..main") == str(commits)
    shop.finish(2, {"tea.txt": "more tea\n"})
    assert shop.reaches(2, "done")["landed"] == shop.history()[0]
    assert (len(shop.history()), shop.files("main")["tea.txt"]) == (3, "more tea")


@pytest.mark.slow
def test_five_missions_that_finish_at_once_leave_a_target_that_passes_at_every_commit(make_world):
    shop = Shop(world := make_world(), "--autonomy", "merge").without_remote()
    shop.commit({"check.sh": "test ! -e tea.txt || test ! -e milk.txt\n"})
    before = shop.history()
    work = [{"prices.txt": "2\n"}, {"prices.txt": "3\n"}, TEA, {"milk.txt": "milk\n"}, {"jam.txt": "jam\n"}]
    numbers = [shop.start("--rounds", "1", text=f"Add {files}.") for files in work]
    for number, files in zip(numbers, work, strict=True):
        shop.submit(number, files)
    for number in numbers:
        assert shop.reaches(number, "review")["gate"] == "passed"
    for review in [world.start("mission", "review", number, "--approve") for number in numbers]:
        assert review.communicate()[1] == ""

    def settled():
        rows = [shop.row(number) for number in numbers]
        return all(row.ended or row.hold or (row.stage == "working" and row.token) for row in rows) and rows

    rows = world.until(settled, timeout=180)
    states = [(row.state, row.hold) for row in rows]
    assert sorted(states[:2]) == [("done", None), ("working", None)]
    assert (sorted(states[2:4]), states[4]) == ([("done", None), ("held", "gate")], ("done", None))
    [resolving] = [row.id for row in rows if row.state == "working"]
    shop.finish(resolving, {"prices.txt": "5\n"})
    shop.reaches(resolving, "done")

    landed = shop.history()[: -len(before)]
    passed = [step["commit"] for each in numbers for step in shop.steps(each, "gate") if "gate passed" in step["says"]]
    trees = shop.git("rev-parse", *(f"{commit}^{{tree}}" for commit in passed)).split()
    assert (len(landed), shop.files("main")["prices.txt"]) == (4, "5")
    for commit in landed:
        shop.git("switch", "--quiet", "--detach", commit)
        assert subprocess.run(["sh", "check.sh"], cwd=shop.path).returncode == 0
        assert shop.git("rev-parse", "HEAD^{tree}") in trees


@pytest.mark.real
@pytest.mark.parametrize("harness", ["claude", "codex", "pi"])
@pytest.mark.thorough("claude", "pi")
def test_a_finished_mission_is_reopened_with_its_workers_conversation(make_world, harness):
    shop = Shop(world := make_world(real=True), harness=harness)
    world.obk("bot", "create", "--name", "judge", "--harness", "pi", "--charter", "Reads with care.")
    submit, approve = "obk mission submit {id}", "obk mission review {id} --approve"
    world.model.script = Crew(
        worker_1=[[f"echo {word} > tea.txt", submit] for word in ("green", "black")], reviewer_1=[[approve], [approve]]
    )
    shop.act("start", "--bot", "dev", "--reviewer", "judge", "--text", "Stock tea.")
    branch = shop.reaches(1, "done")["branch"]
    assert "say with --text" in shop.refusal("resume", 1)
    shop.act("resume", 1, "--text", "Make it black.")
    assert "echo green" in world.model.wait_for("Make it black.").text
    mission = shop.reaches(1, "done")
    assert (mission["branch"], mission["round"], shop.files(branch)["tea.txt"]) == (branch, 2, "black")
    review = world.model.wait_for("You are the reviewer")
    assert (review.harness, "Reads with care." in review.text, mission["reviewer"]) == ("pi", True, "judge/reviewer-1")
    assert (list(world.sessions()), world.hook_errors()) == ([FATHER], "")


@pytest.mark.slow
def test_the_yes_of_a_land_covers_neither_a_commit_that_was_dropped_since_nor_a_pull_request(shop):
    shop.commit({"oops.txt": "a password\n"})
    number = finished(shop, {"prices.txt": "2\n"})["id"]
    write(shop.path, {"prices.txt": "mine\n"})
    shop.act("land", number, status=1)
    shop.git("reset", "--hard", "HEAD~")
    assert "bring along 1 commit" in shop.act("resume", number)["mission"]["hold"]["why"]
    write(shop.path, {"prices.txt": "mine\n"})
    shop.act("approve", number, status=1)
    assert shop.act("resume", number, "--mode", "pr", by=FATHER)["mission"]["hold"]["kind"] == "approval"
    assert (shop.pulls(), shop.files("main")) == ([], {"prices.txt": "1"})


@pytest.mark.slow
def test_a_chain_that_lands_squashed_asks_nothing_and_brings_back_nothing_that_was_removed(shop):
    shop.change("--squash")
    shop.submit(shop.start(), {"tea.txt": "broken\n"})
    shop.finish(1, TEA)
    shop.reaches(1, "done")
    finished(shop, {"jam.txt": "jam\n"}, "--after", "1", text="Stock jam.", by=FATHER)
    shop.act("land", 1)
    shop.git("rm", "tea.txt")
    shop.commit({})
    shop.act("land", 2)
    assert (shop.reaches(2, "done")["delivered"], shop.files("main")) == (
        "merge",
        {"prices.txt": "1", "jam.txt": "jam"},
    )
    assert shop.mission(2)["starter"] == "@owner"


@pytest.mark.slow
def test_a_mission_after_one_on_an_older_commit_stays_there_too(shop):
    shop.commit({"new.txt": "new\n"})
    finished(shop, TEA, "--base", "main~")
    second = finished(shop, {"jam.txt": "jam\n"}, "--after", "1", text="Stock jam.")
    assert list(shop.files(second["branch"])) == ["jam.txt", "prices.txt", "tea.txt"]


@pytest.mark.slow
def test_a_worktree_stays_only_for_an_edited_submodule_and_takes_the_users_commits_when_reopened(shop):
    allowed = ("-c", "protocol.file.allow=always")
    shop.git(*allowed, "submodule", "add", shop.origin, "lib")
    shop.commit({})
    shop.change("--setup", f"git {' '.join(allowed)} submodule update --init; sleep .1")
    assert not shop.folder(finished(shop, TEA)["id"]).exists()

    mission = finished(shop, TEA | {"lib/prices.txt": "2\n"}, text="Stock tea.")
    assert (shop.folder(2) / "lib/prices.txt").read_text() == "2\n"
    shop.git("switch", mission["branch"])
    shop.commit({"tea.txt": "my tea\n"})
    shop.git("switch", "main")
    shop.act("resume", 2, "--text", "Add jam.")
    head = shop.submit(2, {"jam.txt": "jam\n"})["mission"]["head"]
    assert shop.files(head) == {"prices.txt": "1", "tea.txt": "my tea", "jam.txt": "jam"}


@pytest.mark.slow
def test_landing_keeps_to_a_sparse_checkout_whose_git_folder_is_elsewhere(shop):
    shop.commit({"front/tea.txt": "1\n", "back/jam.txt": "1\n"})
    shop.git("init", "--separate-git-dir", shop.world.folder / "apart.git")
    shop.git("sparse-checkout", "set", "front")
    shop.act("land", finished(shop, {"front/tea.txt": "2\n", "back/jam.txt": "2\n"})["id"])
    assert ((shop.path / "front/tea.txt").read_text(), (shop.path / "back").exists()) == ("2\n", False)
    assert shop.git("show", "main:back/jam.txt") == "2"


@pytest.mark.slow
def test_a_conflict_at_landing_is_a_hold_if_the_bot_has_been_retired(shop):
    number = finished(shop, {"prices.txt": "2\n"})["id"]
    shop.world.obk("retire", "--bot", "dev")
    shop.commit({"prices.txt": "3\n"})
    assert "there is no bot dev" in shop.act("land", number, status=1)["mission"]["hold"]["why"]


def test_a_conflict_at_landing_brings_back_a_worker_that_the_book_has_archived(shop):
    world = shop.world
    shop.reaches(number := shop.start(), "working")
    conversation = world.until(lambda: world.entry("dev/worker-1").get("session"))
    shop.finish(number, {"prices.txt": "2\n"})
    shop.git("branch", "--delete", "--force", shop.reaches(number, "done")["branch"])
    world.append("bots/dev/sessions.yaml", "".join(f"  - {{name: old-{each}}}\n" for each in range(20)))
    world.add("dev/spare")
    world.obk("retire", "--bot", "dev", "--session", "spare")
    assert conversation not in world.read("bots/dev/sessions.yaml")

    shop.commit({"prices.txt": "3\n"})
    assert shop.act("land", number)["mission"]["state"] == "working"
    assert world.session("dev/worker-1")["conversation"] == conversation
    shop.finish(number, {"prices.txt": "5\n"})
    shop.reaches(number, "held", "approval")
    assert (shop.act("approve", number)["mission"]["state"], shop.files("main")) == ("done", {"prices.txt": "5"})
