"""`dying.py N ARGS...` runs obk, and kills it with SIGKILL just before its Nth step that others could notice."""

import itertools
import os
import signal
import sqlite3
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
import obk  # noqa: E402

steps, fatal = itertools.count(1), int(sys.argv[1])


def step():
    if next(steps) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


def audit(event, _):
    if event in ("os.rename", "os.link", "os.remove", "os.symlink", "subprocess.Popen"):
        step()


def connect(*args, real=sqlite3.connect, **options):
    connection = real(*args, **options)
    connection.set_trace_callback(lambda statement: statement.startswith(("INSERT", "UPDATE")) and step())
    return connection


sqlite3.connect = connect
sys.addaudithook(audit)
sys.exit(obk.main(sys.argv[2:]))
