"""What is particular to tmux."""

import os
import pty
import subprocess

import pytest

import obk

DEV = "dev/daily"


def test_a_deleted_socket_is_made_again_rather_than_a_second_server(fleet):
    fleet.add(DEV)
    fleet.up()
    before = fleet.session(DEV)
    (fleet.bots / ".obk/tmux.sock").unlink()
    assert "socket was deleted" in fleet.run("status").stdout
    assert fleet.up()[DEV]["outcome"] == "running"
    assert fleet.session(DEV) == before


@pytest.mark.parametrize("bots", ["bots", "long-" * 30])
def test_status_gives_a_socket_and_a_target_that_tmux_takes(make_world, bots):
    world = make_world(bots=bots)
    world.seed()
    world.add(DEV)
    world.up()
    answer = world.obk("status", "--bot", "dev")
    [row] = answer["sessions"]
    argv = ["tmux", "-S", answer["host"]["socket"], "display", "-p", "-t", row["tab"], "#{pane_pid} #S #W"]
    start_script = obk.Processes().get(row["pid"]).parent
    assert subprocess.check_output(argv, text=True) == f"{start_script} dev daily\n"


def test_the_users_tmux_settings_and_renames_change_nothing(fleet):
    (fleet.home / ".tmux.conf").write_text("set -g destroy-unattached on\nno-such-command\n")
    fleet.add(DEV)
    fleet.up()
    fleet.host.tmux("rename-window", "mine", ";", "rename-session", "mine", ";", "split-window", "sleep 600")
    assert fleet.up()[DEV]["outcome"] == "running"
    fleet.obk("down")
    assert fleet.host.titles() == ["mine mine"]


def test_a_key_exported_later_reaches_new_tabs_and_no_file(fleet):
    fleet.add(DEV)
    fleet.up(env={"OLD_API_KEY": "x"})
    fleet.add("dev/other", "codex")
    fleet.up(env={"SOME_API_KEY": "s3cret ;'#\n$x", "NO_COLOR": "1"})
    env = fleet.launches("codex")[0]["env"]
    assert (env["SOME_API_KEY"], env["NO_COLOR"]) == ("s3cret ;'#\n$x", "1")
    assert "OLD_API_KEY" not in env
    assert [path for path, (_, _, content) in fleet.snapshot().items() if b"s3cret" in content] == []


def test_a_used_start_script_starts_nothing(fleet):
    fleet.add(DEV)
    fleet.up()
    token, before = fleet.entry(DEV)["tab"], fleet.session(DEV)
    again = subprocess.run([fleet.bots / ".obk/bin/obk", "launch", token, str(os.getpid())], capture_output=True)
    assert (again.returncode, b"nothing was started" in again.stderr) == (1, True)
    assert fleet.session(DEV) == before


def test_attach_goes_to_the_tab_from_a_terminal_and_otherwise_prints_the_command(fleet):
    fleet.add(DEV)
    fleet.add("dev/other")
    assert "obk up --bot dev" in fleet.refusal("attach", "dev")
    fleet.up()
    assert fleet.run("attach", "dev").stdout.endswith(f" attach -t {fleet.session(DEV)['tab']}\n")
    ours, theirs = pty.openpty()
    argv = [*fleet.program, "attach", "dev/other", "--bots", fleet.bots]
    inside_another = fleet.env | {"TMUX": f"{fleet.folder}/other.sock,1,0"}
    with subprocess.Popen(argv, env=inside_another, stdin=theirs, stdout=theirs) as client:
        fleet.until(lambda: fleet.host.tmux("list-clients", "-F", "#S #W") == "dev other\n")
        fleet.host.tmux("detach-client", "-s", "dev")
        assert client.wait(30) == 0
    os.close(ours)
    os.close(theirs)


def test_a_missing_or_old_tmux_is_named(fleet):
    folder = fleet.without("tmux")
    assert "install tmux" in fleet.refusal("up", env={"PATH": str(folder)})
    (folder / "tmux").write_text("#!/bin/sh\necho tmux 3.0a\n")
    (folder / "tmux").chmod(0o755)
    assert "3.0a is too old" in fleet.refusal("up", env={"PATH": str(folder)})
