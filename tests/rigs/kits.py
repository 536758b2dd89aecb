"""Copies of the kit, and the tools that install them."""

import os
import shutil
import subprocess
import sys

from rigs.world import KIT, PYTHON


def copy_kit(folder, pack=True):
    folder.mkdir(parents=True)
    for name in ("obk.py", "pyproject.toml", "README.md"):
        shutil.copy(KIT / name, folder)
    for name in ("rules", "skills", "templates", "docs") if pack else ():
        shutil.copytree(KIT / name, folder / name)
    return folder


def use_kit(world, folder):
    world.program = [*PYTHON, "-c", f"import sys; sys.path.append({str(folder)!r}); import obk; sys.exit(obk.main())"]


def launch(world, *args, **env):
    return subprocess.run([world.bots / ".obk/bin/obk", *args], env=world.env | env, capture_output=True, text=True)


def offline_pipx(world):
    # tests/run fetched the build backend beforehand, since these tests have no network.
    world.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": os.path.join(sys.prefix, "wheels")}
    world.env |= {"PIPX_DEFAULT_BACKEND": "pip"}
    return [sys.executable, "-m", "pipx"]


def build_wheel(world, kit):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "."], cwd=kit, env=world.env, check=True)
    [wheel] = kit.glob("*.whl")
    return wheel
