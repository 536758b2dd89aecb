"""The tutorial, followed to the letter, and the script that draws the README's picture."""

import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from rigs.client import Client
from rigs.kits import copy_kit
from rigs.scripts import NOTICE
from rigs.shop import Crew
from rigs.world import FATHER, KIT, PYTHON

DEVELOPER = "developer/daily"
SUGGESTION = "Refuse an empty name."
CHANGE = [
    """echo 'def greet(name): return "Hello, " + name + "!"' > greet.py""",
    """echo 'from greet import greet; assert greet("Ada") == "Hello, Ada!"' > test_greet.py""",
]


class Reader:
    """Pastes the tutorial's commands into one shell, and compares what comes with what the tutorial shows."""

    def __init__(self, world):
        self.world = world
        self.blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", (KIT / "docs/tutorial.md").read_text())
        self.open_terminal(copy_kit(world.home / "obk"))

    def open_terminal(self, folder):
        self.folder = folder
        self.path = self.world.env["PATH"]

    def take(self, kind):
        found, block = self.blocks.pop(0)
        assert found == kind, block
        return block

    def paste(self):
        """Run the next block. Its folder and PATH are kept for the one after it."""
        script = f'{self.take("sh")}printf "\\n%s\\n%s" "$PWD" "$PATH"'
        how = {"cwd": self.folder, "env": self.world.env | {"PATH": self.path}, "stdin": subprocess.DEVNULL}
        ran = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=240, **how)
        assert ran.returncode == 0, script + ran.stdout + ran.stderr
        printed, self.folder, self.path = ran.stdout.rsplit("\n", 2)
        return printed

    def attach(self):
        """Run the next block, which needs a terminal."""
        program, command, *args = shlex.split(self.take("sh"))
        assert (program, command) == ("obk", "attach")
        return Client(self.world, *args)

    def sees(self, printed):
        """Find the lines of the next block, in order. An ellipsis stands for any part of a line."""
        rest = printed
        for line in self.take("text").splitlines():
            found = re.search(".*".join(map(re.escape, line.split("…"))), rest)
            assert found, f"the tutorial shows {line!r}, but the reader gets:\n{printed}"
            rest = rest[found.end() :]


def obliging_model():
    """Return a script that does what the tutorial asks of each bot."""
    crew = Crew(worker_1=[[*CHANGE, "obk mission submit {id}"]], reviewer_1=[["obk mission review {id} --approve"]])

    def script(request):
        if re.search(r"You are the session \S+/(worker|reviewer)-1", request.text):
            return crew(request)
        if letter := re.search(r"Letter (\d+) from @owner.*\n> Suggest one improvement", request.news):
            request.stalls = True  # until the reader is in the tab, since a real model takes its time
            return f"obk message reply {letter[1]} --text '{SUGGESTION}'"
        if "which branch" in request.news:
            return "git branch --show-current"
        return "obk message check" if NOTICE in request.news else None

    return script


def desktop_banners(world):
    """Return the file that gets each of the desktop's notifications."""
    banners = world.folder / "banners"
    banners.touch()
    program = world.tools / "notify-send"
    program.unlink()
    program.write_text(f'#!/bin/sh\necho "$*" >> {shlex.quote(str(banners))}\n')
    program.chmod(0o755)
    return banners


def leave(client):
    client.prefixed("d")
    client.shows("[exit 0]")


@pytest.mark.thorough("real")
def test_the_tutorial_leads_from_nothing_to_a_landed_mission_and_through_a_reboot(make_world, real):
    world = make_world(real=real, bots="home/my-bots")
    (world.tools / "python3").symlink_to(PYTHON[0])
    world.model.script = obliging_model()
    banners = desktop_banners(world)
    practice = world.home / "obk-practice"
    reader = Reader(world)

    reader.sees(reader.paste())
    with reader.attach() as client:
        assert client.tab() == FATHER
        world.say(FATHER, "What could you set up for me?")
        leave(client)

    reader.paste()
    reader.sees(reader.paste())
    reader.sees(reader.paste())
    assert "scripted reply" in reader.paste()
    assert "obk/developer/daily" in world.model.requests[-1].news

    reader.paste()
    world.model.wait_for("Suggest one improvement")
    with reader.attach() as client:
        world.model.release()
        reader.sees(client.bar_shows("needs you", without=["working"]))
        client.until(lambda: SUGGESTION in banners.read_text())
        client.until(lambda: f"{SUGGESTION}\a\a".encode() in client.received())
        client.prefixed("i")
        reader.sees(client.shows("q quit"))
        client.step("r", "Nothing needs you")
        client.leave_popup("q")
        leave(client)

    reader.sees(reader.paste())
    assert "!" not in world.git("show", "main:greet.py", cwd=practice)
    reader.sees(reader.paste())
    assert "!" in world.git("show", "main:greet.py", cwd=practice)
    assert world.git("status", "--short", "--branch", cwd=practice) == "## main\n"

    world.reboot()
    reader.open_terminal(world.home)
    reader.sees(reader.paste())
    assert SUGGESTION in world.model.wait_for("What did you suggest earlier?").text
    assert (reader.blocks, world.obk("inbox")["items"]) == ([], [])


def words_in(picture):
    """Return its words, without the items' ages and the rule, whose length is tmux's to choose."""
    return re.findall(r"\b[A-Za-z]\S*", " ".join(ElementTree.parse(picture).getroot().itertext()))


def test_the_readmes_picture_says_what_the_inbox_and_the_status_line_say(tmp_path):
    drawn = tmp_path / "inbox.svg"
    subprocess.run([PYTHON[0], KIT / "tests/tools/picture.py", drawn], check=True, timeout=240)
    assert {"Inbox:", "allow", "waiting", "need"} <= set(words_in(drawn))
    assert words_in(KIT / "docs/inbox.svg") == words_in(drawn), "to draw it again: python3 tests/tools/picture.py"
