"""Standard output and error whose failure neither stops a command nor decides its exit status.

A reader can go away at any moment, as under `| head`. An exception at that write would cut a push
short, or take the place of the build's own error. So the text is dropped and the work goes on.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

_STDIN, _STDOUT, _STDERR = 0, 1, 2


@dataclass
class WriteFailure:
    """The error that a stream met, if any."""

    error: OSError | None = None

    @property
    def lost_results(self) -> bool:
        """A reader that closed its pipe wanted no more. A full disk loses what was wanted."""
        return self.error is not None and not isinstance(self.error, BrokenPipeError)


class _ForgivingFile(io.FileIO):
    """A file descriptor that records a failed write, and drops all that follows."""

    def __init__(self, descriptor: int, failure: WriteFailure) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._failure = failure

    def write(self, data: Any, /) -> int:
        if self._failure.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self._failure.error = error
        return len(data)


@contextmanager
def forgiving_streams() -> Iterator[WriteFailure]:
    """Replaces `sys.stdout` and `sys.stderr`, and gives what became of the writes to the first."""
    _occupy_closed_descriptors()
    of_stdout = WriteFailure()
    with ExitStack() as stack:
        for redirect, current, original, descriptor, failure in (
            (redirect_stderr, sys.stderr, sys.__stderr__, _STDERR, WriteFailure()),
            (redirect_stdout, sys.stdout, sys.__stdout__, _STDOUT, of_stdout),
        ):
            if current is original:
                stream = _text_stream(_ForgivingFile(descriptor, failure), like=original)
                stack.enter_context(redirect(stream))
                stack.callback(stream.flush)
            elif isinstance(current, io.TextIOWrapper):  # The calling program collects the text.
                current.reconfigure(errors="backslashreplace")
        yield of_stdout


def _text_stream(file: _ForgivingFile, like: io.TextIOWrapper | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(file),
        encoding=like.encoding if like else "utf-8",
        errors="backslashreplace",  # A user's file may hold any bytes.
        line_buffering=like is None or like.line_buffering or like.write_through,
    )


def _occupy_closed_descriptors() -> None:
    """Otherwise the next file to be opened would get that number, and our output with it."""
    for descriptor in (_STDIN, _STDOUT, _STDERR):
        try:
            os.fstat(descriptor)
        except OSError:
            # It gets the lowest free number. Being read-only, it still refuses every write.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
