"""obk types only at an empty prompt, and answers only the few questions that are its to answer."""

import json
import signal
import subprocess

import pytest

import obk
from obk import DOWN, ENTER, ESCAPE
from rigs import homes, standin
from rigs.inside import context_of
from rigs.pane import RULE, Pane
from rigs.scenes import DEV, DUTY, running

DAILY = ("--bot", "dev", "--session", "daily")
# It begins like the rules around a composer, which are all that marks Pi's.
DRAFT = "── half a thought"
COMPACTION = {"claude": '"compact_boundary"', "codex": '"compacted"', "pi": '"compaction"'}


def waiting(world, sessions, **menus):
    """Start sessions, given with their harnesses, that meet these start-up menus."""
    world.seed()
    for label, harness in sessions.items():
        world.add(label, harness)
    for harness, names in menus.items():
        for name in names:
            world.misbehave(harness, name)
    assert {tab["outcome"] for tab in world.obk("up")["tabs"]} == {"waiting"}
    return world


def answers(world, harness):
    log = world.harness_folder(harness) / "answers.log"
    return log.read_text().splitlines() if log.exists() else []


def sends(orca):
    return [call for call in orca.calls() if call[:2] == ["terminal", "send"]]


def write_draft(world, text=DRAFT):
    row = world.wait(DEV)
    world.host.type(row, text)
    world.until(lambda: text[-10:] in world.host.screen(row), DEV)
    return row


def assert_refuses(world, says, status=1):
    for command in ("clear", "compact"):
        assert says in world.refusal("session", command, *DAILY, "--timeout", "0", status=status)


def compactions(world):
    row = world.session(DEV)
    [record] = world.records(row["conversation"])
    return record.read_text().count(COMPACTION[row["harness"]])


# Clear, compact and screen


@pytest.mark.parametrize(("harness", "host"), [("claude", "tmux"), ("codex", "orca"), ("pi", "orca")])
def test_a_draft_is_left_whole_a_compact_keeps_the_conversation_and_a_clear_replaces_it(
    make_world, real, harness, host
):
    world = running(make_world(host, real), harness)
    world.say(DEV, "remember the heron")
    row, before = write_draft(world), len(world.model.requests)
    first = row["conversation"]
    assert_refuses(world, f"holds a draft; have '{DRAFT}'")
    assert world.obk("session", "screen", *DAILY)["draft"] == DRAFT
    assert DRAFT in world.run("session", "screen", *DAILY).stdout
    world.type(DEV, " and the rest")
    world.heard(DEV, f"{DRAFT} and the rest", before)

    assert compactions(world) == 0
    for _ in range(2):  # the second has nothing to do
        done = world.obk("session", "compact", *DAILY)["compacted"]
        assert (done["conversation"], done["confirmed"], compactions(world)) == (first, True, 1)
    world.say(DEV, "remember the otter")
    assert (world.entry(DEV)["session"], world.history(DEV)) == (first, [])

    world.obk("bot", "change", "--bot", "dev", "--charter", "A charter about quinces.")
    done = (answer := world.obk("session", "clear", *DAILY))["cleared"]
    assert not answer["restart"]
    assert done["was"] == first != done["now"] == world.entry(DEV)["session"]
    assert world.history(DEV) == [(first, "clear")]
    request = world.say(DEV, "what do you recall")
    assert [request.text.count(text) for text in (DUTY, "quinces", "heron", "otter")] == [1, 1, 0, 0]
    assert world.obk("restart", "--stale")["stale"] == []
    assert (world.session(DEV)["pid"], world.hook_errors()) == (row["pid"], "")


@pytest.mark.parametrize(
    ("harness", "host", "command"), [("claude", "orca", "touch ../../x"), ("codex", "tmux", "rm -rf ../../x")]
)
def test_a_tool_approval_is_never_typed_into_or_answered(make_world, real, harness, host, command):
    world = make_world(host, real)
    world.seed()
    world.add(DEV, harness, "--prompt", f"go @@ask@@ @@run {command}@@")
    world.approval(DEV, "ask")
    world.up()
    row = world.wait(DEV, "waiting")
    assert_refuses(world, "it asks whether to run a tool")
    for words in ("answer", "trust-hooks"):
        ran = world.run("session", words, status=1)
        assert "it asks whether to run a tool" in ran.stderr and command in ran.stdout
    assert (world.session(DEV), len(world.model.requests), answers(world, harness)) == (row, 1, [])


