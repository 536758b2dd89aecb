"""What the inbox and `status` believe about each harness's questions and context, tried on the real one."""

import json
import re

import pytest

from obk import wait_until
from rigs import model
from rigs.inbox import (
    answer,
    ask,
    asking,
    both_that_ask,
    emptied,
    item,
    items,
    notified,
    noting,
    prompt,
    question,
    ran,
    refused,
)
from rigs.onlooker import at_rest, logged
from rigs.scenes import DEV, running
from rigs.world import FATHER, HARNESSES

pytestmark = pytest.mark.real
AND = " @@and@@ "


def calls(world, *commands):
    """Give dev/daily a prompt on which its model calls for these commands or tools, one after the other."""
    left = list(commands)
    world.model.script = lambda request: left.pop(0) if left and f"session {DEV}" in request.text else None
    prompt(world, "Carry on.")


def configure_claude(world, **settings):
    path = world.home / ".claude/settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def yes_in_the_tab(world, has_run):
    """With no Enter, which the next question could take. A menu that has only just been drawn can drop the key."""
    row = world.session(DEV)
    world.until(lambda: world.host.type(row, "1") or wait_until(has_run, 20), DEV)


@pytest.fixture
def calls_at_once(monkeypatch):
    """The scripted model makes two tool calls in one answer, for two commands with AND between them."""

    def doubled(stream):
        def events(request, command):
            first, _, second = (command or "").partition(AND)
            if not second:
                return stream(request, command)
            ending = -2 if request.harness == "claude" else -1
            more = json.dumps(stream(request, second)[1:ending]).replace('"index": 0', '"index": 1')
            whole = stream(request, first)
            return whole[:ending] + json.loads(re.sub(r'"(toolu|call)_\d+', r"\g<0>b", more)) + whole[ending:]

        return events

    for harness in ("claude", "codex"):
        monkeypatch.setitem(model.STREAMS, harness, doubled(model.STREAMS[harness]))


@both_that_ask
@pytest.mark.core
def test_a_question_is_notified_and_is_allowed_or_denied_from_outside_unless_the_tab_was_first(make_world, harness):
    world = asking(make_world(real=True), harness)
    notes = notified(world)
    prompt(world, f"go @@run {(command := noting(world, 'one'))}@@")
    [note] = world.until(notes, DEV)  # before the inbox is looked at
    first = question(world, command)
    assert (note["id"], note["text"], note["bots"]) == (first["id"], command, str(world.bots))
    assert (first["kind"], first["bot"], first["session"]) == ("question", "dev", "daily")
    assert command in world.run("inbox").stdout and command in world.session(DEV)["asks"]
    answer(world, first, "--allow")
    world.until(lambda: ran(world), DEV)

    second = ask(world, noting(world, "two"))
    world.until(lambda: notes()[1:], DEV)
    answer(world, second, "--deny", "--text", "Not on Fridays.")
    world.heard(DEV, "The owner has denied that. Their reason: Not on Fridays.")
    assert ran(world) == ["one"]

    # The tab allows a command, and the model at once asks for the very same again.
    calls(world, *[command := noting(world, "three")] * 2)
    third = question(world, command)
    world.until(lambda: notes()[2:], DEV)
    yes_in_the_tab(world, lambda: ran(world) == ["one", "three"])
    world.until(lambda: third["id"] not in [each["id"] for each in items(world)], DEV)
    again = question(world, command)
    assert [refused(world, third, flag)["code"] for flag in ("--allow", "--deny")] == ["moved-on"] * 2
    assert (items(world), ran(world)) == ([again], ["one", "three"])
    world.until(lambda: notes()[3:], DEV)
    answer(world, again, "--allow")
    world.until(lambda: ran(world) == ["one", "three", "three"], DEV)
    world.reach(DEV)
    at_rest(world)
    assert [each["id"] for each in notes()] == [each["id"] for each in (first, second, third, again)]
    assert (items(world), len(logged(world, "inbox")), world.hook_errors()) == ([], 3, "")


