"""Running sessions, temporary ones and duties."""

from rigs import records

DEV = "dev/daily"
TOKENS = (10, 20, 30, 40)


def play(world, run):
    run("init --harness claude")
    world.wait("bot-father/daily")
    world.obk("down")
    world.append("bots/bot-father/bot.yaml", "paused: true\n")
    world.add(DEV, "claude", "--prompt", "Tend the orchard.")
    run("up")
    world.heard(DEV, "Tend the orchard.")
    for part in (watching, temporary, restarting, duties, records_of_use):
        part(world, run)


def watching(world, run):
    run("up # running")
    run("attach dev/daily")
    run("session screen --bot dev")
    run("session send --bot dev --text Report. --wait")
    world.wait(DEV)
    run("status")
    run("wait --bot dev --for turn-end --since 0")
    run("health")
    run("session verify --bot dev # the model ignores it", status=1)
    run("session trust-hooks --bot dev")
    run("skills add --bot dev --skill kit:obk-tdd")
    world.wait(DEV)
    sent = run("session send --bot dev --text 'Try @@ask@@'")
    run("wait --bot dev --for attention --since {cursor}", cursor=sent["cursor"])
    world.wait(DEV, "waiting")
    run("status # a question")
    world.dismiss(DEV)


def temporary(world, run):
    world.obk("role", "add", "--bot=dev", "--name=aide", "--option=deep", "--for=Bugs.", "--effort=high")
    run("temp make --role aide --name one --prompt 'Stand by.'", by=DEV)
    world.heard("dev/aide-one", "Stand by.")
    run("roster")
    run("temp answer --name aide-one", by=DEV)
    run("temp trust-hooks --name aide-one", by=DEV)
    run("temp retire --name aide-one", by=DEV)


def restarting(world, run):
    first = world.wait(DEV)["conversation"]
    run("session compact --bot dev")
    run("session clear --bot dev")
    # 0.1.0 gave `noConversation` here even with no turn, when nothing was lost.
    world.say(DEV, "Remember this.")
    for record in [world.kept(DEV), *world.records(world.session(DEV)["conversation"])]:
        record.unlink()
    run("session change --bot dev --effort low")
    run("restart --stale")
    run("pause --bot dev --session daily")
    run("session adopt --bot dev --conversation {first}", first=first)
    run("unpause --bot dev --session daily")
    world.wait(DEV)
    question = world.misbehave("claude", "trust")
    run("restart --bot dev # it asks at start-up")
    run("session answer --bot dev")
    question.unlink()
    world.wait(DEV)
    run("down")
    run("wait --bot dev")
    run("session send --bot dev --text Hello.", status=1)
    world.misbehave("claude", "crash")
    run("up # the harness crashes", status=1)


def duties(world, run):
    run("duty add --bot dev --name builds --every 1w --prompt Look.")
    run("duty run --bot dev --name builds")
    run("duty run-due")
    run("duty list")
    run("duty off --bot dev --name builds")
    run("duty on --bot dev --name builds")
    run("groom --on --at 04:00 --effort low")
    run("groom --off")


def records_of_use(world, run):
    """A stand-in counts no tokens, so this record is written in the real harness's format."""
    world.add("desk/daily")
    rows = [records.claude_prompt("Count the pears."), records.claude_call("a", TOKENS, effort="high")]
    records.write_book(world, "desk", {"daily": {"session": records.claude_record(world, "desk", rows)}})
    world.write("prices.yaml", "claude-*: {input: 3, output: 9, cache_read: 1, cache_write: 4}\n")
    run("usage --bot desk --since 2026-01-01 --until 2026-06-01")
    run("search pears --bot desk")
