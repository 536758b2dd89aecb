"""Random damage to texts, and to the values that well-formed YAML and JSON hold."""

import copy
import json

from obk import yaml_dump, yaml_load

PIECES = [
    *" \n\t\r:#-?,[]{}()&*!|>'\"%@`\\/.~=$<;_+a0\0\x1b\x7f\x85\xa0\u2028\ufeffé😀²٣İ",
    *(": ", " #", "- ", "\n  ", "\n- ", "\r\n", "---", "\n---\n", "...", "..", "null", "true", "{}", "[]", "{0}", "%s"),
    *("\\u0000", "\\ud800", "\\U00110000", "0x", "1e999", "-1", "9" * 30, "NaN", "<!-- obk:rules", "\udcff"),
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 7, 2**63, 10**400, 1.5, 1e308, float("inf"), float("nan")),
    *("", " ", "a", "-a", "A b", "a\nb", "\0", "~\0", "\x1b[2J", "é😀", "²", "٣", "{0}", "*", "[", "(", "'", "\\"),
    *(".", "..", "/", "~", "~nobody-here", "a/b", "a:b", "kit:", "x" * 300, "9" * 5000),
    *("0001-01-01", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-12-31T23:59:59Z"),
    *([], [None], [[]], [1, "a"], [{}], [["a"]], [{"name": []}], {}, {"a": None}, {"name": 1}, {1: {2: 3}}, {None: 1}),
]
JSON_VALUES = [*ODD_VALUES, "\ud800", "\udcff", json.loads("[" * 800 + "]" * 800)]
REPEATS = 20_000


def damaged_text(rng, text, repeats=0):
    """With `repeats`, a short piece comes that many times, which shows up a reader that is worse than linear."""
    for _ in range(1 if repeats else rng.choice([1, 1, 2, 4])):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 0, 1, 1, 3, 12, 80, len(text)])
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), text[other : other + rng.randrange(12)], ""])
        if repeats:
            piece, end = rng.choice([piece, text[start : start + rng.randrange(1, 12)]]) * repeats, start
        text = text[:start] + piece + text[end:]
    return text


def places_in(value, depth=0):
    if isinstance(value, dict | list) and depth < 8:
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key], depth + 1)


def damaged_value(rng, value, odd=ODD_VALUES):
    """A copy with parts of the wrong type, missing, renamed, repeated or in another's place."""
    top = [json.loads(json.dumps(value))]
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(places_in(top))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        how, new = rng.randrange(10), rng.choice(odd)
        if how == 0 and holder is not top:
            del holder[key]
        elif how == 1 and isinstance(holder, dict):
            holder[other_key if isinstance(new, dict | list) else new] = holder.pop(key)
        elif how == 2:
            holder[key] = [holder[key]] * rng.choice([1, 2])
        elif how == 3 and isinstance(other[other_key], str):
            holder[key] = other[other_key]
        elif how in (4, 5) and isinstance(holder[key], str):
            holder[key] = damaged_text(rng, holder[key]).replace("\udcff", "")
        else:
            holder[key] = copy.copy(new) if new is JSON_VALUES[-1] else copy.deepcopy(new)
    return top[0]


def damaged_file(rng, name, text, repeats=0):
    if repeats or rng.random() < 0.25 or not name.endswith((".yaml", ".json")):
        text = damaged_text(rng, text, repeats)
    elif name.endswith(".yaml"):
        text = yaml_dump(damaged_value(rng, yaml_load(text)))
    else:
        text = json.dumps(damaged_value(rng, json.loads(text), JSON_VALUES))
    return text.encode(errors="surrogateescape")
