"""What obk decides about a session in a repository, on stand-ins. test_real_repository.py has the harnesses' part."""

import os
import shutil

import pytest

import obk
from rigs.onlooker import ROUNDS, TASK, add_duty, temporary_label
from rigs.project import add_project, untracked
from rigs.scenes import DEV, DUTY
from rigs.shop import write
from rigs.world import FATHER, HARNESSES


def at_work(world, harness="claude", *flags):
    world.seed()
    shop = add_project(world)
    world.add(DEV, harness, "--repo", "shop", "--prompt", DUTY, *flags)
    world.up()
    world.heard(DEV, DUTY)
    return shop


def started_in(world, harness="claude"):
    return os.path.realpath(world.launches(harness)[-1]["cwd"])


def warnings(answer):
    return "\n".join(finding["says"] for finding in answer["found"])


def test_what_is_committed_names_the_repository_and_no_path(make_world):
    world = make_world()
    shop = at_work(world, "codex", "--worktree")
    world.commit()
    assert "    repo: shop\n    worktree: true\n" in world.read("bots/dev/bot.yaml")
    assert str(world.folder) not in world.git("log", "--patch")
    assert "work/" not in world.git("ls-files")
    assert "repo shop, worktree" in world.run("roster").stdout
    assert untracked(world, shop) == [] and world.git("branch", "--show-current", cwd=shop) == "trunk\n"


def test_it_is_a_grant_that_bot_father_can_only_ask_for(fleet):
    shop = add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop", "--worktree")
    asked = fleet.obk("session", "change", "--bot", "dev", "--repo", "shop", env=fleet.acting_as(FATHER))
    assert "nobody has granted it the repository shop;" in warnings(asked)
    assert "nobody has granted" in fleet.obk("up", status=1)["tabs"][0]["trouble"] and fleet.launches() == []
    assert [(each["kind"], each["value"]) for each in fleet.accept()] == [("repo", "shop")]
    fleet.up()
    assert started_in(fleet) == str(shop)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--repo", "shoe"], "there is no repository 'shoe'"),
        (["--worktree"], "a worktree needs a repository"),
    ],
)
def test_a_slip_changes_nothing(fleet, flags, says):
    add_project(fleet)
    fleet.add(DEV)
    before = fleet.read("bots/dev/bot.yaml")
    assert says in fleet.refusal("session", "change", "--bot", "dev", *flags)
    assert fleet.read("bots/dev/bot.yaml") == before


@pytest.mark.parametrize("word", ["no", "'false'", "../x"])
def test_a_worktree_that_is_neither_true_nor_false_is_refused(fleet, word):
    add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop")
    fleet.append("bots/dev/bot.yaml", f"    worktree: {word}\n")
    assert "write true or false" in fleet.obk("up", status=1)["tabs"][0]["trouble"]


def test_a_work_dir_in_a_repository_points_to_repo(fleet):
    shop = add_project(fleet)
    fleet.add(DEV)
    changed = fleet.obk("session", "change", "--bot", "dev", "--work-dir", shop / "web")
    assert "give --repo shop in place of --work-dir" in warnings(changed)
    fleet.up()
    assert started_in(fleet) == str(fleet.bots / "bots/dev")
    fleet.obk("repo", "remove", "shop")
    refusal = fleet.refusal("session", "add", "--bot", "dev", "--name", "c", "--harness", "codex", "--work-dir", shop)
    assert "obk repo add NAME --path" in refusal
    assert "--repo" not in warnings(fleet.obk("session", "change", "--bot", "dev", "--work-dir", "work/x"))


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_session_takes_its_conversation_into_a_repository_and_out_again(make_world, harness):
    world = make_world()
    shop = at_work(world, harness)
    for word, repo, folder in (("Plums.", "", world.bots / "bots/dev"), ("Pears.", "shop", shop)):
        assert world.obk("session", "change", "--bot", "dev", "--repo", repo)["restart"]
        assert world.obk("restart", "--stale")["tabs"][0]["resumed"]
        request = world.say(DEV, word)
        assert started_in(world, harness) == str(folder)
    assert DUTY in request.text and "Plums." in request.text


def test_a_worktree_lasts_with_its_edits_and_comes_back_from_its_branch(make_world):
    world = make_world()
    shop = at_work(world, "claude", "--worktree")
    folder = world.bots / "bots/dev/work/daily"
    (folder / "kept.txt").write_text("1\n")
    world.git("add", "kept.txt", cwd=folder)
    world.git("commit", "--message", "Keep a file", cwd=folder)
    (folder / "draft.txt").write_text("2\n")
    world.commit()
    world.git("clean", "-xfd")
    world.obk("restart", "--bot", "dev")
    assert (folder / "draft.txt").exists()

    world.obk("down")
    shutil.rmtree(folder)
    assert world.up()[DEV]["resumed"] and (folder / "kept.txt").exists()
    world.obk("retire", "--bot", "dev", "--session", "daily")
    assert (folder / "kept.txt").exists() and "obk/dev/daily" in world.git("branch", cwd=shop)


