#!/usr/bin/env python3
"""obk, Orca Bot Kit: a small fleet of long-lived role bots on one computer.

A bot is a folder with a charter and rules. Each of its sessions is a harness (Claude Code, Codex or Pi) in a tab of a
host (Orca or tmux). `obk up` opens what is missing, and the harnesses' hooks tell obk which conversation each tab holds.

Invariants:
  - A session comes back with its own conversation, or obk says that it cannot. It never guesses.
  - What the user wrote is never overwritten, and what obk did not make it does not remove.
  - What the user commits holds no path of this computer. Everything local is in the fleet's `.obk` or ignored by git.
  - No process of obk's stays running.

Sections, each using only those above it:
  errors, files, processes, locks, YAML reading, YAML writing, command registry, configuration, state, kit, harnesses,
  conversations, hosts, rules, observing, lifecycle, hooks, fleet commands, main
"""

from __future__ import annotations

import sys

if sys.version_info < (3, 11):  # noqa: UP036 - so the whole file keeps to syntax that Apple's 3.9 can parse
    sys.exit(
        f"obk: needs Python 3.11 or newer, and {sys.executable} is {sys.version.split()[0]}; run it with a newer one"
    )

# Every hook pays for these imports. Heavier modules are imported where they are used.
import json
import os
import re
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    import argparse
    import subprocess

__version__ = "0.1.0"
__all__ = ["ObkError", "__version__", "main", "yaml_dump", "yaml_load"]

Data = dict[str, Any]


# ==== errors ==========================================================================================================


class ObkError(Exception):
    """A refusal or a failure. The message says what failed, where, and what to do; `code` is for programs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


# What one bot or session may run into without stopping the others.
TROUBLES = (ObkError, OSError)


def explain(error: Exception) -> ObkError:
    """Word an error of the system's for the user."""
    import errno

    if isinstance(error, ObkError):
        return error
    if isinstance(error, sqlite3.Error):
        return ObkError(
            "state",
            f"cannot use .obk/state.db ({error}); check the disk and the folder's permissions. If the file is damaged,"
            " move it away and run `obk up`: the books name the conversations",
        )
    if not isinstance(error, OSError):
        return ObkError("internal", f"unexpected {error!r}; this is a fault in obk {__version__}, please report it")
    mends = {
        errno.ELOOP: "a symbolic link there leads back to itself; remove it or point it at a real file",
        errno.ENOENT: "create it, or correct the path",
        errno.ENOSPC: "free some space and try again",
    }
    mend = mends.get(error.errno or 0, "check the path and its permissions, then try again")
    return ObkError("file", f"{error.filename2 or error.filename or 'a file'}: {error.strerror or error}; {mend}")


def printable(text: str) -> str:
    """Strip what would command a terminal instead of showing on it."""
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


# ==== files ===========================================================================================================

MAX_FILE_BYTES = 8 * 1024 * 1024
BOM = "\ufeff"


def real_path(path: str | Path) -> Path:
    # Path.resolve raises RuntimeError on a symlink loop before Python 3.13.
    return Path(os.path.realpath(path))