def test_a_working_session_is_waited_for_and_not_typed_into(make_world, host):
    world = running(make_world(host))
    world.type(DEV, "think @@stall@@")
    stalled = world.model.wait_for("think @@stall@@")
    row = world.wait(DEV, "working")
    assert_refuses(world, "it is working", status=124)
    assert world.obk("session", "answer")["tabs"] == []

    clear = world.start("session", "clear", *DAILY)
    # While one command waits its turn, no other gets the keyboard.
    world.until(lambda: "another obk" in world.refusal("session", "compact", *DAILY, "--timeout", "0", status=124))
    world.model.release()
    assert "has a new conversation" in clear.communicate(timeout=120)[0]
    # Keys typed during the turn would have cleared or compacted it as well.
    assert world.history(DEV) == [(row["conversation"], "clear")]
    record = world.records(row["conversation"])[0].read_text()
    assert stalled.reply in record and COMPACTION["claude"] not in record


def test_nothing_is_typed_where_the_harness_has_gone(make_world, host):
    world = running(make_world(host))
    world.kill(world.session(DEV))
    row = world.wait(DEV, "stopped")
    # Its composer is still on the screen.
    assert "? for shortcuts" in world.run("session", "screen", *DAILY).stdout
    assert_refuses(world, "is stopped, so nothing was typed")
    assert "nothing was typed" in world.refusal("session", "answer", *DAILY)
    assert "/c" not in world.host.screen(row).rpartition("shortcuts")[2]
    world.obk("down")
    assert_refuses(world, "is down, so nothing was typed")
    assert "has no tab" in world.refusal("session", "screen", *DAILY)


def test_nothing_is_typed_into_a_scrolled_pane(make_world):
    world = waiting(make_world(), {DEV: "claude"}, claude=["trust"])
    pane = world.session(DEV)["pane"]

    def scrolled_back(*words):
        world.host.tmux("copy-mode", "-t", pane)
        assert "scrolled" in world.refusal("session", *words, *DAILY)
        assert world.host.tmux("display", "-p", "-t", pane, "#{pane_in_mode}") == "1\n"
        world.host.tmux("send-keys", "-t", pane, "-X", "cancel")
        return world.obk("session", *words, *DAILY)

    assert scrolled_back("answer")["sent"] == ["Yes, I trust"]
    world.say(DEV, "hello")
    assert scrolled_back("clear")["cleared"]["now"] == world.entry(DEV)["session"]


@pytest.mark.real
@pytest.mark.parametrize("colours", [{}, {"NO_COLOR": "1"}], ids=["colour", "plain"])
@pytest.mark.parametrize(("harness", "words"), [("claude", 'Try "make test"'), ("codex", "Ask Codex to do anything")])
def test_a_new_composer_is_empty_and_on_tmux_a_placeholders_words_are_a_draft(make_world, harness, words, colours):
    world = make_world(real=True)
    world.env |= colours
    world.seed()
    world.add(DEV, harness)
    world.up()
    row = world.wait(DEV)
    assert world.obk("session", "screen", *DAILY)["draft"] is None
    world.host.type(row, words)
    world.until(lambda: world.obk("session", "screen", *DAILY)["draft"] == words, DEV)


@pytest.mark.slow
def test_a_clear_says_when_a_changed_prompt_needs_a_restart(fleet):
    fleet.add(DEV, "claude", "--prompt", "A long duty. " * 1000)
    fleet.up()
    fleet.say(DEV, "hello")
    fleet.obk("session", "change", *DAILY, "--prompt", DUTY)
    assert "obk restart --stale" in fleet.run("session", "clear", *DAILY).stdout
    fleet.obk("restart", "--stale")
    request = fleet.say(DEV, "hello again")
    assert (request.text.count(DUTY), "A long duty." in request.text) == (1, False)


