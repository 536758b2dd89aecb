"""A fleet as several test files need it to begin with."""

DEV = "dev/daily"
DUTY = "Tend the orchard."
COMMENTED = """\
# Written by the owner.
name: dev
harness: claude   # for now
charter: Tends the garden.
colour: green

sessions:
  # The first one.
  - name: daily
    effort: low   # it was slow
  - name: night   # the second
# The end.
"""


def running(world, harness="claude", *flags, others=()):
    """A fleet in which dev/daily has had its start prompt. `others` are further sessions of Claude Code."""
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY, *flags)
    for label in others:
        world.add(label)
    world.up()
    world.heard(DEV, DUTY)
    return world


def write_skill(folder, description="A skill."):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n---\nSee more.md.\n")
    (folder / "more.md").write_text(f"More about {folder.name}.\n")
    return folder


def make_source(world, **descriptions):
    """A repository of skills, with one more commit."""
    repository = world.folder / "zoo"
    for name, description in descriptions.items():
        write_skill(repository / name, description)
    for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "Change the skills"]):
        world.git(*step, cwd=repository)
    return repository


def talked(world, harness="claude"):
    """Start dev/daily, let it have its first turn, and return its conversation."""
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.up()
    world.heard(DEV, "Tend it.")
    return world.entry(DEV)["session"]
