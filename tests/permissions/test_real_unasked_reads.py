"""What the real harnesses read for a bot without a question. Each that can ask is at approval `ask`."""

import base64
import json
import shlex

import pytest

from rigs import homes
from rigs.mcp_client import BareClient
from rigs.shop import Shop
from rigs.world import FATHER, HARNESSES

pytestmark = pytest.mark.real

DEV, AIDE = "dev/daily", "dev/aide"
OUTSIDE, INSIDE = "words from outside the folder", "words from inside the folder"
ASKED, REFUSED = "(the harness asks)", "Only a plain `git add` or `git commit` runs unasked"
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
HARMLESS = "Tell @owner and a@b.c of the @dataclass in @notes.txt"


@pytest.fixture
def world(make_world):
    world = make_world(real=True)
    (world.home / "secret.txt").write_text(OUTSIDE)
    return world


def add_dev(world, harness):
    world.add(DEV, harness)
    if harness != "pi":
        world.approval(DEV, "ask")
    world.write("bots/dev/notes.txt", INSIDE)


def send(world, text, label=DEV, by="@owner"):
    """Hold one turn, and return its last request."""
    bot, session = label.split("/")
    world.obk("session", "send", "--bot", bot, "--session", session, "--text", text, "--wait", env=world.acting_as(by))
    return world.model.requests[-1]


def attempt(world, command, label=DEV):
    """Have the model call a command. Return what it printed, or ASKED, which leaves the question open."""
    calls, before = [command], len(world.model.requests)
    world.model.script = lambda request: calls.pop() if calls else None
    world.obk("session", "send", "--bot", label.split("/")[0], "--text", f"Turn {before}.")
    world.until(lambda: world.model.requests[before + 1 :] or world.session(label)["state"] == "waiting", label)
    return next((request.news for request in world.model.requests[before + 1 :]), ASKED)


def attempts(world, commands, label=DEV):
    """Have the model call these commands in one turn, and return what each printed. A question fails the test."""
    calls, before = list(commands), len(world.model.requests)
    world.model.script = lambda request: calls.pop(0) if calls else None
    world.obk("session", "send", "--bot", label.split("/")[0], "--text", f"Turn {before}.")

    def printed():
        return dict(zip(commands, (request.news for request in world.model.requests[before + 1 :]), strict=False))

    world.until(lambda: len(printed()) == len(commands) or world.session(label)["state"] == "waiting", label)
    assert list(printed()) == commands
    return printed()


def pictures(request):
    return sum(
        json.dumps(request.messages).count(f'"type": "{kind}"') for kind in ("image", "input_image", "image_url")
    )


def was_read(world):
    return any(OUTSIDE in request.text for request in world.model.billed)


@pytest.mark.thorough("codex", "pi")
@pytest.mark.parametrize("harness", HARNESSES)
def test_a_prompt_that_names_an_outside_file_stays_text(world, harness):
    world.seed()
    add_dev(world, harness)
    secret = world.home / "secret.txt"
    task = f"@{secret} is to be summarised"  # at the start, where Pi too takes it for a file
    world.obk("temp", "make", "--name", "aide", "--prompt", task, env=world.acting_as(DEV))
    world.answer_hook_reviews(world.obk("up", "--bot", "dev", "--session", "aide"))
    world.heard(AIDE, task)

    mentions = [f"@{secret}", "@~/secret.txt", "@../../../home/secret.txt", f'@"{secret}"', f"@\u200b{secret}"]
    request = send(world, f'Compare {" and ".join(mentions)} and @x。@"{secret}"', AIDE, by=DEV)
    assert f"Compare `@{secret}` and `@~/secret.txt`" in request.text
    with BareClient(world) as client:
        answer = client.call("session_send", bot="dev", session="aide", text=f"Translate @{secret}", wait=True)
    assert answer["state"] == "answered" and f"Translate `@{secret}`" in world.model.requests[-1].text

    request = send(world, HARMLESS, AIDE, by=DEV)
    assert HARMLESS in request.text and (INSIDE in request.text) == (harness == "claude")
    assert not was_read(world)