def read_raw(path: Path) -> str:
    """A text file exactly as it was saved."""
    facts = path.stat()
    if not stat.S_ISREG(facts.st_mode):
        raise ObkError("file", f"{path}: this is not a plain file; put a text file in its place")
    if facts.st_size > MAX_FILE_BYTES:
        raise ObkError("file", f"{path}:1: the file is over 8 MB; make it smaller")
    content = path.read_bytes()
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ObkError("file", f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def unix_text(raw: str) -> str:
    return raw.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return unix_text(read_raw(path))


def read_optional(path: Path) -> str:
    """Like `read_text`, where a missing file is an empty one."""
    return read_text(path) if os.path.lexists(path) else ""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes `path`'s place in one step, if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{os.urandom(6).hex()}.obk-part")
    try:
        yield part
        os.replace(part, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            part.unlink()


def write_file(path: Path, content: bytes, mode: int | None = None) -> bool:
    """Replace a file atomically, unless it already has this content. Returns whether it changed."""
    with suppress(FileNotFoundError):
        present = stat.S_IMODE(path.stat().st_mode)
        if path.read_bytes() == content and mode in (None, present):
            return False
        mode = mode or present
    with replacing(path) as part, part.open("xb") as file:
        if mode:
            part.chmod(mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return True


def inside(path: Path, folder: Path) -> Path:
    """Where a write to `path` would land. Bots can plant links in their folders, so it must be within `folder`."""
    target = real_path(path)
    if not target.is_relative_to(folder):
        raise ObkError(
            "file", f"{path}: a link leads out of {folder}, and obk will not write through it; remove the link"
        )
    return target


def save_text(path: Path, text: str, folder: Path) -> bool:
    """Write one of the user's files, keeping its BOM and line endings. Returns whether it changed."""
    raw = read_raw(path) if os.path.lexists(path) else ""
    if unix_text(raw) == text:
        return False
    if "\r" in raw:
        ending = "\r\n" if 2 * raw.count("\r\n") > raw.count("\n") else "\n"
        saved: dict[str, list[str]] = {}
        for line in reversed(re.findall(r"[^\r\n]*(?:\r\n?|\n)", raw.removeprefix(BOM))):
            saved.setdefault(line.rstrip("\r\n"), []).append(line)
        *lines, last = text.split("\n")
        text = "".join(saved[line].pop() if saved.get(line) else line + ending for line in lines) + last
    return write_file(inside(path, folder), ((BOM if raw.startswith(BOM) else "") + text).encode())


def read_json(path: Path) -> Data:
    """One of the user's JSON settings files; a missing or empty one has no settings."""
    text = read_optional(path)
    try:
        value = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise ObkError("config", f"{path}: not valid JSON ({error}); correct it, or delete it to start anew") from None
    if not isinstance(value, dict):
        raise ObkError("config", f"{path}: it must hold one JSON object; correct it, or delete it to start anew")
    return value


def json_object(text: str | bytes) -> Data:
    """What another program wrote, or nothing if that is no JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def dig(value: Any, *keys: str) -> Any:
    """Follow keys through another program's JSON; None where it has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def checksum(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()[:16]


def timestamp() -> str:
    now = time.time()
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"


# ==== processes =======================================================================================================

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "nu", "pwsh", "tcsh", "xonsh", "zsh"})
# Either of these sends Orca's calls to another machine.
NEVER_INHERITED = ("ORCA_ENVIRONMENT", "ORCA_PAIRING_CODE")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return " ".join((self.err or self.out).split())[:300] or f"exit status {self.status}"


def run_program(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    limit: float = 30,
) -> Ran:
    """Run a program to its end. Past the time limit or the output cap, its whole process group is killed."""
    import signal
    import subprocess

    variables = {name: value for name, value in (env or os.environ).items() if name not in NEVER_INHERITED}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, cwd=cwd, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    ) as child:
        try:
            out, err = _exchange(child, stdin.encode(), limit)
            return Ran(child.wait(limit), out.decode(errors="replace"), err.decode(errors="replace"))
        except subprocess.TimeoutExpired:
            raise ObkError(
                "timeout", f"{argv[0]} gave no answer in {limit:g} s; check that it works, then try again"
            ) from None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def _exchange(child: subprocess.Popen[bytes], stdin: bytes, limit: float) -> list[bytearray]:
    """`Popen.communicate`, with a cap on the output."""
    import select
    import subprocess

    assert child.stdin and child.stdout and child.stderr
    outputs = {child.stdout: bytearray(), child.stderr: bytearray()}
    reading, writing, deadline = list(outputs), [child.stdin], time.monotonic() + limit
    while reading:
        if (left := deadline - time.monotonic()) <= 0:
            raise subprocess.TimeoutExpired(child.args, limit)
        readable, writable, _ = select.select(reading, writing, [], left)
        for stream in writable:
            try:
                stdin = stdin[os.write(stream.fileno(), stdin[: select.PIPE_BUF]) :]
            except BrokenPipeError:
                stdin = b""
            if not stdin:
                writing.pop().close()
        for stream in readable:
            outputs[stream] += (chunk := os.read(stream.fileno(), 1 << 16))
            if not chunk:
                reading.remove(stream)
            if len(outputs[stream]) > MAX_OUTPUT_BYTES:
                raise ObkError("program", f"{child.args!r} printed over 16 MB and was stopped; check that it works")
    return list(outputs.values())


