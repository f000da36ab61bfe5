"""Writes the moves of `scoping` into a Dockerfile, leaving every other byte as it is."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Collection

from pinwheel.dockerfile import arg_moves, document, repeats
from pinwheel.dockerfile.normal import end_line
from pinwheel.dockerfile.syntax import Instruction, physical_lines
from pinwheel.text import encode


def comment_start(lines: list[str], line: int, floor: int) -> int:
    """The first line of the comment right above `line`. An instruction ends at line `floor`."""
    while line - 1 > floor and lines[line - 2].lstrip().startswith("#"):
        line -= 1
    return line


def with_scoped_args(
    data: bytes, path: str, names: Collection[str]
) -> tuple[bytes, list[arg_moves.Move]]:
    dockerfile = document.load(data, path)
    arranged = arg_moves.arrange(dockerfile, names)
    if not arranged.moves:
        return data, []
    text = _Writer(dockerfile, arranged).text()
    moved = {move.name for move in arranged.moves}
    text = _without_repeats(document.load(encode(text), path), moved)
    return codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8) + encode(text), arranged.moves


def _without_repeats(dockerfile: document.Dockerfile, names: Collection[str]) -> str:
    lines = physical_lines(dockerfile.text)
    for stage in dockerfile.stages:
        for item, kept in zip(stage.body, repeats.needed_words(dockerfile, stage.body, names)):
            if kept != item.args:
                own = lines[item.line - 1 : item.end_line]
                ending = own[-1][len(own[-1].rstrip("\r\n")) :]
                rest = end_line(" ".join(["ARG", *kept]), dockerfile.escape) + ending
                comments = "".join(line for line in own if line.lstrip()[:1] == "#")
                blanks = [""] * (len(own) - 1)
                lines[item.line - 1 : item.end_line] = [comments + (rest if kept else ""), *blanks]
    return "".join(lines)


class _Writer:
    def __init__(self, dockerfile: document.Dockerfile, arranged: arg_moves.Scoping) -> None:
        self.file, self.bodies = dockerfile, arranged.bodies
        self.lines = physical_lines(dockerfile.text)
        self.newline = "\r\n" if self.lines[0].endswith("\r\n") else "\n"
        self.written = [item for stage in dockerfile.stages for item in (stage.header, *stage.body)]
        self.at = {item.line: item for item in self.written}
        self.moved = Counter(move.line for move in arranged.moves)
        self.starts: dict[int, int] = {}  # Where each instruction begins with its comment.
        self.travels: set[int] = set()  # The ARGs that take their comment along.
        for index, item in enumerate(self.written[1:], 1):
            floor = self.written[index - 1].end_line
            self.starts[item.line] = comment_start(self.lines, item.line, floor)
            if self.leaves(item) and self.owns_comment(index):
                self.travels.add(item.line)

    def leaves(self, item: Instruction) -> bool:
        return len(item.args) == 1 and item.line in self.moved

    def owns_comment(self, index: int) -> bool:
        """Whether the comment above an instruction moves with it.

        Else it heads a block of which something stays.
        """
        item = self.written[index]
        comment = self.span(self.starts[item.line], item.line - 1)
        if document.arg_words(item)[0][0] in arg_moves.named_in(comment):
            return True
        for position in range(index + 1, len(self.written)):
            other = self.written[position]
            if other.keyword != "ARG" or other.line != self.written[position - 1].end_line + 1:
                break
            if not self.leaves(other):
                return False
        return True

    def text(self) -> str:
        out = list(self.lines)
        before = [""] * (len(out) + 1)
        for stage, body in zip(self.file.stages, self.bodies):
            staying: dict[int, list[str]] = {}
            last, waiting = stage.header, ""
            for placed in body:
                item = placed.instruction
                if placed.is_moved:
                    waiting += self.arg(item)
                    continue
                before[self.starts[item.line] - 1] += waiting
                last, waiting = item, ""
                staying.setdefault(item.line, []).extend(item.args)
            before[last.end_line] += waiting
            for item in stage.body:
                if item.line in self.moved:
                    first = self.starts[item.line] if item.line in self.travels else item.line
                    out[first - 1 : item.end_line] = [""] * (item.end_line - first + 1)
                    out[item.line - 1] = self.declaration(staying.get(item.line, []))
                    if not self.leaves(item):  # Comments between its continued lines.
                        inner = self.lines[item.line : item.end_line]
                        comments = "".join(line for line in inner if line.lstrip()[:1] == "#")
                        out[item.line - 1] = comments + out[item.line - 1]
                    self.close_gap(out, before, first - 1, item.end_line)
        return "".join(above + line for above, line in zip(before, [*out, ""]))

    def close_gap(self, out: list[str], before: list[str], start: int, end: int) -> None:
        """Where a whole paragraph left, one of its two blank lines goes too."""
        above = next((i for i in reversed(range(start)) if out[i]), 0)
        is_empty = not any(out[start:end]) and not any(before[above + 1 : end + 1])
        if is_empty and end < len(out) and not (out[above] + out[end]).strip():
            out[end] = ""

    def arg(self, item: Instruction) -> str:
        if not self.leaves(self.at[item.line]):
            return self.declaration(list(item.args))
        first = self.starts[item.line] if item.line in self.travels else item.line
        return self.span(first, item.end_line)

    def declaration(self, words: list[str]) -> str:
        line = end_line(" ".join(["ARG", *words]), self.file.escape)
        return line + self.newline if words else ""

    def span(self, first: int, last: int) -> str:
        return "".join(self.lines[first - 1 : last])