def test_a_suggestion_is_no_draft_but_the_same_words_typed_are(make_world):
    world = make_world()
    world.misbehave("claude", "ghost")
    row = running(world).session(DEV)
    world.until(lambda: "run the tests" in world.host.screen(row))
    assert world.obk("session", "screen", *DAILY)["draft"] is None
    assert world.obk("session", "compact", *DAILY)["compacted"]["confirmed"]
    world.host.type(row, "run the tests")
    world.until(lambda: world.obk("session", "screen", *DAILY)["draft"] == "run the tests")
    assert_refuses(world, "holds a draft")


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_draft_is_seen_wherever_orca_puts_it_and_an_unreadable_screen_gets_no_keys(make_world, harness):
    world = running(make_world("orca"), harness)
    orca = world.host.fake
    orca.set(screen_unavailable=True)
    assert_refuses(world, "shows no empty composer", status=124)
    assert "cannot show the screen" in world.refusal("session", "screen", *DAILY)
    assert sends(orca) == []

    orca.set(screen_unavailable=False)
    row = write_draft(world, "a draft of several lines " * 12 + "that ends here")
    for marks in ("", "❯›"):
        orca.set(draft_marks=marks)
        assert "holds a draft; have 'a draft of several" in world.refusal("session", "clear", *DAILY)
    assert len(sends(orca)) == 1

    world.host.type(row, "\r")
    world.heard(DEV, "that ends here")
    assert world.obk("session", "compact", *DAILY)["compacted"]["confirmed"]


def test_words_typed_at_the_last_moment_are_not_sent_and_stay_as_they_were(make_world):
    world = running(make_world("orca"))
    orca = world.host.fake
    orca.set(hang="terminal send")
    clear = world.start("session", "clear", *DAILY)
    world.until(lambda: sends(orca))
    subprocess.run(["tmux", "-S", orca.socket, "send-keys", "-t", orca.tabs()[0]["pane"], "-l", "mine"], check=True)
    orca.set(hang=None)
    assert "did not read back" in clear.communicate(timeout=120)[1]
    world.until(lambda: world.obk("session", "screen", *DAILY)["draft"] == "mine", DEV)
    assert (len(world.model.requests), world.history(DEV)) == (1, [])


@pytest.mark.slow
def test_a_compact_that_the_record_does_not_show_is_not_confirmed(fleet):
    fleet.add(DEV, "pi")
    fleet.up()
    assert "has had no turn" in fleet.refusal("session", "compact", *DAILY)
    fleet.say(DEV, "hello")
    short = fleet.misbehave("pi", "too-small")
    failed = fleet.obk("session", "compact", *DAILY, status=1)
    assert not failed["compacted"]["confirmed"] and "session too small" in failed["trouble"]
    short.unlink()
    assert fleet.obk("session", "compact", *DAILY)["compacted"]["confirmed"]


@pytest.mark.parametrize(("harness", "host"), [("claude", "orca"), ("codex", "tmux")])
def test_a_session_can_compact_and_clear_itself(make_world, harness, host):
    world = make_world(host)
    world.init(harness)
    father, log = "bot-father/daily", world.bots / ".obk/logs/deferred.log"
    for command, outcome in (("compact", "conversation is compacted"), ("clear", "has a new conversation")):
        before = len(world.model.requests)
        world.type(father, f"go @@run obk session {command} --bot bot-father@@")
        world.model.wait_for("End your turn now", before)
        world.until(lambda outcome=outcome: outcome in log.read_text(), father)
    [(first, ended)] = world.history(father)
    assert ended == "clear" and COMPACTION[harness] in world.records(first)[0].read_text()


def test_a_bot_cannot_type_into_or_look_at_another_bots_tab(fleet):
    for label in (DEV, "web/daily"):
        fleet.add(label)
    fleet.up()
    row = write_draft(fleet)
    words = "clear compact answer trust-hooks screen"
    fleet.write("bots/web/try.sh", f"for word in {words}; do obk session $word --bot dev; done")
    fleet.say("web/daily", "go @@run sh try.sh@@")
    heard = fleet.model.requests[-1].text
    assert (heard.count("ask Bot Father or the owner"), DRAFT in heard) == (5, False)
    assert fleet.session(DEV) == row


# Answer and trust-hooks


@pytest.mark.thorough("orca")
def test_answer_trusts_the_folder_and_obks_hooks_and_declines_offers_in_every_tab(make_world, host):
    sessions = {DEV: "claude", "dev/other": "claude", "web/daily": "codex", "web/other": "codex"}
    # The path is wider than the screen.
    world = make_world(host, bots="my bots " * 16 + "here")
    waiting(world, sessions, claude=["trust"], codex=["update", "trust", "review", "new-model"])
    assert [tab["session"] for tab in world.obk("session", "answer", *DAILY)["tabs"]] == ["daily"]
    assert len(answers(world, "claude")) == 1

    assert len(world.obk("session", "answer")["tabs"]) == 3
    assert answers(world, "claude") == ["trust: Yes, I trust this repository"] * 2
    codex = ["update: Skip", "trust: Trust and continue", "review: Trust all and continue"]
    assert answers(world, "codex") == [*codex, "new-model: Use existing model"] * 2
    assert "No tab waits" in world.run("session", "answer").stdout
    # No key went on into a composer.
    assert [row["state"] for row in world.sessions().values()].count("idle") == len(sessions)
    assert world.obk("session", "screen", "--bot", "web", "--session", "daily")["draft"] is None
    assert world.model.requests == []


