"""A fleet on a server: the manual's lines for ssh, through a real sshd."""

import re
import shlex

import pytest

from obk import TOOL_PROGRAM, Processes
from rigs.client import Terminal
from rigs.mcp_client import BareClient
from rigs.sshd import Sshd
from rigs.world import FATHER, HARNESSES, KIT

pytestmark = [pytest.mark.real, pytest.mark.thorough("zsh", "fish")]

PROFILES = {"bash": ".profile", "zsh": ".zprofile", "fish": ".config/fish/config.fish"}
GREETING = "Welcome to the server"


def documented(page):
    """A page's line for ssh, with the folder's space written as the manual says."""
    [line] = re.findall(r"(?m)^ssh .*HOST .*", (KIT / "docs" / page).read_text())
    return line.replace("my-bots", r"my\ bots")


@pytest.fixture(params=PROFILES)
def sshd(make_world, request):
    """Its login prints, and has neither a locale nor the harnesses on its PATH."""
    world = make_world(bots="home/my bots")
    world.env["SSH_AUTH_SOCK"] = str(world.home / "agent")
    world.init()
    profile = world.home / PROFILES[request.param]
    profile.parent.mkdir(parents=True, exist_ok=True)
    path = shlex.quote(f"{world.without(*HARNESSES)}:/usr/bin:/bin")
    lines = f"export PATH={path} OBK_ORCA=no-orca ANTHROPIC_API_KEY=from-the-profile\nprintf '{GREETING}'\n"
    profile.write_text(f"if status is-login\n{lines}end\n" if request.param == "fish" else lines)
    with Sshd(world, request.param) as server:
        yield server


def test_an_mcp_client_starts_the_fleet_and_loses_nothing_with_its_connection(sshd):
    world = sshd.world
    laptop = sshd.laptop(documented("mcp.md"))
    world.reboot()
    client = BareClient(laptop)
    assert client.ask("initialize")["result"]["serverInfo"]["name"] == "obk"
    assert not client.call("up")["failed"]
    pid = world.wait(FATHER)["pid"]
    assert world.launches()[-1]["env"]["ANTHROPIC_API_KEY"] == "from-the-profile"

    client.begin("message_check", wait=600)
    client.ask("ping")  # by its answer, that call has begun
    world.until(lambda: any(TOOL_PROGRAM in each.argv for each in sshd.logins()))
    login = sshd.logins()
    sshd.drop()
    client.server.communicate()
    world.send("@laptop", "Grüße, 世界")
    world.until(lambda: not any(Processes().get(each.pid) for each in login))

    with BareClient(laptop) as client:
        assert [each["body"] for each in client.call("message_check")["data"]["messages"]] == ["Grüße, 世界"]
        assert client.server.stderr.read(len(GREETING)).decode() == GREETING
        answer = client.call("session_send", bot="bot-father", session="daily", text="Noch da? ✓", wait=True)
        assert answer["state"] == "answered"
    world.model.wait_for("Noch da? ✓")
    assert world.session(FATHER)["pid"] == pid


def test_a_terminal_that_the_server_does_not_know_attaches_is_notified_and_may_drop(sshd):
    world = sshd.world
    line = documented("sessions.md")
    pid = world.wait(FATHER)["pid"]
    with Terminal(sshd.laptop(line.replace(" -t ", " "), term="xterm")) as terminal:
        assert "ssh -t" in terminal.shows("[exit 0]")

    # As xterm-ghostty and xterm-kitty are on most servers, though perhaps not on this one.
    with Terminal(sshd.laptop(line, term="xterm-unheard-of")) as terminal:
        terminal.shows("[bot-father]", "❯")  # which tmux would draw as _ if it went by the locale
        terminal.enter("Grüße")
        world.heard(FATHER, "Grüße")
        world.send("@owner", "Fertig ✓", by=FATHER)
        banner = f"\x1b]9;obk: Letter 1 from {FATHER}: Fertig ✓\a\a".encode()
        terminal.until(lambda: banner in terminal.received())
        terminal.bar_shows("1 needs you")
        terminal.prefixed("i")
        terminal.shows("Fertig ✓")
        sshd.drop()
        world.until(lambda: not world.host.tmux("list-clients") and not terminal.popup_device())
    assert world.session(FATHER)["pid"] == pid

    # The login had no agent, and that must not take the fleet's from its sessions.
    world.obk("restart", "--bot", "bot-father")
    assert world.wait(FATHER)["pid"] != pid
    assert world.launches()[-1]["env"].get("SSH_AUTH_SOCK") == world.env["SSH_AUTH_SOCK"]
