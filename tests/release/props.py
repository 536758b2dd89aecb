"""What the scenes and the stored fleet both need, by the command line alone."""

STALL = "@@stall@@"  # keeps a mission's sessions in their turn, so that a test can act for them
VERIFY = "sh check.sh"


def make_repository(world, name, files):
    folder = world.folder / name
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    world.git("init", "--initial-branch=main", cwd=folder)
    world.git("add", "--all", cwd=folder)
    world.git("commit", "--message", "Begin", cwd=folder)
    return folder


def make_shop(world):
    """Its gate fails while prices.txt says `broken`."""
    return make_repository(world, "shop", {"check.sh": "! grep broken prices.txt\n", "prices.txt": "1\n"})


def mission_reaches(world, number, state):
    def there():
        mission = world.obk("mission", "show", str(number))["mission"]
        return mission["state"] == state and mission

    try:
        return world.until(there)
    except AssertionError as error:
        raise AssertionError(f"not {state}: {world.obk('mission', 'show', str(number))}") from error


def mission_turn(world, number, part):
    """Wait until its worker or its reviewer is at work, and return that session."""
    stage = {"worker": "working", "reviewer": "review"}[part]
    # A stage begins before its session is made.
    label = world.until(lambda: mission_reaches(world, number, stage)[part])
    world.until(lambda: world.sessions().get(label, {}).get("state") == "working")
    return label
