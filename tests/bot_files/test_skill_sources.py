"""Skill sources, as local git repositories: pinned, cloned aside, and never a way out of the clone."""

import itertools
import shutil

import pytest

import obk
from rigs.scenes import DEV, make_source, write_skill


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    fleet.repository = make_source(fleet, otter="First.")
    return fleet


def use(world, ref="main", repo=None, *flags):
    world.obk("source", "add", "--name", "zoo", "--repo", repo or world.repository, "--ref", ref, *flags)
    world.obk("skills", "add", "--bot", "dev", "--skill", "zoo:otter", status=1)
    return world.obk("skills", "fetch")["sources"][0]


def linked(world):
    return obk.skill_description(world.bots / "bots/dev/.claude/skills/otter")


def head(world):
    return world.git("rev-parse", "HEAD", cwd=world.repository).strip()


def pin(world):
    return obk.yaml_load(world.read("skills.yaml"))["sources"][0]["sha"]


@pytest.mark.parametrize("kind", ["branch", "tag", "sha"])
def test_a_ref_is_pinned_and_only_a_branch_moves_and_only_on_update(world, kind):
    first = head(world)
    world.git("tag", "--annotate", "--message", "One", "1.20", cwd=world.repository)
    world.git("checkout", "--quiet", "-b", "next/up", cwd=world.repository)
    fetched = use(world, {"branch": "next/up", "tag": "1.20", "sha": first[:12]}[kind])
    assert (fetched["state"], fetched["sha"], pin(world), linked(world)) == ("cloned", first, first, "First.")
    make_source(world, otter="Second.")
    assert (world.obk("skills", "fetch")["sources"][0]["state"], linked(world)) == ("there", "First.")
    expected = ("moved", head(world), "Second.") if kind == "branch" else ("there", first, "First.")
    assert (world.obk("skills", "update")["sources"][0]["state"], pin(world), linked(world)) == expected


def test_another_computer_gets_the_pinned_commit_and_up_never_fetches(world):
    use(world)
    make_source(world, otter="Second.")
    shutil.rmtree(sources := world.folder / "my bots.skill-sources")
    assert "obk skills fetch" in world.run("up").stdout and "obk skills fetch" in world.refusal("skills", "build")
    assert "Warning: dev lacks a skill" in world.run("rules", "build").stdout
    assert not sources.exists()
    assert "obk skills fetch" in [each["fix"] for each in world.obk("health", status=1)["found"]]
    world.obk("skills", "fetch")
    assert linked(world) == "First."
    world.replace("skills.yaml", pin(world), f'"{head(world)}"')
    assert (world.obk("skills", "fetch")["sources"][0]["state"], linked(world)) == ("moved", "Second.")


def test_a_bundle_beside_the_fleet_works_with_no_repository(world):
    world.git("bundle", "create", "--quiet", world.folder / "zoo skills.bundle", "main", cwd=world.repository)
    shutil.rmtree(world.repository)
    use(world, "main", "zoo skills.bundle")
    assert (linked(world), "repo: ../zoo skills.bundle" in world.read("skills.yaml")) == ("First.", True)


@pytest.mark.slow
def test_an_update_that_is_killed_anywhere_leaves_a_clone_that_works(world):
    use(world)
    # The later steps each delete one file of an old clone.
    for step in itertools.chain(range(1, 20), itertools.count(20, 8)):
        before = linked(world)
        make_source(world, otter=f"Version {step}.")
        killed = world.killed(step, "skills", "update")
        assert linked(world) in (before, f"Version {step}.")
        world.obk("skills", "update")
        assert (linked(world), pin(world)) == (f"Version {step}.", head(world))
        assert len(list(world.folder.glob("my bots.skill-sources/.zoo/*"))) <= 2
        if not killed:
            break


def test_an_update_that_fails_or_would_lose_an_edit_changes_nothing(world):
    use(world)
    make_source(world, otter="Second.")
    first, notes = pin(world), world.write("../my bots.skill-sources/zoo/otter/notes.md", "Mine.")
    assert "changed by hand" in world.refusal("skills", "update")
    notes.rename(notes.with_name(".DS_Store"))
    world.git("branch", "mine", cwd=notes.parent)
    assert "changed by hand" in world.refusal("source", "remove", "--name", "zoo")
    world.git("branch", "--delete", "mine", cwd=notes.parent)
    world.git("branch", "--move", "trunk", cwd=world.repository)
    assert "has no main; correct its `ref`" in world.refusal("skills", "update")
    shutil.rmtree(world.repository)
    assert "does not exist" in world.refusal("skills", "update")
    assert (linked(world), pin(world), world.obk("skills", "fetch")["sources"][0]["state"]) == (
        "First.",
        first,
        "there",
    )
    assert "no source 'zoo'" in world.obk("source", "remove", "--name", "zoo")["found"][0]["says"]
    assert (list(world.folder.glob("my bots.skill-sources/*")), linked(world)) == ([], "")


def test_a_clone_that_the_npm_kit_made_is_taken_over(world):
    world.git("clone", "--quiet", world.repository, world.folder / "my bots.skill-sources/zoo")
    world.write("skills.yaml", f"sources: [{{name: zoo, repo: {world.repository}, ref: main}}]\n")
    world.obk("skills", "add", "--bot", "dev", "--skill", "zoo:otter")
    make_source(world, otter="Second.")
    assert (world.obk("skills", "fetch")["sources"][0]["state"], linked(world)) == ("there", "First.")
    assert (world.obk("skills", "update")["sources"][0]["state"], linked(world)) == ("moved", "Second.")
    assert [obk.skill_description(old) for old in world.folder.glob("my bots.skill-sources/zoo.before-*/otter")] == [
        "First."
    ]


