"""The owner's terminal: a pane of a second tmux server, in which obk runs and whose screen can be read."""

import os
import shlex
import subprocess
import termios
import time

from obk import Processes

PREFIX = "C-b"
POPUP_CORNER = "┌"
# It outlasts the command, and Ctrl-C, as a shell would.
SHELL = 'trap : INT; unset TMUX TMUX_PANE; "$@"; echo "[exit $?]"; exec cat'


class Terminal:
    """Runs one obk command, such as `attach` or `inbox`. Use it in a `with`."""

    def __init__(self, world, *args, columns=80, rows=24):
        self.world = world
        self.name = f"terminal-{os.urandom(4).hex()}"
        self.copy = world.folder / f"{self.name}.out"
        self.copy.touch()
        argv = ["/bin/sh", "-c", SHELL, "sh", *world.program, *args]
        self.tmux(
            *["start-server", ";", "set", "-g", "status", "off", ";", "set", "-g", "default-terminal", "screen", ";"],
            *["setenv", "-g", "OBK_BOTS", str(world.bots), ";"],
            *["new-session", "-d", "-x", str(columns), "-y", str(rows), *argv, ";"],
            *["pipe-pane", f"cat >> {shlex.quote(str(self.copy))}"],
        )
        self.device = self.tmux("display-message", "-p", "#{pane_tty}").strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")

    def tmux(self, *words):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", f"{self.name}.sock", *words]
        ran = subprocess.run(argv, cwd=self.world.folder, env=self.world.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    # What it shows

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def bar(self, colours=False):
        """The last row, which is the status line of an attached client."""
        return self.tmux("capture-pane", "-p", *(["-e"] if colours else [])).splitlines()[-1]

    def received(self):
        """Every byte that has been written to it."""
        return self.copy.read_bytes()

    def until(self, ready, timeout=60):
        deadline = time.monotonic() + timeout
        while not (result := ready()):
            assert time.monotonic() < deadline, f"timed out, and the terminal shows:\n{self.screen()}"
            time.sleep(0.1)
        return result

    def shows(self, *texts, without=()):
        """The screen, once it has all of these texts and none of those."""
        return self.until(lambda: holding(self.screen(), texts, without))

    def bar_shows(self, *texts, without=()):
        return self.until(lambda: holding(self.bar(), texts, without))

    # Keys, by tmux's names for them

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def prefixed(self, key):
        self.press(PREFIX, key)

    def enter(self, line):
        self.tmux("send-keys", "-l", "--", f"{line}\r")

    def step(self, key, *texts, without=()):
        """Press a key in the inbox, and return the screen once the inbox has drawn these texts."""
        self.stepping()
        self.press(key)
        return self.shows(*texts, without=without)

    def stepping(self):
        """The screen, once the inbox waits for a key. It drops those that come sooner."""
        self.until(lambda: takes_keys(self.popup_device() or self.device))
        return self.screen()

    def popup_device(self):
        server = self.world.host.tmux("display-message", "-p", "#{pid}").strip()
        for process in Processes().family([int(server)] if server else []):
            if process.argv[-1:] == ["--popup"]:
                ran = subprocess.run(["ps", "-o", "tty=", "-p", str(process.pid)], capture_output=True, text=True)
                return f"/dev/{ran.stdout.strip()}"
        return None


class Client(Terminal):
    """A real tmux client, attached to the fleet by `obk attach`."""

    def __init__(self, world, *args, **size):
        super().__init__(world, "attach", *args, **size)

    def __enter__(self):
        try:
            self.until(lambda: self.tab() and self.bar().startswith("["))
        except AssertionError:
            self.__exit__()
            raise
        return self

    def tab(self):
        """The bot/session that it is on."""
        rows = self.world.host.tmux("list-clients", "-F", "#{client_tty} #S/#W").splitlines()
        return dict(row.split(" ", 1) for row in rows).get(self.device)

    def leave_popup(self, key):
        """Until its frame has gone, a popup takes every key."""
        self.shows(POPUP_CORNER)
        self.step(key, without=[POPUP_CORNER])

    def arrives_at(self, label):
        self.until(lambda: self.tab() == label)


def holding(text, wanted, unwanted):
    return all(each in text for each in wanted) and not any(each in text for each in unwanted) and text


def takes_keys(device):
    """Whether a terminal hands over single keys, not lines."""
    descriptor = os.open(device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        return not termios.tcgetattr(descriptor)[3] & termios.ICANON
    finally:
        os.close(descriptor)


def items(world, count):
    """The inbox, once it has that many items."""
    return world.until(lambda: len(found := world.obk("inbox")["items"]) == count and [found])[0]


def asks(world, label, command):
    """Have a session ask whether it may run a command. Returns the item, once it can be answered."""
    world.type(label, f"Go on. @@ask@@ @@run {command}@@")
    world.wait(label, "waiting")

    def found():
        own = (each for each in world.obk("inbox")["items"] if f"{each['bot']}/{each['session']}" == label)
        return next((each for each in own if "allow" in each["answers"]), None)

    return world.until(found, label)
