"""Spreads the stages that a shared store lacks over the runners of a CI service.

Such a service can only make a whole wave of jobs wait for the one before. So stages that need each
other are in one job, or else in two waves. The first wave has what several stages are made from,
as a toolchain, and so lets the second part them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

# What a runner takes to get a flavor's toolchain. SGLang's CI pulls its image in about that time.
PULL_SECONDS = 300
_WORTH_A_RUNNER_SECONDS = 30  # Work that another runner would end less early than this gets none.
_MOST_MOVES = 500


@dataclass(frozen=True)
class Task:
    """A stage to build, which may have several names."""

    seconds: float
    dependencies: frozenset[str] = frozenset()  # Other tasks.
    flavor: str = ""


@dataclass
class Job:
    """What one runner builds in one wave. A compile takes all of its cores, so times add up."""

    tasks: list[str] = field(default_factory=list)
    flavors: frozenset[str] = frozenset()
    compile_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.compile_seconds + PULL_SECONDS * len(self.flavors)

    def joined(self, other: Job) -> Job:
        return Job(
            [*self.tasks, *other.tasks],
            self.flavors | other.flavors,
            self.compile_seconds + other.compile_seconds,
        )


def spread(tasks: Mapping[str, Task], runners: int) -> tuple[list[Job], list[Job]]:
    """The jobs of two waves. `tasks` are each after its dependencies.

    A shared stage that is slow would keep the whole second wave waiting. So the shared ones are
    tried in the first wave from the quickest on, and the split that ends soonest is taken.
    """
    behind: dict[str, frozenset[str]] = {}
    for name, task in tasks.items():
        behind[name] = frozenset([name]).union(*(behind[one] for one in task.dependencies))
    readers = Counter(one for task in tasks.values() for one in task.dependencies)
    shared = [behind[name] for name in tasks if readers[name] > 1]
    splits = [frozenset[str]()]
    for more in sorted(shared, key=lambda names: sum(tasks[one].seconds for one in sorted(names))):
        if not more <= splits[-1]:
            splits.append(splits[-1] | more)

    def waves(first: frozenset[str]) -> tuple[list[Job], list[Job]]:
        return _packed(tasks, first, runners), _packed(tasks, tasks.keys() - first, runners)

    def seconds(first: frozenset[str]) -> float:
        return sum(map(_seconds_of, waves(first)))

    best = min(reversed(splits), key=seconds)
    least = seconds(best)
    # Single stages then move: out of a job that keeps the wave waiting, or onto an idle runner.
    for name in [*reversed([*tasks]), *tasks][:_MOST_MOVES]:
        is_read = any(name in tasks[other].dependencies for other in best)
        can_move = not is_read and tasks[name].dependencies <= best
        if can_move and (other := seconds(best ^ {name})) < least:
            best, least = best ^ {name}, other
    return waves(best)


def _seconds_of(wave: Sequence[Job]) -> float:
    return max((job.seconds for job in wave), default=0)


def _packed(tasks: Mapping[str, Task], names: Collection[str], runners: int) -> list[Job]:
    """The longest part goes first, each to the runner that would end it soonest."""
    jobs: list[Job] = []
    for part in sorted(_connected(tasks, names), key=lambda part: -part.seconds):
        ends = [job.joined(part).seconds for job in jobs]
        if len(jobs) < runners:
            ends.append(part.seconds + _WORTH_A_RUNNER_SECONDS)
        if (best := ends.index(min(ends))) < len(jobs):
            jobs[best] = jobs[best].joined(part)
        else:
            jobs.append(part)
    return jobs


def _connected(tasks: Mapping[str, Task], names: Collection[str]) -> list[Job]:
    """The parts that must each stay on one runner, or two would build a stage that both need."""
    parts: dict[str, Job] = {}  # By the last task that each has got.
    part_of: dict[str, str] = {}
    for name, task in ((name, task) for name, task in tasks.items() if name in names):
        part = Job([name], frozenset([task.flavor]), task.seconds)
        for other in sorted({part_of[one] for one in task.dependencies if one in names}):
            part = parts.pop(other).joined(part)
        parts[name] = part
        part_of.update(dict.fromkeys(part.tasks, name))
    return list(parts.values())
