"""A mission's way from its instruction to its branch: the worktree, the gate, the review and the holds."""

import os
import shutil

import pytest

import obk
from rigs.inside import state_of
from rigs.scenes import DEV
from rigs.shop import STALL, VERIFY, Crew, Shop, write
from rigs.world import FATHER

SUBMIT, APPROVE = "obk mission submit {id}", "obk mission review {id} --approve"


@pytest.fixture
def shop(make_world):
    return Shop(make_world())


def checkout(shop):
    """All that a user would notice in their own checkout."""
    files = {path: path.read_bytes() for path in [*shop.path.glob("*.*"), shop.path / ".git/index"] if path.is_file()}
    return files, shop.git("symbolic-ref", "HEAD"), shop.git("rev-parse", "HEAD")


@pytest.mark.real
def test_a_codex_worker_passes_the_gate_at_its_second_try_and_a_claude_reviewer_at_its_third(make_world):
    world = make_world(real=True)
    shop = Shop(world, harness="codex")
    world.add(DEV, "codex")
    world.approval(DEV, "ask")
    world.obk("role", "add", "--bot", "dev", "--name", "reviewer", "--option", "usual", "--harness", "claude")
    world.obk("permission", "allow", "--bot", "dev", "--harness", "claude")
    world.model.script = Crew(
        worker_1=[[f"echo {word} > {{dir}}/prices.txt", SUBMIT] for word in ("broken", "2", "3")],
        reviewer_1=[["obk mission show {id} --diff", "obk mission review {id} --changes 'Make it three.'"], [APPROVE]],
    )
    write(shop.path, {"prices.txt": "the user's own edit\n"})
    before, settings = checkout(shop), world.read("bots/dev/bot.yaml")
    shop.act("start", "--bot", "dev", "--text", "Raise the prices in the shop.")
    world.until(lambda: shop.mission(1)["state"] in ("done", "held"), timeout=180)

    mission, steps = shop.mission(1), shop.steps(1, "gate", "base", "review", "held", "reminded")
    assert [(step["step"], step["says"].split()[2]) for step in steps if step["step"] != "review"] == [
        ("gate", "failed"),
        ("base", mission["base"][:8]),
        ("gate", "passed"),
        ("gate", "passed"),
    ]
    assert [step["says"].split()[1] for step in steps if step["step"] == "review"] == ["asks", "approved"]
    assert (steps[-1]["commit"], mission["round"]) == (shop.git("rev-parse", mission["branch"]), 3)
    assert (shop.files(mission["branch"]), checkout(shop)) == ({"prices.txt": "3"}, before)
    shown = world.run("mission", "show", "1").stdout
    assert "exited with status 3" in shown and "> ./prices.txt:1:broken" in shown and "> Make it three." in shown
    harnesses = [world.model.wait_for(text).harness for text in ("prices.txt:1:broken", "> +2", "> Make it three.")]
    assert harnesses == ["codex", "claude", "codex"]

    # At approval `ask`, a question would be in the news.
    with state_of(world.bots) as state:
        assert obk.EVENTS.select(state, "kind = 'attention' AND facts LIKE '%tool%'") == []
    log = [each["detail"] for each in world.obk("log", "--verify")["events"]]
    assert (log.count("approval ask"), sum("(authority: " in each for each in log)) == (5, len(shop.steps(1)))
    [letter] = world.check("@owner")
    assert f"is on the branch {mission['branch']}" in letter and "dev/reviewer-1 approved" in letter
    world.until(lambda: not world.host.titles() and not world.own_processes())
    assert (world.read("bots/dev/bot.yaml"), os.listdir(world.bots / "bots/dev/work")) == (settings, [])
    assert (len(shop.git("worktree", "list").splitlines()), world.hook_errors()) == (1, "")


