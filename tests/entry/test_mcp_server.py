"""The MCP server: its protocol, its tools, and whose rights they have."""

import asyncio
import json
import re
import shlex
import subprocess

import pytest

import obk
from rigs.mcp_client import STATELESS, BareClient
from rigs.scenes import DEV, DUTY, running
from rigs.shop import STALL, Shop, write
from rigs.world import KIT

REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS)


def open_calls(client):
    return [each for each in obk.Processes().all().values() if each.parent == client.server.pid]


@pytest.mark.real
@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", STATELESS)])
@pytest.mark.thorough("legacy")
def test_the_official_client_calls_every_tool_and_has_a_worker_do_a_task(make_world, mode, revision):
    import jsonschema
    from mcp import Client, StdioServerParameters

    shop = Shop(world := make_world(real=True))
    world.add(DEV)
    server = StdioServerParameters(command=f"{world.bots}/.obk/bin/obk", args=["mcp", "--client=hermes"], env=world.env)
    worker, called = {"bot": "dev", "session": "aide"}, set()

    async def work(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}

        async def call(tool, state, /, **arguments):
            jsonschema.validate(arguments, tools[tool].input_schema)
            result = await client.call_tool(tool, arguments)
            facts = result.structured_content
            assert (result.is_error, facts["state"]) == (False, state), result
            assert result.content[0].text.startswith(f"{state}: {facts['summary']}")
            called.add(tool)
            return facts["data"]

        assert (await call("temp_roles", "ok", bot="dev"))["roles"] == []
        made = await call("temp_make", "ok", bot="dev", name="aide", prompt="Count the ducks.", effort="low")
        ended = await call("wait", "turn-end", since=made["cursor"], **worker, **{"for": ["turn-end"]})
        assert ended["event"]["last_message"] == world.model.wait_for("Count the ducks.").reply
        assert (await call("wait", "timeout", since=ended["cursor"], timeout=0.1))["event"] is None
        assert (await call("temp_answer", "ok", bot="dev", name="aide"))["sent"] == []
        [mine] = (await call("status", "ok", mine=True))["sessions"]
        assert (mine["session"], mine["maker"]) == ("aide", "@hermes")
        report = "And the geese? @@run obk message send --to @hermes --text 'Nine geese.'@@"
        answer = (await call("session_send", "answered", text=report, wait=True, **worker))["answer"]
        assert answer == world.model.requests[-1].reply
        assert "And the geese?" in "\n".join((await call("session_screen", "idle", **worker))["screen"])
        [letter] = (await call("message_check", "mail"))["messages"]
        assert (await call("message_show", "ok", id=letter["id"]))["message"]["body"] == "Nine geese."
        await call("message_reply", "sent", id=letter["id"], text="Thanks.", quiet=True)
        await call("message_send", "sent", to=DEV, text="--json", quiet=True)
        assert [each["state"] for each in (await call("message_list", "ok"))["messages"]] == ["read", *["queued"] * 2]
        # Only now, since obk then writes letters of its own.
        broken = await call("session_send", "started", text="Break. @@fail@@", **worker)
        await call("wait", "turn-failed", since=broken["cursor"], **worker)
        await call("temp_retire", "retired", bot="dev", name="aide")
        assert (await call("search", "ok", text="ducks", limit=1))["hits"][0]["session"] == "aide"
        assert "Count the ducks." in str(await call("session_log", "ok", **worker))
        assert "Count the ducks." in str(await call("digest", "ok"))
        await call("inbox", "ok")
        billed = sum(not request.fails for request in world.model.requests)
        assert (await call("usage", "ok", since="7d"))["total"]["calls"] == billed
        assert [each["name"] for each in (await call("roster", "ok", bot="dev"))["roster"][0]["sessions"]] == ["daily"]
        assert (await call("repo_list", "ok"))["repos"][0]["name"] == "shop"
        await call("mission_start", "working", bot="dev", text=f"Stock the shop.{STALL}", mode="pr", rounds=2)
        await call("mission_ask", "held", id="1", text="With what?")
        await call("mission_resume", "working", id="1", text="Tea.")
        write(shop.folder(1), {"tea.txt": "tea\n"})
        await call("mission_submit", "gate", id="1")
        shop.reaches(1, "review")
        assert "+tea" in (await call("mission_show", "review", id="1", diff=True))["diff"]
        await call("mission_review", "delivery", id="1", approve=True)
        assert (await call("mission_land", "held", id="1"))["mission"]["hold"]["kind"] == "approval"
        await call("mission_cancel", "cancelled", id="1")
        assert (await call("mission_list", "ok"))["objectives"] == [{"name": None, "states": {"cancelled": 1}}]
        assert (await call("up", "ok"))["tabs"][0]["outcome"] == "started"
        world.append("bots/dev/bot.yaml", "sesions: []\n")
        assert "sesions" in str((await call("health", "findings"))["found"])
        assert (client.protocol_version, called) == (revision, set(tools))

    async def connect():
        async with Client(server, mode=mode) as client:
            await work(client)

    asyncio.run(connect())
    assert world.check(DEV) == ["--json"]