@pytest.mark.slow
def test_answer_shows_and_refuses_an_mcp_server_the_bypass_warning_and_a_sign_in(make_world, host):
    world = make_world(host)
    waiting(world, {DEV: "claude", "web/daily": "codex"}, claude=["trust", "mcp", "bypass"], codex=["sign-in"])
    dev, web = world.obk("session", "answer", status=1)["tabs"]
    assert (dev["sent"], web["sent"]) == (["Yes, I trust"], [])
    assert "a new MCP server" in dev["trouble"] and "New MCP server found" in " ".join(dev["screen"])
    assert "how to sign in" in web["trouble"] and "Sign in with ChatGPT" in " ".join(web["screen"])

    world.host.type(world.session(DEV), "\r")
    world.until(lambda: "bypass" in (world.session(DEV)["waiting_for"] or ""), DEV)
    for words in ("answer", "trust-hooks"):
        ran = world.run("session", words, *DAILY, status=1)
        assert "the bypass warning" in ran.stderr and "obk attach dev/daily" in ran.stderr
        assert "❯ No, exit" in ran.stdout
    assert_refuses(world, "it asks whether to accept the bypass warning")
    assert answers(world, "claude")[1:] == ["mcp: Continue without using this MCP server"]
    assert answers(world, "codex") == []


def test_answer_trusts_no_folder_but_the_bots_folder(make_world):
    world = make_world()
    # A repository that holds the bots folder, and more.
    world.git("init", "--quiet", cwd=world.folder)
    world.write("bots/.keep", "")
    world.git("add", "bots")
    waiting(world, {DEV: "claude", "web/daily": "codex"}, claude=["trust"], codex=["trust"])
    tabs = world.obk("session", "answer", status=1)["tabs"]
    assert [f"trust {world.folder}, which is not the bots folder" in tab["trouble"] for tab in tabs] == [True] * 2
    assert answers(world, "claude") == answers(world, "codex") == []


def test_trust_hooks_answers_only_the_review_and_only_where_every_hook_is_obks(fleet):
    theirs = {"type": "command", "command": "./theirs.sh"}
    for bot in ("dev", "web", "api"):
        fleet.add(f"{bot}/daily", "codex")
    fleet.add("docs/daily", "claude")
    fleet.write("bots/web/.codex/hooks.json", json.dumps({"hooks": {"Stop": [{"hooks": [theirs]}]}}))
    fleet.misbehave("claude", "trust")
    for menu in ("review", "new-model"):
        fleet.misbehave("codex", menu)
    fleet.obk("up")
    # As many hooks as obk has, and one that only begins like obk's.
    fleet.replace("bots/api/.codex/hooks.json", "|| true", "|| ./theirs.sh")

    # The owner's own hooks are in the review too.
    (owners := fleet.harness_folder("codex") / "hooks.json").write_text(fleet.read("bots/web/.codex/hooks.json"))
    assert "not all of them are obk's" in fleet.run("session", "trust-hooks", *DAILY, status=1).stderr
    owners.unlink()

    tabs = {tab["bot"]: tab for tab in fleet.obk("session", "trust-hooks", status=1)["tabs"]}
    assert {bot: tab["sent"] for bot, tab in tabs.items() if tab["sent"]} == {"dev": ["2. Trust all"]}
    assert all("not all of them are obk's" in tabs[bot]["trouble"] for bot in ("web", "api"))
    assert "not all of them are obk's" in fleet.run("session", "answer", "--bot", "web", status=1).stderr
    assert (answers(fleet, "codex"), answers(fleet, "claude")) == (["review: Trust all and continue"], [])


