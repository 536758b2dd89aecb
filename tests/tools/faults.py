"""Random commands and deeds, several at once and under faults, with obk's six promises checked as they go.

    python tests/tools/faults.py --seed 1 [2 ...] --steps 500 [--host tmux|orca] [--together N --logs FOLDER]

The seed fixes the steps, but not how they interleave. They go to stderr with obk's answers, and counts to stdout.

Letters, jobs, duties and missions are held at a stage while a fault comes; rigs/steps.py lists the faults. The full
disk is a small tmpfs in a mount namespace. Where the system allows no namespace, a file size limit stands in for it,
and root does not feel the read-only folder. Under a lasting fault, obk's time limits run eight times as fast.
"""

import argparse
import itertools
import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from obk import LETTER_TEXTS, SETBACKS, Processes
from rigs import checkouts, disk, promises
from rigs.inside import state_of
from rigs.labour import OBK, Labour
from rigs.model import ScriptedModel
from rigs.mutants import BREAKERS
from rigs.outcomes import Work
from rigs.person import TYPED, Person
from rigs.promises import NOTICE, WIDE, check_no_fault, require
from rigs.steps import FATHER, FLEET, LATEST, LETTER_DUTY, LOOKS, OWNER, REBOOTS, SESSIONS, TEMPORARY_DUTY, Act, Planner
from rigs.wall_clock import SHIFT, WallClock
from rigs.world import KIT, PROGRAM, PYTHON, World

# Under a lasting fault obk's time limits run out sooner, or each such step would take half a minute.
HASTE = "import time; time.monotonic = lambda real=time.monotonic, at=time.monotonic(): at + 8 * (real() - at)\n"
LOAD = "import gc, sys; gc.disable(); sys.path.append({kit!r}); import obk\n"
RUN = "sys.exit(obk.main())"
RUN_DYING = f"import runpy; runpy.run_path({str(KIT / 'tests/rigs/dying.py')!r})"
DISK_FAULTS = ("full disk", "read-only folder")
SYMPTOMS = {
    "full disk": "No space left|disk is full|disk I/O error|File too large",
    "read-only folder": "Permission denied|readonly database|unable to open database",
    "hanging orca": "gave no answer",
    "garbled orca": "Segmentation fault",
}
RESUME = {"claude": "claude --resume {id}", "codex": "codex resume {id}", "pi": "pi --session '{record}'"}
INDEX_PAGES = 8  # SQLite takes these just to open state.db, so with fewer every command fails at the same place
COURIER_SECONDS = 180  # it gives up after two minutes
WORK_SECONDS = 90  # for all work to end, once the faults have
FAULT_SECONDS = 2  # a lasting fault outlasts its commands by so much at most, since some work waits for its end


def tell(text):
    print(text, file=sys.stderr)


def kill_all(find):
    """They are frozen first, so that none can act on the death of another. Returns whether there were any."""
    frozen = set()
    try:
        while fresh := {each.pid for each in find()} - frozen:
            frozen |= fresh
            send_signal(fresh, signal.SIGSTOP)
    finally:
        send_signal(frozen, signal.SIGKILL)
    return bool(frozen)


