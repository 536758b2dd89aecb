"""The six promises hold under every kind of fault. `faults.py` is the long form, and says how to repeat a run."""

import json
import os
import subprocess
import sys
from itertools import islice

import pytest

from rigs.steps import Planner, faults_on
from rigs.world import KIT


@pytest.mark.slow
@pytest.mark.long
def test_the_promises_hold_under_each_fault(host, request):
    count = 200 if request.config.getoption("thorough") else 24
    argv = [sys.executable, KIT / "tests/tools/faults.py", "--host", host, "--seed", "1", "--steps", str(count)]
    counts = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
    # Root writes to a read-only folder, unless a namespace can give it another uid.
    unfelt = {"read-only folder"} if counts["root"] else set()
    assert set(counts["faults felt"]) | unfelt == set(faults_on(host))
    assert counts["harnesses"]["resume"] and counts["acts that worked"]["draft"]


def test_the_seed_alone_fixes_the_steps():
    code = "import itertools, rigs.steps as s; print(list(itertools.islice(s.Planner(7, 'orca').steps(), 300)))"
    elsewhere = os.environ | {"PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=KIT / "tests", env=elsewhere, text=True)
    same, other = (f"{list(islice(Planner(seed, 'orca').steps(), 300))}\n" for seed in (7, 8))
    assert same == printed != other
