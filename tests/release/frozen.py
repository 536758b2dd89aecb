"""The folder of each release, and its files. They are written once, by record.py, and never edited."""

import json
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/commands.json"))


def load(release, name):
    return json.loads((HERE / release / name).read_text(encoding="utf-8"))


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"
