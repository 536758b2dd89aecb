"""Draw the README's picture: a real tmux client with the inbox open, on a fleet of stand-in harnesses.

Run `python3 tests/tools/picture.py [FILE]`; it needs git and tmux, and writes docs/inbox.svg by default.
"""

import itertools
import os
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

KIT = Path(__file__).resolve().parents[2]
COLUMNS, ROWS = 96, 15
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 20, 12  # in pixels
INK, PAPER = "#d8dee4", "#1b1f24"
PALETTE = ("#1b1f24", "#e5534b", "#57ab5a", "#f0c64b", "#539bf5", "#b083f0", "#39c5cf", "#d8dee4")
FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


@dataclass(frozen=True)
class Style:
    ink: str = INK
    paper: str = PAPER
    bold: bool = False
    reverse: bool = False

    def after(self, code):
        """Return the style that follows one of a terminal's SGR codes."""
        if code == 0:
            return Style()
        if code in (1, 22):
            return replace(self, bold=code == 1)
        if code in (7, 27):
            return replace(self, reverse=code == 7)
        if 30 <= code <= 37 or code == 39:
            return replace(self, ink=INK if code == 39 else PALETTE[code - 30])
        if 40 <= code <= 47 or code == 49:
            return replace(self, paper=PAPER if code == 49 else PALETTE[code - 40])
        raise ValueError(f"the picture cannot show the style {code}")


def capture(world):
    """Give the fleet some work, and return the screen of a client that has opened the inbox."""
    from rigs.client import Client, asks, items

    world.seed()
    for label in ("developer/daily", "developer/tests", "writer/daily", "researcher/daily"):
        world.add(label)
    world.up()
    asks(world, "developer/daily", "git push origin main")
    world.type("developer/tests", "Run the tests. @@stall@@")
    world.model.wait_for("Run the tests.")
    world.send("@owner", "The release notes are ready.", by="writer/daily")
    world.send("@owner", "Shall I compare prices?", by="researcher/daily")
    items(world, 3)
    with Client(world, "developer/daily", columns=COLUMNS, rows=ROWS) as client:
        client.bar_shows("daily* waiting", "tests working", "3 need you")
        client.prefixed("i")
        client.shows("Inbox: 1 of 3", "a allow", "q quit")
        return client.tmux("capture-pane", "-p", "-e", "-N")


def cells(screen):
    """Return each row as a list of (character, style)."""
    rows = [[]]
    style = Style()
    for codes, character in re.findall(r"(?s)\x1b\[([\d;]*)m|(.)", screen.removesuffix("\n")):
        if character == "\n":
            rows.append([])
        elif character:
            rows[-1].append((character, style))
        else:
            for code in codes.split(";"):
                style = style.after(int(code or 0))
    return rows


def popup_corners(rows):
    """Return the row and the column of the popup's top left corner, then those of its bottom right one."""
    places = {character: (y, x) for y, row in enumerate(rows) for x, (character, _) in enumerate(row)}
    return *places["┌"], *places["┘"]


def draw_row(row, y, x=0):
    """Yield the elements of one row. Each run has its width set, so that any font keeps the columns."""
    for style, run in itertools.groupby(row, key=lambda cell: cell[1]):
        text = "".join(character for character, _ in run)
        ink, paper = (style.paper, style.ink) if style.reverse else (style.ink, style.paper)
        left, top, width = x * CELL_WIDTH, y * CELL_HEIGHT, len(text) * CELL_WIDTH
        if paper != PAPER:
            yield f'<rect x="{left}" y="{top}" width="{width}" height="{CELL_HEIGHT}" fill="{paper}"/>'
        if words := text.rstrip():
            place = f'x="{left}" y="{top + 15}" textLength="{len(words) * CELL_WIDTH}"'
            weight = ' font-weight="bold"' if style.bold else ""
            yield f'<text {place} fill="{ink}"{weight} xml:space="preserve">{escape(words)}</text>'
        x += len(text)


def draw(screen):
    """Return an SVG of the popup and the status line. The edges of the stand-in's screen around them are left out."""
    rows = cells(screen)
    top, left, bottom, right = popup_corners(rows)
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, ROWS * CELL_HEIGHT + 2 * MARGIN
    frame = f'x="{(left + 0.5) * CELL_WIDTH}" y="{(top + 0.5) * CELL_HEIGHT}"'
    frame += f' width="{(right - left) * CELL_WIDTH}" height="{(bottom - top) * CELL_HEIGHT}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<!-- Drawn by tests/tools/picture.py. -->",
        f'<rect width="{width}" height="{height}" rx="8" fill="{PAPER}"/>',
        f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONT}" font-size="15">',
        f'<rect {frame} fill="none" stroke="{INK}"/>',
    ]
    for y in range(top + 1, bottom):
        lines += draw_row(rows[y][left + 1 : right], y, left + 1)
    lines += draw_row(rows[-1], ROWS - 1)
    return "\n".join([*lines, "</g>", "</svg>", ""])


def main(target=KIT / "docs/inbox.svg"):
    sys.path[:0] = [str(KIT), str(KIT / "tests")]
    from rigs.model import ScriptedModel
    from rigs.world import World

    # Not in macOS's own temporary folder, whose path is too long for a socket.
    scratch = tempfile.TemporaryDirectory(prefix="obk-picture-", dir=os.path.realpath("/tmp"))
    with scratch as folder, ScriptedModel() as model:
        world = World(Path(folder), model)
        try:
            screen = capture(world)
        finally:
            world.reboot()
    Path(target).write_text(draw(screen), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