def test_two_missions_run_at_once_and_a_role_at_its_cap_makes_one_wait(make_world):
    shop = Shop(make_world("orca"))
    shop.world.obk("role", "add", "--bot", "dev", "--name", "reviewer", "--cap", "1")
    # Each gate passes only while the other runs too.
    meet = shop.world.folder / "met"
    shop.world.obk(
        "repo", "add", "shop", "--verify", f"echo >> {meet}; until [ $(wc -l < {meet}) = 2 ]; do sleep .1; done"
    )
    numbers = [shop.start(text=f"Stock the shop with {what}.") for what in ("tea", "jam")]
    for number in numbers:
        shop.submit(number, {f"{number}.txt": number})
    waiting = shop.world.until(lambda: [each for each in numbers if shop.mission(each)["waits"]])
    assert "at its cap of 1" in shop.mission(waiting[0])["waits"]
    for number in sorted(numbers, key=waiting.count):
        shop.review(number)
        assert shop.files(shop.reaches(number, "done")["branch"]) == {"prices.txt": "1", f"{number}.txt": number}
    assert shop.world.host.fake.violations() == []


def test_any_changed_file_counts_and_nothing_of_the_repository_or_the_worker_is_run(shop):
    shop.commit({"docs/a.md": "a\n", "logo.png": b"\0\1", "notes": "n\n"})
    ran = shop.world.folder / "ran"
    for name in ("post-checkout", "pre-commit", "post-commit", "reference-transaction", "post-index-change"):
        write(shop.path, {f".git/hooks/{name}": f"#!/bin/sh\necho {name} >> {ran}\n"})
        (shop.path / ".git/hooks" / name).chmod(0o755)
    shop.world.obk("repo", "add", "shop", "--verify", "sleep 600", "--no-pre-commit")
    folder, worker = shop.folder(number := shop.start("--rounds", "9")), "dev/worker-1"
    write(folder, {"debug.log": "ignored"})
    assert shop.act("submit", by=worker, status=1)["error"]["code"] == "no-change"

    assert shop.submit(number, {"logo.png": b"\0\2"})["files"] == ["M logo.png"]
    assert shop.world.git("-c", "core.hooksPath=/dev/null", "status", "--porcelain", cwd=folder) == ""
    (folder / "prices.txt").rename(folder / 'é "x".txt')
    assert shop.submit(number, {"logo.png": b"\0\1"})["files"] == ['R prices.txt -> é "x".txt']
    (folder / 'é "x".txt').rename(folder / "prices.txt")
    (folder / "check.sh").chmod(0o755)
    assert shop.submit(number, {})["files"] == ["M check.sh"]
    (folder / "docs").rename(folder / "real")
    (folder / "docs").symlink_to("real")
    (folder / "notes").unlink()
    files = shop.submit(number, {"notes/b.md": "b\n"})["files"]
    assert sorted(files) == ["A docs", "A notes/b.md", "D notes", "M check.sh", "R docs/a.md -> real/a.md"]

    # A repository of the worker's own, whose settings name a program.
    (folder / ".git").unlink()
    for place in (folder, folder / "real"):
        shop.world.git("init", cwd=place)
        shop.world.git("config", "filter.own.clean", f"echo filter >> {ran}", cwd=place)
    assert "A .gitattributes" in shop.submit(number, {".gitattributes": "* filter=own\n"})["files"]
    shop.world.git("init", "nested", cwd=folder)
    assert "repository of its own" in shop.refusal("submit", by=worker)
    folder.rename(shop.world.folder / "elsewhere")
    folder.symlink_to(shop.world.home)
    assert "will not follow" in shop.refusal("submit", by=worker)
    assert not ran.exists()


def test_the_gate_sees_only_the_commit_and_stays_in_its_repository(shop):
    shop.commit({"web/page.txt": "hello\n"})
    shop.world.obk("repo", "add", "shop", "--workdir", "web", "--verify", "test ! -e bad.txt || test -e helps.log")
    shop.submit(number := shop.start(), {"web/bad.txt": "", "web/helps.log": ""})
    assert shop.reaches(number, "working")["gate"] == "failed"
    shutil.rmtree(shop.folder(number) / "web")
    (shop.folder(number) / "web").symlink_to(shop.world.home)
    shop.submit(number, {})
    shop.reaches(number, "working")
    assert ["has no folder web" in letter for letter in shop.world.check("dev/worker-1")] == [False, True]
    assert len(shop.steps(number, "base")) == 1


