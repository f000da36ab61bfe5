"""A run's jobs in the Trace Event format, which Perfetto and Chrome open."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.execute.summary import Event


def write(events: Iterable[Event], file: Path) -> None:
    """Writes a trace.

    Each job goes to the first row that is free, so the rows show how many ran at once.
    """
    jobs = sorted((e.ended - e.amount, e.ended, e.subject) for e in set(events) if e.kind == "job")
    rows: list[float] = []  # When each is free again.
    spans = []
    for started, ended, name in jobs:
        row = next((i for i, free in enumerate(rows) if free <= started), len(rows))
        rows[row : row + 1] = [ended]
        start, end = (round((moment - jobs[0][0]) * 1e6) for moment in (started, ended))
        spans.append(
            {"name": name, "ph": "X", "ts": start, "dur": end - start, "pid": 1, "tid": row + 1}
        )
    try:
        file.write_text(json.dumps({"traceEvents": spans}, indent=1) + "\n")
    except OSError as error:
        raise InputError(
            f"cannot be written: {error.strerror}.", "check the path.", str(file)
        ) from None
