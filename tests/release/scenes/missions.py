"""One mission from its start to its end, and a plan that is cancelled."""

from release.props import STALL, VERIFY, make_repository, make_shop, mission_reaches, mission_turn

PLAN = "bot: dev\nrepo: shop\ntasks:\n  - {name: later, text: Lower the prices., after: [1]}\n"


def play(world, run):
    world.seed()
    world.obk("bot", "create", "--name=dev", "--harness=claude", "--charter=Tends the shop.")
    run("repo add shop --path {path} --verify {verify}", path=make_shop(world), verify=VERIFY)
    run("repo add barn --path {path}", path=make_repository(world, "barn", {"Makefile": "test:\n"}))
    run("repo list")
    run("mission start --bot dev --text Somewhere.", status=1)
    run("repo remove barn")
    text = f"In shop, raise the prices. {STALL}"
    run("mission start --bot dev --objective prices --rounds 1 --text {text}", text=text)
    worker = mission_turn(world, 1, "worker")
    run("mission start --plan {plan}", plan=world.write("plan.yaml", PLAN))
    run("mission cancel 2")
    mission_reaches(world, 2, "cancelled")
    world.write("bots/dev/work/worker-1/prices.txt", "2\n")
    run("mission ask 1 --text 'How far?'", by=worker)
    run("mission resume 1 --text Double.")
    run("mission submit 1 --text 'Double the prices'", by=worker)
    reviewer = mission_turn(world, 1, "reviewer")
    run("mission review 1 --changes 'Too far.'", by=reviewer)
    mission_reaches(world, 1, "held")
    run("status")
    run("mission show 1 --diff")
    run("mission approve 1 --waive")
    mission_reaches(world, 1, "done")
    run("mission show 1")
    run("mission list")
