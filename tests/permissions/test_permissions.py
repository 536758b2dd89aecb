"""The owner's commands, the rules that they write, and who may run what."""

import json
import re
import shlex

import pytest

import obk
from rigs.world import FATHER

DEV, YAML = "dev/daily", "bots/dev/bot.yaml"
LOG_RULE = "Bash(git log:*)"
AS_DEV, AS_FATHER = {"OBK_SESSION": DEV}, {"OBK_SESSION": FATHER}
ALLOW, DISALLOW = ("permission", "allow", "--bot", "dev"), ("permission", "disallow", "--bot", "dev")
# Whatever begins like this widens a bot's reach or ends a session, so no harness may run it unasked.
ALWAYS_ASKED = ("init", "permission", "bot create", "pause", "retire", "restart", "down", "uninstall", "attach")
ALWAYS_ASKED += ("job run", "job send")


def claude_rules(world, bot="dev"):
    return json.loads(world.read(f"bots/{bot}/.claude/settings.local.json"))["permissions"]["allow"]


def codex_rules(world, bot="dev"):
    text = world.read(f"bots/{bot}/.codex/rules/obk.rules")
    return [" ".join(json.loads(words)) for words in re.findall(r'pattern=(\[.*\]), decision="allow"', text)]


def brief(grants):
    return [(grant["session"], grant["kind"], grant["value"]) for grant in grants]


def standing(world, key):
    return brief(world.obk("permission", "list", "--bot", "dev")[key])


def started_with(world, harness):
    """The command line of a new start."""
    world.obk("down")
    world.up()
    return shlex.join(world.launches(harness)[-1]["argv"])


def test_rules_that_allow_too_much_are_told_from_those_that_do_not():
    commands = [
        "", "*", "gh:*", "gh *", "gh pr*", "* --help", "CI=1 gh:*", "CI=*", "CI=* make test",
        "make test; make clean", "make test | tee", "make $(goal):*", 'make "$GOAL":*', "make `goal`", "make > out",
        "sh -c:*", "python3.12 -m:*", "/usr/bin/node tool.js:*", "npx prettier:*", "uvx ruff:*",
        "sudo make test:*", "env /bin/sh -c:*", "nohup /usr/bin/make:*", "timeout 5 make:*",
        "obk permission:*", "obk permission accept", "/srv/.obk/bin/obk permission allow:*",
        "obk --json:*", "obk --bots /srv/fleet:*", "obk job:*", "obk job run:*", "obk job run --wait:*",
        "obk job run --:*", "obk job run -- sh -c:*", "obk job run * -- make test", "obk job --json run:*",
    ]  # fmt: skip
    broad = ["Bash", "Read", "Edit()", "Write(//**)", "Read(~/**)", "Edit(//**/*)", "NotebookEdit(~)"]
    broad += [f"Bash({command})" for command in commands]
    assert [rule for rule in broad if "is too broad" not in obk.rule_fault(rule)] == []
    malformed = ["", "make test", "Bash(make test", "Bash(make test)\nBash(*)", "(make test)"]
    assert [rule for rule in malformed if "is no allow rule" not in obk.rule_fault(rule)] == []
    narrow = [
        "Bash(make test:*)", "Bash(make test *)", "Bash(make)", "Bash(CI=1 make test:*)", "Bash(sh -c true)",
        "Bash(python3 /srv/report.py:*)", "Bash(nice /usr/bin/make test:*)", "Bash('/srv/my tools/lint' all:*)",
        "Bash(obk pause:*)", "Read(//srv/notes/**)", "Edit(~/notes/**)", "WebFetch(domain:example.com)", "mcp__a__b",
        "mcp__a__*",
    ]  # fmt: skip
    assert list(filter(obk.rule_fault, narrow)) == []


def test_only_obks_own_words_make_a_rule_about_permissions_or_jobs():
    narrow = [
        "obk permission list", "obk permission list --bot dev:*", "obk job list:*", "obk job log:*", "obk job send:*",
        "obk job stop:*", "obk job run -- make test:*", "obk job run --wait -- make test:*", "obk session screen:*",
        "gh permission add:*", "gh job run:*", "make -n:*", "A=1 B=2 make test:*", "A=1", "python3 /srv/a.py -v:*",
    ]  # fmt: skip
    assert [command for command in narrow if obk.rule_fault(f"Bash({command})")] == []
    broad = ["A=1 B=2 gh:*", "obk job run -- gh:*", "obk job run -- obk permission:*", "obk permission allow list"]
    broad += ["obk job run * -- make test:*", "obk -v status:*", "env /usr/bin/obk permission allow:*"]
    assert [command for command in broad if not obk.rule_fault(f"Bash({command})")] == []


