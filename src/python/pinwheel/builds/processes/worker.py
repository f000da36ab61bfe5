"""Runs one job. As a process of its own, its arguments are `CALL [--aloud]`.

Both ends are the same library on the same Python, and nothing is kept, so pickle serves.
"""

from __future__ import annotations

import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from pinwheel.builds.results import Settings
from pinwheel.builds.session import Session
from pinwheel.builds.summary import Event
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, PinwheelError


@dataclass(frozen=True)
class Call:
    settings: Settings
    engine: Engine | None
    job: Callable[..., object]  # Takes a Session, then `args`.
    args: tuple[object, ...]


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: PinwheelError | None = None
    started_engine: bool = False
    warnings: tuple[str, ...] = ()
    events: tuple[Event, ...] = ()
    seconds: float = 0
    ended: float = 0

    def reported(self, description: str) -> list[Event]:
        """For the run's summary and trace."""
        job = Event("job", description, self.seconds, ended=self.ended)
        return [*(Event("warning", text) for text in self.warnings), *self.events, job]


def answer(call: Call) -> Reply:
    session = Session(call.settings, call.engine)
    value, failure, started = None, None, time.time()
    try:
        value = call.job(session, *call.args)
    except PinwheelError as error:
        failure = error
    except OSError as error:
        failure = BuildError(f"{error.strerror or error}.", "", str(error.filename or ""))
    said, ended = (tuple(session.warnings), tuple(session.events)), time.time()
    return Reply(value, failure, session.started_engine, *said, ended - started, ended)


def run(args: list[str]) -> int:
    reply = answer(pickle.loads(Path(args[0]).read_bytes()))
    if args[1:] == ["--aloud"]:  # To a person, not to a rule.
        sys.stderr.writelines(f"{line}\n" for line in (*reply.warnings, reply.error) if line)
        return reply.error.exit_status if reply.error else 0
    sys.stdout.buffer.write(pickle.dumps(reply))
    return 0


if __name__ == "__main__":
    # Imported under its own name, so that the reply's class can be found by the reader.
    from pinwheel.builds.processes import worker

    sys.exit(worker.run(sys.argv[1:]))
