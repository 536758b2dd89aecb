"""The YAML subset: what it reads, what it refuses, and that edits touch only their own lines."""

import copy
import json
import random
import re
from pathlib import Path

import pytest

import obk
from obk import ObkError, yaml_dump, yaml_load

SUITE = Path(__file__).parents[3] / "shared/samples/yaml-test-suite/cases.jsonl"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ("# only a comment", None),
        ("---\na: 1\n...\n", {"a": 1}),
        ("\ufeffa: 1\r\nb: |\r\n  x\r\n  y\r\n", {"a": 1, "b": "x\ny\n"}),
        (
            "[on, no, 04:00, 2026-10-16T07:57:21.006Z, 1_000]",
            ["on", "no", "04:00", "2026-10-16T07:57:21.006Z", "1_000"],
        ),
        ("[010, -3, 0x1F, 0o17, 1.5, 1e3, -.inf]", [10, -3, 31, 15, 1.5, 1000.0, float("-inf")]),
        ("[~, null, True, FALSE, '1', \"true\"]", [None, None, True, False, "1", "true"]),
        ("a:\n- -c\n- kit:x\n- Bash(git add:*)\nb:", {"a": ["-c", "kit:x", "Bash(git add:*)"], "b": None}),
        ("- - a\n  - b\n- k: v\n  l: w\n-\n", [["a", "b"], {"k": "v", "l": "w"}, None]),
        ("a: one\n  two\n\n  three # note\n", {"a": "one two\nthree"}),
        ("a: issue#4 is\u00a0open", {"a": "issue#4 is\u00a0open"}),
        ("a: 'it''s\n  here'", {"a": "it's here"}),
        ('a: "\\e\\u00e9\\ud83d\\ude00 x\\\n  y\n  z"', {"a": "\x1bé😀 xy z"}),
        ("a: |-\n  x\n\nb: |+\n  y\n\nc: |2\n   z\n", {"a": "x", "b": "y\n\n", "c": " z\n"}),
        ("a: > # note\n  one\n  two\n\n  three\n   four\n", {"a": "one two\nthree\n four\n"}),
        ("a: |\n  no final newline", {"a": "no final newline\n"}),
        ('a: {b: [1, {c: d}], "e":f, g}', {"a": {"b": [1, {"c": "d"}], "e": "f", "g": None}}),
        ("a: [\n  b, # note\n  c: d,\n]\n", {"a": ["b", {"c": "d"}]}),
        ("<<: {a: 1}", {"<<": {"a": 1}}),
    ],
)
def test_reads(text, value):
    assert repr(yaml_load(text)) == repr(value)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: &x 2", 2, "anchors"),
        ("a: 1\n&x b: 2", 2, "anchors"),
        ("a:\n  - *x", 2, "aliases"),
        ("a: [!!str 1]", 1, "tags"),
        ("%YAML 1.2\n---\na: 1", 1, "directives"),
        ("? a\n: b", 1, "explicit keys"),
        ("a: 1\n---\nb: 2", 2, "several documents"),
        ("a: 1\nb: 2\n'a': 3", 3, "given twice"),
        ("{a: 1,\n a: 2}", 2, "given twice"),
        ("a:\n\tb: 1", 2, "tab"),
        ("a:\n\u00a0\u00a0b: 1", 2, "no-break spaces"),
        ("a:\u00a0x\nb: 1", 2, "no-break spaces"),
        ("a: 'it''s''", 1, "not closed"),
        ("a: 1\nprompt: Duty: keep it green", 2, "quote"),
        ("a: 1\nharness:claude\n", 2, "space after the colon"),
        ("a:\n    b: 1\n  c: 2", 3, "indent"),
        ("a: [1, 2\nb: 3", 1, "not closed"),
        ('a: "x\nb: "y"', 1, "not closed"),
        ('a: "C:\\work"', 1, "escape"),
        ('a: "\\ud83d"', 1, "escape"),
        ("a: 1\nb: \0", 2, "control character"),
        pytest.param("a: " + "1" * 5000, 1, "too long", id="huge number"),
        pytest.param("[" * 65 + "]" * 65, 1, "64 deep", id="deep flow"),
        pytest.param("".join(" " * depth + "a:\n" for depth in range(65)), 65, "64 deep", id="deep block"),
        pytest.param("a: " + "x" * 8 * 1024 * 1024, 1, "8 MB", id="large"),
    ],
)
def test_refuses_with_file_and_line(tmp_path, text, line, cause):
    path = tmp_path / "bot.yaml"
    path.write_text(text)
    with pytest.raises(ObkError) as refusal:
        obk.read_yaml(path)
    assert str(refusal.value).startswith(f"{path}:{line}: ")
    assert cause in str(refusal.value)