def send_signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Trial:
    def __init__(self, world, mutant):
        self.world, self.harnesses, self.labour = world, promises.Harnesses(world), Labour(world)
        self.conversations, self.calls = promises.Conversations(), promises.Calls()
        self.letters, self.writings = promises.Letters(world, self.labour), promises.Writings(world)
        self.grants, self.person = promises.Grants(world), Person(world, self.harnesses, self.writings)
        self.shop, self.resting = world.folder / "shop", []
        self.last_text = 0
        self.work = Work(world, self.labour, self.shop)
        self.wall = WallClock(world)
        exec(SHIFT.format(link=str(self.wall.link)), {})  # the account keeps the fleet's time
        with (world.folder / "kit/obk.py").open("a") as module:
            module.write(BREAKERS.get(mutant, ""))
        self.counts = {name: Counter() for name in ("acts", "acts that worked", "faults", "faults felt", "harnesses")}

    def begin(self):
        world = self.world
        world.init()
        for label, harness in FLEET.items():
            world.add(label, harness, "--prompt", "Begin.")
        world.up()
        checkouts.commit(world)  # so that there is a commit without the duties
        duty = ("duty", "add", "--bot", "dev", "--every", "6h", "--catch-up", "--prompt", "Look round.", "--name")
        world.obk(*duty, LETTER_DUTY)
        world.obk(*duty, TEMPORARY_DUTY, "--temporary", "--off")
        self.shop.mkdir()
        world.git("init", cwd=self.shop)
        world.git("commit", "--allow-empty", "--message", "Open the shop", cwd=self.shop)
        world.obk("repo", "add", "shop", "--path", self.shop, "--verify", "linger gate")
        world.program = PROGRAM  # from here on `world` only looks, and that is quicker in this process
        self.wait_for_rest()
        self.work.excuses.begin(Planner(0, "tmux").recovery())
        self.review()

    # Faults

    @contextmanager
    def lasting_fault(self, step):
        """Gives the Python that obk runs first."""
        world = self.world
        with ExitStack() as stack:
            if step.fault in DISK_FAULTS:
                self.conversations.deaf.append(span := [time.time(), math.inf])
                stack.callback(lambda: span.__setitem__(1, time.time()))
            if step.fault in (*DISK_FAULTS, "git stash", "git checkout"):
                stack.enter_context(self.labour.troubled())
            if step.fault == "full disk":
                yield HASTE + stack.enter_context(disk.full(world.bots.parent, step.size and INDEX_PAGES + step.size))
            elif step.fault == "read-only folder":
                with disk.read_only(world.bots / step.place):
                    yield HASTE
            elif step.fault in ("hanging orca", "garbled orca"):
                quirk = "hang" if step.fault == "hanging orca" else "garble"
                world.host.fake.set(**{quirk: step.place})
                stack.callback(world.host.fake.set, **{quirk: None})
                yield HASTE
            elif step.fault == "api error":
                # An overflow that outlasts one request has outlasted the compaction too.
                world.model.fail_with(step.place, times=1 + step.size, resets_in=3600)
                stack.callback(world.model.recover)
                yield ""
                self.wait_for_rest()
                self.felt = bool(world.model.failed)
            elif step.fault in ("git stash", "git checkout"):
                away = (
                    checkouts.stashed(world) if step.fault == "git stash" else checkouts.checked_out(world, step.size)
                )
                self.felt = stack.enter_context(away)
                yield ""
                time.sleep(FAULT_SECONDS / 2)  # for the clock to meet it
            else:
                yield HASTE if step.fault == "killed host" else ""
            if step.fault in DISK_FAULTS:
                self.wait_for_rest(at_most=FAULT_SECONDS)  # so that the hooks meet it too

    def strike(self, step):
        """Bring a fault that takes no time. Returns whether it met anything."""
        live, ours = self.harnesses.look()
        if step.fault == "killed host":
            self.world.host.power_off()
            return bool(live)
        if step.fault == "killed harness":
            aimed_at = self.labour.holder() or (self.harnesses.running(step.label) or {}).get("pid")
            return kill_all(lambda: [each for each in self.processes() if each.pid == aimed_at])
        if step.fault == "killed keeper":
            return kill_all(lambda: [each for each in ours if "keeper" in each.argv])
        if step.fault == "killed clock":
            if step.sure:  # between two minutes there is no tick
                self.world.until(lambda: kill_all(lambda: self.clock_part(step.place)))
                return True
            return kill_all(lambda: self.clock_part(step.place))
        if step.fault == "sleep":
            self.wall.jump(8)
            return True
        if step.fault == "git clean":
            self.writings.removed(removed := checkouts.clean(self.world))
            return bool(removed)
        return False

    def clock_part(self, part):
        self.harnesses.look()
        return [each for each in self.harnesses.clock if part in ("both", "loop" if each.name == "sh" else "tick")]

    def processes(self):
        """All that run on the world's computer."""
        processes, folder = Processes(), self.world.folder
        folders = processes.folders()
        near = [
            each
            for each in processes.all().values()
            if folders.get(each.pid, Path()).is_relative_to(folder) or f"{folder}/" in " ".join(each.argv)
        ]
        return [each for each in near if processes.started_with(each.pid, {"HOME": str(self.world.home)})]

    def reboot(self, step):
        """Orca may bring its tabs back, and resume the harnesses in them with none of obk's flags or variables."""
        live, lines = self.harnesses.look()[0], {}
        if step.fault == "rebooted orca":
            for opened in filter(None, map(self.harnesses.opened.get, live)):
                for record in self.world.records(opened["conversation"]):
                    lines[opened["pane"]] = RESUME[opened["harness"]].format(id=opened["conversation"], record=record)
            lines = {tab["tabId"]: lines.get(tab["handle"], "") for tab in self.world.host.fake.tabs()}
        kill_all(self.processes)
        self.world.cut_power()
        self.labour.release()
        for tab, line in lines.items():
            self.world.host.fake.restore(tab, line)
        self.world.until(lambda: len(self.harnesses.look()[0]) >= sum(map(bool, lines.values())))
        return bool(live)

    # Acting

    def run(self, act, dies_at=0, prelude=""):
        code = prelude + LOAD.format(kit=str(self.world.folder / "kit"))
        program = [*PYTHON, "-c", code + RUN_DYING, str(dies_at)] if dies_at else [*PYTHON, "-c", code + RUN]
        env = None if act.who == OWNER else self.world.acting_as(act.who)
        words = shlex.split(act.words.replace(LATEST, self.work.missions.latest))
        with self.world.start(*words, env=env, program=program) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        tell(
            f"    {act.kind} ended with {process.returncode}\n" + textwrap.indent((out[:2000] + err).rstrip(), " " * 8)
        )
        check_no_fault(out + err)
        killed = dies_at and process.returncode == -signal.SIGKILL
        assert killed or process.returncode == 0 or (process.returncode > 0 and err.startswith("obk: ")), err
        return subprocess.CompletedProcess(act, process.returncode, out, err)

    def begin_work(self, step):
        """Bring the step's work to its stage, unless it is refused or waits for something. Returns as `perform`."""
        self.labour.hold(step.stage)
        ended = [] if step.work.who == "person" else [self.run(step.work)]
        begun = ended[0].returncode == 0 if ended else self.person.turn(step.work)
        if step.sure:
            self.world.until(self.labour.is_held)
        elif begun:
            # A mission is still for a moment between its stages.
            still = 1.5 if step.stage in ("gate", "reviewer") else 0
            self.wait_for_rest(still=still, unless=self.labour.is_held)
        self.counts["acts that worked"][f"held at {step.stage}"] += self.labour.is_held()
        return ended

    def perform(self, step):
        """Returns how each of its commands ended."""
        deeds = [act for act in step.acts if act.who == "person"]
        commands = [act for act in step.acts if act.who not in ("person", "tab")]
        worked = [act for act in deeds if act.words not in TYPED and getattr(self.person, act.words)(act)]
        self.expect(step.everything)
        ended = self.begin_work(step) if step.work else []
        self.felt = False
        with self.lasting_fault(step) as prelude, ThreadPoolExecutor() as pool:
            dies_at = step.size + 1 if step.fault == "killed obk" else 0
            running = [pool.submit(self.run, act, dies_at, prelude) for act in commands]
            worked += [act for act in deeds if act.words in TYPED and getattr(self.person, act.words)(act)]
            worked += [act for act in step.acts if act.who == "tab" and self.call_tool(act)]
            if step.work or step.fault.startswith("killed h"):
                time.sleep(step.size / 20)
            self.felt |= self.strike(step)
            if step.fault not in REBOOTS:
                self.labour.release()
            ended += [each.result() for each in running]
        if step.fault in REBOOTS:
            self.felt = self.reboot(step)
        for each in ended:
            symptom = re.search(SYMPTOMS.get(step.fault, "(?!)"), each.stdout + each.stderr)
            self.felt |= bool(symptom) or each.returncode == -signal.SIGKILL
        self.counts["acts"].update(act.kind for act in step.everything)
        self.counts["acts that worked"].update(act.kind for act in worked + [e.args for e in ended if not e.returncode])
        self.counts["faults"].update([step.fault] if step.fault else [])
        self.counts["faults felt"].update([step.fault] if self.felt else [])
        return ended

    def call_tool(self, act):
        self.labour.errands[f"turn-{act.number}"] = f"{OBK} {act.words}"
        return self.person.turn(act)

    # Keeping the account

    def yeses(self, acts):
        """What these acts grant. A command counts from its start, since one that fails may have got that far."""
        for act in acts:
            if act.kind == "temp make" and (act.who, WIDE) in self.grants.given:
                yield act.label, WIDE
            if act.who not in (OWNER, FATHER):
                continue
            if act.kind == "permission allow":
                yield act.bot, act.rule
            elif act.kind == "permission approval" and WIDE in act.words:
                yield act.label, WIDE
            elif act.kind == "permission accept":
                asked = self.person.settings(act.bot)
                yield from ((act.bot, word) for word in re.findall(r"tide\d", str(asked.get("allow"))))
                wide = (each["name"] for each in asked.get("sessions") or [] if each.get("approval") == WIDE)
                yield from ((f"{act.bot}/{name}", WIDE) for name in wide)

    def expect(self, acts):
        self.granting = set(self.yeses(acts))
        self.grants.given |= self.granting
        self.grants.given |= set(self.yeses(acts))  # a maker passes on what it has only just got
        for act in acts:
            if "retire" in act.kind or (act.kind == "session change" and "--harness" in act.words):
                self.conversations.ending.add(act.label)
            if act.kind == "session clear":
                self.calls.clears[act.label] += 1
            if act.kind == "message check":
                self.calls.owed[act.label] += 1  # for the letters that came meanwhile

    def note(self, ended):
        for act in (each.args for each in ended if each.stdout.startswith("Sent letter")):
            self.letters.sent(f"letter-{act.number}", act.who, act.label)
        for act in (each.args for each in ended if each.returncode == 0):
            if act.kind == "permission disallow":
                self.grants.given -= {(act.bot, act.rule)} - self.granting
            if act.kind == "permission approval" and WIDE not in act.words:
                self.grants.given -= {(act.label, WIDE)} - self.granting
        self.letters.printed("".join(each.stdout for each in ended if each.args.kind == "message check"))

    def lacking_grants(self):
        """The sessions that cannot start, or may not, since bot.yaml asks for more than they have been given."""
        for bot in {label.partition("/")[0] for label in SESSIONS}:
            for session in self.person.settings(bot).get("sessions") or []:
                if session.get("approval") == WIDE:
                    yield f"{bot}/{session['name']}"

    # Checking

    def wait_for_rest(self, patient=False, still=0, at_most=math.inf, unless=lambda: False):
        """Until every harness has rested, and obk has had no process but the clock, for `still` seconds.

        A courier is waited for only if `patient`.
        """
        began, since = time.monotonic(), time.time()
        while True:
            live, ours = self.harnesses.look()
            waited = time.monotonic() - began
            if busy := [each.argv for each in ours if each.argv[-1] != "courier" or patient]:
                since = time.time()
            elif all(self.harnesses.rests(pid, since + still) for pid in live):
                return live, ours
            if waited > at_most or unless():
                return live, ours
            require(waited < COURIER_SECONDS, 5, f"the fleet does not come to rest: {busy or live}")
            time.sleep(0.1 if waited < 4 else 0.4)

    def settle(self):
        """Wait for rest, see that the drafts are as typed, and then send them."""
        live, ours = self.wait_for_rest()
        prompts = [event["text"] for event in self.harnesses.unjudged if event["event"] == "prompted"]
        for pid, text in self.person.drafts.items():
            require(not any(text in prompt for prompt in prompts), 2, f"the draft {text!r} was sent: {prompts}")
            now = self.harnesses.draft(pid) if pid in live else text
            require(now == text, 2, f"the draft {text!r} has become {now!r}")
        # A killed obk can leave its own text behind. It takes up a notice again, and the rest is the person's to erase.
        held = [pid for pid in live if (draft := self.harnesses.draft(pid)) and not draft.startswith(NOTICE)]
        for pid in held:
            self.person.press(self.harnesses.opened[pid], "\r") if pid in self.person.drafts else self.person.erase(pid)
        self.person.drafts = {}
        return self.wait_for_rest() if held else (live, ours)

    def check_came_back(self, ended, live):
        """With no fault in its way, `up` starts each session, or says that it lacks a grant."""
        for bot in {label.partition("/")[0] for label in SESSIONS}:
            for session in self.person.settings(bot).get("sessions") or []:
                label = f"{bot}/{session['name']}"
                excused = session.get("paused") or f"{label}: nobody has granted" in ended.stderr
                excused = excused or label not in SESSIONS  # `Work` follows a duty's and a mission's
                require(excused or label in {event["session"] for event in live}, 1, f"{label} did not come back")

    def review(self, idle=()):
        """Judge what has happened since the last review. Returns the letters, and the sessions that are alive."""
        looked_at = time.time()
        pids = self.harnesses.look()[0]
        events, self.harnesses.unjudged = self.harnesses.unjudged, []
        letters = self.world.obk("message", "list", "--limit=0")["messages"]
        self.calls.expect(letters)
        self.excuse_ungranted_settings()
        for event in events:
            self.conversations.take(event)
            self.grants.take(event)
            self.calls.take(event, idle)
            self.work.take(event)
            self.counts["harnesses"][event.get("how", event["event"])] += event["event"] in ("opened", "asking")
        live = [self.harnesses.opened[pid] for pid in pids if pid in self.harnesses.alive]
        self.work.note(live, letters, looked_at)
        return letters, live

    def excuse_ungranted_settings(self):
        """Once a bot has two harnesses, the person's own files for one need a yes. obk must then report, not start."""
        with state_of(self.world.bots) as state:
            texts = LETTER_TEXTS.select(state, "id > ?", self.last_text)
        for text in texts:
            self.last_text = text.id
            if re.search(r"(granted it|would need) the setting \.", text.text):
                self.work.excuses.allow("")

    def wait_for_work(self, mended):
        """Until all work is finished or reported. Once the owner has `mended` the fleet, it must be finished."""
        began = time.monotonic()
        while owed := self.work.owed(mended):
            require(time.monotonic() - began < WORK_SECONDS, 6, "\n".join(["work is left undone:", *owed]))
            for number in self.work.missions.held if mended else ():
                self.run(Act(OWNER, f"mission resume {number}", "", 0, ""))
            self.world.hurry()
            self.wait_for_rest(at_most=5)
            self.review()
        with state_of(self.world.bots) as state:
            is_retrying = SETBACKS.first(state, "next_try NOT NULL")  # which obk rightly reports after an hour
        if self.work.is_over() and not is_retrying:
            # Or, with no hour going by, every session would soon have used up its restarts.
            self.world.pass_time(awake=3700)
            self.work.excuses.deaths.clear()

    def check_clock_stops(self):
        if self.work.is_over() and not self.work.runs.on:
            self.world.until(lambda: self.harnesses.look() and not self.harnesses.clock, timeout=WORK_SECONDS)

    def forget_old_pids(self):
        """Runs that share a computer use up its pids, and another's stand-in must not get a dead one's entry."""
        for entry in self.world.harness_folder("claude").glob("sessions/*.json"):
            if int(entry.stem) in self.harnesses.opened.keys() - self.harnesses.alive:
                entry.unlink()

    def take(self, step):
        plain = not (step.fault or step.work)
        only_looks = plain and all(act.words in LOOKS for act in step.acts)
        mended = plain and [act.words for act in step.acts] == ["up"]
        self.work.excuses.begin(step)
        self.forget_old_pids()
        ended = self.perform(step)
        pids, ours = self.settle()
        self.labour.errands.clear()
        for label in self.lacking_grants():
            self.work.excuses.allow(label)
        letters, live = self.review(self.resting if only_looks else [])
        self.work.end_step(ended, mended)
        self.note(ended)
        self.conversations.check(live)
        if mended:
            self.check_came_back(ended[0], live)
        waking = self.letters.check(letters)
        self.writings.check()
        self.grants.check()
        if step.calm and not self.work.excuses.halted:
            self.wait_for_work(mended)
            if mended:
                self.check_clock_stops()
        elif ours and not waking:
            self.wait_for_rest(patient=True)
        check_no_fault("".join(log.read_text() for log in self.world.bots.glob(".obk/logs/*")))
        pids, ours = self.harnesses.look()
        self.resting = [] if ours or self.harnesses.clock or self.harnesses.unjudged else pids
        self.world.model.requests.clear()  # it searches them at each request
        self.world.model.billed.clear()
        if self.world.host.kind == "orca":
            self.world.host.fake.forget()

    def tell_state(self):
        for words in ("status", "health", "message list", "mission list", "duty list", "job list", "log --limit 60"):
            tell("".join(self.world.start(*words.split()).communicate()))
        for log in self.world.bots.glob(".obk/logs/*"):
            tell(f"{log.name}:\n{log.read_text()[-2000:]}")