@pytest.mark.parametrize(("harness", "menu"), [("claude", "trust"), ("codex", "update")])
def test_a_command_that_quotes_a_harmless_question_is_still_a_tool_approval(make_world, harness, menu):
    world = running(make_world(), harness)
    text = {"claude": standin.CLAUDE_MENUS, "codex": standin.CODEX_MENUS}[harness][menu]
    quoted = " ".join(text.format(rule="", root=world.bots).replace("❯", "").replace("›", "").split())
    world.type(DEV, f"go @@ask@@ @@run echo {quoted}@@")
    world.wait(DEV, "waiting")
    [tab] = world.obk("session", "answer", status=1)["tabs"]
    assert (tab["sent"], answers(world, harness)) == ([], [])
    assert "whether to run a tool" in tab["trouble"]


@pytest.mark.real
@pytest.mark.parametrize(("harness", "host"), [("claude", "orca"), ("codex", "tmux")])
@pytest.mark.core
def test_answer_gets_two_real_tabs_through_their_start_up_questions(make_world, harness, host):
    world = make_world(host, real=True)
    world.trust = lambda: None
    world.seed()
    duties = {DEV: DUTY, "dev/other": "Prune the vines."}
    for label, duty in duties.items():
        world.add(label, harness, "--prompt", duty, *(["--model", "gpt-5.5"] if harness == "codex" else []))
    world.obk("up")
    assert "trust the folder" in world.run("session", "trust-hooks", *DAILY, status=1).stderr
    daily, other = (tab["sent"] for tab in world.obk("session", "answer")["tabs"])
    expected = {"claude": {"Yes, I trust"}, "codex": {"1. Trust and continue", "2. Trust all", "2. Use existing"}}
    assert set(daily) == expected[harness] >= set(other)
    for label, duty in duties.items():
        request = world.heard(label, duty)
        assert request.model == "gpt-5.5" or harness == "claude"


@pytest.mark.real
def test_trust_hooks_passes_the_real_review_only_once_the_owner_has_trusted_their_own(make_world):
    world = make_world("orca", real=True)
    world.seed()
    world.add(DEV, "codex", "--prompt", DUTY)
    owners = world.harness_folder("codex") / "hooks.json"
    owners.write_text(json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}))
    world.obk("up")
    assert "not all of them are obk's" in world.run("session", "trust-hooks", status=1).stderr
    world.obk("down")

    homes.trust_codex_hooks(world.home, owners)
    world.obk("up")
    assert world.obk("session", "trust-hooks")["sent"] == ["2. Trust all"]
    world.heard(DEV, DUTY)
    assert world.records(world.entry(DEV)["session"])


# Key by key, on a pane whose every moment the test decides

TALL = "\n".join(f"row {number}" for number in range(9))
TOOL_MENU = standin.CLAUDE_APPROVAL.format(rule=RULE, command="make", root="/srv")
OFFER_MENU = "Teach auto mode about your environment?\n❯ Yes\n\t No\nesc to cancel"


@pytest.fixture
def pane(tmp_path, monkeypatch):
    for harness in obk.HARNESSES.values():  # or this computer's key bindings would count
        monkeypatch.setenv(harness.folder_variable, str(tmp_path / harness.name))
    with context_of(tmp_path) as ctx:
        pane = Pane(ctx)
        monkeypatch.setattr(obk, "time", pane)
        monkeypatch.setattr(obk, "observe_one", pane.look)
        yield pane


def keyboard(pane, **how):
    vars(pane).update(how)
    return obk.Keyboard(pane.ctx, pane.look(pane, pane.session))


def trust_menu(folder):
    return standin.CLAUDE_MENUS["trust"].format(rule=RULE, root=folder)


def answered(pane, **how):
    vars(pane).update(how)
    return obk.answer_questions(pane.ctx, pane.session, [obk.MenuKind.TRUST, obk.MenuKind.OFFER])