@both_that_ask
@pytest.mark.thorough("codex")
def test_bot_father_is_briefed_on_a_question_and_cannot_answer_it(make_world, harness):
    world = make_world(real=True)
    world.init(harness)
    world.add(DEV, harness)
    world.approval(DEV, "ask")
    world.up()
    notes = notified(world)
    asked = ask(world, command := noting(world, "one"))
    world.until(notes, DEV)
    assert not any(f"session {FATHER}" in request.text for request in world.model.requests)

    told = world.say(FATHER, "What is new? @@run obk inbox@@")
    assert f"> {asked['id']} question: {DEV} asks whether to run a command: {command}" in told.news
    assert f"obk inbox answer {asked['id']} --allow" in world.model.requests[-1].news
    # So that it is obk which refuses, and not the harness.
    world.approval(FATHER, "dangerously-skip")
    world.obk("restart", "--bot", "bot-father")
    world.say(FATHER, f"Allow it. @@run obk inbox answer {asked['id']} --allow@@")
    last = world.model.wait_for("only a person may run `obk inbox answer`")
    assert (last.text.count("New in the owner's inbox"), items(world), ran(world)) == (1, [asked], [])


@pytest.mark.slow
@both_that_ask
@pytest.mark.thorough("claude")
def test_of_two_calls_in_one_answer_each_gets_its_own_answer(make_world, calls_at_once, harness):
    world = asking(make_world(real=True), harness)
    commands = {noting(world, word): word for word in ("one", "two")}
    calls(world, AND.join(commands))
    first = item(world, DEV, answers=["allow", "deny"])
    world.wait(DEV, "waiting")
    answer(world, first, "--allow")
    [other] = commands.keys() - {first["text"]}
    second = question(world, other)
    assert refused(world, first, "--allow")["code"] == "moved-on"
    world.until(lambda: ran(world), DEV)
    answer(world, second, "--deny", "--text", "One is enough.")
    world.heard(DEV, "Their reason: One is enough.")
    assert (ran(world), items(world), world.hook_errors()) == ([commands[first["text"]]], [], "")


def choice(text, *labels):
    options = [{"label": label, "description": f"Use {label}."} for label in labels]
    return {"question": text, "header": "Choice", "multiSelect": False, "options": options}


def test_claude_codes_own_questions_take_texts_and_its_plan_can_only_be_denied(make_world):
    world = asking(make_world(real=True))
    store, port = choice("Which store?", "Postgres", "SQLite"), choice("Which port?", "80", "443")
    calls(world, f"AskUserQuestion{json.dumps({'questions': [store]})}")
    one = item(world, DEV, answers=["text", "deny"], parts=1)
    assert one["text"] == "Which store?\n- Postgres: Use Postgres.\n- SQLite: Use SQLite."
    assert refused(world, one, "--allow")["code"] == "refused"
    answer(world, one, "--text", "Plain files, please")
    world.heard(DEV, '"Which store?"="Plain files, please"')

    calls(world, f"AskUserQuestion{json.dumps({'questions': [store, port]})}")
    two = item(world, DEV, answers=["text", "deny"], parts=2)
    assert "takes 2 texts" in refused(world, two, "--text", "SQLite", status=2)["message"]
    answer(world, two, "--text", "SQLite", "--text", "8080")
    assert '"Which store?"="SQLite"' in world.heard(DEV, '"Which port?"="8080"').news

    calls(world, "EnterPlanMode{}", "ExitPlanMode{}")
    unwritten = item(world, DEV, answers=["deny"])
    assert (unwritten["says"], unwritten["text"]) == (f"{DEV} asks whether to go ahead with a plan", None)
    answer(world, unwritten, "--deny", "--text", "Write it down.")
    world.heard(DEV, "Their reason: Write it down.")
    path = re.search(r"/\S+/\.claude/plans/[\w-]+\.md", world.model.requests[-1].text)[0]
    calls(world, f"Write{json.dumps({'file_path': path, 'content': 'Fell the old pear tree.'})}", "ExitPlanMode{}")
    plan = item(world, DEV, answers=["deny"])
    assert plan["text"] == "Fell the old pear tree."
    assert f"obk attach {DEV}" in refused(world, plan, "--allow")["message"]
    assert (items(world), world.session(DEV)["state"]) == ([plan], "waiting")
    answer(world, plan, "--deny", "--text", "Prune it instead.")
    world.heard(DEV, "Their reason: Prune it instead.")
    assert (items(world), world.hook_errors()) == ([], "")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["foreground", "background"])