def test_a_producer_cannot_judge_its_work_and_a_new_commit_voids_gate_and_verdict(shop):
    world = shop.world
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    # Bot Father's sessions oversee the fleet, so only being the producer can stop these.
    shop.act("start", "--bot", "bot-father", "--repo", "shop", "--rounds", "3", "--text", "Work." + STALL)
    worker, reviewer, folder = (
        "bot-father/worker-1",
        "bot-father/reviewer-1",
        world.bots / "bots/bot-father/work/worker-1",
    )
    world.obk("temp", "make", "--name", "aide", "--prompt", "Help.", env=world.acting_as(worker))
    write(folder, {"prices.txt": "2\n"})
    shop.act("submit", 1, by=FATHER)
    first = shop.reaches(1, "review")["head"]
    for producer in (worker, "bot-father/aide", FATHER):
        assert "produced the work" in shop.refusal("review", 1, "--approve", by=producer)
    assert "is for the worker" in shop.refusal("submit", 1, by=reviewer)
    for verb in (["show"], ["submit"], ["review", "--approve"], ["ask", "--text", "?"]):
        assert "has no part in" in shop.refusal(verb[0], 1, *verb[1:], by=DEV)

    write(folder, {"prices.txt": "3\n"})
    world.git("commit", "--all", "--message", "By hand", cwd=folder)
    assert shop.act("review", 1, "--approve", by=reviewer, status=1)
    assert shop.reaches(1, "review")["head"] != first
    assert (folder.with_name("reviewer-1") / "prices.txt").read_text() == "3\n"
    assert "has news for you" in shop.refusal("review", 1, "--approve", by=reviewer)
    assert "under review is" in shop.refusal("review", 1, "--approve", "--commit", first)
    shop.review(1, "--changes", "No.")
    shop.reaches(1, "working")
    shop.act("submit", by=worker)
    shop.review(1, "--changes", "Still no.")
    assert "round 3, its last" in shop.reaches(1, "held", "review")["hold"]["why"]
    for verb in (["approve", 1, "--waive"], ["resume", 1]):
        assert "produced the work" in shop.refusal(*verb, by=worker)
    assert "not the worker's turn" in shop.refusal("submit", by=worker)
    assert "nothing to approve" in shop.refusal("approve", 1)
    assert shop.act("approve", 1, "--waive")["mission"]["verdict"] == "waived"
    assert (shop.mission(1)["state"], list(world.sessions())) == ("done", [FATHER])


def test_a_gate_that_keeps_failing_is_a_hold_that_its_starter_hears_of(shop):
    world = shop.world
    shop.submit(number := shop.start("--rounds", "1", by=FATHER), {"prices.txt": "broken\n"})
    hold = shop.reaches(number, "held", "gate")["hold"]
    [letter] = world.check(FATHER)
    assert hold["mend"] in letter and "prices.txt:1:broken" in letter and obk.UNTRUSTED in letter
    assert [world.obk("status", env=world.acting_as(by))["holds"] for by in (FATHER, DEV)] == [[hold], []]
    assert world.run("status").stdout.startswith("Mission 1 is held: the gate failed in round 1, its last;")
    shop.act("resume", number, "--text", "Try once more.")
    [letter] = world.check("dev/worker-1")
    assert "prices.txt:1:broken" in letter and "Try once more." in letter
    shop.submit(number, {})
    shop.reaches(number, "held", "gate")
    assert shop.act("approve", number, "--waive")["mission"]["gate"] == "waived"
    shop.review(number)
    shop.reaches(number, "done")
    assert "@owner waived the failed gate" in world.check(FATHER)[-1]


