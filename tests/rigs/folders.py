"""Searching folders in which programs are at work."""

import fnmatch
import os
from pathlib import Path


def walk(folder, pattern="*"):
    """As `rglob`, which in Python 3.11 fails if a folder goes meanwhile, such as Claude Code's .claude.json.lock."""
    return [
        Path(top, name) for top, folders, files in os.walk(folder) for name in fnmatch.filter(folders + files, pattern)
    ]
