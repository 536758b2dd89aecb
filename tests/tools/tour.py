"""A tour of obk's main job: create, mail, kill, come back. Run `python3 tests/tools/tour.py`; it needs git and tmux."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

KIT = Path(__file__).resolve().parents[2]
FATHER, API = "bot-father/daily", "api-bot/daily"
FACT = "The release is called Heron."
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Tour:
    def __init__(self, world):
        self.world, self.stopped = world, False
        (world.tools / "python3").symlink_to(sys.executable)
        self.env = world.env | {"PATH": f"{world.bots}/.obk/bin:{world.env['PATH']}"}

    def stop(self, *_):
        """Only between commands, since one that is cut short could open a tab after the clean-up."""
        self.stopped = True

    def tell(self, text):
        print("", *(f"# {line}" for line in textwrap.wrap(text, 98, break_on_hyphens=False)), sep="\n", flush=True)

    def run(self, line):
        if self.stopped:
            raise KeyboardInterrupt
        print(f"$ {line}", flush=True)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(line, shell=True, cwd=KIT, env=self.env, text=True, start_new_session=True, **pipes)
        print(done.stdout, end="", flush=True)
        if self.stopped:  # the signal also ends a child that has not yet left our process group
            raise KeyboardInterrupt
        if done.returncode:
            raise AssertionError(f"that command exited with status {done.returncode}")
        return done.stdout

    def check(self, holds, claim):
        if not holds:
            raise AssertionError(f"it is not so that {claim}")
        print(f"# Checked: {claim}.", flush=True)

    def each(self, key):
        return [self.world.session(label)[key] for label in (FATHER, API)]

    def create(self):
        self.tell("1. Create. This makes the bots folder, and starts the first bot in a tmux window.")
        self.run("python3 obk.py init --bots ~/my-bots --harness claude")
        self.tell("Add a bot on Codex. From here on, `obk` is ~/my-bots/.obk/bin/obk.")
        self.run("obk bot create --name api-bot --harness codex --charter 'Looks after the orders service.'")
        self.run("obk session add --bot api-bot --name daily")
        self.run("obk up")
        self.tell("Talk to both. Whatever it hears, the scripted model answers `scripted reply N`.")
        self.run(f"obk session send --bot api-bot --text '{FACT}' --wait")
        self.run("obk session send --bot bot-father --text 'Good morning.' --wait")
        self.run("obk status")
        self.check(all(self.each("pid")), "both sessions are running")

    def mail(self):
        self.tell("2. Mail. A real model runs these commands itself. Here OBK_SESSION lets the tour act for it.")
        self.run(f"OBK_SESSION={FATHER} obk message send --to api-bot --text 'Is build 412 green?'")
        woken = self.world.heard(API, "Fleet mail:")
        self.tell(f"Its model was told: {woken.messages[-1]['content']}")
        self.check("build 412" not in woken.text, "the letter woke api-bot, with a notice that holds none of its text")
        self.check("build 412" in self.run(f"OBK_SESSION={API} obk message check"), "api-bot got the letter")

    def kill(self):
        self.tell("3. Kill. As in a power cut, both harnesses and the tmux server get no chance to save anything.")
        server = self.world.host.tmux("display", "-p", "#{pid}").strip()
        self.run(f"kill -9 {' '.join(map(str, self.each('pid')))} {server}")
        self.world.reboot()
        self.tell("A letter to a session that is down waits for it.")
        self.run("obk message send --to bot-father --text 'Are you back?'")
        self.run("obk status")
        self.check(self.each("state") == ["down", "down"], "both sessions are down")

    def come_back(self, conversations):
        self.tell("4. Come back.")
        before = len(self.world.model.requests)
        self.run("obk up")
        self.check(self.each("conversation") == conversations, "each session is in its own conversation again")
        self.run("obk session send --bot api-bot --text 'What is the release called?' --wait")
        asked = self.world.model.wait_for("What is the release called?")
        self.check(FACT in asked.text, "its model was sent the earlier conversation too, with the name Heron")
        self.world.heard(FATHER, "Fleet mail:", before)
        letter = self.run(f"OBK_SESSION={FATHER} obk message check")
        self.check("Are you back?" in letter, "the letter that waited woke Bot Father")
        self.run("obk status")

    def take(self):
        self.tell(
            "obk, git and tmux are real here. Claude Code and Codex are NOT: they are the tests' stand-ins, talking to"
            f" a scripted model on this computer. No account is used, and ~ is {self.world.home}, deleted at the end."
        )
        self.create()
        self.mail()
        conversations = self.each("conversation")
        self.kill()
        self.come_back(conversations)
        self.tell("That is the tour. README.md says how to start a fleet on the real harnesses.")


def take_tour(folder):
    sys.path[:0] = [str(KIT), str(KIT / "tests")]
    from rigs.model import ScriptedModel
    from rigs.world import World

    with ScriptedModel() as model:
        tour = Tour(World(folder, model, bots="home/my-bots"))
        for number in STOPS:
            signal.signal(number, tour.stop)
        try:
            tour.take()
        finally:
            for number in STOPS:  # tmux's client inherits this, so a second Ctrl-C spares it too
                signal.signal(number, signal.SIG_IGN)
            if (tour.world.bots / ".obk/tmux.sock").exists():
                tour.world.cut_power()


def main():
    missing = [name for name in ("git", "tmux") if not shutil.which(name)]
    if missing := missing + ["Python 3.11 or newer"] * (sys.version_info < (3, 11)):
        return f"tour: this needs {' and '.join(missing)}; install what is missing, then run it again"
    try:
        # Not in macOS's own temporary folder, whose path is too long for a socket.
        with tempfile.TemporaryDirectory(prefix="obk-tour-", dir=os.path.realpath("/tmp")) as folder:
            take_tour(Path(folder))
    except AssertionError as failure:
        return f"tour: failed: {failure}"
    except KeyboardInterrupt:
        print("tour: stopped, and cleaned up", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