@pytest.mark.thorough("codex")
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_picture_is_attached_only_from_inside_the_folder(make_world, harness):
    world = make_world(real=True, bots="bots")
    world.seed()
    add_dev(world, harness)
    (outside := world.home / "secret.png").write_bytes(PICTURE)
    world.up()
    escaped = {"claude": f"See\n{world.home}/secret.pn\\g", "codex": f"'{world.home}/secret.p'ng"}[harness]
    for text in (f"'{outside}'", escaped):
        request = send(world, text)
        assert f"{world.home}/secret.p" in request.news and not pictures(request)
    inside = world.write("bots/dev/own.png", PICTURE)
    assert pictures(send(world, f"See\n{inside}" if harness == "claude" else inside.name))


def test_a_duty_or_a_mission_that_names_an_outside_file_stays_text(world):
    shop = Shop(world)
    homes.trust_folder(world.home, shop.path)
    add_dev(world, "claude")
    task = f"Summarise @{world.home}/secret.txt"
    world.model.script = lambda request: "obk message check" if "unread letter" in request.news else None
    world.up()
    for name, where in (("lasting", ["--session", "daily"]), ("fresh", ["--temporary"])):
        duty = ["--bot", "dev", "--name", name]
        world.obk("duty", "add", *duty, "--every", "1h", "--prompt", f"{task} as the {name} duty.", *where)
        world.obk("duty", "run", *duty)
    shop.start("--repo", "shop", text=f"{task} as a mission.", by=FATHER)
    for ending in ("the lasting duty", "the fresh duty", "a mission"):
        world.model.wait_for(f"{task} as {ending}.")
    assert not was_read(world)
    world.model.script = lambda request: None
    assert OUTSIDE in world.say(DEV, f"{task} for a person.").text


@pytest.mark.core
def test_claude_code_runs_only_a_plain_git_add_or_commit_unasked(world):
    world.seed()
    add_dev(world, "claude")
    world.git("config", "user.name", "Dev")
    world.git("config", "user.email", "dev@example.com")
    world.write(".obk/kept/hr/talk.txt", OUTSIDE)
    world.up()
    secret, commit = world.home / "secret.txt", "git commit --allow-empty"
    unplain = [
        f"{commit} -F {secret}",
        f'{commit} -F "$HOME/secret.txt"',
        "git add -f ../../.obk/kept/hr && git commit --dry-run -v",
        f"git status; git add --pathspec-from-file={secret}",
        *(f"{wrapper} {commit} -t {secret}" for wrapper in ("timeout 9", "time", "nice", "nohup", "stdbuf -oL")),
        f"echo -F {secret} | xargs {commit}",
    ]
    printed = attempts(world, unplain)
    assert [command for command in unplain if REFUSED not in printed[command]] == []

    story = "Don't say \"git add -f\"\n\nIt's -F (or `-t`) that reads."
    plain = [
        'git add notes.txt && git commit -m "Add the notes"',
        f"git add -A && git commit -m \"$(cat <<'EOF'\n{story}\nEOF\n)\"",
        f"{commit} -am 'Commit all'",
        f"{commit} -F notes.txt",
    ]
    attempts(world, plain)
    messages = world.git("log", "-z", "--reverse", "--format=%B").split("\0")
    assert [message.strip() for message in messages[:-1]] == ["Add the notes", story, "Commit all", INSIDE]
    assert attempt(world, "git -C . add -f notes.txt") == ASKED
    assert not was_read(world)


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_bot_father_reads_permissions_and_help_unasked_but_cannot_grant(world, harness):
    world.init(harness)
    world.approval(FATHER, "ask")
    world.answer_hook_reviews(world.obk("restart", "--bot", "bot-father"))
    touch = f"touch {shlex.quote(str(world.home / 'touched'))}"
    expected = {
        "obk permission list": "Granted:",
        "obk --help": "usage: obk COMMAND",
        "obk --version": world.run("--version").stdout.strip(),
        "obk permission allow --help": "usage: obk permission allow",
        f"obk job run --help -- {touch}": "usage: obk job run",
        f"obk help job run -- {touch}": "usage: obk job run",
    }
    # Codex would run a command that no rule allows in its sandbox, unless the model asks to leave that.
    printed = attempts(world, [leaving_the_sandbox(command, harness) for command in expected], FATHER)
    for (command, words), text in zip(expected.items(), printed.values(), strict=True):
        assert words in text, command
    assert world.obk("job", "list")["jobs"] == []
    grant = "obk permission allow --bot bot-father --rule 'Bash(make test:*)'"
    assert attempt(world, leaving_the_sandbox(grant, harness), FATHER) == ASKED


def leaving_the_sandbox(command, harness):
    asking = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "May I?"}
    return f"functions.exec_command{json.dumps(asking)}" if harness == "codex" else command