@pytest.mark.real
def test_each_revision_gets_results_that_the_official_types_accept(fleet):
    import jsonschema
    from mcp_types.jsonrpc import JSONRPCError
    from mcp_types.methods import validate_server_result

    with BareClient(fleet) as client:
        for revision in REVISIONS:
            stamp = revision if revision == STATELESS else None
            hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
            opening = ("server/discover", {}) if stamp else ("initialize", hello)
            for method, params in [opening, ("tools/call", {"name": "roster"}), ("tools/list", {})]:
                result = client.ask(method, stamp, **params)["result"]
                validate_server_result(method, revision, result)
                assert result.get("protocolVersion", revision) == revision
        for tool in result["tools"]:
            jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        refusal = JSONRPCError.model_validate(client.ask("tools/list", "2031-01-01")).error
        assert (refusal.code, sorted(refusal.data["supported"])) == (-32022, list(REVISIONS))
        assert client.ask("initialize", protocolVersion="2031-01-01")["result"]["protocolVersion"] == "2025-11-25"


def documented_line(world, harness):
    [line] = re.findall(rf"(?m)^{harness} mcp add .*", (KIT / "docs/mcp.md").read_text())
    return line.replace("~/my-bots", shlex.quote(str(world.bots)))


@pytest.mark.real
@pytest.mark.parametrize(("harness", "tool"), [("claude", "mcp__obk__{}"), ("codex", "mcp__obk.{}")])
def test_a_real_harness_connects_by_the_documented_line_and_a_session_has_only_its_own_rights(
    make_world, harness, tool
):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness)
    world.approval(DEV, "dangerously-skip")
    subprocess.run(documented_line(world, harness), shell=True, env=world.env, cwd=world.folder, check=True)
    world.env["IS_SANDBOX"] = "1"  # or Claude Code will not skip approvals for root
    world.up()

    def result_of(name, **arguments):
        world.say(DEV, f"use {name} @@run {tool.format(name)}{json.dumps(arguments)}@@")
        return world.model.requests[-1].news

    assert "Sent letter 1" in result_of("message_send", to="@owner", text="Hello.")
    assert f"{DEV} may not run `obk up`" in result_of("up")

    # The same harness, outside the fleet.
    cue = f"go @@run {tool.format('message_send')}{json.dumps({'to': '@owner', 'text': 'Hello again.'})}@@"
    once = {
        "claude": ["claude", "-p", cue, "--allowedTools", "mcp__obk"],
        "codex": ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox", cue],
    }
    subprocess.run(once[harness], env=world.env, cwd=world.folder, stdin=subprocess.DEVNULL, check=True, timeout=120)
    assert [each["from"] for each in world.obk("message", "check")["messages"]] == [DEV, f"@{harness}"]


def test_no_tool_needs_a_yes_or_reads_a_file_and_the_hints_are_true(make_world):
    world = running(make_world())
    assert {each.callers for each in obk.tool_commands().values()} == {obk.Callers.EVERY_BOT, obk.Callers.FATHER}
    assert [
        flag for each in obk.tool_commands().values() for flag in obk.tool_flags(each).values() if flag.value == "PATH"
    ] == []
    world.send("@mcp", "Unread.")
    needed = {"search": {"text": DUTY}, "wait": {}, "message_show": {"id": 1}, "mission_show": {"id": 1}}
    needed |= {"session_screen": {"bot": "dev"}, "session_log": {"bot": "dev", "session": "daily"}}
    needed |= {"temp_roles": {"bot": "dev"}}
    world.commit()
    world.obk("repo", "add", "bots", "--path", world.bots)
    world.obk("mission", "start", "--bot", "dev", "--text", f"Tidy the bots.{STALL}")
    world.obk("mission", "cancel", "1")
    world.check("@owner")
    world.until(lambda: not world.own_processes())
    with BareClient(world) as client:
        tools = client.ask("tools/list")["result"]["tools"]
        assert [tool["name"] for tool in tools if tool["annotations"]["destructiveHint"]] == [
            "mission_cancel",
            "temp_retire",
        ]
        world.obk("wait", "--timeout", "0", status=124)  # it notes what the sessions have done meanwhile
        before = world.snapshot(), world.obk("message", "list")
        for name in (tool["name"] for tool in tools if tool["annotations"]["readOnlyHint"]):
            assert not client.call(name, **needed.get(name, {}))["failed"]
        assert (world.snapshot(), world.obk("message", "list")) == before