def test_a_folder_in_the_worktrees_place_is_left_alone(fleet):
    add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop", "--worktree")
    notes = fleet.write("bots/dev/work/daily/notes.txt", "Mine.\n")
    assert "is no worktree of shop; move that folder away" in fleet.obk("up", status=1)["tabs"][0]["trouble"]
    assert notes.read_text() == "Mine.\n"


def test_a_moved_fleet_keeps_its_worktree_and_a_copy_leaves_the_conversation_to_the_original(make_world):
    world = make_world()
    shop = at_work(world)
    world.add("dev/side", "claude", "--repo", "shop", "--worktree")
    world.up()
    world.obk("down")
    world.bots = world.bots.rename(world.folder / "moved")
    assert world.up()[DEV]["resumed"]
    assert "prunable" not in world.git("worktree", "list", cwd=shop)
    world.obk("down")
    world.bots = shutil.copytree(world.bots, world.folder / "copy", symlinks=True, ignore=lambda *_: ["tmux.sock"])
    assert "noConversation" in world.up("--bot", "dev", "--session", "daily")[DEV]


@pytest.mark.parametrize("harness", ["claude", "pi"])
def test_the_users_own_conversation_there_is_never_the_bots(make_world, harness):
    world = make_world()
    shop = at_work(world, harness)
    conversation = world.session(DEV)["conversation"]
    [record] = world.records(conversation)
    mine = "11111111-2222-4333-8444-555555555555"
    text = record.read_text().replace(conversation, mine)
    record.with_name(record.name.replace(conversation, mine)).write_text(text)
    world.misbehave(harness, "no-hooks")
    world.obk("down")
    assert "unclaimed" not in world.up()[DEV]
    assert mine not in world.run("usage", "--json").stdout + world.run("health", "--json", status=0).stdout

    world.obk("down")
    world.replace("bots/dev/sessions.yaml", f"session: {conversation}", f"session: {mine}")
    assert world.up()[DEV]["noConversation"] == mine and started_in(world, harness) == str(shop)
    assert world.session(DEV)["conversation"] == conversation


def test_a_temporary_session_works_where_its_maker_does_on_any_harness(make_world):
    world = make_world()
    at_work(world, "claude", "--worktree")
    world.obk("permission", "allow", "--bot", "dev", "--harness", "codex")
    made = world.obk(
        "temp", "make", "--name", "aide", "--harness", "codex", "--prompt", "Help.", env=world.acting_as(DEV)
    )
    folder = world.bots / "bots/dev/work/daily"
    assert made["chosen"]["repo"] == {"value": "shop", "from": "maker"} and started_in(world, "codex") == str(folder)
    assert f"You work in the repository at {folder}." in world.heard("dev/aide", "Help.").text
    (folder / "report.txt").write_text("All is well.")
    world.obk(
        "message", "send", "--to", "@owner", "--text-file", folder / "report.txt", env=world.acting_as("dev/aide")
    )
    world.obk("temp", "retire", "--name", "aide", env=world.acting_as(DEV))
    assert (folder / "AGENTS.md").exists()


def test_a_dutys_run_works_where_its_session_does_and_a_killed_harness_comes_back_there(make_world):
    world = make_world()
    at_work(world, "claude", "--worktree")
    add_duty(world, "--temporary", task=f"{TASK} @@stall@@")
    world.obk("duty", "run", *ROUNDS)
    world.model.wait_for(TASK)
    world.kill(world.session(temporary_label(world)))
    world.until(lambda: len(world.launches()) == 3)
    assert {launch["cwd"] for launch in world.launches()} == {str(world.bots / "bots/dev/work/daily")}


def test_a_repository_that_a_bot_wrote_into_its_own_session_is_not_passed_on(fleet):
    add_project(fleet)
    fleet.add(DEV)
    fleet.append("bots/dev/bot.yaml", "    repo: shop\n")
    refusal = fleet.refusal("temp", "make", "--name", "aide", "--prompt", "Help.", env=fleet.acting_as(DEV))
    assert "would need the repository shop" in refusal


def test_a_repository_that_is_removed_takes_its_grants_along(fleet):
    add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop")
    assert "dev/daily works there" in warnings(fleet.obk("repo", "remove", "shop"))
    assert "there is no repository 'shop'" in fleet.obk("up", status=1)["tabs"][0]["trouble"]
    assert "there is no repository 'shop'" in warnings(fleet.obk("health", status=1))
    fleet.obk("repo", "add", "shop", "--path", fleet.folder / "the shop")
    assert "nobody has granted" in fleet.obk("up", status=1)["tabs"][0]["trouble"]


