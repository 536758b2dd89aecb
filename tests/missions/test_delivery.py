"""How far a mission's work goes: a branch, a draft pull request, or a merge."""

import json
import re
import subprocess

import pytest

from rigs import gh
from rigs.shop import STALL, Shop

PRICES = {"prices.txt": "2\n"}


def on_origin(shop, branch="main"):
    return shop.git("--git-dir", shop.origin, "show", f"{branch}:prices.txt")


@pytest.mark.real
@pytest.mark.parametrize("command", gh.FLAGS)
def test_the_fake_gh_has_only_flags_and_fields_of_the_real_one(tmp_path, command):
    def run(*words):
        variables = [
            "env",
            f"GH_CONFIG_DIR={tmp_path}",
            f"HOME={tmp_path}",
            "GH_NO_UPDATE_NOTIFIER=1",
            "DO_NOT_TRACK=1",
        ]
        return subprocess.check_output([*variables, "gh", *command.split(), *words], text=True)

    usage = run("--help")
    listed = re.findall(r"(?m)^ +(?:-\w, )?--([a-z-]+)( \S+)?  ", usage)
    assert set(gh.FLAGS[command].split()) <= {name + "=" * bool(value) for name, value in listed}
    assert ("<url>" in usage.partition("USAGE")[2].split("\n")[1]) == (command in gh.TAKE_URL)
    fields = re.findall(r"\w+", usage.partition("JSON FIELDS")[2].partition("EXAMPLES")[0])
    assert set(gh.FIELDS.get(command, "").split()) <= set(fields)
    assert command != "pr list" or "|merged|all}" in usage


def test_within_its_autonomy_a_draft_is_opened_made_ready_and_merged(make_world):
    shop = Shop(make_world(), "--autonomy", "merge")
    stranger = {"head": "obk/1-repo-touch-never-shop", "state": "OPEN", "isCrossRepository": True, "isDraft": False}
    stranger["headRepositoryOwner"] = {"login": "stranger"}
    (shop.world.folder / "pulls.json").write_text(json.dumps([stranger | {"url": "theirs", "headRefOid": "0"}]))
    title = "--repo=x $(touch never) `shop`"
    number = shop.act("start", "--bot", "dev", f"--text={title}\n\n@@stall@@")["missions"][0]["id"]
    shop.finish(number, PRICES)
    mission, (theirs, pull) = shop.reaches(number, "done"), shop.pulls()
    assert (pull["state"], pull["url"], pull["title"], on_origin(shop)) == ("MERGED", mission["url"], title, "2")
    assert (theirs["head"], theirs["state"], shop.files("main")) == (mission["branch"], "OPEN", {"prices.txt": "1"})
    assert "the gate passed" in pull["body"] and "dev/reviewer-1 approved" in pull["body"]
    assert [step["authority"] for step in shop.steps(number, "delivered")[1:]] == ["the autonomy of shop"] * 2


def test_beyond_its_autonomy_it_waits_for_a_yes_which_is_for_one_commit(make_world):
    shop = Shop(make_world())
    shop.finish(number := shop.start("--mode", "pr"), PRICES)
    mission = shop.reaches(number, "held", "approval")
    assert "the autonomy of shop is branch" in mission["hold"]["why"]
    assert (shop.pulls(), shop.git("ls-remote", "origin", mission["branch"])) == ([], "")
    assert "owner's approval" in shop.refusal("resume", number)
    assert "can only lower" in shop.refusal("resume", number, "--mode", "merge")

    (shop.world.folder / "signed-out").touch()
    assert "gh auth login" in shop.act("approve", number, status=1)["mission"]["hold"]["why"]
    (shop.world.folder / "signed-out").unlink()
    (shop.folder(number) / "prices.txt").write_text("3\n")
    shop.world.git("commit", "--all", "--message", "Slip one in", cwd=shop.folder(number))
    shop.act("resume", number)
    shop.review(number)
    assert (shop.reaches(number, "held", "approval")["approver"], shop.pulls()) == (None, [])
    mission = shop.act("approve", number)["mission"]
    [pull] = shop.pulls()
    assert (mission["state"], pull["isDraft"], pull["base"], on_origin(shop, pull["head"])) == (
        "done",
        True,
        "main",
        "3",
    )
    assert shop.steps(number, "delivered")[-1]["authority"] == "the yes of @owner"