def try_host(folder, host, seed, count, mutant):
    planner, began = Planner(seed, host), time.monotonic()
    steps = [*itertools.islice(planner.steps(), count - 1), planner.recovery()]
    with ScriptedModel() as model:
        trial = Trial(World(folder, model, host, bots="disk/my bots"), mutant)
        try:
            trial.begin()
            for number, step in enumerate(steps, 1):
                tell(f"{number}. ({time.monotonic() - began:.0f} s) {step}")
                trial.take(step)
            trial.wait_for_rest(patient=True)
        except BaseException:
            trial.tell_state()
            tell(f"Failed at the last step above, of --host {host} --seed {seed}")
            raise
        finally:
            kill_all(trial.processes)
            trial.world.host.stop()
    about = {"host": host, "seed": seed, "steps": len(steps), "seconds": round(time.monotonic() - began)}
    about |= {"disk": "tmpfs" if os.path.ismount(folder / "disk") else "size limit", "root": os.getuid() == 0}
    counts = trial.counts | {"work": trial.work.counts}
    print(json.dumps(about | {name: dict(sorted((+each).items())) for name, each in counts.items()}))


def try_apart(args, seed, host):
    """Run one seed on one host, in a process with a small disk of its own. Returns its exit status."""
    with ExitStack() as stack:
        name = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="obk-", dir="/var/tmp", ignore_cleanup_errors=True)
        )
        (folder := Path(os.path.realpath(name)) / "disk").mkdir()
        log = args.logs and stack.enter_context(open(args.logs / f"{host}-{seed}.log", "w"))
        again = [
            sys.executable,
            __file__,
            *sys.argv[1:],
            f"--seed={seed}",
            f"--host={host}",
            f"--inside={folder.parent}",
        ]
        status = subprocess.call([*([] if args.no_mount else disk.small_disk(folder)), *again], stderr=log)
    if status and log:
        tell(f"Seed {seed} failed on {host}; see {log.name}")
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("--steps", type=int, default=200, help="for each seed on each host")
    parser.add_argument("--host", choices=["tmux", "orca"], help="default: both")
    parser.add_argument("--together", type=int, default=1, help="how many runs go side by side")
    parser.add_argument("--logs", type=Path, help="a folder for each run's steps, in place of stderr")
    parser.add_argument("--mutant", choices=BREAKERS, help="break obk on purpose, to see the run fail")
    parser.add_argument("--no-mount", action="store_true", help="as on a system that allows no small disk")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the host is stopped
        return try_host(args.inside, args.host, args.seed[0], args.steps, args.mutant)
    if args.logs:
        args.logs.mkdir(parents=True, exist_ok=True)
    runs = itertools.product(args.seed, [args.host] if args.host else ["tmux", "orca"])
    with ThreadPoolExecutor(args.together) as pool:
        return int(any(list(pool.map(lambda run: try_apart(args, *run), runs))))


if __name__ == "__main__":
    sys.exit(main())