def test_bad_lines_get_errors_and_the_server_goes_on(fleet):
    def rpc(**fields):
        return {"jsonrpc": "2.0", "id": 7, "method": "ping"} | fields

    cases = [
        (b"{", None, -32700), (b'"\xff"', None, -32700), (b"[" * 100_000, None, -32700), (b"7", None, -32600),
        (b"[]", None, -32600), (b" " * (16 * 2**20) + b"{}", None, -32600), (rpc(jsonrpc="1.0"), 7, -32600),
        (rpc(id=None), None, -32600), (rpc(id=[1]), None, -32600), (rpc(method=5), 7, -32600),
        (rpc(params=[1]), 7, -32602), (rpc(method="resources/list", id=0), 0, -32601),
        (rpc(method="tools/call"), 7, -32602), (rpc(method="tools/call", params={"name": {}}), 7, -32602),
        (rpc(method="tools/call", params={"name": "job_run"}), 7, -32602),
        (rpc(method="tools/call", params={"name": "status", "arguments": 5}), 7, -32602),
    ]  # fmt: skip
    unanswered = [b"", {"jsonrpc": "2.0", "method": "no/such"}, {"jsonrpc": "2.0", "id": 3, "result": {}}]
    with BareClient(fleet) as client:
        for line, number, code in cases:
            client.send(line)
            reply = client.receive()
            assert (reply["id"], reply["error"]["code"]) == (number, code), str(line)[:80]
        for line in unanswered:
            client.send(line)
        client.cancel([])
        client.send(b"\xef\xbb\xbf" + json.dumps(rpc(id="a")).encode() + b"\r")
        assert client.receive() == {"jsonrpc": "2.0", "id": "a", "result": {}}
        client.send([rpc(id=1), unanswered[1], rpc(id=2, method="tools/call", params={"name": "roster"}), 5])
        assert [(each["id"], "result" in each) for each in client.receive()] == [(1, True), (2, True), (None, False)]


def test_bad_arguments_are_a_result_that_says_what_to_give(fleet):
    cases = [
        ("status", {"watch": True}, "no parameter 'watch'"),
        ("message_send", {"to": "@owner", "text": "a", "from": "@owner"}, "no parameter 'from'"),
        ("message_send", {"to": "@owner"}, "give `text`"),
        ("message_send", {"to": "@owner", "text": "\ud800"}, "plain text"),
        ("message_check", {"peek": "no"}, "true or false"),
        ("status", {"bot": ["dev"]}, "type string"),
        ("status", {"bot": "--watch"}, "no bot '--watch'"),
        ("message_show", {"id": "--help"}, "letter's number"),
        ("wait", {"timeout": -1}, "number of seconds"),
        ("temp_make", {"name": "a", "prompt": "b"}, "give --bot"),
    ]
    with BareClient(fleet) as client:
        for name, arguments, says in cases:
            result = client.call(name, **arguments)
            assert (result["failed"], result["state"], says in result["summary"]) == (True, "error", True), result
    assert "no address" in fleet.refusal("mcp", "--client", "a b")
    assert "someone else" in fleet.refusal("mcp", "--client", "Owner")


def test_a_long_letter_is_read_page_by_page_with_no_file(fleet):
    text = "".join(f"{number} é\n" for number in range(1500))
    sent = fleet.send("@mcp", text)
    with BareClient(fleet) as client:
        first, _, way_on = client.call("message_check")["data"]["messages"][0]["body"].rpartition("\n")
        assert way_on.endswith("obk message show 1 --offset 8000]")
        assert first + client.call("message_show", id=sent["id"], offset=8000)["data"]["message"]["body"] == text


