"""A setting and a harness take no more than docs/design.md says. test_migrations.py does the same for a column."""

from pathlib import Path

import pytest

from rigs.kits import copy_kit, use_kit
from rigs.scenes import DEV, running
from rigs.shop import Shop
from rigs.world import PYTHON

pytestmark = pytest.mark.slow

SETTING_ROW = """\
    verbose = Setting(flag_setting, "--verbose BOOL", "true or false", restart=True, inherited=True, temporary=True)
"""
SETTING_USE = """\
            *(["--verbose"] if launch.session.verbose else []),
"""
HARNESS_CLASS = """\
class Toy(Harness):
    name = "toy"
    title = "Toy"
    package = "toy"
    folder_variable = "TOY_HOME"
    usual_folder = "~/.toy"
    identity = ("TOY_CHAT",)
    approvals = {"dangerously-skip": ()}
    hook_kinds = {"began": HookKind.START, "asked": HookKind.PROMPT}
    turn_end_hooks = {"answered": TurnOutcome.FINISHED}
    wake_method = WakeMethod.KEYS

    def arguments(self, launch: Launch) -> list[str]:
        return [*option_words("--chat", launch.conversation), *launch.session.extra_args, *launch.prompt_arguments()]

    def settings_files(self, home: Path, allowed: AllowRules) -> dict[Path, Data | str]:
        return {home / ".toy/hooks.json": self.hook_handler()}

    def parse_hook(self, payload: Data) -> HookEvent:
        keys = {"event": "hook_event_name", "chat": "session_id", "log": "transcript_path"}
        return super().parse_hook({keys.get(key, key): value for key, value in payload.items()})

    def activity(self, pid: int, run: Run | None) -> Activity | None:
        return Activity(run.activity) if run and run.activity else None

    def draft(self, lines: Sequence[str]) -> str | None:
        last = next((line for line in reversed(lines) if line.strip()), "")
        return last[2:] if last.startswith(">") else None

    def read_screen(self, lines: Sequence[str]) -> Activity | None:
        return None if self.draft(lines) is None else Activity(SessionState.IDLE)

    def find(self, conversation: str) -> list[Path]:
        return sorted(self.folder().glob(f"{conversation}.jsonl"))

    def place(self, home: Path, name: str) -> Path:
        return self.folder() / name

    def origin(self, record: Path) -> Path | None:
        return folder_in(next(record_rows(record), {}).get("cwd"))

    def conversations_in_folder(self, home: Path, since: float) -> Iterator[str]:
        records = written_since(self.folder().glob("*.jsonl"), since)
        return (record.stem for record in records if self.origin(record) == home)


"""


def use_extended_kit(world, additions):
    """Each addition goes above the one line that starts with its key."""
    module = copy_kit(world.folder / "kit") / "obk.py"
    source = module.read_text()
    for line, addition in additions.items():
        assert source.count(f"\n{line}") == 1
        source = source.replace(f"\n{line}", f"\n{addition}{line}")
    module.write_text(source)
    use_kit(world, module.parent)


def add_verbose(world):
    claudes_arguments = '            *option_words("--name", launch.address)'
    use_extended_kit(world, {"    paused = Setting(": SETTING_ROW, claudes_arguments: SETTING_USE})


def is_verbose(world, start):
    world.until(lambda: len(world.launches()) >= start)
    return "--verbose" in world.launches()[start - 1]["argv"]


def test_a_new_setting_reaches_a_session_that_started_before_it_existed(make_world):
    world = running(make_world(), "claude")
    add_verbose(world)
    assert not world.obk("session", "change", "--bot", "dev", "--session", "daily", "--verbose", "false")["restart"]
    assert world.obk("session", "change", "--bot", "dev", "--session", "daily", "--verbose", "true")["restart"]
    world.obk("restart", "--bot", "dev")
    assert (is_verbose(world, 1), is_verbose(world, 2)) == (False, True)


def test_a_new_setting_is_inherited_and_a_role_can_turn_it_off(make_world):
    world = make_world()
    add_verbose(world)
    running(world, "claude", "--verbose", "true")
    world.obk("role", "add", "--bot", "dev", "--name", "quiet", "--verbose", "false")
    world.obk("temp", "make", "--name", "one", "--prompt", "Look.", env=world.acting_as(DEV))
    assert is_verbose(world, 2)
    world.obk("temp", "make", "--name", "two", "--prompt", "Look.", "--role", "quiet", env=world.acting_as(DEV))
    assert not is_verbose(world, 3)


def test_a_plan_takes_a_new_setting(make_world):
    world = make_world()
    add_verbose(world)
    shop = Shop(world)
    world.add(DEV)
    plan = world.folder / "plan.yaml"
    plan.write_text("tasks:\n  - name: prices\n    text: Raise the prices. @@stall@@\n    verbose: true\n")
    shop.act("start", "--bot", "dev", "--repo", "shop", "--plan", plan)
    assert is_verbose(world, 1)


def test_one_class_makes_a_harness_start_take_mail_and_come_back(make_world):
    world = make_world()
    use_extended_kit(world, {"# ---- a session's harness ": HARNESS_CLASS})
    program = world.tools / "toy"
    program.write_text(f"#!{PYTHON[0]}\n" + (Path(__file__).parent / "rigs/toy.py").read_text())
    program.chmod(0o755)
    world.seed()
    world.obk("bot", "create", "--name", "dev", "--harness", "toy", "--charter", "Play.")
    world.obk("session", "add", "--bot", "dev", "--name", "daily", "--prompt", "Play.")
    world.obk("up", "--bot", "dev")
    conversation = world.wait(DEV)["conversation"]
    record = world.home / f".toy/{conversation}.jsonl"
    world.send(DEV, "Hello.")
    world.until(lambda: "Fleet mail" in record.read_text())
    world.reboot()
    assert world.up()[DEV]["resumed"]
    assert world.wait(DEV)["conversation"] == conversation
    assert not world.hook_errors()