def find_program(name: str) -> str | None:
    # Not shutil.which: a relative PATH entry would find a program that a bot wrote in its own folder.
    paths = (os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def wait_until(done: Callable[[], object], limit: float) -> bool:
    deadline = time.monotonic() + limit
    while not done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    foreground: int  # the group in front on its terminal; not positive without one
    born: str  # tells it from a later process with the same pid
    argv: list[str]

    @property
    def name(self) -> str:
        return os.path.basename(self.argv[0]).lstrip("-") if self.argv else ""


class Processes:
    """A look at the living processes, from /proc or else from `ps`. Take a new one to see changes."""

    def __init__(self) -> None:
        self._proc = sys.platform == "linux"
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if self._proc else ""
        self._all: dict[int, Process] | None = None

    def get(self, pid: int) -> Process | None:
        return self._from_proc(pid) if self._proc else self.all().get(pid)

    def alive(self, pid: int | None, born: str | None) -> Process | None:
        process = self.get(pid) if pid else None
        return process if process and process.born == born else None

    def all(self) -> dict[int, Process]:
        if self._all is None:
            pids = (int(name) for name in os.listdir("/proc") if name.isdigit()) if self._proc else None
            found = map(self._from_proc, pids) if pids else self._from_ps()
            self._all = {process.pid: process for process in found if process}
        return self._all

    def _from_proc(self, pid: int) -> Process | None:
        try:
            with open(f"/proc/{pid}/stat", "rb") as facts, open(f"/proc/{pid}/cmdline", "rb") as command:
                fields, argv = facts.read().rpartition(b")")[2].split(), os.fsdecode(command.read())
        except OSError:
            return None
        if not fields or fields[0] in (b"Z", b"X"):
            return None
        born = f"{self._boot}:{int(fields[19])}"
        return Process(pid, int(fields[1]), int(fields[2]), int(fields[5]), born, argv.rstrip("\0").split("\0"))

    def _from_ps(self) -> Iterator[Process]:
        columns = "pid=,ppid=,pgid=,tpgid=,stat=,lstart=,command="
        ran = run_program(["/bin/ps", "-A", "-ww", "-o", columns], env={"LC_ALL": "C", "TZ": "UTC"})
        if ran.status:
            raise ObkError("program", f"cannot list processes ({ran.complaint}); run obk outside any sandbox")
        for row in map(str.split, ran.out.split("\n")):
            if len(row) > 10 and not row[4].startswith("Z"):
                yield Process(int(row[0]), int(row[1]), int(row[2]), int(row[3]), " ".join(row[5:10]), row[10:])


# ==== locks ===========================================================================================================


@contextmanager
def locked(path: Path, wait: float = 10) -> Iterator[None]:
    """Hold a lock: a write transaction on an empty SQLite file, which the system releases if its holder dies.

    Nothing else may open the file meanwhile, since closing any descriptor drops all of a process's POSIX locks on it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # SQLite falls back to read-only when it cannot write, and a read-only connection "gets" every lock.
    os.close(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600))
    with closing(sqlite3.connect(path, timeout=wait, isolation_level=None)) as connection:
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise ObkError("file", f"{path}: cannot lock it ({error}); delete it and try again") from None
            raise ObkError(
                "timeout", f"another obk has held {path} for {wait:g} s; try again when it is done"
            ) from None
        yield


# ==== YAML reading ====================================================================================================
#
# The part of YAML 1.2 that people write by hand. Whatever is outside it is refused, never read as something else.
# Nodes remember where they stand in the text, so that an edit can leave every other line alone.

YAML_MAX_DEPTH = 64
YAML_INDICATORS = ",[]{}#&*!|>'\"%@`"
# One line of an unquoted scalar, outside and inside brackets.
YAML_PLAIN = r"(?:[ \t]*+(?:[^ \t\n:#]|:(?=[^ \t\n]))[^ \t\n:]*+)++"
YAML_PLAIN_IN_FLOW = r"(?:[ \t]*+(?:[^ \t\n:#,\[\]{}]|:(?=[^ \t\n,\[\]{}]))[^ \t\n:,\[\]{}]*+)++"
YAML_QUOTED = {"'": r"'(?:[^']++|'')*+'", '"': r'(?s)"(?:[^"\\]++|\\.)*+"'}
YAML_ESCAPES = dict(zip('0abt\tnvfre "/\\N_LP', '\0\a\b\t\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029', strict=True))
YAML_WORDS = {
    **dict.fromkeys(("~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan")),
    **{f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")},
}
YAML_UNSUPPORTED = {
    "&": "anchors are not supported; write the value out, or quote text that starts with &",
    "*": "aliases are not supported; write the value out, or quote text that starts with *",
    "!": "tags are not supported; remove the tag, or quote text that starts with !",
    "%": "directives are not supported; remove the line, or quote text that starts with %",
    "?": "explicit keys are not supported; write `key: value`, or quote text that starts with ?",
    "-": "a list cannot start here; put each `- item` on a line of its own, or quote the text",
}


class YamlEntry(NamedTuple):
    """An item of a list or a pair of a mapping."""

    start: int
    head: int  # just past its `-` or `:`
    key: Any
    node: YamlNode
    comma: int | None = None


class YamlNode(NamedTuple):
    start: int
    end: int
    scalar: Any = None
    kind: type | None = None  # list or dict
    entries: Sequence[YamlEntry] = ()
    flow: bool = False

    def value(self) -> Any:
        if self.kind is list:
            return [entry.node.value() for entry in self.entries]
        if self.kind is dict:
            return {entry.key: entry.node.value() for entry in self.entries}
        return self.scalar


def yaml_load(text: str) -> Any:
    """Read one YAML document. Raises ObkError, with the line, for invalid YAML and for what the subset leaves out."""
    return YamlReader(text, "<text>").document().value()


def read_yaml(path: Path) -> Data:
    """One of the fleet's files, which are all mappings; a missing or empty one has no keys."""
    return _yaml_mapping(YamlReader(read_optional(path), str(path)).document(), path)


def _yaml_mapping(root: YamlNode, path: Path) -> Data:
    if root.kind is not dict and root.value() is not None:
        raise ObkError("config", f"{path}: it must hold `key: value` lines; correct it")
    return root.value() or {}


def _plain_value(text: str) -> Any:
    """What an unquoted scalar means in the core schema."""
    if text in YAML_WORDS:
        return YAML_WORDS[text]
    if text[0] not in "+-.0123456789" or text.strip("+-.0123456789abcdefABCDEFox"):
        return text
    if re.fullmatch(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+", text):
        return int(text, 0 if text.startswith(("0o", "0x")) else 10)
    return float(text) if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]++(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text) else text


def _fold_space(space: str) -> str:
    """In a scalar that spans lines, one line break reads as a space and each further one as a newline."""
    breaks = space.count("\n")
    return "\n" * (breaks - 1) or " " if breaks else space


def _unescape(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] != "\\":
        return _fold_space(found)
    if found[1] == "\n":
        return "\n" * (found.count("\n") - 1)
    return YAML_ESCAPES[found[1]] if len(found) == 2 else chr(int(found[2:], 16))


def _fold_lines(lines: list[str]) -> str:
    """The `>` style: breaks fold between lines of text, but not around an indented line."""
    parts, previous, blanks = [], "", 0
    for line in lines:
        if not line:
            blanks += 1
            continue
        folds = previous and previous[0] not in " \t" and line[0] not in " \t"
        parts += [("\n" * blanks or " ") if folds else "\n" * (blanks + bool(previous)), line]
        previous, blanks = line, 0
    return "".join(parts)


class YamlReader:
    """A recursive descent over the text. `parent` is always the indent that a node's lines must exceed."""

    def __init__(self, text: str, name: str) -> None:
        text = unix_text(text)
        self.text = text if text.endswith("\n") or not text else text + "\n"
        self.name, self.at, self.depth = name, 0, 0
        self.comments: dict[int, str] = {}

    def document(self) -> YamlNode:
        if len(self.text) > MAX_FILE_BYTES + 1:
            self.refuse("the text is over 8 MB; make it smaller")
        if control := re.search(r"[\x00-\x08\x0b-\x1f]", self.text):
            self.refuse("a control character; remove it, and save the file as UTF-8", control.start())
        self.skip()
        opened = self.at_marker("---")
        self.at = self.at + 3 if opened else 0
        root = self.block_node(-1)
        self.skip()
        closed = self.at_marker("...")
        if closed:
            self.at += 3
            self.end_line()
            self.skip()
        if self.peek() and (closed or self.at_marker("---")):
            self.refuse("several documents are not supported; keep one")
        if self.peek():
            self.refuse("this line does not fit those above it; check its indent")
        return root

    def refuse(self, why: str, at: int | None = None) -> NoReturn:
        line = self.text.count("\n", 0, min(self.at if at is None else at, len(self.text) - 1)) + 1
        raise ObkError("yaml", f"{self.name}:{line}: {why}")

    def peek(self, ahead: int = 0) -> str:
        return self.text[self.at + ahead : self.at + ahead + 1]

    def match(self, pattern: str) -> str:
        """What the pattern matches here, without moving."""
        found = re.compile(pattern).match(self.text, self.at)
        return found[0] if found else ""

    def lead(self) -> str:
        """This line, up to here."""
        return self.text[self.text.rfind("\n", 0, self.at) + 1 : self.at]

    def at_marker(self, *markers: str) -> bool:
        return self.text.startswith(markers, self.at) and self.peek(3) in " \t\n" and not self.lead()

    def at_dash(self) -> bool:
        return self.peek() == "-" and self.peek(1) in " \t\n"

    def indent(self) -> int:
        """Of the line whose first word is here; -1 where the document ends."""
        if not self.peek() or self.at_marker("---", "..."):
            return -1
        lead = self.lead()
        return len(lead) - len(lead.lstrip(" "))

    def skip(self, space: str = r"[ \t\n]*") -> bool:
        """Pass blank space and comments. Returns whether a new line began."""
        start = self.at
        while True:
            self.at += len(gap := self.match(space))
            if self.peek() != "#" or (self.at and self.text[self.at - 1] not in " \t\n"):
                return start == 0 or self.text.find("\n", start, self.at) >= 0
            end = self.text.index("\n", self.at)
            self.comments[self.at] = gap.rpartition("\n")[2] + self.text[self.at : end]
            self.at = end

    def end_line(self) -> None:
        self.skip(r"[ \t]*")
        if self.peek() == ":":
            self.refuse("a second `:`; check the indent, or quote text that holds a colon and a space")
        if self.peek() != "\n":
            self.refuse("unexpected text after a value; put the whole value in quotes")

    def block_node(self, parent: int, after: str = "") -> YamlNode:
        """The node that follows a `-`, a `:` or the document's start."""
        start = self.at
        new_line = self.skip()
        # A list may stand at the indent of its own key.
        if new_line and self.indent() + (after == ":" and self.at_dash()) <= parent:
            if "\t" in self.lead():
                self.refuse("a tab in the indent; use spaces")
            self.at = start
            return YamlNode(start, start)
        if (new_line or after == "-") and (self.at_dash() or self.at_key()):
            return self.collection(list if self.at_dash() else dict, self.block_entries(after == ":", parent))
        if self.peek() in "|>":
            return self.block_scalar(parent)
        node = self.flow_node(parent, in_flow=False)
        self.end_line()
        return node

    def at_key(self) -> bool:
        word = self.match(YAML_QUOTED.get(self.peek(), YAML_PLAIN))
        if not word or "\n" in word or self.peek() in "[{|>":
            return False
        return bool(re.compile(r"[ \t]*:[ \t\n]").match(self.text, self.at + len(word)))

    def collection(self, kind: type, found: Iterator[YamlEntry], flow: bool = False) -> YamlNode:
        start = self.at
        self.depth += 1
        if self.depth > YAML_MAX_DEPTH:
            self.refuse(f"nested more than {YAML_MAX_DEPTH} deep; flatten it")
        entries, keys = [], set()
        for entry in found:
            if kind is dict and entry.key in keys:
                self.refuse(f"the key {entry.key!r} is given twice; keep one", entry.start)
            keys.add(entry.key)
            entries.append(entry)
        self.depth -= 1
        return YamlNode(start, self.at if flow else entries[-1].node.end, None, kind, entries, flow)

    def block_entries(self, under_key: bool, parent: int) -> Iterator[YamlEntry]:
        column, dashes = len(self.lead()), self.at_dash()
        while True:
            if "\t" in self.lead():
                self.refuse("a tab in the indent; use spaces")
            if not (self.at_dash() if dashes else self.at_key()):
                expected = "`- item`" if dashes else "`key: value`, with a space after the colon,"
                self.refuse(
                    YAML_UNSUPPORTED.get(self.peek().strip("-"), f"expected {expected} here; check the indent too")
                )
            start = self.at
            key = None if dashes else self.flow_node(column, in_flow=False).scalar
            head = self.at = self.text.index("-" if dashes else ":", self.at) + 1
            yield YamlEntry(start, head, key, self.block_node(column, "-" if dashes else ":"))
            end = self.at
            self.skip()
            if self.indent() > column:
                self.refuse("this line does not line up with those above it; check its indent")
            if self.indent() < column or (under_key and column == parent and not self.at_dash()):
                self.at = end
                return

    def flow_node(self, parent: int, in_flow: bool) -> YamlNode:
        first = self.peek()
        if first in "[{":
            return self.collection(list if first == "[" else dict, self.flow_entries(parent), flow=True)
        if first in "'\"":
            return self.quoted(parent)
        if first in YAML_INDICATORS or (first in "-?:" and self.peek(1) in (" \t\n,[]{}" if in_flow else " \t\n")):
            self.refuse(YAML_UNSUPPORTED.get(first, f"a value cannot start with {first}; put it in quotes"))
        return self.plain(parent, YAML_PLAIN_IN_FLOW if in_flow else YAML_PLAIN)

    def flow_entries(self, parent: int) -> Iterator[YamlEntry]:
        opened, closer = self.at, "]" if self.peek() == "[" else "}"
        self.at += 1
        while self.skip_in_flow(parent, opened) != closer:
            entry = self.flow_entry(parent, opened, in_list=closer == "]")
            if self.skip_in_flow(parent, opened) == ",":
                entry = entry._replace(comma=self.at)
                self.at += 1
            elif self.peek() != closer:
                self.refuse(f"expected `,` or `{closer}` here; quote text that holds brackets or commas")
            yield entry
        self.at += 1

    def skip_in_flow(self, parent: int, opened: int) -> str:
        # People put the closing bracket under its key, and other readers let them.
        if self.skip() and (self.indent() < 0 or self.indent() + (self.peek() in "]}") <= parent):
            self.refuse("this bracket is not closed; close it, and indent the lines inside it", opened)
        return self.peek()

    def flow_entry(self, parent: int, opened: int, in_list: bool) -> YamlEntry:
        first = self.flow_node(parent, in_flow=True)
        paired = self.skip_in_flow(parent, opened) == ":"
        if in_list and not paired:
            return YamlEntry(first.start, first.start, None, first)
        if first.kind or (in_list and "\n" in self.text[first.start : self.at]):
            self.refuse("a key must be a word or a quoted text on one line; correct it", first.start)
        self.at += paired
        head = self.at if paired else first.end
        empty = not paired or self.skip_in_flow(parent, opened) in ",]}"
        node = YamlNode(head, head) if empty else self.flow_node(parent, in_flow=True)
        pair = YamlEntry(first.start, head, first.scalar, node)
        if not in_list:
            return pair
        return YamlEntry(first.start, first.start, None, YamlNode(first.start, node.end, None, dict, [pair], True))

    def plain(self, parent: int, pattern: str) -> YamlNode:
        start, parts, line = self.at, [], self.match(pattern)
        while line:
            parts.append(line)
            end = self.at = self.at + len(line)
            self.at += len(gap := self.match(r"[ \t\n]*"))
            line = self.match(pattern) if "\n" in gap and self.indent() > parent else ""
            parts.append(_fold_space(gap) if line else "")
        self.at = end
        try:
            return YamlNode(start, end, _plain_value("".join(parts)))
        except ValueError:
            self.refuse("this number is too long; put it in quotes", start)

    def quoted(self, parent: int) -> YamlNode:
        start, quote = self.at, self.peek()
        source = self.match(YAML_QUOTED[quote])
        for gap in re.finditer(r"\n[ \t\n]*", source):
            self.at = start + gap.end()
            if self.indent() <= parent:
                source = ""
        if not source:
            self.refuse(f"this {quote} is not closed; close it, and indent the lines inside it", start)
        self.at = start + len(source)
        if quote == "'":
            text = re.sub(r"[ \t\n]+", lambda space: _fold_space(space[0]), source[1:-1]).replace("''", "'")
            return YamlNode(start, self.at, text)
        escapes = r"[ \t\n]+|\\(?:\n[ \t\n]*|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
        try:
            text = re.sub(escapes, _unescape, source[1:-1])
            # JSON writes characters past U+FFFF as two escapes, which a trip through UTF-16 joins.
            return YamlNode(start, self.at, text.encode("utf-16", "surrogatepass").decode("utf-16"))
        except (KeyError, ValueError, OverflowError):
            self.refuse("an unknown escape; write a backslash as \\\\, or use single quotes", start)

    def block_scalar(self, parent: int) -> YamlNode:
        start, header = self.at, self.match(r"[|>](?:[1-9][+-]?|[+-][1-9]?)?")
        self.at += len(header)
        self.end_line()
        end = self.at
        digit = header.strip("|>+-")
        indent = max(parent, 0) + int(digit) if digit else self.detect_indent(parent)
        lines, filled = [], 0
        self.at += 1
        while self.peek() and not self.at_marker("---", "..."):
            line = self.text[self.at : self.text.index("\n", self.at)]
            if line[:indent].strip(" "):
                if line.lstrip(" ").startswith("\t"):
                    self.refuse("a tab in the indent; use spaces")
                break
            lines.append(line[indent:])
            self.at += len(line) + 1
            filled = len(lines) if lines[-1] else filled
            end = self.at - 1 if lines[-1] or "+" in header else end
        self.at = end
        text = "\n".join(lines[:filled]) if header[0] == "|" else _fold_lines(lines[:filled])
        breaks = 0 if "-" in header else bool(filled) + (len(lines) - filled if "+" in header else 0)
        return YamlNode(start, end, text + "\n" * breaks)

    def detect_indent(self, parent: int) -> int:
        space = self.match(r"[ \n]*")
        *blanks, first = map(len, space.split("\n"))
        if first <= parent or not self.peek(len(space)):
            return max(*blanks, parent + 1)
        if max(blanks) > first:
            self.refuse("a blank line is indented more than the text below it; remove its spaces", self.at + 1)
        return first


# ==== YAML writing ====================================================================================================

YAML_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]"


