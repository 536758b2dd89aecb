"""Dialogs that are in none of obk's tables, provoked in each real harness."""

import json

import pytest

from rigs.inbox import items, notified
from rigs.scenes import DEV, running, talked
from rigs.world import HARNESSES

pytestmark = pytest.mark.real
# What to enter, and words that the dialog then shows.
MENUS = {
    "claude": {"/model": "Select model", "/permissions": "Allow", "/config": "Auto-compact", "/help": "Shortcuts"},
    "codex": {"/model": "Select Model", "/permissions": "Permissions", "/statusline": "Status Line"},
    "pi": {"/model": "Model Name", "/settings": "Auto-compact", "/tree": "Session Tree", "/resume": "Resume Session"},
}
CONFIRM = """export default (pi) => pi.on("tool_call", async (_, ctx) => {
  await ctx.ui.confirm("Is the moon up?", "Look outside.");
});
"""


def assert_waits(world, words):
    """The session waits, the inbox has the dialog, and no command waits for it in turn."""
    row = world.session(DEV)
    world.until(lambda: words in world.host.screen(row), DEV)
    world.reach(DEV, "waiting")
    [item] = [each for each in items(world) if each["kind"] == "question"]
    assert item["text"] and "session answer" not in str(item)
    assert "it asks" in world.refusal("session", "send", "--bot", "dev", "--text", "Hello.", "--wait")


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("claude", "codex")
def test_a_menu_that_a_person_opens_is_a_question_until_it_is_closed(make_world, harness):
    world = running(make_world(real=True), harness)
    for line, words in MENUS[harness].items():
        world.type(DEV, line)
        assert_waits(world, words)
        world.dismiss(DEV)
        world.reach(DEV)


def test_codexs_questions_in_plan_mode(make_world):
    world = running(make_world(real=True), "codex")
    world.type(DEV, "/plan")
    options = [{"label": "Red", "description": "Warm."}, {"label": "Blue", "description": "Cold."}]
    question = {"id": "colour", "header": "Colour", "question": "Which colour?", "options": options}
    left = [f"request_user_input{json.dumps({'questions': [question]})}"]

    def plan(request):
        request.words = "" if left else "<proposed_plan>\nPaint it.\n</proposed_plan>\n"
        return left.pop() if left else None

    world.model.script = plan
    world.type(DEV, "Plan the shed.")
    assert_waits(world, "Which colour?")
    assert world.obk("wait", "--bot", "dev", "--for", "attention", "--timeout", "60")["event"]["kind"] == "attention"
    world.host.type(world.session(DEV), "\r")
    assert_waits(world, "Implement this plan?")


def test_the_question_of_a_pi_extension_in_the_middle_of_a_turn(make_world):
    world = make_world(real=True)
    world.seed()
    (world.home / ".pi/agent/extensions").mkdir()
    (world.home / ".pi/agent/extensions/confirm.js").write_text(CONFIRM)
    talked(world, "pi")
    told = notified(world)
    world.type(DEV, "Go. @@run true@@")
    world.until(lambda: "Is the moon up?" in str(told()))  # with nobody looking
    assert_waits(world, "Is the moon up?")


@pytest.mark.parametrize("words", ["cleanupPeriodDays", "Adding a new directory"])
def test_a_question_before_claude_code_has_started(make_world, words):
    world = make_world(real=True)
    world.seed()
    world.add(DEV)
    if words == "cleanupPeriodDays":
        (world.home / ".claude/settings.json").write_text(json.dumps({words: "never"}))
    else:
        world.obk("permission", "allow", "--bot", "dev", "--session", "daily", f"--extra-arg=--add-dir={world.tools}")
    said = world.run("up").stdout
    assert "waiting in its tab" in said and "session answer" not in said
    assert_waits(world, words)
    [finding] = [each for each in world.obk("health", status=1)["found"] if each["code"] == "start-question"]
    assert finding["fix"] == "obk attach dev/daily"