@pytest.mark.real
def test_a_question_a_timeout_and_a_death_are_holds_that_keep_everything(make_world):
    shop = Shop(world := make_world(real=True), harness="pi")
    worker, world.model.script = "dev/worker-1", lambda request: "sleep 600"
    shop.commit({"dist/kept.txt": "1\n", "large.txt": "1\n"})
    folder, branch = shop.folder(number := shop.start()), shop.mission(number)["branch"]
    conversation = world.entry(worker)["session"]
    shop.act("ask", "--text", "Tea too?", by=worker)
    assert "Tea too?" in world.check("@owner")[0]
    assert "--text ANSWER" in shop.refusal("resume", number)
    assert "takes no mail" in world.obk("message", "reply", 1, "--text", "Yes.", status=1)["error"]["message"]
    shop.act("resume", number, "--text", "Yes, tea too.")
    assert "Yes, tea too." in world.check(worker)[0]

    large = "x" * (5 * 1024 * 1024 + 1)
    left_out = {"node_modules/a.txt": "a", "sub/target/b.txt": "b", "dist/new.txt": "c", "né.txt": large}
    write(folder, {"tea.txt": "tea\n", "dist/kept.txt": "2\n", "large.txt": large, **left_out})
    shop.set(number, due=0)
    salvage = shop.reaches(number, "held", "timeout")["salvage"]
    assert shop.files(salvage) == {"tea.txt": "tea", "dist/kept.txt": "2", "large.txt": large, "prices.txt": "1"}
    assert (world.wait(worker)["last_turn"], shop.git("rev-parse", branch)) == (
        "interrupted",
        shop.git("rev-parse", "main"),
    )

    shop.act("resume", number)
    write(folder, {"tea.txt": "more tea\n"})
    world.host.close(world.session(worker))
    assert f"its edits are on the branch {salvage}" in shop.reaches(number, "held", "stopped")["hold"]["why"]
    assert [shop.files(commit)["tea.txt"] for commit in (salvage, f"{salvage}^2")] == ["more tea", "tea"]
    shop.act("resume", number)
    assert (shop.reaches(number, "working")["hold"], world.session(worker)["conversation"]) == (None, conversation)

    write(folder, {"tea.txt": "the last tea\n"})
    assert shop.act("cancel", number)["mission"]["state"] == "cancelled"
    assert (shop.files(salvage)["tea.txt"], all((folder / name).exists() for name in left_out)) == (
        "the last tea",
        True,
    )
    assert f"{folder} stays" in world.check("@owner")[-1]
    assert (shop.git("branch", "--list", branch), shop.git("worktree", "list").count("detached")) == ("", 1)
    assert "is cancelled" in shop.refusal("resume", number)


@pytest.mark.real
def test_a_worker_that_falls_silent_is_reminded_once_and_one_whose_turn_fails_is_held(make_world):
    shop = Shop(make_world(real=True), harness="pi")
    shop.world.model.script = Crew(worker_1=[[]], worker_2=[[]])
    for cue in ("", "@@stall@@ @@fail@@"):
        shop.act("start", "--bot", "dev", "--repo", "shop", "--text", f"Work. {cue}")
    shop.world.model.wait_for("@@fail@@")
    shop.world.model.release()
    for number, kind in enumerate(("silent", "failed"), 1):
        shop.reaches(number, "held", kind)
    assert [step["step"] for step in shop.steps(1)[-3:]] == ["assigned", "reminded", "held"]
    assert len(shop.world.check("@owner")) == 2
    assert shop.submit(1, {"prices.txt": "2\n"})["mission"]["state"] == "gate"


def test_a_harness_that_asks_is_a_hold_until_it_is_answered_or_dies(shop):
    shop.world.add(DEV)
    shop.world.approval(DEV, "ask")
    for text in ("Work. @@ask@@", "Work too. @@ask@@"):
        assert "each edit waits" in str(shop.act("start", "--bot", "dev", "--repo", "shop", "--text", text)["found"])
    assert "asks whether to run a tool" in shop.reaches(1, "held", "attention")["hold"]["why"]
    shop.world.dismiss("dev/worker-1")
    shop.reaches(1, "working")
    shop.reaches(2, "held", "attention")
    write(shop.folder(2), {"tea.txt": "tea"})
    shop.world.host.close(shop.world.session("dev/worker-2"))
    assert shop.files(shop.reaches(2, "held", "stopped")["salvage"])["tea.txt"] == "tea"