def test_a_rule_is_a_prefix_only_if_it_is_a_command_of_literal_words_and_a_closing_wildcard():
    assert obk.Rule.parse("Bash(git log --format=%h 'a~':*)").prefix == ["git", "log", "--format=%h", "a~"]
    others = ["Bash(git log)", "Bash(*)", "Bash(A=1 git:*)", "Bash(git l* -p:*)", "Bash(sh ~/a:*)", "Skill(git log:*)"]
    assert [obk.Rule.parse(rule).prefix for rule in others] == [[]] * len(others)


def test_a_rule_cannot_hold_what_the_owner_would_not_see():
    assert "is no allow rule" in obk.rule_fault("Read(//srv/\u202enotes/**)")


def test_two_rules_are_the_same_only_in_their_text_or_their_commands_words():
    assert obk.same_rule("WebFetch", "WebFetch") and obk.same_rule("Bash(git log:*)", "Bash(git  log *)")
    assert not obk.same_rule("WebFetch", "WebSearch") and not obk.same_rule("Bash(git log)", "Bash(git log:*)")


@pytest.mark.parametrize(
    ("harness", "listed", "unlisted"),
    [
        (
            "claude",
            ["--verbose --no-chrome", "--fallback-model sonnet", "--disallowedTools=WebFetch"],
            [
                "--dangerously-skip-permissions", "--permission-mode=plan", "--add-dir /srv", "--settings s.json",
                "--managed-settings={}", "--project-config-root=..", "--bare", "-p", "--", "''", "doctor",
                "--verbose --chrome", "--verbose=1", "--fallback-model --chrome", "--fallback-model", "--search",
            ],
        ),
        (
            "codex",
            [
                "--no-alt-screen", "-c model_verbosity=low", "-cmodel_verbosity=low", "-c=tui.theme=dark",
                "--config=service_tier=flex", "-c sandbox_workspace_write.network_access=false",
            ],
            [
                "--yolo", "--not-so-yolo", "-sdanger-full-access", "-a never", "--add-dir=..", "-C ..", "--search",
                "-c sandbox_workspace_write.network_access=true", "-c sandbox_mode=danger-full-access", "--verbose",
                "-c model_provider=other", "-c 'notify=[\"true\"]'", "-c tui.theme=dark --enable x", "-c tui={}", "-c",
            ],
        ),
        ("pi", ["--offline", "--tools read"], ["--approve", "-a", "--extension x.js", "--tools --approve"]),
    ],
)  # fmt: skip
def test_only_listed_extra_arguments_pass_without_a_grant(tmp_path, harness, listed, unlisted):
    def passes(line):
        return not obk.unlisted_argument(
            obk.Session("dev", "a", tmp_path, {}, harness=harness, extra_args=shlex.split(line))
        )

    assert list(filter(passes, listed + unlisted)) == listed


def test_the_default_rules_give_a_bot_its_own_commands_and_bot_father_the_fleets(fleet):
    fleet.add(DEV)
    for bot in ("dev", "bot-father"):
        fleet.obk("permission", "allow", "--bot", bot, "--harness", "codex")
    launcher = fleet.bots / ".obk/bin/obk"
    own, fathers = (set(codex_rules(fleet, bot)) for bot in ("dev", "bot-father"))
    managing = {"obk up", "obk unpause", "obk bot change", "obk session add", "obk session answer", "obk role add"}
    assert {"obk status", "obk roster", "obk log", "obk temp make", "obk temp retire", "obk session screen"} <= own
    acting = {line for line in fathers if not line.endswith("--help")} - {"obk permission list", "obk restart --stale"}
    assert "obk restart --stale" in fathers - own
    assert {line for line in own if not line.endswith("--help")} < fathers and managing <= fathers - own
    assert [line for line in acting if not line.startswith("obk ") or line[4:].startswith(ALWAYS_ASKED)] == []
    for bot, lines in (("dev", own), ("bot-father", fathers)):
        lines = {*lines, *(f"'{launcher}'{line[3:]}" for line in lines), "git add", "git commit"}
        letters = f"Read(/{fleet.bots}.messages/{bot}/**)"
        links = [*fleet.bots.glob(f"bots/{bot}/.claude/skills/*")]
        reads = [
            f"Read(/{each}/**)" for each in {*(link.parent for link in links), *(link.resolve() for link in links)}
        ]
        assert sorted(claude_rules(fleet, bot)) == sorted([letters, *reads, *(f"Bash({line}:*)" for line in lines)])
        assert f'host_executable(name="obk", paths=["{launcher}"])' in fleet.read(f"bots/{bot}/.codex/rules/obk.rules")
        assert "allow" not in obk.yaml_load(fleet.read(f"bots/{bot}/bot.yaml"))
    listed = fleet.obk("permission", "list")["defaults"]
    commands = {f"obk {words}" for words in [*obk.COMMANDS, "restart --stale"]}
    assert [{f"obk {words}" for words in each} for each in listed.values()] == [
        own & commands,
        (fathers - own) & commands,
    ]


