"""`session send` and `session verify`."""

import base64
import json

import pytest

from rigs import homes
from rigs.scenes import DEV, running
from rigs.scripts import passes_link_check

SEND = ("session", "send", "--bot", "dev")
VERIFY = ("session", "verify", "--bot", "dev")
AWKWARD = "-- 'quoted' $(date) #{pane_id}; 蘋果 🍎\n/clear\n!touch marked\nends at @AGENTS \\"
TALL = "\n".join(f"row {number}" for number in range(70))
PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
LONG = "A long prompt. " * 4000


def witnesses(answer):
    return {each["name"]: each["ok"] for each in answer["witnesses"]}


@pytest.mark.real
@pytest.mark.parametrize(("harness", "host"), [("claude", "orca"), ("codex", "orca"), ("pi", "tmux")])
@pytest.mark.thorough("claude")
def test_a_real_harness_takes_any_prompt_as_text_and_proves_its_link(make_world, harness, host):
    world = running(make_world(host, real=True), harness)
    for text in ("👍", AWKWARD, TALL, LONG):
        answer = world.obk(*SEND, "--text", text, "--wait")
        request = world.model.requests[-1]
        assert text.strip() in request.news and (answer["started"], answer["answer"]) == (True, request.reply)
    for text in ("open cafe\u0301.txt", f"look at\n{world.write('bots/dev/dot.png', base64.b64decode(PICTURE))}"):
        assert world.obk(*SEND, "--text", text, "--wait")["answer"] == world.model.requests[-1].reply
    assert "scripted failure" in world.obk(*SEND, "--text", "break @@fail@@", "--wait", status=1)["trouble"]
    if harness != "claude":  # which would put the first prompt back as a draft
        world.obk(*SEND, "--text", "for ever @@stall@@")
        behind = world.start(*SEND, "--text", "Next in line.", "--wait")
        assert world.send(DEV, "Stop.", "--interrupt")["interrupted"]
        assert behind.communicate()[0].startswith("scripted reply") and world.model.wait_for("Next in line.")
        world.until(lambda: not world.own_processes())
        world.check(DEV)
    world.model.script = passes_link_check
    assert witnesses(world.obk(*VERIFY)) == dict.fromkeys(("binding", "tab", "signal", "reply", "record"), True)
    assert not (world.bots / "bots/dev/marked").exists()


@pytest.mark.real
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_turn_that_the_users_own_stop_hook_renews_ends_once_with_its_last_answer(make_world, harness):
    world = make_world(real=True)
    once, block = world.folder / "once", json.dumps({"decision": "block", "reason": "Test it first. @@stall@@"})
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"! rm {once} 2>/dev/null || echo '{block}'"}]}]}
    path = world.harness_folder(harness) / ("settings.json" if harness == "claude" else "hooks.json")
    path.write_text(json.dumps({"hooks": hooks}))
    if harness == "codex":
        homes.trust_codex_hooks(world.home, path)
    running(world, harness)
    once.touch()
    cursor = world.obk(*SEND, "--text=Build it.")["cursor"]
    renewed = world.model.wait_for("Test it first.")
    assert world.obk("wait", "--since", cursor, "--timeout=3", status=124)
    world.model.release()
    ended = world.obk("wait", "--since", cursor)
    assert ended["event"]["last_message"] == renewed.reply
    assert world.obk("wait", "--since", ended["cursor"], "--timeout=0", status=124)


def test_a_prompt_waits_for_the_turn_before_and_never_gets_its_answer(make_world, host):
    world = running(make_world(host))
    first = world.obk(*SEND, "--text", "first @@stall@@")
    before = world.model.wait_for("first @@")
    assert "it is working" in world.refusal(*SEND, "--text=hurry", "--timeout=0", status=124)
    second = world.start(*SEND, "--text=what next?", "--wait", "--json")
    world.model.release()
    assert json.loads(second.communicate()[0])["answer"] == world.model.wait_for("what next?").reply != before.reply
    assert world.obk("wait", "--since", first["cursor"])["event"]["last_message"] == before.reply


def test_a_wait_for_an_answer_ends_at_a_timeout_a_question_or_a_death(make_world):
    world = running(make_world())
    late = world.obk(*SEND, "--text", "slow @@stall@@", "--wait", "--timeout=1", status=124)
    world.model.wait_for("slow @@")
    world.model.release()
    assert late["started"] and world.obk("wait", "--since", late["cursor"])["event"]["outcome"] == "finished"
    asked = world.obk(*SEND, "--text", "may I @@ask@@", "--wait", status=1)
    assert (asked["answer"], "asks whether to run a tool" in asked["trouble"]) == (None, True)
    world.choose(DEV, "1")
    dying = world.start(*SEND, "--text", "last @@stall@@", "--wait")
    world.model.wait_for("last @@")
    world.kill(world.session(DEV))
    assert (f"{DEV} died" in dying.communicate()[1], dying.returncode) == (True, 1)


def test_no_command_is_entered_no_draft_is_touched_and_no_stranger_may_prompt(make_world):
    world = running(make_world(), others=["other/daily"])
    for text in ("/clear", " \n!touch marked", "\x1b[A/quit", "\n\ufeff!touch marked", "\u200b\u3164/new", "exit"):
        assert "as a command" in world.obk(*SEND, "--text", text, status=1)["error"]["message"]
    assert "over 100 KB" in world.obk(*SEND, "--text", "x" * 100_001, status=1)["error"]["message"]
    for words in ([*SEND, "--text=hello"], VERIFY):
        assert "did not make" in world.refusal(*words, env=world.acting_as("other/daily"))
        assert "itself" in world.refusal(*words, env=world.acting_as(DEV))
    world.host.type(row := world.session(DEV), "mine")
    world.until(lambda: "mine" in world.host.screen(row))
    assert "a draft" in world.refusal(*SEND, "--text=hello")
    assert len(world.model.requests) == 1


def test_a_maker_prompts_its_temporary_session_and_status_names_it(make_world):
    world = running(make_world())
    world.obk("temp", "make", "--name=aide", "--prompt=Stand by.", env=world.acting_as(DEV))
    answer = world.obk(*SEND, "--session=aide", "--text=Report.", "--wait", env=world.acting_as(DEV))
    assert (answer["answer"], world.session("dev/aide")["maker"]) == (world.model.wait_for("Report.").reply, "daily")


def test_verify_names_the_witnesses_that_fail(make_world):
    world = running(make_world())
    # This model neither says its folder nor calls a tool.
    failed = {"binding": True, "tab": True, "signal": False, "reply": False, "record": True}
    assert witnesses(world.obk(*VERIFY, status=1)) == failed
    world.replace("bots/dev/sessions.yaml", world.entry(DEV)["session"], "another-id")
    assert witnesses(world.obk(*VERIFY, status=1)) == failed | {"binding": False, "record": False}
    world.obk("down")
    assert not any(witnesses(world.obk(*VERIFY, status=1)).values())


@pytest.mark.slow
def test_a_prompt_that_no_hook_confirms_is_not_called_started(make_world):
    world = running(make_world())
    world.misbehave("claude", "no-hooks")
    answer = world.obk(*SEND, "--text=hello", "--wait", status=1)
    assert (answer["started"], "reported no turn" in answer["trouble"]) == (False, True)
