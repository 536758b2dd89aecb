"""The sixth promise: once the faults stop, each piece of work is finished or reported, exactly once.

A job, a duty's run and a mission must each end in one letter of obk's, and that must be true. tasks.py follows what a
session does in its turns. Each `owed` returns what has not ended yet.
"""

import re
from collections import Counter, defaultdict

from obk import Processes
from rigs.excuses import Excuses
from rigs.promises import require
from rigs.steps import LETTER_DUTY, REBOOTS, TEMPORARY_DUTY
from rigs.tasks import Tasks, sent_at

RUN = rf"\w+/{TEMPORARY_DUTY}-[\d-]+"


class Work:
    def __init__(self, world, labour, shop):
        self.counts = Counter()
        self.excuses = Excuses()
        self.tasks = Tasks(labour, self.excuses, self.counts)
        self.jobs = Jobs(world, self.excuses, self.counts)
        self.runs = DutyRuns(world, self.excuses, self.counts)
        self.missions = Missions(world, self.excuses, self.counts, shop)
        self.letters = []
        self.live = set()

    def take(self, event):
        for account in (self.excuses, self.tasks, self.runs, self.missions):
            account.take(event)

    def note(self, live, letters, looked_at):
        """Letters from after the last look at the harnesses are left for later, since their causes may be unseen."""
        self.letters = [letter for letter in letters if sent_at(letter) < looked_at]
        self.live = {event["session"] for event in live}

    def end_step(self, ended, mended):
        self.excuses.end_step(ended, self.live, mended)
        self.tasks.end_step(ended, self.live, self.letters)
        for account in (self.jobs, self.runs, self.missions):
            account.end_step(ended)
        self.owed(mended=False)  # which judges what has ended

    def owed(self, mended):
        """Once the owner has `mended` the fleet, a report is not enough."""
        self.excuses.left -= self.live
        owed = self.tasks.owed(self.letters, mended) + self.jobs.owed(self.letters)
        supervised = self.runs.owed(self.letters, self.live) + self.missions.owed(self.letters, self.live, mended)
        return owed if self.tasks.signed_out() and not mended else owed + supervised

    def is_over(self):
        return not self.owed(mended=True)


def subjects(letters, sender):
    return [letter["subject"] for letter in letters if letter["from"] == sender]


class Jobs:
    """What became of a job's command is known from the lines that it writes itself."""

    def __init__(self, world, excuses, counts):
        self.world = world
        self.excuses = excuses
        self.counts = counts
        self.open = {}  # the act that asked for each, by the job's word
        self.numbers = {}
        self.orphaned = set()  # their keepers may have been killed

    def lines(self, word):
        return re.findall(rf"(?m)^{word} (\w+) (\d+)$", (self.world.home / "jobs.log").read_text())

    def end_step(self, ended):
        for each in ended:
            if each.args.kind == "job run" and each.returncode == 0:
                word = f"job-{each.args.number}"
                self.open[word] = each.args
                self.numbers[word] = re.search(r"[Jj]ob (\d+)", each.stdout)[1]
        if self.excuses.step.fault in ("killed keeper", *REBOOTS):
            self.orphaned |= set(self.open)
        for word, act in list(self.open.items()):
            if act.who == act.label and self.excuses.does(("retire", "temp retire"), act.label):
                del self.open[word]
                self.counts["job ended"] += 1

    def owed(self, letters):
        senders = Counter(letter["from"] for letter in letters if letter["from"].startswith("job."))
        require(max(senders.values(), default=0) < 2, 6, f"a job has reported twice: {senders.most_common(1)}")
        owed = []
        for word in list(self.open):
            lines = self.lines(word)
            did = [deed for deed, _ in lines]
            require(did.count("began") < 2, 6, f"{word} was run twice")
            said = subjects(letters, f"job.{self.numbers[word]}")
            if not said or any(word in each.argv for _, pid in lines if (each := Processes().get(int(pid)))):
                owed.append(f"{word} has {did}, and its letters are {said}")
                continue
            finished = "exited with status 0" in said[0]
            true = "finished" in did if finished else word in self.orphaned and "was lost" in said[0]
            require(true, 6, f"{word} has {did}, but its letter says {said}")
            del self.open[word]
            self.counts["job finished" if finished else "job reported"] += 1
        return owed