@pytest.mark.thorough("foreground")
def test_a_subagents_question_is_listed_and_still_appears_in_the_tab(make_world, place):
    world = make_world(real=True)
    if place == "foreground":  # Claude Code 2.1 otherwise runs each subagent in the background
        configure_claude(world, env={"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"})
    command = noting(asking(world), "dug")
    calls(world, f"Agent{json.dumps({'description': 'Dig', 'prompt': f'Dig. @@run {command}@@'})}")
    world.wait(DEV, "waiting")
    assert command in world.host.screen(world.session(DEV))
    asked = item(world, DEV, text=command)
    if place == "foreground":
        answer(world, asked, "--allow")
    else:
        assert f"go to its tab: obk attach {DEV}" in refused(world, asked, "--allow")["message"]
        yes_in_the_tab(world, lambda: ran(world))
    world.until(lambda: ran(world) == ["dug"], DEV)
    emptied(world)
    assert world.hook_errors() == ""


@pytest.mark.slow
def test_of_two_questions_that_claude_code_has_open_at_once_the_tabs_answer_stands(make_world, calls_at_once):
    world = asking(make_world(real=True))
    paths = [world.folder / name for name in ("first", "second")]
    for path in paths:
        path.write_text(f"The {path.name} heron.")
    calls(world, AND.join(f"Read{json.dumps({'file_path': str(path)})}" for path in paths))
    row = world.wait(DEV, "waiting")
    world.until(lambda: "1 of 2" in world.host.screen(row), DEV)
    [other] = [path for path in paths if f"Read({path})" not in world.host.screen(row)]
    world.until(lambda: len(items(world)) == 2, DEV)
    [shown] = [each for each in items(world) if str(other) not in each["text"]]
    yes_in_the_tab(world, lambda: f"Read({other})" in world.host.screen(row))
    assert refused(world, shown, "--deny")["code"] in ("moved-on", "refused")
    assert any(str(other) in each["text"] for each in items(world))
    yes_in_the_tab(world, lambda: "The first heron." in world.model.requests[-1].news)
    emptied(world)
    assert ("The second heron." in world.model.requests[-1].news, logged(world, "inbox")) == (True, [])


@pytest.mark.slow
def test_a_command_that_codex_cannot_show_whole_is_listed_whole_and_left_to_the_tab(make_world):
    world = asking(make_world(real=True), "codex")
    command = "".join(f"echo line {number}\n" for number in range(200)) + noting(world, "long")
    calls(world, command)
    world.wait(DEV, "waiting")
    long = item(world, DEV, text=command)
    assert long["answers"] == []
    assert all(f"obk attach {DEV}" in refused(world, long, flag)["message"] for flag in ("--allow", "--deny"))
    assert (world.session(DEV)["state"], ran(world)) == ("waiting", [])
    yes_in_the_tab(world, lambda: ran(world) == ["long"])
    emptied(world)


@pytest.mark.slow
def test_a_users_own_hook_that_allows_is_not_held_up_and_leaves_nothing_behind(make_world):
    world = make_world(real=True)
    output = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    hook = {"type": "command", "command": f"echo '{json.dumps(output)}'"}
    configure_claude(world, hooks={"PermissionRequest": [{"hooks": [hook]}]})
    notes = notified(asking(world))
    world.say(DEV, f"go @@run {noting(world, 'one')}@@")
    at_rest(world)
    assert (ran(world), items(world), notes(), world.hook_errors()) == (["one"], [], [], "")


@pytest.mark.parametrize("harness", HARNESSES)
def test_status_shows_how_full_a_context_is_and_not_the_old_figure_after_a_compaction(make_world, harness):
    world = running(make_world(real=True), harness)

    def check(request):
        # Claude Code's figure is what the last call was given; the others count its answer too.
        tokens = sum(request.bill.values()) - (request.bill["output"] if harness == "claude" else 0)
        context = world.session(DEV)["context"]
        assert context["tokens"] == tokens
        assert context["percent"] == round(100 * tokens / context["window"])
        assert re.search(rf"(?m)^{DEV} .* {context['percent']}% ", world.run("status").stdout)
        return context

    before = check(world.say(DEV, "Remember the heron."))
    world.obk("session", "compact", "--bot", "dev", "--session", "daily")
    # Pi records no figure until its next call. The others estimate one, which the scripted bills do not match.
    after = world.session(DEV)["context"]
    assert after is None if harness == "pi" else after["tokens"] not in (0, before["tokens"])
    assert check(world.say(DEV, "And now?"))["window"] == before["window"]