def test_a_team_works_in_worktrees_of_the_repository(fleet):
    shop = add_project(fleet)
    assert "works in no repository" in fleet.refusal("team", "create", "research", "--repo", "shop", status=2)
    assert "to work in a worktree of: shop" in fleet.run("team", "show", "developers", "--repo", "shop").stdout
    fleet.obk("team", "create", "developers", "--repo", "shop")
    fleet.up()
    folders = {str(fleet.bots / f"bots/{bot}/work/daily") for bot in ("developer", "reviewer")}
    assert {launch["cwd"] for launch in fleet.launches()} == folders
    assert fleet.git("branch", "--list", "obk/*", "--format=%(refname:short)", cwd=shop).split() == [
        "obk/developer/daily",
        "obk/reviewer/daily",
    ]


def test_a_team_gets_a_harness_for_each_bot_and_its_repository_in_one_command(fleet):
    shop = add_project(fleet)
    fleet.obk("repo", "remove", "shop")
    team = ("developers", "--harness", "developer=codex", "--harness", "claude", "--path", shop)
    assert f"The repository the-shop is {shop}." in fleet.run("team", "show", *team).stdout
    assert "did you mean developer?" in fleet.refusal("team", "create", *team, "--harness", "develper=pi")
    assert "twice" in fleet.refusal("team", "create", *team, "--harness", "pi", status=2)
    assert fleet.obk("repo", "list")["repos"] == []
    fleet.obk("team", "create", *team, "--repo", "shop", env=fleet.acting_as(FATHER))
    assert {tab["outcome"] for tab in fleet.up().values()} <= {"started", "waiting"}
    assert [bot["harness"] for bot in fleet.obk("roster")["roster"][1:]] == ["codex", "claude"]
    assert fleet.obk("team", "create", *team, "--prefix", "web")["repo"]["name"] == "shop"
    other = ("--prefix", "api", "--repo", "shop", "--path", shop / "web")
    assert "give --repo another name" in fleet.refusal("team", "create", "developers", *other)


def test_a_checkout_that_holds_the_bots_folder_is_only_for_a_worktree(make_world):
    world = make_world(bots="the shop/bots")
    world.seed()
    shop = add_project(world, {".gitignore": "bots/\n"})
    world.add(DEV)
    refusal = world.refusal("session", "change", "--bot", "dev", "--repo", "shop")
    assert f"the bots folder is inside {shop}" in refusal
    world.obk("session", "change", "--bot", "dev", "--repo", "shop", "--worktree")
    assert world.up()[DEV]["outcome"] == "started"


def test_a_worktree_follows_a_moved_checkout_and_a_retired_bot(make_world):
    world = make_world()
    shop = at_work(world, "claude", "--worktree").rename(world.folder / "moved")
    world.obk("repo", "add", "shop", "--path", shop)
    world.obk("restart", "--bot", "dev")
    folder = world.bots / "bots/dev/work/daily"
    (folder / "staged.txt").write_text("1\n")
    world.git("add", "staged.txt", cwd=folder)

    world.obk("retire", "--bot", "dev")
    world.add(DEV, "claude", "--repo", "shop", "--worktree")
    world.up()
    assert world.git("status", "--porcelain", cwd=world.bots / "retired/dev/work/daily") == "A  staged.txt\n"
    assert world.git("status", "--porcelain", "--branch", cwd=folder) == "## obk/dev/daily\n"


def test_nothing_is_changed_or_closed_for_a_worktree_that_could_not_be_made(make_world):
    world = make_world()
    at_work(world, "claude", "--worktree")
    web = add_project(world, name="web")
    flags = ("--bot", "dev", "--repo", "web", "--worktree")
    assert "as with `git worktree move`" in world.refusal("session", "change", *flags)
    world.replace("bots/dev/bot.yaml", "repo: shop", "repo: web")
    world.accept()
    assert "nothing was closed" in world.refusal("restart", "--bot", "dev")

    world.git("switch", "--create", "obk/dev/night", cwd=web)
    assert "is checked out elsewhere" in world.refusal("session", "add", "--name", "night", *flags)


@pytest.mark.parametrize(
    ("harness", "name", "text", "is_the_owners"),
    [
        ("claude", ".claude/settings.json", '{"model": "opus", "permissions": {"deny": ["Bash(rm:*)"]}}', False),
        ("claude", ".claude/settings.json", '{"statusLine": {"command": "./status"}}', True),
        ("claude", ".claude/settings.local.json", '{"permissions": {"allow": ["Bash(rm:*)"]}}', True),
        ("claude", ".claude/settings.json", "{", True),
        ("codex", ".codex/config.toml", 'model = "big"', False),
        ("codex", ".codex/config.toml", 'notify = ["./tell"]', True),
        ("codex", ".codex/rules/x.rules", "", True),
        ("pi", ".pi/settings.json", '{"packages": ["x"]}', True),
    ],
)
def test_only_settings_known_to_be_harmless_leave_trust_to_a_bot(tmp_path, harness, name, text, is_the_owners):
    write(tmp_path, {name: text})
    assert bool(obk.HARNESSES[harness].trusted_programs(tmp_path)) == is_the_owners
