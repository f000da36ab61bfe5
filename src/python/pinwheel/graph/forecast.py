"""What a change will cost, from what each of its groups cost last time."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import Change
from pinwheel.graph.stage_groups import StageGroup, base_of


@dataclass(frozen=True)
class Cost:
    """The cost of one group's last build. Its sizes are of the layers that it adds to its FROM."""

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
    unknown: int = 0  # The groups to rebuild that have no past build.

    def beside(self, other: Forecast) -> Forecast:
        """Joins the forecast of another Dockerfile in the same run."""
        longer = max(self, other, key=lambda one: -1 if one.seconds is None else one.seconds)
        disks = [one.disk_bytes for one in (self, other) if one.disk_bytes is not None]
        pulls = [one.pull_bytes for one in (self, other) if one.pull_bytes is not None]
        disk, pull = sum(disks) if disks else None, max(pulls, default=None)
        return Forecast(longer.seconds, longer.path, disk, pull, self.unknown + other.unknown)


def rebuilt(groups: Sequence[StageGroup], changes: Mapping[Ref, Change]) -> list[StageGroup]:
    return [group for group in groups if Ref("stage", group.root.name) in changes]


def forecast(
    groups: Sequence[StageGroup],
    images: Collection[str],
    changes: Mapping[Ref, Change],
    costs: Mapping[str, Cost],
) -> Forecast:
    """What a change will cost.

    `groups` are each after its dependencies, and `images` names those that users pull.
    """
    groups = rebuilt(groups, changes)
    known = [costs[group.root.name] for group in groups if group.root.name in costs]
    # By group: the longest path to its end, and the dependency that this path comes through.
    longest: dict[str, tuple[float, str]] = {}
    pulls: dict[str, int | None] = {}
    for group in groups:
        name, cost = group.root.name, costs.get(group.root.name, Cost(0))
        dependencies = (
            ref.name for ref in group.dependencies if ref.kind == "stage" and ref.name in longest
        )
        before, dependency = max(((longest[one][0], one) for one in dependencies), default=(0, ""))
        longest[name] = before + cost.seconds, dependency
        pulls[name] = _pulled(group, changes, costs, pulls)
    if not known:
        return Forecast(unknown=len(groups))
    path = [max(reversed(longest), key=lambda name: longest[name][0])]
    while dependency := longest[path[-1]][1]:
        path.append(dependency)
    disks = [cost.disk_bytes for cost in known if cost.disk_bytes is not None]
    pull = max((size for name in images if (size := pulls.get(name)) is not None), default=None)
    disk = sum(disks) if disks else None
    return Forecast(longest[path[0]][0], path[::-1], disk, pull, len(groups) - len(known))


def _pulled(
    group: StageGroup,
    changes: Mapping[Ref, Change],
    costs: Mapping[str, Cost],
    pulls: Mapping[str, int | None],
) -> int | None:
    """The bytes of its image that somebody with the old one lacks."""
    nodes = {Ref("stage", node.name): node for node in group.nodes}
    base, stages = base_of(group)
    steps = [step for stage in stages for step in stage.steps]
    layers = [step.text for step in steps if step.keyword in ("ADD", "COPY", "RUN")]
    is_linked = all(text.startswith("COPY ") and " --link" in text for text in layers)
    is_edited = any(len(change.chain) == 1 for ref in nodes if (change := changes.get(ref)))
    new = [ref.name for ref in group.dependencies if ref.kind == "stage" and ref in changes]
    # With COPY --link, only the layers of the components that changed are new.
    sources = new if is_linked and not is_edited and base not in changes else [group.root.name]
    sizes = [costs[name].pull_bytes if name in costs else None for name in sources]
    if base.kind == "stage" and base in changes:
        sizes.append(pulls.get(base.name))
    return None if None in sizes else sum(filter(None, sizes))
