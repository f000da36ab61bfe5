"""The few lines that end a run."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pinwheel.text import capped, count, duration

_MOST_BUILT, _MOST_REUSED = 30, 4


@dataclass(frozen=True)
class Event:
    kind: Literal[
        "built",
        "reused",
        "pulled",
        "job",
        "compiler cache",
        "left out",
        "no GPU",
        "warning",
        "unlocked",
        "started engine",
    ]
    subject: str  # Of a pull, the image's id.
    # The seconds that it took, the tests skipped, or the reused entries of a compiler cache.
    amount: float = 0
    flavor: str = ""
    ended: float = 0
    dependencies: tuple[str, ...] = ()  # The subjects that a build waited for.
    total: int = 0  # The entries of a compiler cache that were reused or added.
    image: str = ""  # The id of what was reused.

    @classmethod
    def of(cls, subject: str, seconds: float | None) -> Event:
        """The event of a `Result`, which has no time if it was reused."""
        return cls("reused", subject) if seconds is None else cls("built", subject, seconds)


def subjects(events: Collection[Event], kind: str) -> list[str]:
    """A node that one request built and another then found counts as built."""
    built = {event.subject for event in events if event.kind == "built" and kind == "reused"}
    return sorted({event.subject for event in events if event.kind == kind} - built)


def critical_path(events: Collection[Event]) -> list[Event]:
    """The build that ended last, and before each the build or pull that it waited for longest."""
    built = {event.subject: event for event in events if event.kind == "built" and event.ended}
    pulls = {event.subject: event for event in events if event.kind == "pulled"}
    pulled = {
        event.subject: replace(pulls[event.image], subject=event.subject)
        for event in events
        if event.image in pulls
    }
    left, path, candidates = {**pulled, **built}, [], list(built)
    while candidates:
        path.append(left.pop(max(candidates, key=lambda subject: left[subject].ended)))
        candidates = [subject for subject in path[-1].dependencies if subject in left]
    return path[::-1]


def _step_of_path(event: Event) -> str:
    name = event.subject.rpartition("#")[2]
    return f"{'pull of ' if event.kind == 'pulled' else ''}{name} ({duration(event.amount)})"


def summary(events: Iterable[Event], seconds: float) -> str:
    unique = sorted(set(events), key=lambda event: (-event.amount, event.subject))
    built, reused = [event for event in unique if event.kind == "built"], subjects(unique, "reused")
    lines = []
    if built or reused:
        lines.append(f"Pinwheel built {len(built)} and reused {len(reused)} in {duration(seconds)}")
        times = [duration(event.amount) for event in built[:_MOST_BUILT]]
        rows = zip([*times, ""], capped([event.subject for event in built], _MOST_BUILT))
        lines += [f"  built  {time:>11}  {subject}" for time, subject in rows]
        lines += [f"  reused {'':>11}  {subject}" for subject in capped(reused, _MOST_REUSED)]
    if len(path := critical_path(unique)) > 1:
        steps = [_step_of_path(event) for event in path]
        total = duration(sum(event.amount for event in path))
        lines.append(f"Critical path, {total}: {' -> '.join(capped(steps, _MOST_BUILT))}")
    if caches := [event for event in unique if event.kind == "compiler cache"]:
        hits, used = int(sum(one.amount for one in caches)), sum(one.total for one in caches)
        lines.append(f"Compiler caches: {hits / used:.0%} hits, {hits} of {used} entries")
    if skipped := int(sum(event.amount for event in unique if event.kind == "no GPU")):
        lines.append(f"Skipped {count(skipped, 'test')} marked gpu: this machine has no GPU.")
    if left := [event for event in unique if event.kind == "left out"]:
        flavors = ", ".join(sorted({name for event in left for name in event.flavor.split()}))
        options = "--pinwheel-flavors and --pinwheel-arch"
        lines.append(f"Left out {count(len(left), 'target')} of {flavors}; see {options}.")
    lines += [f"Warning: {event.subject}" for event in unique if event.kind == "warning"]
    return "\n".join(lines)