def test_nesting_of_64_is_read():
    assert yaml_dump(yaml_load("[" * 64 + "]" * 64)).count("-") == 63


@pytest.mark.skipif(not SUITE.exists(), reason="the YAML test suite is not beside the repository")
def test_the_yaml_test_suite_is_read_rightly_or_refused():
    ordinary, wrong = [], []
    for case in map(json.loads, SUITE.read_text().splitlines()):
        try:
            value = yaml_load(case["yaml"])
        except ObkError:
            continue
        expected = case.get("documents")
        if case.get("invalid") or (expected is not None and [json.loads(json.dumps(value))] != (expected or [None])):
            wrong.append(case["id"])
        ordinary += [case["id"]] * case["ordinary"]
    assert wrong == []
    assert len(ordinary) == 104


PIECES = [
    *"ab 1\n\t:#-?,[]{}&*!|>'\"%@`\\\r\0\x1b\x85\u00a0\u2028\ufeffé😀~.",
    *(": ", " #", "- ", "---", "...", "null", "true", "0x1", "1e3", "word", "two words", "\n\n", "\n  "),
]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(6)))


def random_value(rng, depth=0):
    kind = rng.randrange(9 if depth < 3 else 6)
    if kind < 6:
        return (
            rng.choice([None, True, False, rng.randrange(-99, 99), rng.random() * 1e20])
            if kind < 2
            else random_text(rng)
        )
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 6 else {random_text(rng): item for item in items}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_written_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        value = random_value(rng)
        assert repr(yaml_load(yaml_dump(value))) == repr(value)


@pytest.mark.parametrize("value", [{"a": {1, 2}}, ["\udcff"], {("a",): 1}])
def test_dump_refuses_what_it_cannot_read_back(value):
    with pytest.raises(ObkError, match="cannot write"):
        yaml_dump(value)


HANDWRITTEN = """\
# c1
---
name: api   # c2
charter: | # c3
  Owns the API.

rules: [a, 'b',  c]  # c4
empty:
    # c5
nothing: []  # c6
tall: [
  x,  # c7
  {k: v, bare, open: },
  p: q,
]
sessions:
- inbox  # c8
# c9
-   name: daily
    prompt: >
      folded
      text
    args:
        - - one   # c10
          - two
        - "three
          lines"
roles: {first: {cap: 2}, second: [1, 2]}
kept: |+
  tail

# c11
"""


def edited(tmp_path, text, change):
    path = tmp_path / "bot.yaml"
    path.write_bytes(text.encode())
    with obk.editing_yaml(path, tmp_path) as data:
        change(data)
    return path.read_bytes().decode()


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        (lambda data: data.update(name="web"), "name: api   # c2", "name: web   # c2"),
        (lambda data: data.update(charter="A\nB\n"), "  Owns the API.", "  A\n  B"),
        (lambda data: data.update(empty="A\nB"), "empty:", 'empty: "A\\nB"'),
        (lambda data: data["rules"].append("d,e"), "[a, 'b',  c]", "[a, 'b',  c, \"d,e\"]"),
        (lambda data: data["rules"].remove("a"), "[a, 'b',  c]", "['b',  c]"),
        (lambda data: data["roles"]["second"].pop(), "[1, 2]", "[1]"),
        (lambda data: data["nothing"].append({"a": 1}), "nothing: []  # c6", "nothing:  # c6\n  - a: 1"),
        (lambda data: data["sessions"].remove("inbox"), "- inbox  # c8\n", "# c8\n"),
        (lambda data: data["sessions"].append({"name": "n", "b": 1}), 'lines"\n', 'lines"\n- name: n\n  b: 1\n'),
        (lambda data: data["sessions"][1].update(paused=True), 'lines"\n', 'lines"\n    paused: true\n'),
        (lambda data: data["sessions"][1].pop("prompt"), "    prompt: >\n      folded\n      text\n", ""),
        (lambda data: data["roles"]["first"].update(cap=3), "cap: 2", "cap: 3"),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["unix", "windows"])