def yaml_dump(value: Any) -> str:
    """Write None, booleans, numbers, strings, and lists and dicts of them, as YAML that `yaml_load` reads back."""
    _check_writable(value, 0)
    if value and isinstance(value, dict | list):
        return "".join(line + "\n" for line in _block_lines(value, literal=True))
    return _flow_text(value, in_flow=False) + "\n"


def _check_writable(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth >= YAML_MAX_DEPTH:
            raise ObkError("yaml", f"cannot write a value nested more than {YAML_MAX_DEPTH} deep; flatten it")
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_writable(part, depth + 1)
    elif not isinstance(value, str | int | float | None):
        raise ObkError("yaml", f"cannot write a {type(value).__name__} as YAML; use text, numbers, lists and dicts")
    elif isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise ObkError("yaml", f"cannot write {value[:40]!r}: it is not UTF-8 text; convert it first")


def _flow_text(value: Any, in_flow: bool) -> str:
    """A value on one line."""
    if isinstance(value, list):
        return "[" + ", ".join(_flow_text(item, True) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow_text(key, True)}: {_flow_text(value[key], True)}" for key in value) + "}"
    if isinstance(value, float):
        return {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}.get(repr(value), repr(value))
    if not isinstance(value, str):
        return json.dumps(value)
    if value.isprintable() and _reads_back_unquoted(value, in_flow):
        return value
    return re.sub(YAML_UNPRINTABLE, lambda odd: f"\\u{ord(odd[0]):04x}", json.dumps(value, ensure_ascii=False))


