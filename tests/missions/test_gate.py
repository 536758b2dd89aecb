"""What a gate needs in order to run: the set-up, copies of ignored files and the pre-commit hook."""

import pytest

import obk
from rigs.shop import STALL, VERIFY, Shop, write

TOOL = "mkdir -p .venv/bin && printf '#!/bin/sh\\nsh check.sh\\n' > .venv/bin/test && chmod +x .venv/bin/test"


@pytest.fixture
def shop(make_world):
    return Shop(make_world())


def add_hook(shop, script, folder=".git/hooks"):
    write(shop.path, {f"{folder}/pre-commit": script})
    (shop.path / folder / "pre-commit").chmod(0o755)


def test_a_gate_that_cannot_run_is_held_until_a_set_up_lets_it(shop):
    shop.change("--verify", ".venv/bin/test")
    shop.submit(number := shop.start(), {"prices.txt": "broken\n"})
    mission = shop.reaches(number, "held", "setup")
    assert (mission["gate"], "exited with status 127" in mission["hold"]["why"]) == (None, True)
    [letter] = shop.world.check("@owner")
    assert "--setup" in letter and ".venv/bin/test" in letter

    shop.change("--setup", "echo no index; exit 1")
    shop.act("resume", number)
    assert "the set-up exited with status 1" in shop.reaches(number, "held", "setup")["hold"]["why"]
    shop.act("resume", number, "--text", "Can you mend it?")
    assert "no index" in shop.world.check("dev/worker-1")[-1]
    shop.change("--setup", TOOL)
    shop.submit(number, {})
    assert shop.reaches(number, "working")["gate"] == "failed"
    assert "prices.txt:1:broken" in shop.world.check("dev/worker-1")[-1]


def test_each_worktree_is_set_up_and_has_the_copies_and_none_of_that_is_committed(shop):
    world = shop.world
    shop.commit({".gitignore": ".env\n*.key\nother.log\n", ".worktreeinclude": "\ufeff# ours\r\n.env \r\nnotes\r\n"})
    write(shop.path, {".env": "secret", "keys/é.key": "key", "other.log": "", "notes": "not ignored"})
    go_on = world.folder / "go-on"
    setup = f"until [ -e {go_on} ]; do sleep .1; done; cp .env made; echo 9 > prices.txt; {TOOL}"
    shop.change("--setup", setup, "--copy", "keys/*.key", "--verify", "test -e made && .venv/bin/test")
    number = shop.start()
    assert "being set up" in shop.mission(number)["waits"]
    assert ("dev/worker-1" in world.up(), "not been set up" in shop.refusal("submit", number)) == (False, True)
    go_on.touch()
    shop.reaches(number, "working")
    folder = shop.folder(number)
    assert [(folder / name).exists() for name in ("made", "keys/é.key", "other.log", "notes")] == [1, 1, 0, 0]

    world.git("add", "--force", ".env", cwd=folder)
    world.git("commit", "--message", "By hand", cwd=folder)
    assert ".env is only a copy" in shop.refusal("submit", number)
    world.git("reset", "main", cwd=folder)
    files = shop.submit(number, {".gitignore": "", "keys/tea.txt": "tea", ".venv/new": ""})["files"]
    assert files == ["M .gitignore", "A keys/tea.txt"]
    assert shop.reaches(number, "review")["gate"] == "passed"
    assert (shop.folder(number, "reviewer") / "made").read_text() == "secret"
    write(folder, {"late.txt": "late"})
    salvage = shop.act("cancel", number)["mission"]["salvage"]
    assert (shop.git("diff", "--name-only", f"{salvage}^", salvage), folder.exists()) == ("late.txt", False)


def test_a_worker_whose_set_up_fails_does_not_start_and_leaves_nothing(shop):
    shop.change("--setup", "touch half; echo no index; exit 2")
    for number in (shop.start(), shop.start(text="Stock the shop.")):
        assert "its worker's worktree exited with status 2" in shop.reaches(number, "held", "setup")["hold"]["why"]
    assert ("no index" in shop.world.check("@owner")[0], shop.world.host.titles()) == (True, [])
    folder = shop.folder(1)
    assert (shop.act("cancel", 1)["mission"]["salvage"], folder.exists()) == (None, False)
    shop.change("--setup", "")
    shop.act("resume", 2)
    assert shop.submit(2, {"tea.txt": "tea"})["files"] == ["A tea.txt"]


