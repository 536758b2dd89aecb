"""A fleet as several test files need it to begin with."""

DEV = "dev/daily"
DUTY = "Tend the orchard."


def running(world, harness="claude", *flags, others=()):
    """A fleet in which dev/daily has had its start prompt. `others` are further sessions of Claude Code."""
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY, *flags)
    for label in others:
        world.add(label)
    world.up()
    world.heard(DEV, DUTY)
    return world