class DutyRuns:
    """A run that is a letter is a task of its session's. This counts those, and follows the temporary ones."""

    def __init__(self, world, excuses, counts):
        self.world = world
        self.excuses = excuses
        self.counts = counts
        self.on = {LETTER_DUTY}
        self.asked = Counter()  # how many runs of each duty there may have been
        self.open = {}  # when each began, by its session
        self.reported = set()
        self.answered = set()

    def find(self, label):
        if label not in self.reported:
            self.open.setdefault(label, self.excuses.began)

    def take(self, event):
        label = event["session"]
        if not re.fullmatch(RUN, label):
            return
        self.find(label)
        if event["event"] == "opened":
            require(label not in self.reported, 6, f"{label} was started after its report")
        if event["event"] == "firing" and event["hook"] == "Stop":
            self.answered.add(label)

    def end_step(self, ended):
        step = self.excuses.step
        for each in ended:
            if each.args.kind == "duty run":
                self.asked[each.args.words.split()[-1]] += 1
                for label in re.findall(RUN, each.stdout):
                    self.find(label)
        switched = {act.words.split()[-1] for act in step.acts if act.kind in ("duty on", "duty off")}
        if step.fault == "sleep":  # a time of each has come
            self.asked.update(self.on | switched)
        if switched or step.calm:
            on = {each["name"] for each in self.world.obk("duty", "list")["duties"] if each["state"] != "off"}
            require(on - switched == self.on - switched, 6, f"the duties {on} are on, and not {self.on}")
            self.on = on

    def owed(self, letters, live):
        for letter in letters:
            if re.fullmatch(RUN, letter["from"]):
                self.find(letter["from"])
        sent = self.counts["duty sent"] = sum(letter["subject"] == f"Duty {LETTER_DUTY}" for letter in letters)
        require(sent <= self.asked[LETTER_DUTY], 6, f"{sent} letters for {self.asked}")
        runs = {*self.open, *self.reported}
        require(len(runs) <= self.asked[TEMPORARY_DUTY], 6, f"the runs {runs} for {self.asked}")
        for label in (*self.open, *self.reported):
            require(len(subjects(letters, label)) < 2, 6, f"{label} has reported twice")
        owed = []
        for label, began in list(self.open.items()):
            said = subjects(letters, label)
            if not said or label in live:
                owed.append(f"{label} has the letters {said}, and is {'alive' if label in live else 'not alive'}")
                continue
            finished = said == [f"Duty {TEMPORARY_DUTY} finished"]
            true = label in self.answered if finished else self.excuses.count([label], began)
            require(true, 6, f"{label} has no cause for {said}")
            self.reported.add(label)
            del self.open[label]
            self.counts["duty finished" if finished else "duty reported"] += 1
        return owed


class Missions:
    """A mission that is done has left its file on its branch."""

    def __init__(self, world, excuses, counts, shop):
        self.world = world
        self.excuses = excuses
        self.counts = counts
        self.shop = shop
        self.open = {}  # when each began, by the mission's word
        self.promised = set()  # `mission start` has said that these are begun
        self.latest = "1"
        self.over = set()  # the sessions of those that have ended
        self.held = []
        self.cancels = 0  # when a person last asked for one

    def take(self, event):
        if event["event"] == "opened":
            require(event["session"] not in self.over, 6, f"{event['session']} was started after its mission's end")

    def end_step(self, ended):
        for each in ended:
            if each.args.kind == "mission cancel":
                self.cancels = self.excuses.began
            if each.args.kind == "mission start":
                word = f"mission-{each.args.number}"
                self.open[word] = self.excuses.began
                if number := re.match(r"Mission (\d+)", each.stdout):
                    self.promised.add(word)
                    self.latest = number[1]

    def owed(self, letters, live, mended):
        ends = Counter(
            each["from"] for each in letters if re.match(r"Mission \d+ is (done|cancelled)", each["subject"])
        )
        require(max(ends.values(), default=0) < 2, 6, f"a mission has ended twice: {ends.most_common(1)}")
        self.held = []
        if not self.open:
            return []
        listed = defaultdict(list)
        for mission in self.world.obk("mission", "list", "--limit=0")["missions"]:
            listed[re.search(r"mission-\d+", mission["title"])[0]].append(mission)
        owed = []
        for word in list(self.open):
            require(len(listed[word]) in ((1,) if word in self.promised else (0, 1)), 6, f"{word} is {listed[word]}")
            if not listed[word]:
                del self.open[word]
            elif why := self.judge(word, listed[word][0], letters, live):
                owed.append(why)
        return owed + [f"mission {number} is still held" for number in self.held if mended]

    def judge(self, word, mission, letters, live):
        """Return why it is still owed, if it is."""
        number = mission["id"]
        members = {f"dev/worker-{number}", f"dev/reviewer-{number}"}
        own = [each for each in letters if each["from"] == f"mission.{number}" and each["to"] not in members]
        said = [each["subject"].split()[-1] for each in own]
        causes = self.excuses.count(members, self.open[word])
        require(said.count("held") <= causes, 6, f"{word} had {causes} causes for the letters {own}: {mission}")
        if said[-1:] != [mission["state"]]:
            return f"{word} has the letters {said}: {mission}"
        if mission["state"] == "held":
            self.held.append(number)
            return None
        if members & live:
            return f"{word} has ended, but {members & live} is alive"
        if mission["state"] == "cancelled":
            require(self.cancels >= self.open[word], 6, f"nobody cancelled {word}")
        else:
            files = self.world.git("ls-tree", "--name-only", mission["branch"], cwd=self.shop).split()
            require(word in files, 6, f"{word} is done, but its branch has {files}")
        self.counts["mission finished" if mission["state"] == "done" else "mission ended"] += 1
        self.counts["mission reported"] += said.count("held")
        self.over |= members
        del self.open[word]
        return None
