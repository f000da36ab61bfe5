"""The few lines that end a run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pinwheel.text import capped, count, duration

_MOST_BUILT, _MOST_REUSED = 30, 4


@dataclass(frozen=True)
class Event:
    kind: Literal["built", "reused", "left out", "no GPU", "warning"]
    subject: str
    amount: float = 0  # Seconds for what was built; for "no GPU", the tests skipped.
    flavor: str = ""


def summary(events: Iterable[Event], seconds: float) -> str:
    unique = sorted(set(events), key=lambda event: (-event.amount, event.subject))
    built = [event for event in unique if event.kind == "built"]
    reused = sorted({e.subject for e in unique if e.kind == "reused"} - {e.subject for e in built})
    lines = []
    if built or reused:
        lines.append(f"Pinwheel built {len(built)} and reused {len(reused)} in {duration(seconds)}")
        times = [duration(event.amount) for event in built[:_MOST_BUILT]]
        rows = zip([*times, ""], capped([event.subject for event in built], _MOST_BUILT))
        lines += [f"  built  {time:>11}  {subject}" for time, subject in rows]
        lines += [f"  reused {'':>11}  {subject}" for subject in capped(reused, _MOST_REUSED)]
    if skipped := int(sum(event.amount for event in unique if event.kind == "no GPU")):
        lines.append(f"Skipped {count(skipped, 'test')} marked gpu: this machine has no GPU.")
    if left := [event for event in unique if event.kind == "left out"]:
        flavors = ", ".join(sorted({name for event in left for name in event.flavor.split()}))
        lines.append(f"Left out {count(len(left), 'target')} of {flavors}; see --pinwheel-flavors.")
    lines += [f"Warning: {event.subject}" for event in unique if event.kind == "warning"]
    return "\n".join(lines)