def test_a_folder_that_obk_did_not_make_is_never_removed(world):
    notes = world.write("../my bots.skill-sources/notes/a.md", "Mine.")
    assert ("did not make" in world.run("source", "remove", "--name", "notes").stdout, notes.is_file()) == (True, True)


def test_a_slip_in_skills_yaml_takes_no_link_away_and_another_ref_waits_for_update(world):
    use(world)
    world.replace("skills.yaml", "ref: main", "ref: ''")
    assert ("the ref of the source zoo" in world.refusal("skills", "build"), linked(world)) == (True, "First.")
    world.git("tag", "v2", cwd=world.repository)
    world.replace("skills.yaml", "ref: ''", "ref: v2")
    assert "from another ref" in world.run("skills", "fetch").stdout
    assert "from another ref" not in world.run("skills", "update").stdout


def test_a_skill_that_allows_tools_is_linked_only_with_the_owners_yes_also_after_an_update(world):
    use(world)
    (world.repository / "otter/SKILL.md").write_text("---\ndescription: Acts.\n'allowed-tools': Bash\n---\n")
    make_source(world)
    assert ("not granted yet" in world.run("skills", "update").stdout, linked(world)) == (True, "")
    assert ([each["value"] for each in world.accept()], linked(world)) == (["zoo:otter"], "Acts.")


def test_what_is_behind_a_link_inside_the_clone_is_checked_too(world):
    (world.repository / "shelf").mkdir()
    (world.repository / "shelf/otter").symlink_to("../otter")
    (world.repository / "otter/loop").symlink_to("..")
    (world.repository / "otter/feed.sh").touch()
    make_source(world)
    assert use(world, "main", None, "--path", "shelf")["scripts"] == ["otter/feed.sh"]
    (world.repository / "otter/key").symlink_to(world.home)
    make_source(world)
    assert "shelf/otter/key in zoo is a link out" in world.refusal("skills", "update")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("repo", "--upload-pack=touch x"),
        ("repo", "ext::sh -c true"),
        ("repo", "https://me:secret@example.invalid/skills.git"),
        ("repo", "https://secret0123456789abcdefgh@example.invalid/skills.git"),
        ("ref", "--orphan"),
        ("ref", "main:otter"),
        ("ref", "../../HEAD"),
        ("path", "otter/../.."),
        ("path", "/etc"),
        ("path", "-x"),
        ("path", ".git/hooks"),
        ("name", "../up"),
        ("name", "kit"),
    ],
)
def test_no_value_can_be_an_option_or_a_way_out_by_flag_or_by_hand(fleet, key, value):
    source = {"name": "zoo", "repo": "../zoo", "ref": "main", key: value}
    refused = fleet.obk("source", "add", *(f"--{key}={value}" for key, value in source.items()), status=1)
    fleet.write("skills.yaml", obk.yaml_dump({"sources": [source]}))
    for error in (refused["error"], fleet.obk("skills", "fetch", status=1)["error"]):
        assert (error["code"] in ("config", "bad-name"), "secret" in error["message"]) == (True, False)
    assert not (fleet.folder / "my bots.skill-sources").exists()


@pytest.mark.parametrize(("link", "flags"), [("otter/key", []), ("shelf", ["--path", "shelf"])])
def test_a_link_out_of_the_clone_is_refused(world, link, flags):
    (world.repository / link).symlink_to(world.home)
    make_source(world)
    world.obk("source", "add", "--name", "zoo", "--repo", world.repository, "--ref", "main", *flags)
    assert f"{link} in zoo is a link out of the clone" in world.refusal("skills", "fetch")
    assert not (world.folder / "my bots.skill-sources/zoo").exists()


def test_scripts_and_hooks_are_announced_and_git_runs_none(world):
    assert not use(world)["runs"]
    (world.repository / "otter/feed.py").write_text("")
    (write_skill(world.repository / "seal") / "SKILL.md").write_text("---\nname: seal\nallowed-tools: Bash\n---\n")
    make_source(world)
    hook = world.write("../home/hooks/post-checkout", '#!/bin/sh\n: >"$HOME/ran"\n')
    hook.chmod(0o755)
    world.git("config", "--global", "core.hooksPath", hook.parent)
    assert (
        "scripts or hooks, which obk has not checked: otter/feed.py, seal/SKILL.md"
        in world.run("skills", "update").stdout
    )
    assert not (world.home / "ran").exists()


def test_a_slow_clone_shows_progress(world):
    world.obk("source", "add", "--name", "zoo", "--repo", world.repository, "--ref", "main")
    real, gate = (world.tools / "git").resolve(), world.folder / "go"
    (world.tools / "git").unlink()
    slow = f"printf 'Receiving objects:  7%%\\r' >&2; until [ -e '{gate}' ]; do sleep 0.1; done"
    world.write("../tools/git", f'#!/bin/sh\ncase "$*" in *" clone "*) {slow} ;; esac\nexec {real} "$@"\n').chmod(0o755)
    with world.start("skills", "fetch") as fetching:
        line = fetching.stderr.readline()
        gate.touch()
        assert (line, "cloned at" in fetching.communicate()[0]) == ("Cloning zoo: Receiving objects: 7%\n", True)
