"""The shape of a JSON answer: for each object's path, a line of `key:type` words. `a[]` is any item of the list `a`."""

import re

TYPES = {dict: "object", list: "list", str: "string", bool: "boolean", int: "number", float: "number"}
DATE = re.compile(r"\d{4}-\d\d-\d\d")


def members(value, path="$"):
    """Each (path of an object, key, type) in it."""
    for key, item in value.items():
        yield from member(path, DATE.sub("DATE", key), item)


def member(path, key, value):
    yield path, key, TYPES.get(type(value), "null")
    if isinstance(value, dict):
        yield from members(value, f"{path}.{key}")
    if isinstance(value, list):
        for item in value:
            yield from member(path, f"{key}[]", item)


def shape(answer):
    objects = {}
    for path, key, kind in sorted(set(members(answer))):
        objects.setdefault(path, {}).setdefault(key, []).append(kind)
    lines = {}
    for path, keys in objects.items():
        lines[path] = " ".join(f"{key}:{'|'.join(kinds)}" for key, kinds in keys.items())
    return lines


def types_by_path(lines):
    found = {}
    for path, line in lines.items():
        for key, kinds in re.findall(r"(.+?):([a-z|]+)(?: |$)", line):
            found[f"{path}.{key}"] = set(kinds.split("|"))
    return found


def broken_keys(released, current):
    """A key may stop being null, but may not go, become null or take another type."""
    now = types_by_path(current)
    for path, kinds in types_by_path(released).items():
        if path not in now:
            yield f"{path} is gone"
        elif kinds != {"null"} and now[path] not in (kinds, kinds - {"null"}):
            yield f"{path} was {sorted(kinds)} and is {sorted(now[path])}"