def test_an_edit_changes_only_its_own_lines(tmp_path, change, before, after, saved):
    assert edited(tmp_path, saved(HANDWRITTEN), change) == saved(HANDWRITTEN.replace(before, after))


def test_a_new_item_goes_below_the_comments_of_the_one_before(tmp_path):
    text = "a:\n  - b: 1\n    # c: 2\n  # about the list\n"
    assert edited(tmp_path, text, lambda data: data["a"].append(3)) == text.replace("2\n", "2\n  - 3\n")


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_removed_entrys_comments_stay_clear_of_the_text_above(tmp_path, gap):
    text = f"a: |\n  Text.\nb:  # why\n  - 1\n{gap}  # - 2\nc: 3\n"
    assert edited(tmp_path, text, lambda data: data.pop("b")) == "a: |\n  Text.\n# why\n# - 2\nc: 3\n"


def test_the_comments_of_a_replaced_value_stay_under_its_key(tmp_path):
    once = edited(tmp_path, "a:\n  - 1  # why\n", lambda data: data.update(a={"b": 1}))
    assert edited(tmp_path, once, lambda data: data.update(c=2)) == "a:\n  b: 1\n  # why\nc: 2\n"


def test_mixed_line_endings_stay_as_they_were(tmp_path):
    assert edited(tmp_path, "a: 1\r\nb: 2\nc: 3\n", lambda data: data.update(c=4)) == "a: 1\r\nb: 2\nc: 4\n"


def test_no_change_leaves_the_file_alone(tmp_path):
    assert edited(tmp_path, "a:   1", lambda data: None) == "a:   1"


def test_an_edit_that_would_not_read_back_is_not_written(tmp_path):
    with pytest.raises(ObkError, match="nothing was written"):
        edited(tmp_path, "---\n...\n", lambda data: data.update(a=1))
    assert (tmp_path / "bot.yaml").read_text() == "---\n...\n"


def collections_in(value):
    if isinstance(value, dict | list):
        yield value
        for part in value.values() if isinstance(value, dict) else value:
            yield from collections_in(part)


def change_at_random(rng, data):
    target = rng.choice(list(collections_in(data)))
    places = list(target) if isinstance(target, dict) else range(len(target))
    action = rng.choice(["add", "set", "delete"]) if places else "add"
    if action == "delete":
        del target[rng.choice(places)]
    elif action == "set":
        target[rng.choice(places)] = random_value(rng, 1)
    elif isinstance(target, dict):
        target[random_text(rng)] = random_value(rng, 1)
    else:
        target.insert(rng.randrange(len(target) + 1), random_value(rng, 1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow("1", "2", "3")
def test_random_edits_read_back_and_keep_comments(seed):
    rng = random.Random(seed)
    for _ in range(150):
        text = HANDWRITTEN
        for _ in range(4):
            reader = obk.YamlReader(text, "bot.yaml")
            root = reader.document()
            data = root.value()
            for _ in range(rng.randrange(1, 4)):
                change_at_random(rng, data)
            text = obk.yaml_edit(reader, root, copy.deepcopy(data))
            assert yaml_load(text) == data
        comments = set(re.findall(r"# c(\d+)", text))
        assert len(comments) == 11, text


@pytest.mark.parametrize("seed", range(2))
def test_damaged_text_gives_a_value_or_a_refusal(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(1500):
        at = rng.randrange(len(HANDWRITTEN))
        try:
            yaml_load(HANDWRITTEN[:at] + random_text(rng) + HANDWRITTEN[at + rng.choice([0, 1, 9, 999]) :])
            outcomes.add("read")
        except ObkError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
