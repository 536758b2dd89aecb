"""Commands that need no running session."""

from release.props import make_repository

SKILL = "---\nname: zebra\ndescription: Counts stripes.\n---\nCount them.\n"


def play(world, run):
    run("status # no bots folder", status=1)
    run("init --harness claude # not installed", status=1, env={"PATH": str(world.without("claude"))})
    world.append("bots/bot-father/bot.yaml", "paused: true\n")
    for part in (errors, bots, rules, skills, roles, permissions, duties, autostart, reports):
        part(world, run)
    run("retire --bot dev --session spare")
    run("retire --bot dev")
    run("uninstall --dry-run")
    run("uninstall")


def errors(world, run):
    run("no-such-command", status=2)
    run("status --no-such-flag", status=2)
    run("pause", status=2)
    run("pause --bot nobody", status=1)
    run("pause --bot bot-father --session nobody", status=1)
    run("bot create --name Bad_Name --harness claude", status=1)
    run("job log 99", status=1)
    run("mission show 99", status=1)
    run("message show 99", status=1)


def bots(world, run):
    run("bot create --name dev --harness claude --charter Builds. --dry-run")
    run("bot create --name dev --harness claude --charter Builds.")
    run("bot create --name dev --harness codex --charter Again.", status=1)
    run("bot change --bot dev --charter Ships.")
    run("session add --bot dev --name daily --model opus --effort high --context 1m --prompt Hi. --work-dir work/a")
    run("session add --bot dev --name spare")
    run("session change --bot dev --session daily --effort low")
    run("session change --bot dev --session spare --harness codex")
    run("team show")
    run("team show developers")
    run("team create developers --harness claude --prefix a --dry-run")
    run("team create developers --harness claude --prefix a")
    for path in sorted(world.bots.glob("bots/a-*")):
        world.obk("retire", "--bot", path.name)
    run("profile note --bot dev --text Careful.")
    run("profile show")


def rules(world, run):
    run("rules add --bot dev --rule kit:review")
    run("rules add --defaults --rule house --title House --text Tidy.")
    run("rules list")
    run("rules remove --bot dev --rule kit:review")
    run("rules build")
    built = world.read("bots/dev/AGENTS.md")
    world.replace("bots/dev/AGENTS.md", "Ships.", "Edited by hand.")
    run("rules build # the block was edited", status=1)
    world.write("bots/dev/AGENTS.md", built)


def skills(world, run):
    zoo = make_repository(world, "zoo", {"zebra/SKILL.md": SKILL})
    run("source add --name zoo --repo {zoo} --ref main", zoo=zoo)
    run("skills fetch")
    run("skills add --bot dev --skill zoo:zebra")
    run("skills add --defaults --skill kit:obk-tdd")
    world.git("commit", "--allow-empty", "--message", "Move on", cwd=zoo)
    run("skills update")
    run("skills list")
    run("skills build")
    run("skills remove --bot dev --skill zoo:zebra")
    run("source remove --name zoo")
    run("source add --name lost --repo {zoo} --ref no-such-ref", zoo=zoo)
    run("skills fetch # no such ref", status=1)
    world.obk("source", "remove", "--name", "lost")


def roles(world, run):
    run("role add --bot dev --name aide --cap 2 --prompt Help. --option deep --for Bugs. --effort high")
    run("bot change --bot dev --role-cap aide=3")
    run("temp roles --bot dev")
    run("role remove --bot dev --name aide --option deep")
    run("role remove --bot dev --name aide")


def permissions(world, run):
    allowed = run("permission allow --bot dev --rule 'Bash(make test:*)' --rule 'Bash(git log:*)'")
    assert allowed["allow"] == ["Bash(make test:*)", "Bash(git log:*)"]
    run("permission allow --bot dev --session spare --network")
    run("permission allow --bot dev --session daily --extra-arg=--verbose")
    run("permission disallow --bot dev --rule 'Bash(git log:*)'")
    run("permission approval --bot dev --session daily --approval ask")
    run("permission approval --bot dev --temps --approval auto")
    run("permission allow --bot dev --rule 'Bash(git log:*)' # by a bot", status=1, by="dev/daily")
    world.replace("bots/dev/bot.yaml", "approval: ask", "approval: dangerously-skip")
    run("up --dry-run # a grant is missing")
    seen = run("permission list")["seen"]
    run("permission accept --seen 00000000", status=1)
    run("permission accept --seen {seen}", seen=seen)
    run("up --dry-run")


def duties(world, run):
    run("duty add --bot dev --name audit --every 1w --temporary --effort low --prompt Audit. --off")
    run("duty list # off")
    run("duty remove --bot dev --name audit")
    run("groom")


def autostart(world, run):
    # Fakes, so that nothing is registered with the system.
    for name in ("systemctl", "loginctl", "launchctl"):
        (world.tools / name).write_text("#!/bin/sh\necho Linger=yes\n")
        (world.tools / name).chmod(0o755)
    run("autostart on", env={"OPENAI_API_KEY": "dummy"})
    run("autostart status")
    run("autostart off")


def reports(world, run):
    run("roster")
    run("log")
    run("log --verify")
    run("report --text Broken.")
    run("completion bash")
    world.write("bots/torn/bot.yaml", "harness: [\n")
    run("roster # a bot.yaml is broken", status=1)
    run("status # a bot.yaml is broken", status=1)
    run("health # a bot.yaml is broken", status=1)
    world.write("bots/torn/bot.yaml", "harness: claude\ncharter: Mended.\n")
