"""How work is done in the fault test: a model that does as obk's words say, and stages at which work can be held up.

Each command of the model's goes through the script `tool`, which keeps its output and notes the call in the trace.
"""

import itertools
import os
import re
import shlex
from contextlib import contextmanager

from rigs.promises import check_no_fault

GO_ON = "Go on with your turn"
OBK = "launcher"  # a script of the test's, since a harness that Orca resumed does not have obk on its PATH
CHECK = f"{OBK} message check"
SCRIPTS = {
    # A model whose command has failed tries it once more, when the disk is well again.
    "tool": """
output=$HOME/outputs/$1
export HARNESS=$2
echo "{\\"event\\": \\"calling\\", \\"pid\\": $2, \\"output\\": \\"$1\\"}" >>"$HOME/standin-trace.log"
shift 2
if ! "$@" >"$output" 2>&1; then
    while [ -e "$HOME/trouble" ]; do sleep 0.1; done
    "$@" >>"$output" 2>&1
fi
cat "$output"
""",
    "linger": """
while [ -e "$HOME/hold-$1" ]; do
    [ -e "$HOME/held" ] || echo "$HARNESS" >"$HOME/held"
    sleep 0.1
done
""",
    "job": """
echo "$1 began $$" >>"$HOME/jobs.log"
linger job
echo "$1 finished $$" >>"$HOME/jobs.log"
""",
}


def tool_call(name, command):
    return f"tool {name} $PPID {command}"


def letters_in(output):
    """Return the number, the subject and the text of each letter that a command printed."""
    return re.findall(r"(?m)^Letter (\d+) from \S+ at \S+Z(?:, thread \S+)?: ?(.*)\n((?:>.*\n)*)", output)


class Labour:
    def __init__(self, world):
        self.home = world.home
        self.stage = None
        self.errands = {}  # the command that a typed prompt asks for, by the prompt
        self.sizes = {}  # of each output, when it was last read
        (self.home / "outputs").mkdir()
        (self.home / "jobs.log").touch()
        launcher = {OBK: f'\nexec {shlex.quote(str(world.bots / ".obk/bin/obk"))} "$@"\n'}
        for name, text in (SCRIPTS | launcher).items():
            (world.tools / name).write_text(f"#!/bin/sh{text}")
            (world.tools / name).chmod(0o755)
        world.model.script = self.next_command

    def output(self, name):
        path = self.home / "outputs" / name
        return path.read_text() if path.exists() else ""

    def new_output(self):
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(self.home / "outputs")}
        grown = [name for name, size in sizes.items() if size != self.sizes.get(name)]
        self.sizes = sizes
        return check_no_fault("\n".join(map(self.output, grown)))

    def hold(self, stage):
        """Work that comes to this stage waits there until `release`."""
        (self.home / "held").unlink(missing_ok=True)
        (self.home / f"hold-{stage}").touch()
        self.stage = stage

    def is_held(self):
        return (self.home / "held").exists()

    def holder(self):
        """Return the pid of the first harness that was held."""
        pid = self.stage and self.is_held() and (self.home / "held").read_text().strip()
        return int(pid) if pid else None

    def release(self):
        (self.home / f"hold-{self.stage}").unlink(missing_ok=True)
        self.stage = None

    @contextmanager
    def troubled(self):
        (self.home / "trouble").touch()
        try:
            yield
        finally:
            (self.home / "trouble").unlink()

    def next_command(self, request):
        """The model's script. It remembers nothing but the conversation."""
        backwards = request.messages[::-1]
        turn = list(itertools.takewhile(lambda message: message["role"] != "user", backwards))
        prompts = list(itertools.takewhile(lambda message: message["role"] == "user", backwards[len(turn) :]))
        if errand := self.errands.pop(prompts[0]["content"], None):
            return tool_call(request.number, errand)
        called = [message["content"].split(maxsplit=3)[-1] for message in turn if message["role"] == "assistant"]
        printed = "\n".join(message["content"] for message in reversed(turn) if message["role"] == "tool")
        wanted = []
        if any("unread letter" in message["content"] for message in prompts):
            wanted += [CHECK] * (1 + printed.count("did not fit"))
        for _, subject, text in letters_in(printed):
            if subject == GO_ON:
                wanted += [f"{OBK} message show {number}" for number in re.findall(r"message show (\d+)", text)]
        wanted += self.own_part(request.text)
        for command in wanted:
            if command not in called:
                return tool_call(request.number, command)
            called.remove(command)
        return None

    def own_part(self, conversation):
        member = re.search(r"You are the (worker|reviewer) of mission (\d+)", conversation)
        stage = member[1] if member else "turn"
        commands = [f"linger {stage}"] if stage == self.stage else []
        if stage == "worker":
            # The task names its own file, so a worker that has lost its task cannot finish.
            task = re.search(r"Add (mission-\d+)\.", conversation)[1]
            folder = re.search(r"Your work dir is (.+?); keep", conversation)[1]
            commands += [f"touch {shlex.quote(f'{folder}/{task}')}", f"{OBK} mission submit {member[2]}"]
        if stage == "reviewer":
            commands += [f"{OBK} mission review {member[2]} --approve"]
        return commands