def test_a_cancelled_prompt_leaves_no_draft_and_one_that_meets_a_question_is_no_error(make_world):
    world = running(make_world())
    with BareClient(world) as client:
        number = client.begin("session_send", bot="dev", text="count the ducks @@stall@@", wait=True)
        world.until(lambda: "ducks" in world.host.screen(world.session(DEV)) or len(world.model.requests) > 1)
        client.cancel(number)
        world.model.wait_for("ducks")
        world.model.release()
        asking = client.call("session_send", bot="dev", text="go @@ask@@", wait=True)
        assert (asking["state"], asking["failed"]) == ("attention", False)
        assert client.call("status")["summary"].startswith(f"{DEV} asks")


def test_a_wait_blocks_nothing_and_once_cancelled_takes_no_mail(fleet):
    with BareClient(fleet) as client:
        waiting, checking = client.begin("wait", timeout=600), client.begin("message_check", wait=600)
        assert client.call("status")["state"] == "ok"
        client.cancel(checking)
        fleet.until(lambda: len(open_calls(client)) == 1)
        fleet.send("@mcp", "Hello.")
        reply = client.receive()
        assert (reply["id"], reply["result"]["structuredContent"]["state"]) == (waiting, "mail")
        assert [client.call("message_check")["state"] for _ in range(2)] == ["mail", "none"]


def test_a_server_that_is_killed_or_hung_up_on_leaves_no_call_and_loses_no_letter(fleet):
    client = BareClient(fleet)
    client.begin("message_check", wait=600)
    [call] = fleet.until(lambda: open_calls(client))
    client.server.kill()
    assert client.server.communicate()[0] == b""
    fleet.until(lambda: not obk.Processes().get(call.pid))
    client = BareClient(fleet)
    client.begin("message_check", wait=600)
    # The letter comes after the hang-up, or a quick call could deliver it before.
    client.server.stdin.close()
    fleet.until(lambda: open_calls(client))
    fleet.send("@mcp", "Hello.")
    with client.server:
        assert b"Hello." in client.server.stdout.read()
    assert fleet.check("@mcp") == ["Hello."]


def test_an_outsider_finds_its_sessions_and_mail_again_and_gets_no_more_than_the_baseline(make_world):
    world = running(make_world())
    task = {"bot": "dev", "name": "aide", "prompt": "Report. @@run obk message send --to @hermes --text Done.@@"}
    with BareClient(world, "--client", "Hermes") as client:
        for wider in ({"approval": "dangerously-skip"}, {"harness": "codex"}, {"extra_arg": ["--add-dir=/"]}):
            assert client.call("temp_make", **task, **wider)["data"]["error"]["code"] in ("not-granted", "refused")
        assert not client.call("temp_make", **task)["failed"]
    with BareClient(world) as other:
        assert other.call("status", mine=True)["data"]["sessions"] == []
        assert "@mcp did not make dev/aide" in other.call("temp_retire", bot="dev", name="aide")["summary"]
    with BareClient(world, env={"OBK_CLIENT": "hermes"}) as client:
        assert [row["session"] for row in client.call("status", mine=True)["data"]["sessions"]] == ["aide"]
        assert client.call("message_check", wait=60)["data"]["messages"][0]["body"] == "Done."
        world.wait("dev/aide")
        again = client.call("temp_make", **task)["data"]["cursor"]
        assert client.call("wait", bot="dev", session="aide", since=again, **{"for": "turn-end"})["state"] == "turn-end"
        assert "did not make dev/daily" in client.call("temp_retire", bot="dev", name="daily")["summary"]
        assert client.call("temp_retire", bot="dev", name="aide")["state"] == "retired"
    assert {each["who"] for each in world.obk("log")["events"] if each["session"] == "aide"} == {"@hermes"}


def test_a_client_in_a_bots_folder_gets_no_more_than_that_bot(fleet):
    fleet.add(DEV)
    with BareClient(fleet, "--client", "hermes", cwd=fleet.bots / "bots/dev") as client:
        for name in ("up", "message_check"):
            assert client.call(name)["data"]["error"]["code"] == "refused"
    with BareClient(fleet, env={"OBK_SESSION": DEV}) as client:
        assert "of its own bot" in client.call("temp_make", bot="bot-father", name="a", prompt="b")["summary"]
