"""What keeps a default rule or a prompt from giving a bot a file outside its folder."""

import json

import pytest

import obk
from rigs.world import FATHER, HARNESSES

DEV, AIDE = "dev/daily", "dev/aide"
STORY = "Don't say \"git add -f\"\n\nIt's -F (or `-t`) that reads."


@pytest.fixture
def folder(tmp_path):
    """A bot's folder, with a link that leads out of it."""
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/link").symlink_to(tmp_path)
    return tmp_path / "dev"


@pytest.mark.parametrize(
    "line",
    [
        "git add x",
        "git add -A && git commit -am 'Say why'",
        "git add -- -f",
        'git commit -m "Drop -F /etc/x; git add -f y" --no-verify 2>&1 | tail -n 3',
        "git commit --amend --no-edit # not -t x",
        f"git commit -m \"$(cat <<'EOF'\n{STORY}\nEOF\n)\"",
        f"git commit -F - <<'EOF'\n{STORY}\nEOF",
        "git commit -F work/message.txt",
        "git add x; rm -f y",
        "git add -A && wc -l < notes.txt",
        f"cat <<'EOF' > a.txt\n{STORY}\nEOF\ngit add a.txt",
        "git -C . add -f x",
    ],
)
def test_a_plain_git_line_passes(folder, line):
    assert obk.unplain_git_word(line, folder) == ""


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("git commit -F /etc/x", "/etc/x"),
        ("git commit -aF../x", "../x"),
        ("git commit --file=link/x", "link/x"),
        ("git commit -F ~/x", "~/x"),
        ('git commit -F "$HOME/x"', "$HOME/x"),
        ("git commit -F .?/x", ".?/x"),
        ("git commit --fil /etc/x", "--fil"),
        ("git commit -F - < /etc/x", "<"),
        ("git commit -m ';' -t /etc/x", "-t"),
        ("git commit <<'EOF' -t /etc/x\nText\nEOF", "-t"),
        ("git commit --dry-run -v", "-v"),
        ("git add -Af ../../.obk/kept", "-Af"),
        ("git add \\\n '--force' x", "--force"),
        ("git add {-f,x}", "{-f,x}"),
        ("git add x && timeout 9 git add --pathspec-from-file=/etc/x", "--pathspec-from-file"),
        ("echo -f x | xargs git add", "xargs"),
        ("git commit -m 'never closed -F /etc/x", "'"),
    ],
)
def test_a_git_line_that_could_read_outside_is_named_by_its_word(folder, line, word):
    assert word in obk.unplain_git_word(line, folder)


@pytest.mark.parametrize(
    "text",
    [
        "Tell @owner and a@b.c of the @dataclass",
        "Read @notes.txt and @work/plan.md",
        "shot.png",
        "Open /etc/x",
        '@pytest.mark.parametrize("a", [1])\n@app.route("/cart")',
        "In web/shop see img/a.png",
    ],
)
def test_text_that_attaches_nothing_from_outside_is_unchanged(folder, text):
    assert obk.without_attachments(text, folder) == text


@pytest.mark.parametrize(
    "quoted",
    [
        "Read `@/etc/x` and `@~/x`",
        "`@../x`\n`@link/x` `@link,` `@link#L1`",
        'Read `@"/etc/my` x"',
        "Read。`@/etc/x`",
        "Read `@\u200b/etc/x`",
        "See\n`/etc/x.PNG`\nand say",
        "`'/etc/x.jpg'`",
        "`/etc/x.png`\ufeff",
        "/etc/my `x.webp`",
        "`/etc/x.pn\\g`",
    ],
)
def test_a_word_that_would_attach_an_outside_file_gets_backticks(folder, quoted):
    assert obk.without_attachments(quoted.replace("`", ""), folder) == quoted


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_bots_prompts_reach_the_model_with_no_outside_file_to_attach(make_world, harness):
    world = make_world()
    world.seed()
    world.add(DEV, harness)
    for name, task in (("aide", "Summarise @/etc/x"), ("other", "Summarise @notes.txt")):
        made = world.obk("temp", "make", "--name", name, "--prompt", task, env=world.acting_as(DEV))
        world.answer_hook_reviews(made)
        world.heard(f"dev/{name}", task)
    launches = json.dumps(world.launches(harness))
    assert "@notes.txt" in launches and "@/etc/x" not in launches
    aide = ["--bot", "dev", "--session", "aide"]
    world.obk("session", "send", *aide, "--text", "Compare @/etc/x with @notes.txt", env=world.acting_as(DEV))
    world.model.wait_for("Compare `@/etc/x` with @notes.txt")


def test_no_way_to_ask_for_help_runs_the_command(fleet):
    lines = [f"{words} -- true" for words in obk.help_commands("bot-father")]
    lines += ["help job run -- true", "--help job run -- true", "--version job run -- true", "job --help run -- true"]
    for line in lines:
        printed = fleet.run_here(line.split(), 0, fleet.acting_as(FATHER)).stdout
        assert printed.startswith(obk.__version__) or "usage: obk" in printed or "COMMAND --help" in printed, line
    assert fleet.obk("job", "list")["jobs"] == []


def test_the_default_rules_let_bot_father_list_permissions_but_not_grant_or_adopt(fleet):
    fleet.obk("rules", "build")
    rules = json.loads(fleet.read("bots/bot-father/.claude/settings.local.json"))["permissions"]["allow"]
    assert {"Bash(obk permission list:*)", "Bash(obk permission allow --help:*)", "Bash(obk --help:*)"} <= {*rules}
    assert not {"Bash(obk permission:*)", "Bash(obk permission allow:*)", "Bash(obk session adopt:*)"} & {*rules}
