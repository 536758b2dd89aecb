"""Moving a fleet to a new computer, which has another HOME, other paths, and none of the harnesses' records."""

import shutil
import subprocess
from pathlib import Path

import pytest

from rigs import homes
from rigs.onlooker import TASK, add_duty, make_due
from rigs.project import add_project
from rigs.scenes import DEV
from rigs.world import HARNESSES

IN_WORKTREE, AWAY = "dev/fixes", "porter/away"
RULE = "Bash(make test:*)"
LONG_LETTER = "".join(f"Line {number} of a letter that is kept in a file.\n" for number in range(110))


def move(old, new, shop):
    """Carry over the bots folder, the folders beside it and the repository, and return the repository's new path."""
    old.obk("down")
    old.reboot()
    names = [path.name for path in old.folder.glob(f"{old.bots.name}*")]
    archive = new.folder / "move.tar"
    subprocess.run(["tar", "-cf", archive, *names, shop.name], cwd=old.folder, check=True)
    shutil.rmtree(old.folder)
    subprocess.run(["tar", "-xf", archive], cwd=new.folder, check=True)
    return new.folder / shop.name


def trust(world, shop):
    if world.real:
        world.trust()
        homes.trust_folder(world.home, shop)


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("real")
def test_a_copied_fleet_has_its_conversations_worktrees_mail_grants_and_duties(make_world, real, harness):
    old, new = make_world(real=real), make_world(real=real)
    old.seed()
    shop = add_project(old)
    trust(old, shop)
    old.add(DEV, harness)
    old.add(IN_WORKTREE, harness, "--repo", "shop", "--worktree")
    old.add(AWAY)
    old.obk("pause", "--bot", "porter", "--session", "away")
    old.obk("permission", "allow", "--bot", "porter", "--rule", RULE)
    add_duty(old)
    old.up()
    for label in (DEV, IN_WORKTREE):
        old.say(label, f"Remember the heron of {label}.")
    (old.bots / "bots/dev/work/fixes/web/page.txt").write_text("2\n")
    old.send(AWAY, LONG_LETTER)
    old.send("@owner", "May I buy a ladder?", by=DEV)
    conversations = {label: old.session(label)["conversation"] for label in (DEV, IN_WORKTREE)}
    granted = old.obk("permission", "list")["granted"]
    assert RULE in [grant["value"] for grant in granted]

    shop = move(old, new, shop)
    trust(new, shop)
    new.obk("repo", "add", "shop", "--path", shop)
    tabs = new.up()

    for label, conversation in conversations.items():
        assert tabs[label]["resumed"], tabs[label]
        assert new.say(label, "What do you recall?").text.count(f"Remember the heron of {label}.") == 1
        assert (new.session(label)["conversation"], new.history(label)) == (conversation, [])
    worktree = new.bots / "bots/dev/work/fixes"
    assert new.git("status", "--porcelain", "--branch", cwd=worktree) == "## obk/dev/fixes\n M web/page.txt\n"
    assert str(worktree) in new.git("worktree", "list", cwd=shop)
    assert new.check("@owner") == ["May I buy a ladder?"]
    [letter] = new.obk("message", "check", env=new.acting_as(AWAY))["messages"]
    assert LONG_LETTER in Path(letter["file"]).read_text()
    permissions = new.obk("permission", "list")
    assert (permissions["granted"], permissions["asked"]) == (granted, [])
    make_due(new)
    assert new.until(lambda: new.check(DEV)) == [TASK]
    assert new.hook_errors() == ""
