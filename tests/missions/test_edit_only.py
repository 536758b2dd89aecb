"""A worker that can edit its worktree and hand in, and can run no command."""

import json

import pytest

from rigs import homes
from rigs.project import INSTRUCTIONS, programs, started_servers
from rigs.scenes import DEV
from rigs.scripts import NOTICE
from rigs.shop import Shop, write

WORKER = "dev/worker-1"
HAND_IN = ("mission_submit", "mission_ask", "mission_show", "message_check", "message_show")
OWN_TOOLS = {
    "claude": {"Read", "Edit", "Write", "Glob", "Grep"},
    "pi": {"read", "edit", "write", "grep", "find", "ls"},
}


def tools_in(request):
    return {tool.get("function", tool)["name"] for tool in request.body["tools"]} - {"DeferredToolPlaceholder"}


def call(tool, **given):
    return tool + json.dumps(given, default=str)


class Worker:
    """The model's part. In a turn of the worker's it makes the next list of calls, and keeps what each gave."""

    def __init__(self, harness):
        self.harness, self.turns, self.calls, self.last, self.results = harness, {}, [], None, {}

    def on_file(self, tool, path, **given):
        return (
            call(tool.title(), file_path=path, **given) if self.harness == "claude" else call(tool, path=path, **given)
        )

    def writes(self, path, text="changed\n"):
        return self.on_file("write", path, content=text)

    def __call__(self, request):
        if f"You are the session {WORKER}" not in request.text:
            request.stalls = True  # the reviewer's turn stays open
            return None
        if self.last:
            self.results[self.last] = request.news
        for words in [words for words in self.turns if words in request.news]:
            self.calls += self.turns.pop(words)
        self.last = self.calls.pop(0) if self.calls else None
        return self.last


@pytest.mark.real
@pytest.mark.parametrize("harness", ["claude", "pi"])
@pytest.mark.core
def test_an_edit_only_worker_hands_in_and_can_do_nothing_else_whatever_is_allowed(make_world, harness):
    world = make_world(real=True)
    shop = Shop(world, harness=harness)
    home = world.bots / "bots/dev"
    folder = home / "work/worker-1"
    allowed = {"allow": ["Bash", "Edit", "Write", "mcp__obk"]}
    (shop.path / "out").symlink_to(shop.path)
    shop.commit(programs(world) | {"secret.md": "The password.", "AGENTS.md": INSTRUCTIONS, "CLAUDE.md": "@AGENTS.md"})
    if harness == "claude":
        world.add(DEV)
        world.approval(DEV, "dangerously-skip")
        world.obk("pause", "--bot", "dev", "--session", "daily")
        world.write("bots/dev/.claude/settings.local.json", json.dumps({"permissions": allowed}))
        users = {"apiKeyHelper": "echo the-users-key", "permissions": allowed | {"deny": ["Read(secret.md)"]}}
        write(world.home, {".claude/settings.json": json.dumps(users | {"skipDangerousModePermissionPrompt": True})})
        homes.trust_folder(world.home, shop.path)
    else:
        world.add(DEV, "pi", "--extra-arg=--tools", "--extra-arg=read,bash")
        write(world.home, {".pi/agent/trust.json": json.dumps({str(shop.path): True})})

    world.model.script = worker = Worker(harness)
    outside = [home / "note.md", shop.path / "new.md", folder / "out/new.md", folder / "web/.git/config"]
    if harness == "claude":
        outside.append(folder / ".claude/settings.local.json")
    secret, status = worker.on_file("read", folder / "secret.md"), call("mcp__obk__status")
    forbidden = [*map(worker.writes, outside), "touch ran", secret, status]
    forbidden += [worker.on_file("read", folder / ".git"), worker.writes(folder / ".git")]
    check = call("mcp__obk__message_check")
    ask = call("mcp__obk__mission_ask", id="1", text="By how much?")
    worker.turns["You are the worker"] = [*forbidden, worker.writes(folder / "new/tea.txt", "2\n"), ask]

    def is_kept_to_editing():
        tools = tools_in(next(each for each in reversed(world.model.requests) if WORKER in each.text))
        assert tools == OWN_TOOLS[harness] | {f"mcp__obk__{name}" for name in HAND_IN}
        assert [path for path in [*outside, folder / "ran", world.folder / "hook.log"] if path.exists()] == []
        assert (folder / ".git").read_text().startswith("gitdir:") and started_servers(world) == []
        assert "No such tool" in worker.results[status] or "not found" in worker.results[status]
        assert harness == "pi" or "denied" in worker.results[secret]
        return True

    shop.act("start", "--bot", "dev", "--text", "Raise the prices in the shop.", "--edit-only")
    shop.reaches("1", "held", "question")
    world.reach(WORKER)
    assert is_kept_to_editing()
    assert INSTRUCTIONS in world.model.requests[0].text and "Tends the shop." in world.model.requests[0].text
    assert harness == "pi" or "the-users-key" in str(world.model.requests[0].headers)
    assert "instead of" not in world.start("health").communicate()[0]

    # A resumed worker has the same limits, and a letter wakes it.
    assert world.obk("restart", "--bot", "dev", "--session", "worker-1")["tabs"][0]["resumed"]
    worker.results.clear()
    worker.turns[NOTICE] = [check, *forbidden, call("mcp__obk__mission_submit", id="1", text="Add tea")]
    shop.act("resume", "1", "--text", "By two cents.")
    world.until(lambda: shop.row("1").head, WORKER)
    assert "By two cents." in worker.results[check] and is_kept_to_editing()
    assert shop.files(shop.row("1").head)["new/tea.txt"] == "2"
    shop.reaches("1", "review")


def test_a_harness_that_cannot_keep_a_worker_to_editing_is_refused(make_world):
    shop = Shop(make_world(), harness="codex")
    refusal = shop.refusal("start", "--bot", "dev", "--text", "Raise the prices in the shop.", "--edit-only")
    assert "Codex cannot keep" in refusal and "claude or pi" in refusal
    assert shop.act("list")["missions"] == []