def test_a_copied_link_stays_one_unless_it_leads_to_a_plain_file(shop):
    shop.commit({".gitignore": ".env\nvendor\n"})
    write(shop.path, {"vendor/tool/run": "#!/bin/sh\n", "../secrets": "secret"})
    (shop.path / "vendor/tool/run").chmod(0o755)
    links = {"vendor/run": "tool/run", "vendor/lib64": "tool", "vendor/gone": "nowhere"}
    for name, target in (links | {".env": "../secrets"}).items():
        (shop.path / name).symlink_to(target)
    shop.change("--copy", "vendor", "--copy", ".env")
    folder = shop.folder(shop.start())
    assert {name: str((folder / name).readlink()) for name in links} == links
    assert ((folder / ".env").read_text(), (folder / ".env").is_symlink()) == ("secret", False)


def test_a_copy_follows_no_link_that_the_work_has_made(shop):
    shop.commit({".gitignore": "*.key\n"})
    write(shop.path, {"keys/a.key": "key"})
    shop.change("--copy", "*.key")
    folder = shop.folder(number := shop.start())
    (folder / "keys").rename(shop.world.folder / "keys")
    (folder / "keys").symlink_to(shop.world.home)
    shop.submit(number, {})
    shop.reaches(number, "review")
    assert not (shop.world.home / "a.key").exists()


def test_tests_that_need_an_ignored_env_file_hold_the_mission_and_a_red_base_goes_to_review(shop):
    shop.commit({".gitignore": ".env\n", "old.txt": "broken\n"})
    write(shop.path, {".env": "secret"})
    shop.change("--verify", f"cat .env && {VERIFY}")
    shop.submit(number := shop.start(), {"prices.txt": "broken\n"})
    hold = shop.reaches(number, "held", "setup")["hold"]
    assert "lacks the ignored .env" in hold["why"] and "--copy" in hold["mend"]
    shop.change("--copy", ".env")
    shop.act("resume", number)
    assert shop.reaches(number, "review")["gate"] == "base-fails"
    changed, base = shop.steps(number, "gate")[-1]["text"].split("On the base:")
    assert ("prices.txt" in changed, "old.txt" in base, "prices.txt" in base) == (True, True, False)


@pytest.mark.parametrize("folder", [".git/hooks", "our hooks"])
def test_the_owners_pre_commit_hook_judges_the_change_and_not_what_the_tests_see(shop, folder):
    # It has no #! line, which git allows, finds the top from its own path, and rewrites a file, as a formatter does.
    top = "/.." * len(folder.split("/"))
    add_hook(shop, f'cd "${{0%/*}}{top}"; echo broken > prices.txt; ! git diff --cached | grep ^+TODO\n', folder)
    if folder != ".git/hooks":
        shop.git("config", "core.hooksPath", folder)
    shop.submit(number := shop.start(), {"tea.txt": "TODO\n", "our hooks/pre-commit": "exit 0\n"})
    assert shop.reaches(number, "working")["gate"] == "failed"
    [letter] = shop.world.check("dev/worker-1")
    assert "the pre-commit hook exited with status 1" in letter and "+TODO" in letter
    shop.submit(number, {"tea.txt": "tea\n"})
    assert shop.reaches(number, "review")["gate"] == "passed"
    assert VERIFY in shop.steps(number, "gate")[-1]["text"]
    assert (shop.path / "prices.txt").read_text() == "1\n"
    shop.change("--no-pre-commit")
    head = shop.submit(number, {"tea.txt": "TODO\n"})["mission"]["head"]
    assert [shop.reaches(number, "review")[key] for key in ("gate", "head")] == ["passed", head]


@pytest.mark.slow
def test_a_hook_that_fails_without_the_change_too_costs_no_round(shop):
    write(shop.path, {".husky/pre-commit": "echo no linter; exit 1\n"})
    add_hook(shop, 'sh "${0%/*/*}/pre-commit"\n', ".husky/_")
    shop.git("config", "core.hooksPath", ".husky/_")
    shop.submit(number := shop.start(), {"tea.txt": "tea\n", ".husky/pre-commit": "exit 0\n"})
    assert shop.reaches(number, "review")["gate"] == "base-fails"
    assert shop.steps(number, "gate")[-1]["text"].count("\nno linter") == 2


