"""`dying.py N ARGS...` runs obk, and kills it with SIGKILL just before its Nth step that others could notice.

The word `advance` does once what the clock does for mission 1.
"""

import gc
import itertools
import signal
import sqlite3
import sys
from pathlib import Path

gc.disable()  # as the launcher does, for a quicker start
sys.path.append(str(Path(__file__).parents[2]))
import obk  # noqa: E402

EVENTS = ("os.rename", "os.link", "os.remove", "os.symlink", "os.rmdir", "shutil.rmtree", "subprocess.Popen")
steps, fatal = itertools.count(1), int(sys.argv[1])


def step():
    if next(steps) == fatal:
        signal.raise_signal(signal.SIGKILL)  # os.kill would be a step itself


def audit(event, args):
    if event == "subprocess.Popen" and args[0] == "/bin/ps":  # it only looks
        return
    if event in EVENTS or (event in ("os.kill", "os.killpg") and args[1]):  # signal 0 only looks
        step()


def connect(*args, real=sqlite3.connect, **options):
    connection = real(*args, **options)
    connection.set_trace_callback(lambda statement: statement.startswith(("INSERT", "UPDATE", "DELETE")) and step())
    return connection


sqlite3.connect = connect
sys.addaudithook(audit)
if sys.argv[2] == "advance":
    sys.exit(obk.step_mission(obk.Context(obk.Fleet(Path(sys.argv[4]))), "1"))
sys.exit(obk.main(sys.argv[2:]))
