"""Random commands and deeds, several at once and under faults, with obk's five promises checked after each step.

    python tests/tools/faults.py --seed 1 --steps 500 [--host tmux|orca]

The seed fixes the steps, but not how they interleave. They go to stderr with obk's answers, and counts to stdout.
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
from rigs import disk, promises
from rigs.model import ScriptedModel
from rigs.person import TYPED, Person
from rigs.promises import NOTICE, WIDE, require
from rigs.steps import FATHER, FLEET, LOOKS, OWNER, SESSIONS, Planner
from rigs.world import KIT, PYTHON, RUN_OBK, World

# Under a lasting fault obk's time limits run out sooner, or each such step would take half a minute.
HASTE = "import time; time.monotonic = lambda real=time.monotonic: 8 * real()\n"
SYMPTOMS = {
    "full disk": "No space left|disk is full|disk I/O error|File too large",
    "read-only folder": "Permission denied|readonly database|unable to open database",
    "hanging orca": "gave no answer",
    "garbled orca": "Segmentation fault",
}
RESUME = {"claude": "claude --resume {id}", "codex": "codex resume {id}", "pi": "pi --session '{record}'"}
INDEX_PAGES = 8  # SQLite takes these just to open state.db, so with fewer every command fails at the same place
COURIER_SECONDS = 180  # it gives up after two minutes


def tell(text):
    print(text, file=sys.stderr)


def check_no_fault(text):
    assert not re.search(r"(?m)^Traceback|a fault in obk", text), text[-3000:]


class Trial:
    def __init__(self, world):
        self.world, self.harnesses = world, promises.Harnesses(world)
        self.conversations, self.calls = promises.Conversations(), promises.Calls()
        self.letters, self.writings = promises.Letters(world), promises.Writings(world)
        self.grants, self.person = promises.Grants(world), Person(world, self.harnesses, self.writings)
        self.tool_log, self.resting = world.home / "tools.log", []
        self.tool_log.touch()
        self.counts = {name: Counter() for name in ("acts", "acts that worked", "faults", "faults felt", "harnesses")}

    def begin(self):
        self.world.init()
        for label, harness in FLEET.items():
            self.world.add(label, harness, "--prompt", "Begin.")
        self.world.up()
        self.settle()

    # Faults

    @contextmanager
    def lasting_fault(self, step):
        """Gives the Python that obk runs first."""
        world = self.world
        with ExitStack() as stack:
            if step.fault in ("full disk", "read-only folder"):
                self.conversations.deaf.append(span := [time.time(), math.inf])
                stack.callback(lambda: span.__setitem__(1, time.time()))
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
            else:
                yield HASTE if step.fault == "killed host" else ""

    def strike(self, step):
        """Returns whether that ended a harness."""
        time.sleep(step.size / 20)
        if step.fault == "killed host":
            live = self.harnesses.look()[0]
            self.world.host.power_off()
            return bool(live)
        with suppress(ProcessLookupError):
            if opened := self.harnesses.running(step.label):
                self.world.kill(opened)
                return True

    def reboot_orca(self):
        """Orca brings its tabs back, and resumes the harnesses in them with none of obk's flags or variables."""
        fake, lines = self.world.host.fake, {}
        for opened in (self.harnesses.opened[pid] for pid in self.wait_for_rest(patient=False)[0]):
            for record in self.world.records(opened["conversation"]):
                lines[opened["pane"]] = RESUME[opened["harness"]].format(id=opened["conversation"], record=record)
        fake.reboot({tab["tabId"]: lines.get(tab["handle"], "") for tab in fake.tabs()})
        self.world.until(lambda: len(self.harnesses.look()[0]) >= len(lines))
        return bool(lines)

    # Acting

    def run(self, act, step, prelude):
        dying = [*PYTHON, KIT / "tests/rigs/dying.py", str(step.size + 1)]
        program = dying if step.fault == "killed obk" else [*PYTHON, "-c", prelude + RUN_OBK]
        env = None if act.who == OWNER else self.world.acting_as(act.who)
        with self.world.start(*shlex.split(act.words), env=env, program=program) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        return subprocess.CompletedProcess(act, process.returncode, out, err)

    def perform(self, step):
        """Returns how each of its commands ended."""
        deeds = [act for act in step.acts if act.who == "person"]
        commands = [act for act in step.acts if act.who not in ("person", "tab")]
        worked = [act for act in deeds if act.words not in TYPED and getattr(self.person, act.words)(act)]
        self.expect(step.acts)
        with self.lasting_fault(step) as prelude, ThreadPoolExecutor() as pool:
            running = [pool.submit(self.run, act, step, prelude) for act in commands]
            worked += [act for act in deeds if act.words in TYPED and getattr(self.person, act.words)(act)]
            worked += [act for act in step.acts if act.who == "tab" and self.call_tool(act)]
            felt = step.fault in ("killed harness", "killed host") and self.strike(step)
            ended = [each.result() for each in running]
            felt = felt or (step.fault == "rebooted orca" and self.reboot_orca())
            if step.fault in ("full disk", "read-only folder"):
                self.wait_for_rest(patient=False)  # so that the hooks meet it too
        for each in ended:
            tell(f"    {each.args.kind} ended with {each.returncode}")
            tell(textwrap.indent((each.stdout[:2000] + each.stderr).rstrip(), " " * 8))
            check_no_fault(each.stdout + each.stderr)
            killed = step.fault == "killed obk" and each.returncode == -signal.SIGKILL
            assert killed or each.returncode == 0 or (each.returncode > 0 and each.stderr.startswith("obk: ")), each
            felt = felt or killed or re.search(SYMPTOMS.get(step.fault, "(?!)"), each.stdout + each.stderr)
        self.counts["acts"].update(act.kind for act in step.acts)
        self.counts["acts that worked"].update(act.kind for act in worked + [e.args for e in ended if not e.returncode])
        self.counts["faults"].update([step.fault] if step.fault else [])
        self.counts["faults felt"].update([step.fault] if felt else [])
        return ended

    def call_tool(self, act):
        line = f"../../.obk/bin/obk {act.words} >>{self.tool_log} 2>&1"
        return self.person.enter(act.label, f"turn-{act.number} @@run {line} @@")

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
            if act.kind == "message send":
                self.calls.owed.update([act.label, act.who])  # it may come back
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
        out = self.tool_log.read_text()
        self.tool_log.write_text("")
        check_no_fault(out + "".join(log.read_text() for log in self.world.bots.glob(".obk/logs/*")))
        self.letters.printed(out + "".join(each.stdout for each in ended if each.args.kind == "message check"))

    # Checking

    def wait_for_rest(self, patient):
        """Until every harness rests and obk has no process. A courier is waited for only if `patient`."""
        began = since = time.time()
        while True:
            live, ours = self.harnesses.look()
            if busy := [argv for argv in ours if argv[-1] != "courier" or patient]:
                since = time.time()
            elif all(self.harnesses.rests(pid, since) for pid in live):
                return live, ours
            require(time.time() - began < COURIER_SECONDS, 5, f"the fleet does not come to rest: {busy or live}")
            time.sleep(0.1 if time.time() - began < 2 else 0.4)

    def settle(self):
        """Wait for rest, see that the drafts are as typed, and then send them."""
        live, ours = self.wait_for_rest(patient=False)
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
        return self.wait_for_rest(patient=False) if held else (live, ours)

    def check_came_back(self, ended, live):
        """With no fault in its way, `up` starts each session, or says that it lacks a grant."""
        for bot in {label.partition("/")[0] for label in SESSIONS}:
            for session in self.person.settings(bot).get("sessions") or []:
                label = f"{bot}/{session['name']}"
                excused = session.get("paused") or f"{label}: nobody has granted" in ended.stderr
                require(excused or label in {event["session"] for event in live}, 1, f"{label} did not come back")

    def take(self, step):
        only_looks = not step.fault and all(act.words in LOOKS for act in step.acts)
        ended = self.perform(step)
        pids, ours = self.settle()
        events, self.harnesses.unjudged = self.harnesses.unjudged, []
        for event in events:
            self.conversations.take(event)
            self.grants.take(event)
            self.calls.take(event, self.resting if only_looks else [])
            self.counts["harnesses"][event.get("how", event["event"])] += event["event"] in ("opened", "asking")
        self.note(ended)
        self.conversations.check(live := [self.harnesses.opened[pid] for pid in pids])
        if not step.fault and [act.words for act in step.acts] == ["up"]:
            self.check_came_back(ended[0], live)
        waking = self.letters.check()
        self.writings.check()
        self.grants.check()
        if ours and not waking:
            self.wait_for_rest(patient=True)
        self.resting = [] if ours else pids
        if self.world.host.kind == "orca":
            self.world.host.fake.forget()


