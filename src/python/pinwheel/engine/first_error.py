"""Finding a compiler's first error in a step's output, which often ends in pip's clean-up."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable

_ERROR = re.compile(
    r"\S:\d+(:\d+)?: (fatal )?error\b"  # GCC and Clang
    r"|\S\(\d+\): (catastrophic )?error\b"  # nvcc
    r"|^\s*(\S*/)?(ld(\.\w+)?|lld|clang\S*|cc1\w*|gcc|[cg]\+\+): (fatal )?error\b"
    r"|: undefined reference to "
    r"|^\s*error\[E\d+\]"  # rustc
    r"|^\s*\S+\.go:\d+:\d+: "
    r"|^\s*\S+\.pyx:\d+:\d+: "
    r"|^\s*CMake Error"
    r"|meson\.build:\d+:\d+: ERROR"
    r"|^\s*configure: error"
)
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTEXT = re.compile(r"^\s*(In file included from|from \S+:\d+[,:]$)|: In \w+ ")
_LAST, _BEFORE, _AFTER, _LAST_BESIDE_ERROR = 20, 4, 11, 5


def excerpt(lines: Iterable[str]) -> list[str]:
    """The first error with its notes, and the end. Without such an error, more of the end."""
    last: deque[str] = deque(maxlen=_LAST)
    shown: list[str] = []
    since = 0  # The lines after the error's own.
    for line in (_COLOURS.sub("", line) for line in lines):
        if shown:
            since += 1
            shown += [line] if since <= _AFTER else []
        elif _ERROR.search(line[:2000]):
            shown = [*(one for one in list(last)[-_BEFORE:] if _CONTEXT.search(one)), line]
        last.append(line)
    if not shown:
        return list(last)
    unseen = max(since - _AFTER, 0)
    end = list(last)[len(last) - min(unseen, _LAST_BESIDE_ERROR) :]
    gap = [f"... {unseen - len(end)} more in the log ..."] if unseen > len(end) else []
    return [*shown, *gap, *end]
