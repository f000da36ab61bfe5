"""The log of one job. Pants shows no output until a process ends, so this is what to follow."""

from __future__ import annotations

import mmap
import os
import re
import subprocess
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Callable

from pinwheel import disk
from pinwheel.engine.programs import Programs
from pinwheel.engine.step_output import Listener

_FOLLOW_SECONDS = 0.1
_SHOWN_LINES = 20
_TAIL_BYTES = 4 << 20


def log_path(folder: Path, name: str) -> Path:
    return folder / (re.sub(r"[^\w.+-]+", "_", name)[:200] + ".log")


def step_seconds(path: Path) -> dict[str, float]:
    """How long BuildKit says that the steps of each stage ran, by the stage's name."""
    stages: dict[bytes, str] = {}
    seconds: dict[bytes, float] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            if start := re.match(rb"#(\d+) \[(?:\S+ )?([\w.-]+) +\d+/\d+\] ", line):
                stages[start[1]] = start[2].decode()
            elif end := re.match(rb"#(\d+) DONE (\d+\.\d+)s$", line):
                seconds[end[1]] = float(end[2])
    found = dict.fromkeys(stages.values(), 0.0)
    for number, stage in stages.items():
        found[stage] += seconds.get(number, 0)
    return found


class Log:
    def __init__(
        self,
        folder: Path,
        name: str,
        programs: Programs | None = None,
        listener: Listener | None = None,
    ) -> None:
        self.path, self.listener = log_path(folder, name), listener
        self._programs = programs or Programs()
        disk.close_folder(folder)
        # Another job may write a log of this name. It can take the name, but never share the file.
        own = folder / f".{uuid.uuid4().hex}"
        self.file = own.open("a+b")
        own.replace(self.path)

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        consume: Callable[[IO[bytes]], None] | None = None,
    ) -> int:
        """Runs a program, and logs its output.

        With `consume`, that gets the program's standard output, and only the rest is logged.
        """
        stdout = subprocess.PIPE if consume else self.file

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=self.file
            )

        with self._programs.started(start) as process:
            if consume and process.stdout:
                consume(process.stdout)
                while process.stdout.read(1 << 16):
                    pass
            return process.wait()

    @contextmanager
    def followed(self, read_line: Callable[[str], None]) -> Iterator[None]:
        """Hands over each line that is logged meanwhile. A slow reader holds up no program."""
        has_ended, start = threading.Event(), self.file.seek(0, os.SEEK_END)

        def follow() -> None:
            position, rest, is_last_turn = start, b"", False
            while not is_last_turn:
                is_last_turn = has_ended.wait(_FOLLOW_SECONDS)
                while data := os.pread(self.file.fileno(), 1 << 20, position):
                    position += len(data)
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        read_line(line.decode(errors="replace"))

        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def is_clipped(self) -> bool:
        """Whether BuildKit has left out some of a step's output."""
        if not self.file.seek(0, os.SEEK_END):
            return False
        with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(b"[output clipped, log limit") >= 0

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
        """Removes the lines near the end that start with this pattern."""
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