def try_host(folder, host, seed, count):
    planner, began = Planner(seed, host), time.monotonic()
    steps = [*itertools.islice(planner.steps(), count - 1), planner.recovery()]
    with ScriptedModel() as model:
        trial = Trial(World(folder, model, host, bots="disk/my bots"))
        try:
            trial.begin()
            for number, step in enumerate(steps, 1):
                tell(f"{number}. ({time.monotonic() - began:.0f} s) {step}")
                trial.take(step)
            trial.wait_for_rest(patient=True)
        except BaseException:
            tell(f"Failed at the last step above, of --host {host} --seed {seed}")
            raise
        finally:
            trial.world.host.stop()
    about = {"host": host, "seed": seed, "steps": len(steps), "seconds": round(time.monotonic() - began)}
    about |= {"disk": "tmpfs" if os.path.ismount(folder / "disk") else "size limit", "root": os.getuid() == 0}
    print(json.dumps(about | {name: dict(sorted((+counts).items())) for name, counts in trial.counts.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=200, help="on each host")
    parser.add_argument("--host", choices=["tmux", "orca"], help="default: one after the other")
    parser.add_argument("--no-mount", action="store_true", help="as on a system that allows no small disk")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the host is stopped
        return try_host(args.inside, args.host, args.seed, args.steps)
    for host in [args.host] if args.host else ["tmux", "orca"]:
        with tempfile.TemporaryDirectory(prefix="obk-", dir="/var/tmp", ignore_cleanup_errors=True) as name:
            (folder := Path(os.path.realpath(name)) / "disk").mkdir()
            again = [sys.executable, __file__, *sys.argv[1:], f"--host={host}", f"--inside={folder.parent}"]
            if status := subprocess.call([*([] if args.no_mount else disk.small_disk(folder)), *again]):
                return status


if __name__ == "__main__":
    sys.exit(main())