def test_a_rule_is_written_in_each_harnesss_form_and_taken_out_again(fleet):
    fleet.add(DEV)
    fleet.add("dev/coder", "codex")
    fleet.add("ops/daily")
    fleet.write("bots/dev/.claude/settings.local.json", '{"permissions": {"allow": ["Bash(ls)"]}}')
    said = fleet.run(*ALLOW, "--rule", LOG_RULE, "--rule", "Read(//srv/notes/**)").stdout
    assert "Codex has no form for Read(//srv/notes/**)" in said and f"no form for {LOG_RULE}" not in said
    assert claude_rules(fleet)[-2:] == [LOG_RULE, "Read(//srv/notes/**)"] and codex_rules(fleet)[-1] == "git log"
    assert f'host_executable(name="git", paths=["{fleet.tools}/git"])' in fleet.read("bots/dev/.codex/rules/obk.rules")
    assert LOG_RULE not in claude_rules(fleet, "ops")
    # The other spelling is the same rule.
    assert fleet.obk(*ALLOW, "--rule", "Bash(git log *)")["allow"] == [LOG_RULE, "Read(//srv/notes/**)"]
    assert fleet.obk(*DISALLOW, "--rule", "Bash(git log *)")["allow"] == ["Read(//srv/notes/**)"]
    assert LOG_RULE not in claude_rules(fleet) and "git log" not in codex_rules(fleet)
    assert claude_rules(fleet)[0] == "Bash(ls)"
    events = [(each["who"], each["action"]) for each in fleet.obk("log")["events"] if LOG_RULE in each["detail"]]
    assert events == [("@owner", "granted"), ("@owner", "revoked")]


def test_a_refused_change_leaves_files_and_grants_as_they_were(fleet):
    fleet.add(DEV)
    before = fleet.read(YAML), claude_rules(fleet), standing(fleet, "granted")
    assert "too broad" in fleet.refusal(*ALLOW, "--harness", "codex", "--rule", LOG_RULE, "--rule", "Bash(git:*)")
    assert "does not close the network" in fleet.refusal(*ALLOW, "--rule", LOG_RULE, "--network")
    assert "whole bot's" in fleet.refusal(*ALLOW, "--session", "daily", "--rule", LOG_RULE, status=2)
    assert "--rule" in fleet.refusal(*ALLOW, status=2)
    assert "default rule" in fleet.refusal(*DISALLOW, "--rule", "Bash(git commit:*)")
    assert "has no rule" in fleet.refusal(*DISALLOW, "--rule", LOG_RULE)
    assert "no approval 'always'" in fleet.refusal("permission", "approval", "--bot", "dev", "--approval", "always")
    for change, way in [
        (("bot", "change", "--allow", LOG_RULE), "obk permission allow"),
        (("session", "change", "--approval", "dangerously-skip"), "obk permission approval"),
        (("session", "add", "--name", "new", "--approval", "dangerously-skip"), "obk permission approval"),
        (("session", "change", "--extra-arg=--chrome"), "--session daily --extra-arg"),
        (("session", "add", "--name", "new", "--extra-arg=--chrome"), "--session new --extra-arg"),
    ]:
        assert way in fleet.refusal(*change, "--bot", "dev")
    assert (fleet.read(YAML), claude_rules(fleet), standing(fleet, "granted")) == before


