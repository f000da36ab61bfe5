"""A process that runs one action, for work that needs files or variables of its own from Pants.

Its arguments are `FILE [--aloud]`, where the file holds a pickled `Request`. Both ends are the same
library on the same Python, and nothing is kept.
"""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinwheel.engine.client import Engine
from pinwheel.errors import PinwheelError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.summary import Event


@dataclass(frozen=True)
class Request:
    settings: RunSettings
    engine: Engine | None
    action: Action[Any]


@dataclass(frozen=True)
class Outcome:
    """What an action gave or raised, with the events since the last outcome."""

    value: Any = None
    error: PinwheelError | None = None
    events: tuple[Event, ...] = ()


def outcome_of(request: Request) -> Outcome:
    scheduler = Scheduler(request.settings, request.engine)
    try:
        return Outcome(request.action.run(scheduler), None, tuple(scheduler.events))
    except PinwheelError as error:
        return Outcome(None, error, tuple(scheduler.events))


def run(args: list[str]) -> int:
    outcome = outcome_of(pickle.loads(Path(args[0]).read_bytes()))
    if args[1:] == ["--aloud"]:  # To a person, not to a rule.
        warnings = (event.subject for event in outcome.events if event.kind == "warning")
        sys.stderr.writelines(f"{line}\n" for line in (*warnings, outcome.error) if line)
        return outcome.error.exit_status if outcome.error else 0
    sys.stdout.buffer.write(pickle.dumps(outcome))
    return 0


if __name__ == "__main__":
    # Imported under its own name, so that the outcome's class can be found by the reader.
    from pinwheel.execute.processes import worker

    sys.exit(worker.run(sys.argv[1:]))
