"""A host with one pane and a clock of its own, for what only happens at a certain moment: lost keys, a slow screen."""

import time

import obk

RULE = "─" * 40


class Pane(obk.Host):
    """It shows a composer, or else `menu`. It also stands in for the module `time`, so no wait is real."""

    def __init__(self, ctx):
        super().__init__(ctx.fleet, ctx.state)
        self.ctx = ctx
        ctx.host = self
        self.session = obk.Session("dev", "daily", ctx.fleet.home("dev"), {}, harness="claude")
        self.tab, self.turn = obk.Tab("dev", "1", "%1"), "first"
        self.signal, self.waiting_for = "idle", None
        self.draft, self.footer, self.menu, self.readable, self.scrolled = "", "? for shortcuts", None, True, False
        self.drawn = str  # how it shows what is typed
        self.lag, self.loses = 0, []
        self.keys, self.entered = [], []
        self.now, self.due, self.typed_at = 0, [], 0

    def after(self, seconds, **changes):
        self.due.append((self.now + seconds, lambda: vars(self).update(changes)))

    def monotonic(self):
        return self.now

    def __getattr__(self, name):
        return getattr(time, name)

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 600, "it would wait for ever"
        for event in [event for event in self.due if event[0] <= self.now]:
            self.due.remove(event)
            event[1]()

    def look(self, host, session):
        run = obk.Run("dev", "daily", session.harness, "token", 0, turn=self.turn)
        return obk.SessionStatus(session, run, session.harness, None, self.tab, 1, False, self.signal, self.waiting_for)

    def lines(self):
        mark = obk.HARNESSES[self.session.harness].prompt_mark
        text = self.menu or f"{RULE}\n{mark} {self.draft}\n{RULE}\n{self.footer}"
        return [line for line in text.split("\n") if line.strip()]

    def screens(self, tabs):
        return {self.tab: self.lines()} if self.readable else {}

    def view(self, tab):
        return obk.Screen(self.lines(), scrolled=self.scrolled) if self.readable and tab == self.tab else None

    def paste(self, tab, text):
        self.press(tab, text)

    def press(self, tab, keys):
        assert tab == self.tab
        self.keys.append(keys)
        if keys in self.loses:
            self.loses.remove(keys)
        else:
            self.due.append((self.now + self.lag, lambda: self.take(keys)))
            self.sleep(0)

    def take(self, keys):
        if self.menu and keys == obk.DOWN:
            self.menu = " ".join(self.menu.rsplit("❯", 1)).replace("\t", "❯", 1)
        elif self.menu:
            picked = self.menu.rpartition("❯")[2].split("\n")[0].strip()
            self.entered.append(picked if keys == obk.ENTER else keys)
            self.menu = None
        elif keys == obk.ESCAPE:
            self.signal = "idle"
        elif keys == obk.ENTER:
            assert self.now - self.typed_at >= 0.5, "so soon, Enter is part of the paste"
            self.entered.append(self.draft)
            self.draft = ""
        elif set(keys) == {obk.ERASE}:
            self.draft = self.draft[: -len(keys)]
        else:
            self.draft, self.typed_at = self.drawn(self.draft + keys), self.now