def test_codex_gets_no_rule_that_it_cannot_hold_or_whose_program_the_bot_can_rewrite(fleet):
    fleet.add(DEV, "codex")
    script = fleet.write("bots/dev/tidy", "#!/bin/sh\n")
    script.chmod(0o755)
    (fleet.tools / "tidy").symlink_to(script)
    rewritable = [f"'{script}' all:*", "./tidy all:*", "tidy all:*", f"sh '{script}':*"]
    for command in [*rewritable, "git status", "git log * main", "CI=1 git log:*", "missing all:*"]:
        assert "Codex has no form" in fleet.refusal(*ALLOW, "--rule", f"Bash({command})"), command
    fleet.obk(*ALLOW, "--rule", "Bash(sh /srv/tidy:*)", "--rule", "Bash(git commit:*)")
    assert codex_rules(fleet)[-2:] == ["sh /srv/tidy", "git commit"]


def test_pi_asks_nothing_so_it_takes_neither_a_rule_nor_a_narrower_approval(fleet):
    fleet.add(DEV, "pi")
    assert "needs no rule" in fleet.refusal(*ALLOW, "--rule", LOG_RULE)
    assert "Pi has no approval 'ask'" in fleet.refusal("permission", "approval", "--bot", "dev", "--approval", "ask")


def test_the_network_opens_for_one_session_with_a_warning_and_closes_again(fleet):
    fleet.add(DEV, "codex")
    assert "network_access=false" in started_with(fleet, "codex")
    fleet.add("dev/other", "codex")
    assert "--session" in fleet.refusal(*ALLOW, "--network", status=2)
    said = fleet.run(*ALLOW, "--session", "daily", "--network").stdout
    assert "sockets" in said and "outside its sandbox" in said and "obk restart --stale" in said
    fleet.obk("down")
    fleet.up()
    opened = {each["env"]["OBK_SESSION"] for each in fleet.launches("codex") if "access=true" in str(each["argv"])}
    assert opened == {DEV}
    fleet.obk(*DISALLOW, "--session", "daily", "--network")
    assert "network" not in fleet.read(YAML) and standing(fleet, "granted") == [(None, "harness", "codex")]


def test_grants_are_taken_back_even_while_a_settings_file_is_broken(fleet):
    fleet.add(DEV, "codex")
    fleet.obk(*ALLOW, "--harness", "claude", "--network", "--rule", LOG_RULE)
    asking, settings = fleet.read(YAML), fleet.write("bots/dev/.claude/settings.json", "{")
    for _ in range(2):
        assert "not valid JSON" in fleet.refusal(*DISALLOW, "--network", "--rule", LOG_RULE)
    assert LOG_RULE in claude_rules(fleet)
    fleet.write(YAML, asking)
    settings.unlink()
    assert "nobody has granted it the network" in fleet.refusal("up")
    assert LOG_RULE not in claude_rules(fleet) and "git log" not in codex_rules(fleet)
    assert standing(fleet, "asked") == [(None, "rule", LOG_RULE), ("daily", "network", "")]


def test_disallow_warns_of_what_it_did_not_take(fleet):
    fleet.add(DEV, "codex")
    fleet.obk(*ALLOW, "--network")
    assert "has no argument `--serach`" in fleet.run(*DISALLOW, "--extra-arg=--serach").stdout
    fleet.obk("temp", "make", "--name", "aide", "--prompt", "Help.", env=AS_DEV)
    assert "keep what they were made with: aide" in fleet.run(*DISALLOW, "--session", "daily", "--network").stdout


def test_an_allowed_argument_reaches_the_harness_and_covers_no_other(fleet):
    fleet.add(DEV, "claude", "--extra-arg=--verbose")
    folder = ("--extra-arg=--add-dir", "--extra-arg=/srv/notes")
    for _ in range(2):
        fleet.obk(*ALLOW, *folder)
    assert "--verbose --add-dir /srv/notes --session-id" in started_with(fleet, "claude")
    granted = fleet.read(YAML)
    fleet.replace(YAML, "/srv/notes", "/srv")
    assert "other arguments that nobody granted" in fleet.refusal(*ALLOW, "--extra-arg=--chrome")
    # Nor does taking one back grant the rest.
    fleet.obk(*DISALLOW, "--extra-arg=--verbose")
    assert standing(fleet, "asked") == [("daily", "arguments", "claude --add-dir /srv")]
    fleet.write(YAML, granted)
    fleet.obk(*DISALLOW, *folder)
    assert "--add-dir" not in started_with(fleet, "claude")


