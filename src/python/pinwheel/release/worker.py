"""Runs one job in a process of its own: `python -m pinwheel.release.worker CALL`.

Both ends are the same library on the same Python, and nothing is kept, so pickle serves.
"""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from pinwheel.builder.engine import Engine
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.release.results import Settings
from pinwheel.release.session import Session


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


def answer(call: Call) -> Reply:
    session = Session(call.settings, call.engine)
    try:
        value = call.job(session, *call.args)
    except PinwheelError as error:
        return Reply(None, error, session.started_engine)
    except OSError as error:
        failure = BuildError(f"{error.strerror or error}.", "", str(error.filename or ""))
        return Reply(None, failure, session.started_engine)
    return Reply(value, None, session.started_engine)


if __name__ == "__main__":
    # Imported under its own name, so that the reply's class can be found by the reader.
    from pinwheel.release import worker

    reply = worker.answer(pickle.loads(Path(sys.argv[1]).read_bytes()))
    sys.stdout.buffer.write(pickle.dumps(reply))