@pytest.mark.parametrize("way", ["enter", "paste"])
@pytest.mark.parametrize(
    ("how", "says", "code"),
    [
        ({"waiting_for": "a question"}, "it asks a question; see", "in-use"),
        ({"menu": TOOL_MENU}, "it asks whether to run a tool", "in-use"),
        ({"draft": "mine"}, "holds a draft", "in-use"),
        ({"draft": "mine", "signal": "working"}, "holds a draft", "in-use"),
        ({"scrolled": True}, "scrolled", "in-use"),
        ({"signal": "working"}, "it is working; wait", "timeout"),
        ({"footer": "esc to interrupt"}, "it is working", "timeout"),
        ({"signal": "unknown"}, "no empty composer", "timeout"),
        ({"menu": "$"}, "no empty composer", "timeout"),
        ({"menu": f"{RULE}\n❯ with no rule below"}, "no empty composer", "timeout"),
        ({"readable": False}, "no empty composer", "timeout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_either_a_signal_or_the_screen_stops_typing_and_only_what_passes_is_waited_for(pane, way, how, says, code):
    with pytest.raises(obk.ObkError, match=says) as refused:
        getattr(keyboard(pane, **how), way)("hello", 5)
    assert (refused.value.code, pane.now >= 5, pane.keys) == (code, code == "timeout", [])


def test_a_draft_that_is_begun_between_two_looks_is_not_typed_over(pane):
    def view(tab, usual=pane.view):
        seen, pane.draft = usual(tab), "mine"
        return seen

    with pytest.raises(obk.ObkError, match="holds a draft"):
        keyboard(pane, view=view).paste("hello", 5)
    assert pane.keys == []


def test_keys_follow_a_session_to_its_new_tab_and_go_to_none_that_is_not_the_fleets(pane):
    pane.after(2, signal="idle", tab=obk.Tab("dev", "2", "%2"))
    keyboard(pane, signal="working").enter("/clear", 5)
    assert pane.entered == ["/clear"]
    with pytest.raises(obk.ObkError, match="is in no tab of this fleet"):
        keyboard(pane, tab=None)


@pytest.mark.parametrize("way", ["enter", "paste"])
def test_text_that_shows_at_once_is_entered_without_waiting_out_the_limit(pane, way):
    getattr(keyboard(pane), way)("hello", 0)
    assert pane.entered and pane.now < obk.ECHO_SECONDS / 3


@pytest.mark.parametrize("way", ["enter", "paste"])
def test_no_key_follows_text_after_which_the_composer_has_gone(pane, way):
    pane.after(0.1, menu=TOOL_MENU)
    with pytest.raises(obk.ObkError, match="did not read back"):
        getattr(keyboard(pane, loses=["hello", "hello "]), way)("hello", 0)
    assert len(pane.keys) == 1


def test_a_command_that_lands_behind_someones_words_is_taken_back(pane):
    with pytest.raises(obk.ObkError, match="did not read back"):
        keyboard(pane, drawn=lambda typed: f"mine{typed}").enter("/clear", 0)
    assert (pane.draft, pane.entered) == ("mine", [])


def test_no_erase_follows_if_the_composer_goes_in_the_pause_before_enter(pane):
    pane.after(0.4, menu=TOOL_MENU)
    with pytest.raises(obk.ObkError, match="did not read back"):
        keyboard(pane).enter("/clear", 0)
    assert pane.keys == ["/clear"]


def test_a_slow_screen_is_waited_for_even_if_the_text_has_no_letters(pane):
    keyboard(pane, lag=3).paste("👍", 0)
    assert pane.entered == ["👍 "]


def test_what_an_interrupted_obk_left_typed_is_entered_and_not_typed_again(pane):
    keyboard(pane, draft="/clear").enter("/clear", 0)
    assert (pane.keys, pane.entered) == ([ENTER], ["/clear"])


@pytest.mark.parametrize("way", ["enter", "paste"])
@pytest.mark.parametrize(("lag", "lost"), [(0, 0), (3, 0), (0, 2)])
def test_enter_is_pressed_again_if_it_was_lost_but_not_if_the_screen_is_slow(pane, way, lag, lost):
    getattr(keyboard(pane, lag=lag, loses=[ENTER] * lost), way)("hello", 0)
    assert (pane.keys[1:], [text.strip() for text in pane.entered]) == ([ENTER] * (lost + 1), ["hello"])


def test_text_that_the_harness_will_not_take_is_erased_again(pane):
    with pytest.raises(obk.ObkError, match="does not take `/clear`"):
        keyboard(pane, loses=[ENTER] * 100).enter("/clear", 0)
    assert (pane.draft, pane.entered) == ("", [])


@pytest.mark.parametrize(
    ("text", "shown", "is_entered"),
    [
        ("a long line", "a lo\n  ng line", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("👍", "👍", True),
        ("👍", "", False),
        (TALL, "[Pasted text #1 +8 lines]", True),
        (TALL, "mine [Pasted text #1 +8 lines]", False),
        (TALL, TALL[TALL.index("row 4") :], True),
        (TALL, TALL[TALL.index("row 5") :], False),
        (TALL, f"{TALL} mine", False),
        ("look at\ndot.png", "[Image #1]look at", True),
        ("look at\ndot.png", "[Image #1]look at mine", False),
        ("hello there", "hello", False),
        ("hello there", "there", False),
        ("hello", "hello mine", False),
    ],
)
def test_a_paste_is_entered_only_if_the_composer_shows_it_and_nothing_else(pane, text, shown, is_entered):
    keys = keyboard(pane, drawn=lambda typed: shown)
    if is_entered:
        keys.paste(text, 0)
    else:
        with pytest.raises(obk.ObkError, match="did not read back"):
            keys.paste(text, 0)
    assert (pane.keys[0], pane.keys.count(ENTER)) == (f"{text} ", is_entered)
    # What is not surely all obk's own is left as it is.
    assert (len(pane.keys) > 1 + is_entered) == (not is_entered and len(shown) > 20 and shown in text)


@pytest.mark.parametrize(("text", "left"), [("hello", "mine"), ("héllo", "minehéllo ")])
def test_behind_someones_words_a_paste_is_taken_back_only_where_each_character_is_one_key(pane, text, left):
    with pytest.raises(obk.ObkError, match="did not read back"):
        keyboard(pane, drawn=lambda typed: f"mine{typed}").paste(text, 0)
    assert (pane.draft, pane.entered) == (left, [])


def test_words_that_someone_types_in_place_of_ours_stay_even_if_ours_had_them_too(pane):
    pane.after(0.4, draft="check the")
    with pytest.raises(obk.ObkError, match="did not read back"):
        keyboard(pane).paste("Please check the nightly build and report.", 0)
    assert (pane.draft, pane.entered) == ("check the", [])


@pytest.mark.parametrize("change", [{"draft": "👍 mine"}, {"menu": TOOL_MENU}, {"readable": False}], ids="".join)
def test_no_enter_follows_if_the_composer_changes_in_the_pause_before_it(pane, change):
    pane.after(0.4, **change)
    with pytest.raises(obk.ObkError, match="did not read back"):
        keyboard(pane).paste("👍", 0)
    assert pane.keys == ["👍 "]


def test_only_a_tall_paste_is_filled_up_until_codex_folds_it(pane):
    keys = keyboard(pane, session=pane.session.replace(harness="codex"), footer="model · ~")
    for lines in (4, 5):
        keys.paste("\n".join("x" * lines), 0)
    assert [len(text) > 1000 for text in pane.entered] == [False, True]


def test_ctrl_c_during_a_paste_leaves_no_draft(pane):
    pane.due.append((0.4, lambda: signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        keyboard(pane).paste("hello", 0)
    assert (pane.draft, pane.entered) == ("", ["hello "])


def test_a_placeholders_words_are_no_draft_only_where_the_host_cannot_see_that_they_are_dim(pane):
    hint = 'Try "make test"'
    assert keyboard(pane, draft=hint, sees_dim=True).draft() == hint
    assert keyboard(pane, draft=hint, sees_dim=False).draft() == ""
    assert keyboard(pane, draft=f"{hint} now").draft() == f"{hint} now"
    assert keyboard(pane, menu="$").draft() is None


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"signal": "idle"}, "it was idle"),
        ({"signal": "idle", "footer": "esc to interrupt"}, "it is working"),
        ({"menu": TOOL_MENU}, "it asks whether to run a tool"),
        ({"waiting_for": "a question"}, "it asks a question"),
        ({"draft": "mine"}, "its composer holds a draft"),
        ({"readable": False}, "it is working"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_escape_is_pressed_only_in_a_turn_with_an_empty_composer_in_sight(pane, how, why):
    assert (keyboard(pane, **{"signal": "working"} | how).interrupt(), pane.keys) == (why, [])


def test_a_session_with_no_recorded_run_can_be_interrupted(pane, monkeypatch):
    monkeypatch.setattr(obk, "observe_one", lambda host, session: pane.look(host, session)._replace(run=None))
    assert (keyboard(pane, signal="working", lag=1).interrupt(), pane.keys) == ("", [ESCAPE])


def test_one_escape_counts_as_an_interrupt_once_that_turn_is_over(pane):
    assert keyboard(pane, signal="working", lag=3).interrupt() == ""
    assert keyboard(pane, signal="working", loses=[ESCAPE]).interrupt() == "it went on after Escape"
    pane.after(1, turn="second")
    assert keyboard(pane, loses=[ESCAPE]).interrupt() == ""
    assert pane.keys == [ESCAPE] * 3


@pytest.mark.parametrize(("lag", "loses"), [(0.9, []), (0, [DOWN, DOWN, ENTER])])
def test_a_slow_or_deaf_menu_gets_enter_only_on_the_chosen_line(pane, lag, loses):
    report = answered(pane, menu="❯ an earlier prompt" + trust_menu(pane.fleet.root), lag=lag, loses=list(loses))
    assert (report["sent"], pane.entered) == (["Yes, I trust"], ["Yes, I trust this repository"])
    assert sorted(pane.keys) == sorted([DOWN, ENTER, *loses])


def test_an_offer_with_no_line_to_pick_gets_one_escape_however_slow_and_is_logged(pane):
    pane.after(3, readable=True)
    report = answered(pane, menu=OFFER_MENU, lag=4, readable=False)
    assert (report["sent"], pane.keys) == (["Escape"], [ESCAPE])
    assert [(event.action, event.detail) for event in obk.LOG.select(pane.state)] == [("answered", "offer: Escape")]


def test_a_menu_gets_no_key_while_it_is_out_of_sight_and_is_given_up_if_it_takes_none(pane):
    pane.after(0.5, readable=False)
    report = answered(pane, menu=trust_menu(pane.fleet.root), loses=[DOWN] * 100)
    assert (report["sent"], "does not take obk's keys" in report["trouble"], pane.keys) == ([], True, [DOWN])


def test_a_question_that_comes_late_is_waited_for_and_the_next_one_gets_its_own_answer(pane):
    pane.after(15, menu=trust_menu(pane.fleet.root))

    def take(keys, usual=pane.take):
        usual(keys)
        if len(pane.entered) == 1:
            pane.menu = OFFER_MENU

    assert "trouble" in answered(pane, menu="$", take=take) and pane.keys == []
    assert answered(pane)["sent"] == ["Yes, I trust", "Escape"]


def test_a_question_of_a_kind_that_was_not_asked_for_or_in_a_scrolled_pane_gets_no_key(pane):
    pane.menu = trust_menu(pane.fleet.root)
    assert (
        "asks whether to trust the folder"
        in obk.answer_questions(pane.ctx, pane.session, [obk.MenuKind.HOOKS])["trouble"]
    )
    assert ("scrolled" in answered(pane, scrolled=True)["trouble"], pane.keys) == (True, [])


def test_a_bots_own_folder_is_trusted_only_while_its_git_folder_is_empty(pane):
    (git := pane.session.home / ".git").mkdir(parents=True)
    assert answered(pane, menu=trust_menu(git.parent))["sent"] == ["Yes, I trust"]
    (git / "config").touch()
    assert "not the bots folder" in answered(pane, menu=trust_menu(git.parent))["trouble"]
    assert len(pane.entered) == 1


def test_a_review_of_more_hooks_than_obk_has_is_not_obks_to_answer(pane, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(pane.fleet.root / "codex"))
    keys = keyboard(pane, session=pane.session.replace(harness="codex"))
    ours = len(keys.harness._hooks())
    reviews = [standin.CODEX_MENUS["review"].format(hooks=f"{count} hooks are") for count in (ours, ours + 1)]
    assert keys.known_menu(reviews[0].split("\n"), [obk.MenuKind.HOOKS]).choice == "2. Trust all"
    with pytest.raises(obk.ObkError, match="not all of them are obk's"):
        keys.known_menu(reviews[1].split("\n"), [obk.MenuKind.HOOKS])


def test_one_command_at_a_time_has_a_sessions_keyboard(pane):
    other = pane.session.replace(name="other")
    with obk.Keyboard.taken(pane.ctx, pane.session, 0), obk.Keyboard.taken(pane.ctx, other, 0):  # noqa: SIM117
        with pytest.raises(obk.ObkError, match="another obk"), obk.Keyboard.taken(pane.ctx, pane.session, 0):
            pass


def test_a_draft_that_the_host_keeps_apart_counts_and_a_harness_that_has_gone_has_no_keyboard(pane):
    assert keyboard(pane, view=lambda tab: obk.Screen(pane.lines(), draft="mine")).draft() == "mine"
    with pytest.raises(obk.ObkError, match="is stopped"):
        obk.Keyboard(pane.ctx, pane.look(pane, pane.session)._replace(pid=None, state="stopped"))