@pytest.mark.slow
def test_work_on_a_base_that_fails_too_is_reviewed_but_never_merged_without_a_person(make_world):
    shop = Shop(make_world(), "--autonomy", "merge")
    shop.commit({"old.txt": "broken\n"})
    shop.git("push", "origin", "main")
    shop.finish(number := shop.start(), PRICES)
    mission = shop.reaches(number, "held", "approval")
    assert (mission["gate"], mission["hold"]["why"]) == ("base-fails", "merging it needs approval: its gate failed")
    assert ([pull["isDraft"] for pull in shop.pulls()], on_origin(shop)) == ([True], "1")
    assert "fails too" in shop.pulls()[0]["body"]
    (shop.world.folder / "merge-queue").touch()
    assert "merge queue" in shop.act("approve", number)["mission"]["waits"]
    (shop.world.folder / "merge-queue").unlink()
    assert (shop.act("resume", number)["mission"]["delivered"], on_origin(shop)) == ("merge", "2")


@pytest.mark.slow
def test_in_mode_pr_a_failed_check_goes_back_to_the_worker(make_world):
    shop = Shop(make_world(), "--autonomy", "pr")
    (shop.world.folder / "failed-check").write_text("expected 3\n")
    shop.finish(number := shop.start(), PRICES)
    shop.world.until(lambda: any("\nexpected 3" in letter for letter in shop.world.check("dev/worker-1")))
    (shop.world.folder / "failed-check").unlink()
    shop.finish(number, {"prices.txt": "3\n"})
    mission = shop.reaches(number, "done")
    assert (mission["round"], len(shop.pulls()), on_origin(shop, mission["branch"])) == (2, 1, "3")


def test_commits_that_were_never_pushed_are_not_published_unasked_and_a_missing_gh_is_a_hold(make_world):
    shop = Shop(make_world(), "--autonomy", "pr")
    shop.commit({"secret.txt": "mine\n"})
    shop.git("config", "user.name", "The Owner")
    shop.git("config", "user.email", "owner@example.com")
    # On PATH, since this computer may have a real one.
    shop.world.env["PATH"] = str(shop.world.without("gh"))
    for name in ("sleep", "sh", "grep"):
        (shop.world.without("gh") / name).symlink_to(subprocess.getoutput(f"which {name}"))
    shop.finish(number := shop.start(), PRICES)
    assert "`gh`, GitHub's command, is not on PATH" in shop.reaches(number, "held", "delivery")["hold"]["why"]
    shop.world.env["PATH"] = f"{shop.world.tools}:/usr/bin:/bin"
    assert "1 commit that origin/main lacks" in shop.act("resume", number)["mission"]["hold"]["why"]
    mission = shop.act("resume", number, "--mode", "branch")["mission"]
    assert (mission["state"], shop.pulls(), shop.git("ls-remote", "origin", mission["branch"])) == ("done", [], "")
    assert shop.git("log", "-1", "--format=%an: %s", mission["branch"]) == "The Owner: Raise the prices in the shop."


@pytest.mark.slow
def test_no_commit_comes_along_from_a_predecessors_other_target_or_a_branch_that_the_worker_merged(make_world):
    shop = Shop(make_world(), "--autonomy", "merge")
    shop.git("switch", "--create", "next")
    shop.commit({"next.txt": "next\n"})
    assert "origin seems to lack the branch next" in str(shop.act("start", "--bot=dev", f"--text=shop{STALL}")["found"])
    shop.git("push", "origin", "next")
    shop.finish(1, PRICES)
    assert shop.reaches(1, "done")["delivered"] == "merge"
    shop.git("switch", "main")
    shop.finish(shop.start("--after", "1", "--base", "main"), {"tea.txt": "tea"})
    assert "2 commits that origin/main lacks" in shop.reaches(2, "held", "approval")["hold"]["why"]

    folder = shop.folder(shop.start(text="Stock the shop."))
    shop.commit({"secret.txt": "mine\n"})
    shop.world.git("merge", "main", cwd=folder)
    shop.finish(3, {"jam.txt": "jam"})
    assert "1 commit that origin/main lacks" in shop.reaches(3, "held", "approval")["hold"]["why"]


def test_work_goes_back_from_delivery_is_pushed_again_amended_and_can_be_merged_by_a_person(make_world):
    shop = Shop(make_world(), "--autonomy", "pr")
    shop.finish(number := shop.start("--mode", "merge", "--rounds", "1"), PRICES)
    shop.reaches(number, "held", "approval")
    assert "owner's approval" in shop.refusal("resume", number, "--mode", "merge")
    assert shop.act("resume", number, "--text", "Make it three.")["mission"]["state"] == "working"
    shop.world.git("reset", "--soft", "HEAD~", cwd=shop.folder(number))
    shop.finish(number, {"prices.txt": "3\n"})
    assert on_origin(shop, shop.reaches(number, "held", "approval")["branch"]) == "3"
    [pull] = shop.pulls()
    (shop.world.folder / "pulls.json").write_text(json.dumps([pull | {"state": "MERGED", "headRefOid": "updated"}]))
    assert shop.act("approve", number)["mission"]["delivered"] == "merge"