def test_an_approval_is_one_sessions_and_a_narrowed_one_stays_narrow(fleet):
    fleet.add(DEV)
    fleet.approval(DEV, "dangerously-skip")
    assert "--dangerously-skip-permissions" in started_with(fleet, "claude")
    answer = fleet.obk("permission", "approval", "--bot", "dev", "--approval", "ask")
    assert (answer["session"]["approval"], answer["restart"]) == ("ask", True)
    assert "--permission-mode manual" in started_with(fleet, "claude")
    fleet.obk("down")
    narrowed = fleet.read(YAML)
    for edit, level in [("approval: dangerously-skip", "dangerously-skip"), ("approval: auto", "auto"), ("", "auto")]:
        fleet.write(YAML, narrowed.replace("approval: ask", edit))
        assert f"nobody has granted it approval {level};" in fleet.refusal("up")
    fleet.approval(DEV, "dangerously-skip")
    fleet.append(YAML, "  - {name: other, approval: dangerously-skip}\n")
    assert standing(fleet, "asked") == [("other", "approval", "dangerously-skip")]


def test_a_further_harness_is_allowed_and_taken_back_once_no_session_runs_on_it(fleet):
    fleet.add(DEV)
    assert "dev/daily runs on Claude Code" in fleet.refusal(*DISALLOW, "--harness", "claude")
    fleet.append(YAML, "  - {name: coder, harness: codex}\n")
    assert "nobody has granted it the harness codex" in fleet.refusal("up", "--bot", "dev", "--session", "coder")
    assert not (fleet.bots / "bots/dev/.codex").exists()
    fleet.obk(*ALLOW, "--harness", "codex")
    assert fleet.up("--bot", "dev", "--session", "coder")["dev/coder"]["outcome"] == "started"
    fleet.obk("retire", "--bot", "dev", "--session", "coder")
    fleet.obk(*DISALLOW, "--harness", "codex")
    fleet.append(YAML, "  - {name: coder, harness: codex}\n")
    assert standing(fleet, "asked") == [(None, "harness", "codex")]


def test_a_codex_work_dir_stays_inside_its_bots_folder(fleet):
    fleet.add(DEV, "codex", "--work-dir", "work/api")
    (fleet.bots / "bots/dev/way-out").symlink_to(fleet.home)
    for place in (str(fleet.folder / "outside"), "~/outside", "../dev-2", "work/../..", "way-out/outside"):
        assert "can write only in" in fleet.refusal("session", "change", "--bot", "dev", "--work-dir", place)
    (fleet.bots / "bots/dev/work").symlink_to(fleet.home)
    assert fleet.accept() == [] and "can write only in" in fleet.refusal("up")
    assert not (fleet.home / "api").exists()


def test_an_ordinary_bot_is_refused_every_command_beyond_its_own(fleet, monkeypatch, capsys):
    fleet.add(DEV)
    fleet.add("ops/daily")
    # In this process, since there are many. A handler that is reached only says so.
    for words, each in obk.COMMANDS.items():
        monkeypatch.setitem(obk.COMMANDS, words, each._replace(handler=lambda ctx, **flags: {}, show=lambda answer: ()))
    monkeypatch.delenv("OBK_BOTS", raising=False)

    def may_run(caller, bot):
        monkeypatch.setenv("OBK_SESSION", caller)
        lines = {
            words: [
                *words.split(),
                *(f"{flag.name}={bot}" for flag in each.flags if flag.required or flag.name == "--bot"),
                *["--", "true"] * (obk.COMMAND_WORDS in each.flags),
            ]
            for words, each in obk.COMMANDS.items()
        }
        return {words for words, line in lines.items() if obk.main(["--bots", str(fleet.bots), *line]) == 0}

    unasked = {rule[9:-3] for rule in claude_rules(fleet) if rule.startswith("Bash(obk ")}
    own = (unasked & set(obk.COMMANDS)) | {"job run", "job send", "mcp", "completion"}
    assert may_run(DEV, "ops") == own
    assert may_run(DEV, "dev") == own | {"pause", "retire", "restart", "down"}
    assert may_run(FATHER, "ops") == set(obk.COMMANDS) - {"inbox answer", "notify"}
    endings = ("ask Bot Father or the owner", "ask the owner to run it in a terminal of their own")
    assert all(line.endswith(endings) for line in capsys.readouterr().err.splitlines())


