"""`autostart`, in a throwaway HOME. `systemctl` and `loginctl` are fakes, so nothing is registered with the system."""

import configparser
import plistlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rigs.folders import walk
from rigs.scenes import DEV, running

LOGINCTL = """#!/bin/sh
case $2 in
    enable-linger) [ -e "$HOME/forbidden" ] && exit 1; : >"$HOME/lingers" ;;
    show-user) if [ -e "$HOME/lingers" ]; then echo Linger=yes; else echo Linger=no; fi ;;
    *) exit 64 ;;
esac
"""


def with_systemd(world, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux" if Path("/proc/self").exists() else "freebsd")
    for name, text in (("systemctl", "#!/bin/sh\nexit 64\n"), ("loginctl", LOGINCTL)):
        (world.tools / name).write_text(text)
        (world.tools / name).chmod(0o755)
    return world


def unit_command(path):
    """ExecStart, by the quoting of systemd.service(5)."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(path)
    program, word = re.fullmatch(r'(\S+) "((?:[^"\\%$]|\\["\\]|%%|\$\$)*)"', unit["Service"]["ExecStart"]).groups()
    return [program, re.sub(r"\\(.)|%(%)|\$(\$)", r"\1\2\3", word)]


def test_the_unit_brings_the_fleet_back_from_a_bare_environment(make_world, monkeypatch):
    world = with_systemd(running(make_world(bots='my "50%" $bots')), monkeypatch)
    before = world.session(DEV)["conversation"]
    answer = world.obk("autostart", "on", env={"OPENAI_API_KEY": "hush"})
    assert (answer["on"], answer["outlives_logout"], "lack OPENAI_API_KEY" in answer["found"][0]["says"]) == (True,) * 3
    [link] = world.home.glob(".config/systemd/user/default.target.wants/obk-*.service")
    assert (link.resolve(), "hush" in Path(unit_command(link)[1]).read_text()) == (Path(answer["file"]), False)
    world.reboot()
    subprocess.run(unit_command(link), env={}, cwd="/", check=True, timeout=100)
    assert world.wait(DEV)["conversation"] == before
    assert "started with its conversation" in Path(answer["log"]).read_text()
    assert world.launches()[-1]["env"]["HOME"] == str(world.home)


@pytest.mark.parametrize("ending", [["autostart", "off"], ["uninstall"]])
def test_it_is_opt_in_and_leaves_nothing_behind(fleet, monkeypatch, ending):
    with_systemd(fleet, monkeypatch)
    assert not fleet.obk("autostart", "status")["on"]
    assert fleet.obk("autostart", "on") == fleet.obk("autostart", "on") == fleet.obk("autostart", "status")
    fleet.bots = fleet.bots.rename(fleet.folder / "moved")
    fleet.obk(*ending)
    assert (walk(fleet.home, "obk-*"), fleet.obk("autostart", "status")["on"]) == ([], False)


def test_it_says_so_when_the_fleet_would_end_at_logout(fleet, monkeypatch):
    (with_systemd(fleet, monkeypatch).home / "forbidden").touch()
    answer = fleet.obk("autostart", "on")
    assert (answer["outlives_logout"], "loginctl enable-linger" in answer["found"][0]["says"]) == (False, True)


def test_without_systemd_it_gives_the_line_for_cron(fleet, monkeypatch):
    bare = {"PATH": str(with_systemd(fleet, monkeypatch).without("systemctl", "loginctl"))}
    script = fleet.bots / ".obk/start/autostart"
    assert fleet.obk("autostart", "on", status=1, env=bare)["error"]["message"].endswith(f"@reboot /bin/sh '{script}'")
    assert script.is_file()


def test_on_macos_it_is_a_launch_agent_that_leaves_tmux_running(fleet, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    path = Path(fleet.obk("autostart", "on")["file"])
    assert path.parent == fleet.home / "Library/LaunchAgents"
    assert plistlib.loads(path.read_bytes()) == {
        "Label": path.stem,
        "ProgramArguments": ["/bin/sh", str(fleet.bots / ".obk/start/autostart")],
        "RunAtLoad": True,
        "AbandonProcessGroup": True,
        "ProcessType": "Interactive",
        "StandardErrorPath": str(errors := fleet.home / f"Library/Logs/{path.stem}.log"),
    }
    assert fleet.obk("autostart", "status")["found"] == []
    errors.write_text("/bin/sh: autostart: Operation not permitted\n")
    assert "has failed with '/bin/sh: autostart: Operation not permitted'" in str(fleet.obk("autostart", "status"))
    fleet.obk("autostart", "off")
    assert (path.exists(), errors.exists()) == (False, False)


def test_on_macos_it_tells_of_a_bots_folder_that_an_agent_may_not_read(make_world, monkeypatch):
    world = make_world(bots="home/Documents/bots")
    world.seed()
    monkeypatch.setattr(sys, "platform", "darwin")
    for verb in ("on", "status"):
        assert f"keeps a login agent out of {world.home}/Documents" in str(world.obk("autostart", verb)["found"])