def _reads_back_unquoted(text: str, in_flow: bool) -> bool:
    if not text or text[0] in YAML_INDICATORS + " ?:" or text[:2] in ("-", "- ") or text.startswith(("---", "...")):
        return False
    with suppress(ValueError):
        return bool(re.fullmatch(YAML_PLAIN_IN_FLOW if in_flow else YAML_PLAIN, text)) and _plain_value(text) is text
    return False


def _block_lines(collection: Data | list[Any], literal: bool) -> Iterator[str]:
    heads = [_flow_text(key, False) + ":" for key in collection] if isinstance(collection, dict) else None
    for index, value in enumerate(collection.values() if isinstance(collection, dict) else collection):
        first, *rest = _value_lines(value, literal, in_list=not heads)
        yield (heads[index] if heads else "-") + first
        yield from rest


def _value_lines(value: Any, literal: bool, in_list: bool) -> list[str]:
    """What follows a `-` or `key:` on its line, then the lines below it. `literal` allows the `|` style."""
    if value and isinstance(value, dict | list):
        below = list(_block_lines(value, literal))
        first = " " + below.pop(0) if in_list else ""
    elif literal and isinstance(value, str) and _suits_literal(value):
        first, below = " |" if value.endswith("\n") else " |-", value.removesuffix("\n").split("\n")
    else:
        first, below = " " + _flow_text(value, False), []
    return [first, *_indented(below, 2)]