def test_a_paused_bot_makes_its_mission_wait_and_cannot_be_retired(shop):
    world, number = shop.world, shop.start()
    world.obk("pause", "--bot", "dev")
    shop.reaches(number, "held", "stopped")
    assert shop.act("resume", number)["mission"]["waits"] == "it waits for `obk unpause --bot dev`"
    assert "has open missions (1)" in world.refusal("retire", "--bot", "dev")
    world.obk("unpause", "--bot", "dev")
    shop.reaches(number, "working")
    world.obk("down")
    assert "missions stand still" in world.run("status").stdout


@pytest.mark.slow
def test_a_branch_that_is_moved_by_hand_gets_the_checks_of_a_submit_and_a_new_verify_command_a_new_gate(shop):
    shop.world.obk("repo", "add", "shop", "--verify", "")
    shop.submit(number := shop.start("--rounds", "2"), {"prices.txt": "broken\n"})
    shop.reaches(number, "review")
    shop.world.git("reset", "--soft", "HEAD~", cwd=shop.folder(number))
    assert "not the reviewer's turn" in shop.refusal("review", number, "--approve")
    assert "no file differs" in shop.steps(number, "voided")[0]["says"]
    shop.submit(number, {})
    shop.reaches(number, "review")
    shop.world.obk("repo", "add", "shop", "--verify", VERIFY)
    assert shop.act("review", number, "--approve", status=1)
    assert "round 2, its last" in shop.reaches(number, "held", "gate")["hold"]["why"]
    assert "--waive" in shop.refusal("review", number, "--approve")


def test_closing_spares_work_in_a_submodule_and_a_salvage_branch_that_is_checked_out(shop):
    world, local = shop.world, ("-c", "protocol.file.allow=always")
    shop.git(*local, "submodule", "add", shop.origin, "lib")
    shop.commit({})
    for setting in ("core.autocrlf", "core.safecrlf"):
        shop.git("config", setting, "true")
    write(folder := shop.folder(number := shop.start()), {"tea.txt": "tea\n"})
    world.git(*local, "submodule", "update", "--init", cwd=folder)
    world.git("commit", "--allow-empty", "--message", "Only here", cwd=folder / "lib")
    assert "cannot change the submodule lib" in shop.refusal("submit", number)
    world.host.close(world.session("dev/worker-1"))
    shop.git("switch", first := shop.reaches(number, "held", "stopped")["salvage"])
    before = checkout(shop)
    write(folder, {"jam.txt": "jam\n"})
    second = shop.act("cancel", number)["mission"]["salvage"]
    assert (second, checkout(shop), shop.files(second)["jam.txt"]) == (f"{first}-2", before, "jam")
    assert "Only here" in world.git("log", "-1", cwd=folder / "lib")


def test_what_a_gate_leaves_that_cannot_be_deleted_stops_no_mission(shop, monkeypatch):
    stuck = shop.world.write(".obk/missions/trash/old/file", "").parent
    stuck.chmod(0o500)
    monkeypatch.setattr(obk.Path, "chmod", lambda path, mode, real=obk.Path.chmod: path == stuck or real(path, mode))
    write(folder := shop.folder(number := shop.start()), {"tea.txt": "tea"})
    assert (shop.files(shop.act("cancel", number)["mission"]["salvage"])["tea.txt"], folder.exists()) == ("tea", False)
    if stuck.exists():  # root can delete it all the same
        os.chmod(stuck, 0o700)


@pytest.mark.slow
def test_a_worker_that_was_retired_or_lost_its_folder_gets_both_back(shop):
    shop.submit(number := shop.start(), {"prices.txt": "broken\n"})
    shop.reaches(number, "working")
    shop.world.obk("retire", "--bot", "dev", "--session", "worker-1")
    shop.reaches(number, "held", "stopped")
    shutil.rmtree(shop.folder(number))
    assert "is gone" in shop.refusal("submit", number)
    shop.act("resume", number)
    assert (shop.folder(number) / "prices.txt").read_text() == "broken\n"
    shutil.rmtree(shop.path)
    assert shop.act("cancel", number)["mission"]["state"] == "cancelled"
    assert (shop.folder(number) / "prices.txt").exists()


