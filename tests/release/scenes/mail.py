"""Mail to a session that is down, and the same through MCP."""

from rigs.mcp_client import BareClient

DEV = "dev/daily"


def play(world, run):
    world.seed()
    world.add(DEV)
    run("message to --to dev/daily")
    run("message to --to nobody/daily", status=1)
    letter = run("message send --to dev/daily --subject Hi --thread greetings --text Hello.")["id"]
    run("message send --to @guest --subject Long --text {text}", text="word " * 1000)
    run("message list")
    run("status")
    run("message check --peek", by=DEV)
    run("message check", by=DEV)
    run("message show {letter}", by=DEV, letter=letter)
    run("message reply {letter} --text Thanks.", by=DEV, letter=letter)
    run("wait --for mail")
    run("message check # by the owner")
    run("wait --for mail --timeout 0", status=124)
    with BareClient(world, "--client", "guest") as client:
        run.keep("MCP message_check", client.call("message_check"))
        run.keep("MCP message_show of no letter", client.call("message_show", id="99"))