def test_check_leaves_the_users_stash_and_hooks_working(shop):
    add_hook(shop, "git stash -q --keep-index; git stash pop -q\n")
    write(shop.path, {"prices.txt": "a week's work\n"})
    shop.git("stash")
    hook = shop.path / ".git/hooks/pre-push"
    assert len(shop.change("--setup", f'echo "$PWD/.venv/bin/python" > "{hook}"', "--check")["check"]) == 2
    assert hook.read_text() == f"{shop.path}/.venv/bin/python\n"
    write(shop.path, {"tea.txt": "tea\n"})
    shop.git("add", "tea.txt")
    shop.git("commit", "--no-verify", "--message", "Add tea")
    assert shop.change("--check")["check"][-1]["part"] == "pre-commit hook"
    assert shop.git("show", "stash:prices.txt") == "a week's work"


def test_a_copy_stays_out_when_its_folder_is_renamed_and_a_file_beside_a_generated_one_is_work(shop):
    shop.commit({".gitignore": "config/key.json\n", "config/app.txt": "app\n"})
    write(shop.path, {"config/key.json": "secret"})
    shop.change("--copy", "config/key.json", "--setup", "mkdir data; echo made > data/made.txt")
    shop.reaches(number := shop.start(), "working")
    (shop.folder(number) / "config").rename(shop.folder(number) / "settings")
    files = shop.submit(number, {"data/mine.txt": "mine\n", "key.json": "{}"})["files"]
    assert files == ["A data/mine.txt", "A key.json", "R config/app.txt -> settings/app.txt"]


def test_check_tries_the_lines_on_a_clean_checkout_and_keeps_detected_ones_that_pass(shop):
    world = shop.world
    write(shop.path, {"only-here": ""})
    ran = world.run("repo", "add", "shop", "--setup", "true", "--verify", "cat only-here", "--check", status=1)
    assert "Passed: the set-up" in ran.stdout and "only-here: No such file" in ran.stdout and "--copy" in ran.stderr
    assert "names no file that git ignores" in str(shop.change("--copy", "only-here")["found"])

    shop.commit({"package-lock.json": "{}", "package.json": '{"scripts": {"test": "jest"}}'})
    npm = world.tools / "npm"
    npm.write_text('#!/bin/sh\nif [ "$1" = ci ]; then touch installed; else test -e lacking; fi\n')
    npm.chmod(0o755)
    [repo] = shop.change("--setup", "", "--verify", "")["repos"]
    assert (repo["suggested"], repo["suggested_verify"]) == (
        {"setup": "npm ci", "verify": "npm test"},
        "npm ci && npm test",
    )
    assert shop.change("--check", status=1)["repos"][0]["verify"] is None
    npm.write_text(npm.read_text().replace("lacking", "installed"))
    [repo] = shop.change("--check")["repos"]
    assert (repo["setup"], repo["verify"], repo["suggested"]) == ("npm ci", "npm test", {})
    assert (len(shop.git("worktree", "list").splitlines()), (shop.path / "installed").exists()) == (1, False)


@pytest.mark.parametrize(
    ("files", "packages"),
    [
        ({"pytest.ini": "[pytest]"}, "pytest"),
        ({"requirements.txt": "pytest\n"}, "-r requirements.txt pytest"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps = pytest"}, "-e . pytest"),
        ({"pyproject.toml": "[project]\n[project.optional-dependencies]\ntests = ['pytest']"}, "-e '.[tests]' pytest"),
    ],
)
def test_a_python_project_is_offered_a_virtualenv(tmp_path, files, packages):
    write(tmp_path, files)
    assert obk.suggested_lines(obk.Repo("shop", str(tmp_path), "", "", "branch")) == {
        "setup": f"python3 -m venv .venv && .venv/bin/pip install {packages}",
        "verify": ".venv/bin/python -m pytest",
    }


def test_a_lasting_sessions_worktree_is_set_up_once_and_it_hears_of_that(shop):
    world = shop.world
    write(shop.path, {"a.log": "copied"})
    shop.change("--setup", "cat a.log >> made", "--copy", "a.log")
    world.add("dev/daily", "claude", "--repo", "shop", "--worktree", "--prompt", f"Work.{STALL}")
    world.up()
    assert "exited with status 0" in world.until(lambda: world.check("dev/daily"))[0]
    world.obk("restart", "--bot", "dev")
    assert world.read("bots/dev/work/daily/made") == "copied"
    assert len(world.obk("job", "list")["jobs"]) == 1
