"""The fake Orca does what the other tests take it to do."""

import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs import standin
from rigs.folders import walk
from rigs.model import ScriptedModel
from rigs.orca import FakeOrca

# Sets the title, asks for bracketed paste, ignores a hangup and copies its input to a file.
AGENT = r"""
import os, signal, time, tty
signal.signal(signal.SIGHUP, signal.SIG_IGN)
tty.setraw(0)
print(f"\033]2;busy\007\033[?2004h\033[?1049hagent {os.getpid()}\r\n\nready", flush=True)
with open("typed", "wb", 0) as file:
    try:
        while data := os.read(0, 4096):
            file.write(data)
    finally:
        time.sleep(60)
"""


@pytest.fixture
def orca(tmp_path):
    (tmp_path / "orca").mkdir()
    locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "TERM": "xterm", "LANG": locale, "GIVEN": "a 'b';"}
    fake = FakeOrca(tmp_path / "orca", env)
    yield fake
    fake.stop()


@pytest.fixture
def project(orca, tmp_path):
    path = tmp_path / "a #(b) 'é';"
    path.mkdir()
    ok(orca, "repo add", f"--path={path}", "--kind=folder")
    return path


@pytest.fixture
def launch(orca, project, tmp_path):
    """Starts a stand-in in a tab, with these files in its folder."""

    def launch(harness, *files):
        folder = tmp_path / standin.USUAL_FOLDERS[harness]
        folder.mkdir(parents=True)
        for name in files:
            (folder / name).touch()
        return create(orca, project, f"--command={shlex.quote(str(tmp_path / harness))}"), folder

    hooks = {"hooks": {"Stop": [{"hooks": [{"command": "true"}] * 3}]}}
    for name in (standin.Claude.hooks_file, standin.Codex.hooks_file, "AGENTS.md"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(json.dumps(hooks))
    with ScriptedModel() as model:
        standin.install(tmp_path, model.port)
        yield launch


def run(orca, command, *flags, env=None):
    argv = [orca.cli, *command.split(), *flags]
    return subprocess.run(argv, capture_output=True, encoding="utf-8", env=env or {}, timeout=20)


def ok(orca, command, *flags, env=None):
    done = run(orca, command, *flags, "--json", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["result"]


def error(orca, command, *flags, env=None):
    done = run(orca, command, *flags, "--json", env=env)
    assert done.returncode == 1
    return "{code}: {message}".format(**json.loads(done.stdout)["error"])


def until(condition):
    give_up = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return value


def create(orca, project, *flags, env=None):
    return ok(orca, "terminal create", f"--worktree=path:{project}", "--title=T", *flags, env=env)["terminal"]


def on(tab):
    return f"--terminal={tab['handle']}"


def rows(orca):
    return ok(orca, "terminal list")["terminals"]


def read(orca, tab):
    return ok(orca, "terminal read", on(tab), "--screen")["terminal"]


def screen(orca, tab):
    return read(orca, tab)["tail"]


def press(orca, tab, keys, then):
    """Types, and waits for a row that holds `then`."""
    if keys:
        ok(orca, "terminal send", on(tab), f"--text={keys}")
    return until(lambda: any(then in row for row in screen(orca, tab)))


def start_agent(orca, project):
    (project / "agent.py").write_text(AGENT)
    tab = create(orca, project, f"--command={shlex.quote(sys.executable)} agent.py")
    until(lambda: "ready" in screen(orca, tab) and (project / "typed").exists())
    return tab, int(screen(orca, tab)[0].split()[-1])


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_parsing_is_strict(orca):
    assert run(orca, "--version").stdout == "1.4.251\n"
    assert error(orca, "terminal send", "--terminal=h", "--text", "--x").endswith("--x for command: terminal send")
    assert error(orca, "repo add", "--path=") == "invalid_argument: Missing required --path"
    for command in (
        "terminal send --terminal=h --enter=true",
        "terminal send --terminal=h --text=a --wait-submit=5",
        "terminal read --terminal=h --screen --cursor=0",
        "terminal list --limit=0",
        "repo add --path=/ --kind=svn",
        "worktree ps",
    ):
        assert error(orca, command).startswith("invalid_argument")
    orca.set(version="1.4.240")
    assert "Unknown flag --kind" in error(orca, "repo add", "--path=/", "--kind=folder")
    assert orca.calls()[0] == ["--version"]
    assert orca.violations() == []


def test_unsafe_calls_are_violations(orca):
    error(orca, "terminal show", "--terminal=")
    error(orca, "terminal create")
    error(orca, "terminal close", "--terminal=h", "--all")
    error(orca, "status", env={"ORCA_ENVIRONMENT": "other"})
    assert orca.violations() == [
        "terminal show: --terminal must always be passed",
        "terminal create: --worktree must always be passed",
        "terminal close: --all must never be passed",
        "status: ORCA_ENVIRONMENT is set",
    ]


def test_projects(orca, tmp_path):
    top, bot = tmp_path / "top", tmp_path / "top" / "bot"
    bot.mkdir(parents=True)
    (top / ".git").mkdir()
    assert error(orca, "terminal list", f"--worktree=path:{bot}").startswith("selector_not_found")
    assert ok(orca, "repo add", f"--path={bot}")["repo"]["path"] == str(top)
    orca.set(repo_add_top=True)
    assert ok(orca, "repo add", f"--path={bot}", "--kind=folder")["repo"]["path"] == str(top)
    orca.set(repo_add_top=False, version="1.4.223")
    setup = "--setup=" + ok(orca, "repo add", f"--path={bot}")["repo"]["id"]
    orca.set(version="1.4.251")
    assert ok(orca, "repo add", f"--path={bot}", "--kind=folder")["repo"]["kind"] == "git"
    assert error(orca, "terminal create", f"--worktree=path:{bot}").startswith("selector_not_found")
    updated = ok(orca, "project setup-update", setup, "--kind=folder", "--display-name=Bot")["result"]["setup"]
    assert updated["displayName"] == "Bot"
    assert updated == ok(orca, "project setups")["setups"][1] == orca.projects()[1]
    create(orca, bot)
    assert "--force" in error(orca, "project setup-delete", setup)
    ok(orca, "project setup-delete", setup, "--force")
    assert [repo["path"] for repo in ok(orca, "repo list")["repos"]] == [str(top)]


def test_a_tab_is_a_shell_with_only_the_given_environment(orca, project):
    line = "env > env; stty size > size; echo $$ > pid; touch é"
    tab = create(orca, project, f"--command={line}", env={"PATH": "/leak", "LEAK": "1"})
    until((project / "é").exists)
    env = dict(line.split("=", 1) for line in (project / "env").read_text().splitlines())
    names = {name for name in env if not name.startswith("ORCA_")} - {"PWD", "SHLVL", "_", "LINES", "COLUMNS"}
    assert names == {"PATH", "HOME", "TERM", "LANG", "GIVEN"}
    assert (env["PATH"], env["GIVEN"], env["ORCA_TAB_ID"]) == (os.defpath, "a 'b';", tab["tabId"])
    assert (project / "size").read_text() == "40 120\n"
    session = ok(orca, "diagnostics memory")["worktrees"][0]["sessions"][0]
    assert session["pid"] == orca.tabs()[0]["pid"] == int((project / "pid").read_text())


def test_send_read_and_titles(orca, project):
    tab, pid = start_agent(orca, project)
    assert screen(orca, tab) == [f"agent {pid}", "ready"]
    assert "ready" not in ok(orca, "terminal read", on(tab))["terminal"]["tail"]
    assert (rows(orca)[0]["title"], orca.tabs()[0]["title"]) == ("busy", "T")
    ok(orca, "terminal rename", on(tab), "--title=New")
    assert rows(orca)[0]["title"] == "New"
    long = "é" * 20000
    for flags in ([f"--text=--{long}\n\x1b;", "--enter"], ["--text=\x1b"], ["--text=é;"], ["--interrupt"]):
        assert ok(orca, "terminal send", on(tab), *flags)["send"]["accepted"]
    until(lambda: (project / "typed").read_bytes().endswith(b"\x03"))
    assert (project / "typed").read_bytes().decode() == f"\x1b[200~--{long}\n<ESC>;\x1b[201~\r\x1bé;\x03"


def test_only_a_known_input_box_is_lifted_out_of_the_screen(orca, launch):
    (claude, _), (codex, _), (pi, _) = launch("claude", "ghost"), launch("codex"), launch("pi")
    assert until(lambda: read(orca, claude).get("draft")) == "run the tests"
    press(orca, claude, "\x1b[200~é /x\x1b[201~y\x7f", "❯")
    until(lambda: read(orca, claude)["draft"] == "é /x")
    assert screen(orca, claude)[1:3] == ["❯", standin.RULE]
    orca.set(draft_marks="›")
    assert "❯\xa0é /x" in screen(orca, claude)
    press(orca, codex, "", "› Ask Codex to do anything")
    press(orca, pi, "half", "half")
    assert not any("draft" in read(orca, tab) for tab in (claude, codex, pi))
    press(orca, codex, "half", "›")
    until(lambda: read(orca, codex).get("draft") == "half")
    orca.set(screen_unavailable=True)
    assert read(orca, codex)["source"] == "screen-unavailable" and "draft" not in read(orca, codex)


def test_the_stand_ins_menus(orca, launch, tmp_path):
    (tmp_path / ".git").mkdir()
    orca.set(draft_marks="❯›")
    codex, folder = launch("codex", *standin.CODEX_MENUS)
    press(orca, codex, "", "› 1. Update now")
    press(orca, codex, "\x1b[A", "› 3. Skip until")
    assert "draft" not in read(orca, codex)
    press(orca, codex, "\r", "repository root:")
    press(orca, codex, "\r", "3 hooks are new")
    press(orca, codex, "2\r\x1b[B\r", "> 1. Sign in")
    press(orca, codex, "\rgo @@ask@@\r", "› 1. Yes, proceed")
    press(orca, codex, "\x1b", "› Ask Codex")
    assert (folder / "answers.log").read_text().splitlines() == [
        "update: Skip until next version",
        "trust: Trust and continue",
        "review: Trust all and continue",
        "new-model: Use existing model",
        "sign-in: Sign in with ChatGPT",
        "approval: Escape",
    ]
    claude, folder = launch("claude", "trust", "mcp", "bypass")
    press(orca, claude, "", " ❯ No, exit")
    assert str(tmp_path) in "".join(screen(orca, claude)).replace(" │ ", "")
    press(orca, claude, "\x1b[B\r", "  ❯ Continue without")
    press(orca, claude, "\r", "Bypass Permissions")
    assert not (folder / "sessions").exists()
    press(orca, claude, "\x1b[B\rgo @@ask@@\r", " ❯ 1. Yes")
    assert json.loads(next(folder.glob("sessions/*.json")).read_text())["waitingFor"] == "permission prompt"
    press(orca, claude, "\r", "for shortcuts")
    press(orca, claude, "/quit\recho $((6 * 7))\r", "42")


@pytest.mark.parametrize("kind", [standin.Claude, standin.Codex, standin.Pi])
def test_the_stand_ins_compact(orca, launch, kind):
    tab, folder = launch(kind.name)
    press(orca, tab, "", standin.RULE)
    if kind.too_small:
        press(orca, tab, "/compact\r", "to compact")
        assert not walk(folder, "*.jsonl")
    ok(orca, "terminal send", on(tab), "--text=hello\r/compact\r")
    until(lambda: any(json.dumps(kind.compacted) in path.read_text() for path in walk(folder, "*.jsonl")))
    if kind.too_small:
        press(orca, tab, "/compact\r", kind.just_compacted.splitlines()[-1])


def test_a_split_is_a_pane_of_the_same_tab(orca, project):
    tab = create(orca, project)
    flags = [on(tab), "--direction=vertical", "--command=echo $ORCA_PANE_KEY > key; touch done"]
    split = ok(orca, "terminal split", *flags)["split"]
    until((project / "done").exists)
    first, second = rows(orca)
    assert (second["handle"], second["tabId"], split["tabId"]) == (split["handle"], tab["tabId"], tab["tabId"])
    assert (project / "key").read_text().strip() == f"{tab['tabId']}:{second['leafId']}" != tab["paneKey"]
    ok(orca, "terminal close", on(split))
    until(lambda: [row["handle"] for row in rows(orca)] == [first["handle"]])
    assert "was then closed" in error(orca, "terminal split", *flags, f"--retry-split={second['leafId']}")
    assert "no record" in error(orca, "terminal split", *flags, "--retry-split=other")


@pytest.mark.parametrize(("fate", "before", "after"), [("made", 2, 2), ("late", 1, 2), ("lost", 1, 1)])
def test_a_split_that_timed_out_is_retried_without_a_second_pane(orca, project, fate, before, after):
    tab = create(orca, project)
    orca.set(split_timeout=fate, timeout_before="terminal split")
    assert error(orca, "terminal split", on(tab)).startswith("runtime_timeout")
    leaf = json.loads(run(orca, "terminal split", on(tab), "--json").stdout)["error"]["data"]["splitId"]
    assert len(rows(orca)) == before
    assert run(orca, "terminal split", on(tab), f"--retry-split={leaf}").returncode == (fate == "lost")
    assert len(rows(orca)) == after


def test_a_swallowed_command_leaves_a_bare_shell(orca, project):
    orca.set(swallow=1)
    tab = create(orca, project, "--command=touch eaten")
    ok(orca, "terminal send", on(tab), "--text=touch later", "--enter")
    create(orca, project, "--command=touch second")
    until(lambda: (project / "later").exists() and (project / "second").exists())
    assert not (project / "eaten").exists()


def test_listing_and_closing(orca, project):
    tab, other = create(orca, project), orca.open_tab(project, "Mine")
    ok(orca, "terminal split", on(tab))
    assert [row["tabId"] for row in rows(orca)] == [tab["tabId"], other["tabId"], tab["tabId"]]
    cut = ok(orca, "terminal list", "--limit=1")
    assert (len(cut["terminals"]), cut["totalCount"], cut["truncated"]) == (1, 3, True)
    orca.set(orphans=True, linger=60)
    assert rows(orca)[0]["tabId"] == f"pty:{tab['ptyId']}"
    assert ok(orca, "terminal show", on(tab))["terminal"]["tabId"] == tab["tabId"]
    ok(orca, "terminal switch", on(other))
    assert orca.focused() == other["tabId"]
    ok(orca, "terminal close", on(tab), "--tab")
    assert (len(rows(orca)), orca.tabs()) == (3, [other])
    orca.set(close_tab_fails=True, linger=0.3)
    assert "tab_not_found" in error(orca, "terminal close", on(other), "--tab")
    ok(orca, "terminal close", on(other))
    until(lambda: not rows(orca) and not alive(other["pid"]))


def test_faults(orca, project):
    orca.set(timeout_after="terminal create")
    assert error(orca, "terminal create", f"--worktree=path:{project}").startswith("runtime_timeout")
    tab = create(orca, project)
    orca.set(running=False)
    assert ok(orca, "status")["runtime"]["reachable"] is False
    assert error(orca, "terminal list").startswith("runtime_unavailable")
    orca.set(running=True, stale_once=1, fail="terminal list", garble="repo list")
    assert error(orca, "terminal show", on(tab)).startswith("terminal_handle_stale")
    ok(orca, "terminal show", on(tab))
    assert error(orca, "terminal list").startswith("runtime_error")
    with pytest.raises(json.JSONDecodeError):
        ok(orca, "repo list")
    orca.set(fail=None)
    assert len(rows(orca)) == 2


def test_calls_run_side_by_side_even_while_one_hangs(orca, project):
    orca.set(hang="repo list")
    with ThreadPoolExecutor(7) as pool:
        hung = pool.submit(ok, orca, "repo list")
        until(lambda: ["repo", "list", "--json"] in orca.calls())
        made = {tab["tabId"] for tab in pool.map(lambda _: create(orca, project), range(6))}
        assert not hung.done()
        orca.set(hang=None)
    assert len(made) == 6
    assert made == {tab["tabId"] for tab in orca.tabs()}


def test_a_killed_call_leaves_a_usable_state(orca, project):
    began = time.monotonic()
    create(orca, project)
    whole = time.monotonic() - began
    for step in range(10):  # the sleep picks the moment of the kill
        argv = [orca.cli, "terminal", "create", f"--worktree=path:{project}", "--command=true"]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, env={}) as call:
            time.sleep(whole * (0.5 + step / 15))
            call.kill()
    tmux = ["tmux", "-S", orca.socket, "list-sessions", "-F", "#{session_name}"]
    until(lambda: {row["handle"] for row in rows(orca)} == set(subprocess.check_output(tmux, text=True).split()))


def test_reboot(orca, project):
    (first, pid), second = start_agent(orca, project), create(orca, project)
    orca.reboot({first["tabId"]: "touch $ORCA_TAB_ID"})
    assert not alive(pid)
    until((project / first["tabId"]).exists)
    assert [row["tabId"] for row in rows(orca)] == [first["tabId"]]
    assert error(orca, "terminal show", on(first)).startswith("terminal_handle_stale")
    orca.restore(second["tabId"], "")
    assert [tab["tabId"] for tab in orca.tabs()] == [first["tabId"], second["tabId"]]


def test_stop_ends_even_what_outlived_its_tab(orca, project):
    (tab, pid), other = start_agent(orca, project), orca.open_tab(project, "Mine")
    server = ok(orca, "status")["app"]["pid"]
    ok(orca, "terminal close", on(tab), "--tab")
    orca.stop()
    assert not alive(pid) and not alive(other["pid"]) and not orca.socket.exists()
    until(lambda: not alive(server))
