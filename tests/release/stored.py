"""Packs a world's files into text with placeholders for its paths, and unpacks them into another world.

In a release's `fleet` folder, files.json has the files, state.sql the database, and shop.fast-export the repository.
"""

import hashlib
import itertools
import json
import os
import re
import sqlite3
import subprocess
import uuid
from contextlib import closing

from release.frozen import HERE, as_json, load
from rigs.world import KIT, PYTHON

STATE = ".obk/state.db"
PRAGMAS = ("journal_mode", "user_version", "application_id")
# Git makes these anew, but for what ties a worktree to its repository.
LEFT_OUT = re.compile(r"state\.db|launches\.log|/\.claude/sessions|/\.git/(?!worktrees/[^/]+/(HEAD|gitdir|commondir)$)")
BOOT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=:\d+['\"])")


def places(world, kit=KIT):
    """The longer paths come first."""
    return {
        "{{BOTS}}": str(world.bots),
        "{{BOTS-AS-CLAUDE}}": re.sub("[^A-Za-z0-9]", "-", str(world.bots)),
        "{{BOTS-AS-PI}}": str(world.bots)[1:].replace("/", "-"),
        "{{WORLD}}": str(world.folder),
        "{{KIT}}": str(kit),
        "{{PYTHON}}": PYTHON[0],
    }


def with_placeholders(text, world, kit):
    for name, path in places(world, kit).items():
        text = text.replace(path, name)
    return text


def seal(conversation):
    return hashlib.sha256(conversation.encode()).hexdigest()[:8]


def own_id(world, conversation):
    """obk resumes no conversation that is open anywhere on the computer, so each world needs its own ids."""
    ids = (str(uuid.uuid5(uuid.UUID(conversation), f"{world.folder} {attempt}")) for attempt in itertools.count())
    # YAML could read a seal that begins with a digit as a number.
    return next(each for each in ids if seal(each)[0].isalpha())


def filled(world, release, name, kit=KIT):
    """The text of a file of the release's `fleet` folder, with this world's paths and conversation ids."""
    text = (HERE / release / "fleet" / name).read_text(encoding="utf-8")
    for conversation in load(release, "fleet/conversations.json").values():
        own = own_id(world, conversation)
        text = text.replace(conversation, own).replace(seal(conversation), seal(own))
    for placeholder, path in places(world, kit).items():
        text = text.replace(placeholder, path)
    return text


def pack(world, kit):
    """The text of each file of a `fleet` folder."""
    texts = {
        "files.json": as_json(describe_files(world)),
        "state.sql": dump_state(world.bots / STATE),
        "shop.fast-export": world.git("fast-export", "--branches", cwd=world.folder / "shop"),
    }
    return {name: with_placeholders(text, world, kit) for name, text in texts.items()}


def describe_files(world):
    files = {}
    first_names = {}
    for path in sorted(world.folder.rglob("*")):
        name = str(path.relative_to(world.folder))
        if path.is_relative_to(world.tools) or name.startswith("without-") or LEFT_OUT.search(name):
            continue
        if path.is_symlink():
            files[name] = {"symlink": os.readlink(path)}
        elif path.is_dir():
            files[name] = {"folder": f"{path.stat().st_mode & 0o777:o}"}
        elif path.is_file() and first_names.setdefault(path.stat().st_ino, name) != name:
            files[name] = {"hardlink": first_names[path.stat().st_ino]}
        elif path.is_file():
            files[name] = {"file": f"{path.stat().st_mode & 0o777:o}", "lines": path.read_text().split("\n")}
    return files


def dump_state(path):
    with closing(sqlite3.connect(path)) as db:
        assert log_hashes(db) == db.execute("SELECT hash, id FROM events ORDER BY id").fetchall()
        lines = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in PRAGMAS]
        lines += db.iterdump()
    return BOOT_ID.sub("an-earlier-boot", "\n".join(lines)) + "\n"


def log_hashes(db):
    """The log's chain as the release computes it. It covers paths, so it has to be made again for new ones."""
    hashes = []
    before = ""
    for row in db.execute("SELECT id, at, who, action, bot, session, detail FROM events ORDER BY id"):
        before = hashlib.sha256(json.dumps([before, *row]).encode()).hexdigest()
        hashes.append((before, row[0]))
    return hashes


def unpack(world, release="0.1.0", kit=KIT):
    """Fill a new World with the fleet that a release stored. Runs no obk, so state.db is still in its old format."""
    assert world.bots.name == "my bots", "the fleet was stored under this name"
    files = json.loads(filled(world, release, "files.json", kit))
    for name, entry in files.items():
        make_file(world.folder, name, entry)
    with closing(sqlite3.connect(world.bots / STATE)) as db:
        db.executescript(filled(world, release, "state.sql", kit))
        db.executemany("UPDATE events SET hash = ? WHERE id = ?", log_hashes(db))
        db.commit()
    (world.bots / STATE).chmod(0o600)
    restore_git(world, (HERE / release / "fleet/shop.fast-export").read_bytes())
    return world


def reading(world, line):
    """The answer to a line of readings.json, which may end in `# as ADDRESS`."""
    words, _, caller = line.partition(" # as ")
    return world.obk(*words.split(), env=world.acting_as(caller) if caller else {})


def make_file(root, name, entry):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if "symlink" in entry:
        path.symlink_to(entry["symlink"])
    elif "hardlink" in entry:
        path.hardlink_to(root / entry["hardlink"])
    elif "folder" in entry:
        path.mkdir(exist_ok=True)
        path.chmod(int(entry["folder"], 8))
    else:
        path.write_text("\n".join(entry["lines"]), encoding="utf-8")
        path.chmod(int(entry["file"], 8))


def restore_git(world, history):
    shop = world.folder / "shop"
    world.git("init", "--initial-branch=main")
    world.git("init", "--initial-branch=main", cwd=shop)
    subprocess.run(["git", "fast-import", "--quiet"], input=history, cwd=shop, env=world.env, check=True)
    worktrees = [link.parent for link in world.bots.rglob(".git") if link.is_file()]
    for checkout in [shop, *worktrees]:
        world.git("reset", "--quiet", cwd=checkout)
