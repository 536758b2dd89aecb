"""Freeze a release in tests/release/VERSION: what it offers, how it answers, and a fleet that it stored.

    python tests/release/record.py KIT

KIT is a checkout of the release. Run it with the test virtualenv's Python; the rigs are this checkout's.
A release's files are never edited afterwards. An addition to obk passes their tests, and a loss fails.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path[:1] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]

# ruff: noqa: E402
from release import offered, stored
from release.frozen import HERE, as_json
from release.furnish import READINGS, SESSIONS, furnish
from release.scenes import SCENES
from release.transcript import Transcript
from rigs.model import ScriptedModel
from rigs.world import PYTHON, World

PLAYS = 3
# The one place that knows obk's own names, since --help leaves out the hidden flags.
INTROSPECT = """
def words(flag):
    facts = {"required": flag.required, "repeatable": flag.many, "hidden": flag.hidden}
    return " ".join([flag.value or "switch", *(f"({name})" for name, holds in facts.items() if holds)])

commands = {name: {flag.name: words(flag) for flag in obk.all_flags(each)} for name, each in obk.COMMANDS.items()}
print(json.dumps({"version": obk.__version__, "all": obk.__all__, "commands": dict(sorted(commands.items()))}))
"""


def program(kit, code):
    return [*PYTHON, "-c", f"import json, sys; sys.path.append({str(kit)!r}); import obk\n{code}"]


@contextmanager
def new_world(kit):
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
    with ScriptedModel() as model:
        world = World(folder, model)
        world.program = program(kit, "sys.exit(obk.main())")
        try:
            yield world
        finally:
            world.stop_jobs()
            world.host.stop()
            shutil.rmtree(folder, ignore_errors=True)


def save(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")


def record_offer(kit, folder, facts):
    save(folder, "commands.json", as_json(facts["commands"]))
    save(folder, "python.json", as_json({"__all__": facts["all"]}))
    with new_world(kit) as world:
        world.seed()
        save(folder, "mcp.json", as_json(offered.mcp_tools(world)))
        save(folder, "hooks.json", as_json(offered.hook_lines(world)))


def play(kit, scene):
    with new_world(kit) as world:
        transcript = Transcript(world)
        scene(world, transcript)
    return transcript.steps


def record_answers(kit, folder, commands):
    unplayed = set(commands) - {"mcp"}
    for name, scene in SCENES.items():
        steps = play(kit, scene)
        for _ in range(PLAYS - 1):
            again = play(kit, scene)
            unsteady = {line: (step, again[line]) for line, step in steps.items() if step != again[line]}
            assert not unsteady, f"these answers differ between runs: {as_json(unsteady)}"
        save(folder, f"answers/{name}.json", as_json(steps))
        unplayed -= {command for command in commands for line in steps if f"{line} ".startswith(f"{command} ")}
    assert not unplayed, f"no scene runs {sorted(unplayed)}"


def record_fleet(kit, folder):
    with new_world(kit) as world:
        furnish(world)
        for name, text in stored.pack(world, kit).items():
            save(folder, f"fleet/{name}", text)
        readings = {}
        for line, keys in READINGS.items():
            answer = stored.reading(world, line)
            readings[line] = {key: answer[key] for key in keys}
        save(folder, "fleet/readings.json", stored.with_placeholders(as_json(readings), world, kit))
        conversations = {label: world.session(label)["conversation"] for label in [*SESSIONS, "dev/worker-1"]}
        save(folder, "fleet/conversations.json", as_json(conversations))


def record_kit(kit, folder):
    """The program itself, for tests of an upgrade under its running processes."""

    def anonymous(entry):
        entry.uid = entry.gid = entry.mtime = 0
        entry.uname = entry.gname = ""
        return entry

    with tarfile.open(folder / "kit.tar.xz", "w:xz") as archive:
        for name in ("obk.py", "rules", "skills", "templates"):
            archive.add(kit / name, name, filter=anonymous)


def main(kit):
    facts = json.loads(subprocess.check_output(program(kit, INTROSPECT)))
    folder = HERE / facts["version"]
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is recorded only once")
    with tempfile.TemporaryDirectory() as draft:
        record_offer(kit, Path(draft), facts)
        record_answers(kit, Path(draft), facts["commands"])
        record_fleet(kit, Path(draft))
        record_kit(kit, Path(draft))
        shutil.copytree(draft, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    print(f"Recorded {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
