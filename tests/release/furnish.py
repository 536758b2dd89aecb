"""Makes the fleet that a release stores. Its limits lie far ahead, so that it opens alike in any year."""

from release.props import STALL, VERIFY, make_shop, mission_reaches, mission_turn

SESSIONS = {"dev/daily": "claude", "dev/deploy": "codex", "dev/notes": "pi"}
FAR = "5000w"
LONG_LETTER = "".join(f"Line {number} of a letter that is kept in a file.\n" for number in range(110))
# What each of these commands says under these keys is recorded with the fleet.
READINGS = {
    "message list --limit 0": ["messages"],
    "message check --peek": ["messages"],
    "message check --peek # as dev/inbox": ["messages"],
    "message show 1": ["message"],
    "permission list": ["granted", "asked"],
    "job list": ["jobs"],
    "job log 1 --offset 0": ["job", "output", "size"],
    "duty list": ["duties"],
    "repo list": ["repos"],
    "mission list": ["missions", "objectives"],
    "mission show 1": ["mission", "instruction", "steps"],
    "roster": ["roster"],
    "profile show": ["profiles"],
    "log --limit 1000": ["events"],
}


def furnish(world):
    world.seed()
    for part in (sessions, grants, conversations, mail, work, mission):
        part(world)
    world.obk("down")
    world.until(lambda: not world.own_processes())


def sessions(world):
    world.add("dev/daily", "claude", "--model=opus", "--effort=high", "--prompt=Tend the orchard.")
    world.obk("permission", "allow", "--bot=dev", "--harness=pi")
    world.add("dev/deploy", "codex", "--prompt=Ship the apples.")
    world.add("dev/notes", "pi", "--prompt=Note the harvest.")
    world.add("dev/inbox")
    world.obk("pause", "--bot=dev", "--session=inbox")
    world.obk("skills", "add", "--bot=dev", "--skill=kit:obk-tdd")
    world.obk("profile", "note", "--bot=dev", "--text=Finds causes.")


def grants(world):
    world.obk("permission", "allow", "--bot=dev", "--rule=Bash(make test:*)")
    world.obk("permission", "allow", "--bot=dev", "--session=deploy", "--network")
    world.obk("permission", "allow", "--bot=dev", "--session=daily", "--extra-arg=--verbose")
    world.approval("dev/inbox", "dangerously-skip")


def conversations(world):
    world.up()
    world.heard("dev/daily", "Tend the orchard.")
    world.heard("dev/deploy", "Ship the apples.")
    world.heard("dev/notes", "Note the harvest.")
    world.clear("dev/daily")
    for label in SESSIONS:
        world.say(label, f"Remember the pears of {label}.")


def mail(world):
    world.send("@owner", "The harvest is in.", "--subject=Harvest", by="dev/daily")
    world.check("@owner")
    world.send("dev/inbox", "Prune the trees: 'Äpfel' first.\nThen rest.", "--subject=Pruning", "--thread=orchard")
    world.send("dev/inbox", LONG_LETTER, "--subject=Long", by="dev/daily")
    world.send("@owner", "May I buy a ladder?", "--subject=Ladder", by="dev/deploy")


def work(world):
    world.obk("job", "run", "--wait", "--", "sh", "-c", "echo 12 apples; echo 3 pears; exit 3", status=1)
    world.obk("duty", "add", "--bot=dev", "--name=count", f"--every={FAR}", "--session=inbox", "--prompt=Count.")
    world.obk("duty", "add", "--bot=dev", "--name=water", f"--every={FAR}", "--session=daily", "--prompt=Water.")
    world.obk("duty", "add", "--bot=dev", "--name=sweep", "--at=07:30", "--prompt=Sweep.", "--off")


def mission(world):
    """Its worker is in round 2, with a commit that failed the gate and an edit that it has not submitted."""
    world.obk("repo", "add", "shop", "--path", make_shop(world), "--verify", VERIFY)
    text = f"In shop, raise the prices. {STALL}"
    world.obk("mission", "start", "--bot=dev", "--objective=prices", "--timeout", FAR, "--text", text)
    worker = mission_turn(world, 1, "worker")
    world.write("bots/dev/work/worker-1/prices.txt", "broken\n")
    world.obk("mission", "submit", "1", "--text=Raise the prices", env=world.acting_as(worker))
    world.until(lambda: world.obk("mission", "show", "1")["mission"]["gate"] == "failed")
    mission_reaches(world, 1, "working")
    world.write("bots/dev/work/worker-1/prices.txt", "2\n")
