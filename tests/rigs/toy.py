"""A harness that obk does not know: other hook names, other keys and a bare prompt. test_guide.py adds its class."""

import json
import os
import subprocess
import sys
from pathlib import Path

CHAT = sys.argv[sys.argv.index("--chat") + 1]
LOG = Path.home() / ".toy" / f"{CHAT}.jsonl"


def record(**row):
    with LOG.open("a") as log:
        log.write(json.dumps(row) + "\n")


def hook(event):
    command = json.loads(Path(".toy/hooks.json").read_text())["command"]
    payload = json.dumps({"event": event, "chat": CHAT, "log": str(LOG)})
    subprocess.run(command, shell=True, text=True, input=payload, stdout=subprocess.DEVNULL)


def turn(text):
    hook("asked")
    record(user=text)
    print("Done.")
    hook("answered")


LOG.parent.mkdir(exist_ok=True)
record(cwd=os.getcwd())
hook("began")
if "--" in sys.argv:
    turn(sys.argv[-1])
while True:
    turn(input("> "))
