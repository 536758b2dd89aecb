"""Put small faults in one section of obk.py, one at a time, and list those that no test notices. Needs Linux.

The stand-in tests first run once on a copy of the kit with probes in it. They must pass, and the probes record what
each reaches. A mutant then meets only tests that reach it: the cheapest, and those that cover most of its function.
Exits 1 if a mutant survived or was not reached.
"""

import __future__

import argparse
import ast
import gc
import hashlib
import importlib.util
import inspect
import itertools
import marshal
import mmap
import os
import pickle
import random
import re
import shelve
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from rigs.mutants import marks_of, mutants_of, probed, with_probes

KIT = Path(__file__).resolve().parents[2]
# A mutant can signal any process. In here it sees only the audit's own, and they all end with it.
APART = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
CHEAP_SECONDS = 1
TEARDOWN_SECONDS = 60
VERDICTS = ("killed", "timed out", "survived", "unreached")


class Trial(NamedTuple):
    """One run of one test."""

    test: str
    outcome: str
    seconds: float
    marks: bytes


class Plugin:
    """Runs the tests that have a limit, in that order, and hands back how each went."""

    def __init__(self, limits, marks, results):
        self.limits, self.marks, self.results = limits, marks, results

    def hand_back(self, result):
        pickle.dump(result, self.results)
        self.results.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "cannot collect the tests"
        items = {item.nodeid: item for item in session.items}
        if not self.limits:
            self.hand_back({name: digest(inspect.getsource(item.function)) for name, item in items.items()})
        signal.signal(signal.SIGALRM, self.time_out)
        for name, limit in self.limits.items():
            self.marks[:] = bytes(len(self.marks))
            self.outcome, began = "passed", time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, limit, limit)  # again and again, since cleaning up can hang too
            session.ihook.pytest_runtest_protocol(item=items[name], nextitem=None)
            signal.alarm(0)
            self.hand_back(Trial(name, self.outcome, time.monotonic() - began, self.marks[:]))
            if self.outcome != "passed":
                break
        return True

    def time_out(self, *_):
        self.outcome = "timed out"
        pytest.fail("timed out")

    def pytest_runtest_logreport(self, report):
        if report.when == "call":  # so that fixtures get to remove their folders
            signal.alarm(TEARDOWN_SECONDS)
        if report.failed and self.outcome == "passed":
            self.outcome = "killed"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Copy:
    """A throwaway kit. Only obk's cached bytecode is changed, which hooks and other child processes import too."""

    def __init__(self, folder):
        self.kit, self.log, self.marks = folder / "kit", folder / "log", folder / "marks"
        shutil.copytree(KIT, self.kit, ignore=shutil.ignore_patterns(".git", ".*_cache", "__pycache__"))
        (folder / "shared").symlink_to(KIT.parent / "shared")
        self.module, self.parts = self.kit / "obk.py", folder / "parts"
        self.source = self.module.read_text()
        # The statements are compiled apart, so that a mutant costs only its own.
        loader = f"with open({str(self.parts)!r}, 'rb') as _file: _parts = __import__('marshal').loads(_file.read())"
        loader += "\nfor _part in _parts: exec(_part)"
        cached = self.kit / f"__pycache__/obk.{sys.implementation.cache_tag}.pyc"
        cached.parent.mkdir()
        never_stale = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552
        cached.write_bytes(never_stale + marshal.dumps(compile(loader, self.module, "exec")))
        self.probes = [self.compile(top) for top in with_probes(self.source, self.marks)]

    def compile(self, top):
        return compile(ast.Module([top], []), self.module, "exec", __future__.annotations.compiler_flag)

    def run(self, parts, tests, limits):
        """Returns what the plugin handed back."""
        self.parts.write_bytes(marshal.dumps(parts))
        gc.freeze()  # or each child would sweep, and so copy, the whole syntax tree
        with tempfile.TemporaryFile() as results:
            if not (child := os.fork()):  # starting pytest anew would cost more than most tests
                try:
                    self.be_pytest(tests, limits, results)
                finally:
                    os._exit(0)
            while os.wait()[0] != child:  # orphans come to the first process of a namespace
                pass
            end_leftovers()
            size, handed = results.tell(), []
            results.seek(0)
            while results.tell() < size:
                handed.append(pickle.load(results))
        return handed

    def be_pytest(self, tests, limits, results):
        os.chdir(self.kit)
        sys.path[0] = str(self.kit / "tests")
        del sys.modules["rigs"]  # the checkout's
        with self.log.open("w") as log, self.marks.open("r+b") as marks:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            plugin = Plugin(limits, mmap.mmap(marks.fileno(), 0), results)
        sys.dont_write_bytecode = False  # the tests are compiled once, not for each mutant
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        options = ["-q", "--slow", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={self.kit.parent / 'tmp'}"]
        pytest.main([*options, *tests], [plugin])
        sys.stdout.flush()


def end_leftovers():
    assert os.getpid() == 1, "only in its own namespace did the audit start every process"
    while others := [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]:
        for pid in others:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()


class Audit:
    def __init__(self, copy, notes, tries):
        self.copy, self.notes, self.tries = copy, notes, tries
        self.tree, self.version = ast.parse(copy.source), digest(copy.source)
        self.numbers = probed(self.tree)
        self.parts = {top: copy.compile(top) for top in self.tree.body}

    def mutants(self, section, functions):
        lines = enumerate(self.copy.source.split("\n"), 1)
        banners = []
        for number, line in lines:
            if found := re.match("# ==== (.+) =", line):
                part = found[1]
            elif found := re.match("# ---- (.+) -", line):
                banners.append((number, f"{part}/{found[1]}"))
        sections = {top: max((each for each in banners if each[0] < top.lineno), default=(0, "")) for top in self.parts}
        if not (tops := [top for top, (_, name) in sections.items() if section in (name, name.partition("/")[0])]):
            sys.exit(f"mutate: obk.py has no section {section!r}; it has {', '.join(name for _, name in banners)}")
        mutants = [mutant for top in tops for mutant in mutants_of(top, self.numbers)]
        names = {mutant.function: {mutant.function, *mutant.function.split(".")} for mutant in mutants}
        if unknown := set(functions).difference(*names.values()):
            sys.exit(f"mutate: nothing to mutate in {section} is called {', '.join(sorted(unknown))}")
        self.section_marks = self.marks_in(tops)
        return [mutant for mutant in mutants if not functions or names[mutant.function].intersection(functions)]

    def marks_in(self, nodes):
        return [mark for top in nodes for node in ast.walk(top) for mark in marks_of(self.numbers.get(node))]

    def record(self, tests):
        """Run the tests unmutated, and note what each reaches."""
        handed = self.copy.run(self.copy.probes, tests, {})
        if not (handed and handed[0]):
            sys.exit(f"{self.copy.log.read_text()}mutate: found no tests to run")
        self.keys = {test: f"{self.version} {test} {code}" for test, code in handed[0].items()}
        if new := {test: 600 for test, key in self.keys.items() if key not in self.notes}:
            passed = [trial for trial in self.copy.run(self.copy.probes, tests, new) if trial.outcome == "passed"]
            self.notes.update({self.keys[trial.test]: trial for trial in passed})
            if len(passed) < len(new):
                sys.exit(f"{self.copy.log.read_text()}mutate: the tests fail without any mutant")
        self.trials = sorted((self.notes[key] for key in self.keys.values()), key=lambda trial: trial.seconds)

    def choose(self, mutant, reaching):
        """The tests to try, cheapest first."""
        spent = itertools.accumulate(trial.seconds for trial in reaching)
        cheap = sum(seconds <= CHEAP_SECONDS for seconds in spent)
        functions = (node for node in ast.walk(mutant.top) if isinstance(node, ast.FunctionDef))
        around = self.marks_in(node for node in functions if node.lineno <= mutant.old.lineno <= node.end_lineno)
        widest = sorted(
            reaching[cheap:], key=lambda trial: -sum(trial.marks[at] for at in around or self.section_marks)
        )
        return reaching[:cheap] + sorted(widest[: self.tries], key=lambda trial: trial.seconds)

    def judge(self, mutant):
        """Its verdict, and what that rests on."""
        reaching = [trial for trial in self.trials if any(trial.marks[at] for at in mutant.marks or self.section_marks)]
        if not reaching:
            return "unreached", "no test"
        key = f"{self.version} {digest(ast.dump(mutant.old, include_attributes=True) + ast.dump(mutant.new))}"
        known, chosen = self.notes.get(key, {}), self.choose(mutant, reaching)

        def killers():
            return [trial for trial in reaching if known.get(self.keys[trial.test], "passed") != "passed"]

        # A busy machine is slower than it was while recording.
        limits = {trial.test: 3 * trial.seconds + 5 for trial in chosen if self.keys[trial.test] not in known}
        if limits and not killers():
            parts = self.parts | {mutant.top: self.copy.compile(mutant.applied())}
            ran = self.copy.run(list(parts.values()), list(limits), limits)
            known |= {self.keys[trial.test]: trial.outcome for trial in ran}
            if len(ran) < len(limits) and not killers():  # it broke the import, or ended pytest
                known[self.keys[list(limits)[len(ran)]]] = "killed"
            self.notes[key] = known
        for trial in killers():
            return known[self.keys[trial.test]], trial.test
        return "survived", f"{len(chosen)} of {len(reaching)} tests"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", help="a part of obk.py, or PART/HEADING, such as plumbing/locks")
    parser.add_argument("tests", nargs="*", help="test files, named from the kit's folder (default: all)")
    parser.add_argument("--only", nargs="+", default=[], metavar="FUNCTION", help="or class")
    parser.add_argument("--sample", type=int, metavar="N", help="a larger one with the same seed holds a smaller one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tries", type=int, default=3, help="tests for a mutant, beyond the cheapest (default: 3)")
    parser.add_argument("--notes", metavar="FILE", help="keep results here, and rerun only new or edited tests")
    parser.add_argument("--verbose", action="store_true", help="also show what killed each mutant")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    args.tests += [word for word in args.only if ".py" in word]
    args.only = [word for word in args.only if ".py" not in word]
    return args


def main():
    args = parse_arguments()
    if not args.inside:
        with tempfile.TemporaryDirectory(prefix="mutate-", dir="/var/tmp") as folder:
            again = [sys.executable, __file__, f"--inside={folder}", *sys.argv[1:]]
            return subprocess.call([KIT / "tests/rigs/offline", *APART, *again])
    with shelve.open(args.notes or str(args.inside / "notes")) as notes:
        audit, totals = Audit(Copy(args.inside), notes, args.tries), Counter()
        possible = audit.mutants(args.section, args.only)
        sample = random.Random(args.seed).sample(range(len(possible)), len(possible))[: args.sample]
        audit.record(args.tests)
        for mutant in (possible[at] for at in sorted(sample)):
            verdict, basis = audit.judge(mutant)
            totals[verdict] += 1
            if verdict != "killed" or args.verbose:
                print(f"{verdict}: {mutant}  ({basis})", flush=True)
    counts = ", ".join(f"{totals[verdict]} {verdict}" for verdict in VERDICTS)
    print(f"{args.section}: {len(sample)} of {len(possible)} mutants, {len(audit.trials)} tests: {counts}")
    print(f"{totals['killed'] + totals['timed out']} noticed; {sum(os.times()[:4]):.0f} s of processor time")
    return bool(totals["survived"] or totals["unreached"])


if __name__ == "__main__":
    sys.exit(main())
