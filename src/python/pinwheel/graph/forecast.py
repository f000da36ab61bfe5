"""What a change will cost, from what each of its units cost last time."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import Change
from pinwheel.graph.units import Unit, base_of


@dataclass(frozen=True)
class Cost:
    """Of one unit's last build. Its sizes are of the layers that it adds to its FROM."""

    seconds: float
    disk_bytes: int | None = None
    pull_bytes: int | None = None  # Compressed. Only a registry tells.


@dataclass(frozen=True)
class Forecast:
    """A figure is None where nothing is known of it."""

    seconds: float | None = None  # Along the longest path, as if all else ran beside it.
    path: Sequence[str] = ()
    disk_bytes: int | None = None
    pull_bytes: int | None = None  # For the user of the one image that changes most.
    unknown: int = 0  # The units to rebuild that have no past build.

    def beside(self, other: Forecast) -> Forecast:
        """Of another Dockerfile in the same run."""
        longer = max(self, other, key=lambda one: -1 if one.seconds is None else one.seconds)
        disks = [one.disk_bytes for one in (self, other) if one.disk_bytes is not None]
        pulls = [one.pull_bytes for one in (self, other) if one.pull_bytes is not None]
        disk, pull = sum(disks) if disks else None, max(pulls, default=None)
        return Forecast(longer.seconds, longer.path, disk, pull, self.unknown + other.unknown)


def rebuilt(units: Sequence[Unit], changes: Mapping[Ref, Change]) -> list[Unit]:
    return [unit for unit in units if Ref("stage", unit.root.name) in changes]


def forecast(
    units: Sequence[Unit],
    images: Collection[str],
    changes: Mapping[Ref, Change],
    costs: Mapping[str, Cost],
) -> Forecast:
    """`units` are each after its needs, and `images` names those that users pull."""
    units = rebuilt(units, changes)
    known = [costs[unit.root.name] for unit in units if unit.root.name in costs]
    # By unit: the longest path to its end, and the need that this path comes through.
    longest: dict[str, tuple[float, str]] = {}
    pulls: dict[str, int | None] = {}
    for unit in units:
        name, cost = unit.root.name, costs.get(unit.root.name, Cost(0))
        needs = (ref.name for ref in unit.needs if ref.kind == "stage" and ref.name in longest)
        before, need = max(((longest[one][0], one) for one in needs), default=(0, ""))
        longest[name] = before + cost.seconds, need
        pulls[name] = _pulled(unit, changes, costs, pulls)
    if not known:
        return Forecast(unknown=len(units))
    path = [max(reversed(longest), key=lambda name: longest[name][0])]
    while need := longest[path[-1]][1]:
        path.append(need)
    disks = [cost.disk_bytes for cost in known if cost.disk_bytes is not None]
    pull = max((size for name in images if (size := pulls.get(name)) is not None), default=None)
    disk = sum(disks) if disks else None
    return Forecast(longest[path[0]][0], path[::-1], disk, pull, len(units) - len(known))


def _pulled(
    unit: Unit,
    changes: Mapping[Ref, Change],
    costs: Mapping[str, Cost],
    pulls: Mapping[str, int | None],
) -> int | None:
    """The bytes of its image that somebody with the old one lacks."""
    nodes = {Ref("stage", node.name): node for node in unit.nodes}
    base, stages = base_of(unit)
    steps = [step for stage in stages for step in stage.steps]
    layers = [step.text for step in steps if step.keyword in ("ADD", "COPY", "RUN")]
    is_linked = all(text.startswith("COPY ") and " --link" in text for text in layers)
    is_edited = any(len(change.chain) == 1 for ref in nodes if (change := changes.get(ref)))
    new = [ref.name for ref in unit.needs if ref.kind == "stage" and ref in changes]
    # With COPY --link, only the layers of the components that changed are new.
    sources = new if is_linked and not is_edited and base not in changes else [unit.root.name]
    sizes = [costs[name].pull_bytes if name in costs else None for name in sources]
    if base.kind == "stage" and base in changes:
        sizes.append(pulls.get(base.name))
    return None if None in sizes else sum(filter(None, sizes))
