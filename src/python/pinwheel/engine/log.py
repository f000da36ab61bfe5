"""The log of one job. Pants shows no output until a process ends, so this is what to follow."""

from __future__ import annotations

import os
import re
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pinwheel import disk

_SHOWN_LINES = 20
_TAIL_BYTES = 4 << 20


def log_path(folder: Path, name: str) -> Path:
    return folder / (re.sub(r"[^\w.+-]+", "_", name)[:200] + ".log")


class Log:
    def __init__(self, folder: Path, name: str) -> None:
        self.path = log_path(folder, name)
        disk.close_folder(folder)
        # Another job may write a log of this name. It can take the name, but never share the file.
        own = folder / f".{uuid.uuid4().hex}"
        self.file = own.open("a+b")
        own.replace(self.path)

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def run(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        out = self.file
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out
        ).returncode

    def tail(self) -> str:
        size = self.file.seek(0, os.SEEK_END)
        self.file.seek(max(0, size - _TAIL_BYTES))
        return self.file.read().decode(errors="replace")

    def lines_of_step(self, number: str) -> Iterator[str]:
        """What the step that BuildKit calls by this number has printed."""
        self.file.seek(0)
        start = re.compile(rf"#{number} \d+\.\d+ (.*)".encode())
        return (found[1].decode(errors="replace") for found in map(start.match, self.file) if found)

    def remove_lines(self, pattern: bytes) -> None:
        """Those near the end that start with this pattern."""
        start = max(0, self.file.seek(0, os.SEEK_END) - _TAIL_BYTES)
        self.file.seek(start)
        kept = [line for line in self.file if not re.match(pattern, line)]
        self.file.truncate(start)
        self.file.writelines(kept)
        self.file.flush()

    def excerpt(self, lines: Sequence[str] | None = None) -> str:
        """The end of a failure's message."""
        shown = self.tail().splitlines()[-_SHOWN_LINES:] if lines is None else lines
        return "".join(f"\n  | {line[:500]}" for line in shown) + f"\nLog: {self.path}"