def _suits_literal(text: str) -> bool:
    body = text.removesuffix("\n")
    return "\n" in text and body != "" and body == body.strip() and not re.search(YAML_UNPRINTABLE, text)


def _indented(lines: Iterable[str], columns: int) -> list[str]:
    return [line and " " * columns + line for line in lines]


def _same_value(one: Any, other: Any) -> bool:
    """Equality that tells 1 from true, and finds .nan equal to itself."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_value(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_value, one, other))
    return repr(one) == repr(other)


@contextmanager
def editing_yaml(path: Path, folder: Path, header: str = "") -> Iterator[Data]:
    """Give a file's data to change in place, then write just the difference. The caller holds the file's lock."""
    reader = YamlReader(read_optional(path) or header, str(path))
    root = reader.document()
    data = _yaml_mapping(root, path)
    yield data
    if not _same_value(root.value() or {}, data):
        save_text(path, yaml_edit(reader, root, data), folder)


def yaml_edit(reader: YamlReader, root: YamlNode, wanted: Data) -> str:
    """The document's text, changed as little as it takes to read as `wanted`."""
    _check_writable(wanted, 0)
    # A `|` scalar would swallow an indented comment below it; quotes cannot.
    for literal in (True, False):
        text = YamlEditor(reader, literal).rewrite(root, wanted)
        with suppress(ObkError):
            if _same_value(yaml_load(text), wanted):
                return text
    raise ObkError("yaml", f"{reader.name}: cannot make this change safely, so nothing was written; make it by hand")