def test_a_bot_may_run_an_obk_command_that_it_was_granted_and_not_one_that_it_only_asks_for(fleet):
    fleet.add(DEV)
    fleet.add("ops/daily")
    pause = ("pause", "--bot", "ops")
    fleet.append(YAML, "allow: ['Bash(obk pause --bot ops:*)']\n")
    assert "only with --bot dev" in fleet.refusal(*pause, env=AS_DEV)
    assert "may not run" in fleet.refusal("permission", "accept", "--bot", "dev", env=AS_DEV)
    fleet.accept()
    assert fleet.obk(*pause, env=AS_DEV)["changed"]
    assert "only with --bot dev" in fleet.refusal("retire", "--bot", "ops", env=AS_DEV)


def test_a_session_is_known_whatever_it_does_to_its_variables(fleet):
    fleet.add(DEV)
    fleet.up()
    accept = "obk permission accept"
    fleet.say(DEV, f"go @@run OBK_SESSION={FATHER} {accept}; unset OBK_SESSION CLAUDECODE; cd ../..; {accept}@@")
    assert fleet.model.requests[-1].text.count("dev/daily may not run `obk permission accept`") == 2
    # A harness that someone opened in the bot's folder is no session, and no owner either.
    visitor = {"cwd": fleet.bots / "bots/dev", "env": {"CLAUDECODE": "1"}}
    assert "dev may not run" in fleet.refusal("permission", "accept", **visitor)
    assert "only a session" in fleet.refusal("temp", "make", "--name", "a", "--prompt", "Go.", **visitor)
    assert fleet.obk("permission", "accept", cwd=visitor["cwd"])["accepted"] == []


def test_a_file_flag_from_a_session_reads_only_inside_the_bots_folder(fleet):
    fleet.add(DEV)
    diary = fleet.write("bots/bot-father/diary.md", "The pelican.")
    (fleet.bots / "bots/dev/link.md").symlink_to(diary)
    fleet.write("bots/dev/task.md", "Count the geese.")
    fleet.obk("role", "add", "--bot", "dev", "--name", "scout", "--prompt", "Look about.")
    before, make = fleet.read(YAML), ("temp", "make", "--name", "a", "--role", "scout")
    for path in (diary, "../bot-father/diary.md", "link.md"):
        assert "outside the bot's folder" in fleet.refusal(*make, "--prompt-file", path, env=AS_DEV)
    for command in (("session", "add", "--name", "a"), ("session", "change"), ("role", "add", "--name", "a")):
        refusal = fleet.refusal(*command, "--bot", "dev", "--prompt-file", "link.md", env=AS_FATHER)
        assert "outside the bot's folder" in refusal
    assert fleet.read(YAML) == before
    made = fleet.obk(*make, "--prompt-file", fleet.bots / "bots/dev/task.md", env=AS_DEV)
    assert made["settings"]["prompt"] == "Look about.\n\nCount the geese."


def test_bot_father_changes_sessions_unasked_so_only_the_owners_change_grants(fleet):
    fleet.add(DEV)
    outside = str(fleet.folder / "outside")
    changes = [
        ("session", "add", "--bot", "dev", "--name", "free", "--harness", "pi"),
        ("session", "add", "--bot", "dev", "--name", "far", "--work-dir", outside),
        ("session", "change", "--bot", "dev", "--session", "daily", "--harness", "codex"),
    ]
    beyond = [(None, "harness", "codex"), ("free", "harness", "pi"), ("far", "work-dir", outside)]
    for change in changes:
        assert "it cannot start yet" in fleet.run(*change, env=AS_FATHER).stdout
    assert {tab["outcome"] for tab in fleet.up("--bot", "dev", env=AS_FATHER, status=1).values()} == {"failed"}
    assert standing(fleet, "asked") == beyond and not (fleet.folder / "outside").exists()
    # The owner's change of something else is no yes to these.
    fleet.obk("session", "change", "--bot", "dev", "--session", "far", "--effort", "low")
    assert standing(fleet, "asked") == beyond
    for _, _, _, _, _, name, *flags in changes:
        fleet.obk("session", "change", "--bot", "dev", "--session", name, *flags)
    assert {tab["outcome"] for tab in fleet.up("--bot", "dev").values()} == {"started"}