def test_a_long_diff_comes_in_pages(shop):
    shop.world.obk("repo", "add", "shop", "--verify", "")
    lines = "".join(f"line {number}\n" for number in range(2000))
    shop.submit(number := shop.start(), {"long.txt": lines})
    shop.reaches(number, "review")
    assert "(gate skipped)" in shop.world.run("mission", "list").stdout
    pages = [shop.act("show", "--diff", by="dev/reviewer-1")]
    while pages[-1]["next"]:
        pages.append(shop.act("show", number, "--diff", "--offset", pages[-1]["next"]))
    assert len(pages) == 3 and "".join(page["diff"] for page in pages).endswith(lines.replace("line", "+line"))


def test_a_patch_has_every_byte_of_the_change(shop):
    shop.commit({"dos.txt": b"a\r\n"})
    files = {"dos.txt": b"a\r\nb\r\n", "logo.png": b"\0\xff", "old.c": b"caf\xe9 \x1b[0m \n\n"}
    shop.submit(number := shop.start(), files)
    with shop.world.start("mission", "show", number, "--patch") as shown:
        (patch := shop.world.folder / "patch").write_bytes(shown.stdout.buffer.read())
    shop.git("apply", "--whitespace=nowarn", patch)
    assert {name: (shop.path / name).read_bytes() for name in files} == files


def test_texts_can_come_from_files_which_are_not_committed(shop):
    folder, worker = shop.folder(number := shop.start()), "dev/worker-1"
    write(folder, {"tea.txt": "tea", "ask.md": "Is it 'green'?", "message.md": "\ufeffStock tea\r\n\r\nIt's $5.\r\n"})
    shop.act("ask", "--text-file", folder / "ask.md", by=worker)
    assert "Is it 'green'?" in shop.world.check("@owner")[0]
    assert shop.act("submit", "--text-file", folder / "message.md", by=worker)["files"] == ["A tea.txt"]
    assert shop.git("log", "-1", "--format=%B", shop.mission(number)["branch"]) == "Stock tea\n\nIt's $5.\n\nMission: 1"
    notes = shop.world.write("bots/dev/notes.md", "- It's too dear.")
    assert "--changes is empty" in shop.refusal("review", number, "--changes", status=2)
    shop.review(number, "--changes", "--text-file", notes)
    shop.reaches(number, "working")
    assert "- It's too dear." in shop.world.check(worker)[-1]


def test_the_line_up_developers_has_its_reviewer_review_unless_another_is_named(shop):
    world = shop.world
    world.obk("team", "create", "developers", "--harness", "claude")

    def start(text, *flags):
        return shop.act("start", "--bot", "developer", "--text", text + STALL, *flags)["missions"][0]["id"]

    shop.submit(start("Stock tea."), {"tea.txt": "tea"})
    assert shop.reaches(1, "review")["reviewer"] == "reviewer/reviewer-1"
    assert (shop.folder(1, "reviewer") / "tea.txt").exists()
    assert "Owns the second reading" in world.model.wait_for("You are the reviewer").text
    assert "has open missions (1)" in world.refusal("retire", "--bot", "reviewer")
    shop.review(1)
    shop.reaches(1, "done")
    assert ("reviewer/reviewer-1" in world.sessions(), os.listdir(world.bots / "bots/reviewer/work")) == (False, [])

    shop.change("--reviewer", "dev")
    assert [shop.row(start("Wait.", *flags)).review_bot for flags in ([], ["--reviewer", "developer"])] == ["dev", None]
    shop.change("--reviewer", "")
    world.obk("retire", "--bot", "reviewer")
    for flags, words in [([], "bot change --bot developer --reviewer"), (["--reviewer", "bot-father"], "oversee")]:
        assert words in shop.refusal("start", "--bot", "developer", "--text", "Work.", *flags)
    world.obk("bot", "change", "--bot", "developer", "--reviewer", "")
    assert "reviewer:" not in world.read("bots/developer/bot.yaml")