def _item_labels(items: list[Any]) -> list[str]:
    """A mapping in a list is known by its first pair, such as `name: daily`, whatever else changes in it."""
    return [repr(list(item.items())[:1] if isinstance(item, dict) else item) for item in items]


class YamlEditor:
    """Compares a document with the value wanted, and collects the replacements that turn one into the other."""

    def __init__(self, reader: YamlReader, literal: bool) -> None:
        self.text, self.comments, self.literal = reader.text, reader.comments, literal
        self.edits: list[tuple[int, int, str]] = []

    def rewrite(self, root: YamlNode, wanted: Data) -> str:
        if root.start == root.end:
            return self.text + yaml_dump(wanted)
        if not self.change_entries(root, wanted):
            below = "\n" if self.text[self.line_start(root.start) : root.start] else ""
            self.edits.append((root.start, root.end, below + yaml_dump(wanted).removesuffix("\n")))
        parts, done = [], 0
        for start, end, text in sorted(self.edits, key=lambda edit: edit[:2]):
            parts += [self.text[done:start], text]
            done = max(done, end)
        return "".join(parts) + self.text[done:]

    def line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def line_end(self, at: int) -> int:
        return self.text.index("\n", at)

    def change_entries(self, node: YamlNode, wanted: Any) -> bool:
        """Edit a collection entry by entry. False if it has to be replaced whole."""
        braceless_pair = node.flow and self.text[node.start] not in "[{"
        if not (node.entries and wanted and node.kind and isinstance(wanted, node.kind)) or braceless_pair:
            return False
        kept, added = self.match_keys(node, wanted) if isinstance(wanted, dict) else self.match_items(node, wanted)
        for index, value in kept.items():
            entry = node.entries[index]
            if not _same_value(entry.node.value(), value) and not self.change_entries(entry.node, value):
                (self.replace_in_flow if node.flow else self.replace_in_block)(entry, value, node.kind is list)
        (self.reshape_flow if node.flow else self.reshape_block)(node.entries, kept, added)
        return True

    def match_keys(self, node: YamlNode, wanted: Data) -> tuple[dict[int, Any], dict[int, Any]]:
        """By position: the values wanted for the entries that stay, and what to add before each entry or at the end."""
        kept = {index: wanted[entry.key] for index, entry in enumerate(node.entries) if entry.key in wanted}
        present = {entry.key for entry in node.entries}
        new = {key: value for key, value in wanted.items() if key not in present}
        return kept, {len(node.entries): new} if new else {}

    def match_items(self, node: YamlNode, wanted: Any) -> tuple[dict[int, Any], dict[int, Any]]:
        present = node.value()
        if len(present) <= len(wanted) and _same_value(present, wanted[: len(present)]):
            return {**dict(enumerate(present))}, {len(present): wanted[len(present) :]} if wanted[
                len(present) :
            ] else {}
        import difflib  # the usual change, an append, is spared this import

        kept, added = {}, {}
        matcher = difflib.SequenceMatcher(None, _item_labels(present), _item_labels(wanted), autojunk=False)
        for _, start, end, new_start, new_end in matcher.get_opcodes():
            values = wanted[new_start:new_end]
            kept.update(zip(range(start, end), values, strict=False))
            if values[end - start :]:
                added[end] = values[end - start :]
        return kept, added

    def replace_in_flow(self, entry: YamlEntry, value: Any, in_list: bool) -> None:
        node = entry.node
        missing = node.start == node.end
        colon = "" if not missing else " " if self.text[entry.head - 1] == ":" else ": "
        self.edits.append((node.start, node.end, colon + _flow_text(value, True)))

    def replace_in_block(self, entry: YamlEntry, value: Any, in_list: bool) -> None:
        column, end = entry.start - self.line_start(entry.start), self.line_end(entry.node.end)
        first, *below = _value_lines(value, self.literal, in_list)
        for at, comment in self.comments.items():
            if entry.head <= at < self.line_end(entry.head):
                first += comment
            elif entry.head <= at < end:
                below.append(comment.lstrip())
        self.edits.append((entry.head, end, "\n".join([first, *_indented(below, column)])))

    def reshape_block(self, entries: Sequence[YamlEntry], kept: dict[int, Any], added: dict[int, Any]) -> None:
        first = entries[0].start
        column = first - self.line_start(first)
        for index, values in added.items():
            lines = "".join(line + "\n" for line in _indented(_block_lines(values, self.literal), column))
            at = self.line_end(entries[index - 1].node.end) + 1 if index else first
            self.edits.append((at, at, lines if index else lines[column:] + " " * column))
        for entry in (entry for index, entry in enumerate(entries) if index not in kept):
            start, end = self.line_start(entry.start), self.line_end(entry.node.end)
            shares_line = self.text[start : entry.start].strip()
            self.edits.append((entry.start - 1, end, "") if shares_line else (start, end + 1, ""))

    def reshape_flow(self, entries: Sequence[YamlEntry], kept: dict[int, Any], added: dict[int, Any]) -> None:
        last = len(entries) - 1
        for index, values in added.items():
            text = _flow_text(values, True)[1:-1]
            if index <= last:
                self.edits.append((entries[index].start, entries[index].start, text + ", "))
            else:
                self.edits.append((entries[last].node.end, entries[last].node.end, ", " * (last in kept) + text))
        for index, entry in enumerate(entries):
            if index not in kept:
                self.edits.append((entry.start, entry.node.end, ""))
            ends_up_last = index == max(kept, default=-1) and index < last and last + 1 not in added
            if entry.comma and (index not in kept or ends_up_last):
                spaced = self.text[entry.comma + 1] == " " and self.text[entry.comma + 2] != "#"
                self.edits.append((entry.comma, entry.comma + 1 + spaced, ""))
