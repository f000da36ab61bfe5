"""Where boxes and edges lie on the page, in pixels, with needs to the left of their users."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pinwheel.reports.picture.columns import Neighbours, columns_of, untangled

_NARROWEST_GAP, _WIDEST_GAP, _BOX_GAP, _LANE_GAP = 28, 90, 18, 8
_ROUNDS = 24
# Edges that skip columns could need a lane for each pair of boxes. The longest go without.
_MOST_LANES = 20_000


@dataclass(frozen=True)
class Layout:
    rectangles: list[tuple[int, int, int, int]]  # Left, top, width and height of each box.
    # For a dependency and its user, the left, right and height of each level stretch between them.
    routes: dict[tuple[int, int], list[tuple[int, int, int]]]


def arrange(sizes: Sequence[tuple[int, int]], dependencies: Neighbours) -> Layout:
    """Items are the boxes, then the lanes by which an edge passes between a column's boxes."""
    column = columns_of(dependencies)
    left, right, lanes = _add_lanes(column, dependencies)
    heights = [height for _, height in sizes] + [0] * (len(column) - len(sizes))
    widths = [0] * (max(column, default=0) + 1)
    for box, (width, _) in enumerate(sizes):
        widths[column[box]] = max(widths[column[box]], width)

    middle = [0.0] * len(column)
    floor = 0.0
    for part in _parts(left, right):
        members: dict[int, list[int]] = {}
        for item in part:
            members.setdefault(column[item], []).append(item)
        columns = untangled([members[index] for index in sorted(members)], left, right)
        _align(columns, left, right, heights, middle)
        shift = floor - min(middle[item] - heights[item] / 2 for item in part)
        for item in part:
            middle[item] += shift
        floor = max(middle[item] + heights[item] / 2 for item in part) + _BOX_GAP

    # Steep edges in a narrow gap cannot be told apart.
    gaps = [_NARROWEST_GAP] * len(widths)
    for item, ends in enumerate(right):
        rise = max((abs(middle[end] - middle[item]) for end in ends), default=0)
        gaps[column[item]] = max(gaps[column[item]], min(round(rise / 4), _WIDEST_GAP))
    starts = [0, *accumulate(width + gap for width, gap in zip(widths, gaps))]

    def stretch(lane: int) -> tuple[int, int, int]:
        start = starts[column[lane]]
        return start, start + widths[column[lane]], round(middle[lane])

    rectangles = [
        (starts[column[box]], round(middle[box] - height / 2), widths[column[box]], height)
        for box, (_, height) in enumerate(sizes)
    ]
    return Layout(rectangles, {edge: list(map(stretch, own)) for edge, own in lanes.items()})


def _add_lanes(
    column: list[int], dependencies: Neighbours
) -> tuple[Neighbours, Neighbours, dict[tuple[int, int], list[int]]]:
    """Extends `column`. The edges out of one box share their lanes, and so look like a trunk."""
    edges = [(dependency, user) for user, own in enumerate(dependencies) for dependency in own]
    routes: dict[tuple[int, int], list[int]] = {edge: [] for edge in edges}
    shared: dict[tuple[int, int], int] = {}
    links: dict[tuple[int, int], None] = {}
    budget = _MOST_LANES
    for dependency, user in sorted(edges, key=lambda edge: column[edge[1]] - column[edge[0]]):
        skipped = range(column[dependency] + 1, column[user])
        if len(skipped) > budget:
            continue
        budget -= len(skipped)
        for index in skipped:
            if (dependency, index) not in shared:
                shared[dependency, index] = len(column)
                column.append(index)
            routes[dependency, user].append(shared[dependency, index])
        path = [dependency, *routes[dependency, user], user]
        links.update(dict.fromkeys(zip(path, path[1:])))
    left: list[list[int]] = [[] for _ in column]
    right: list[list[int]] = [[] for _ in column]
    for start, end in links:
        left[end].append(start)
        right[start].append(end)
    return left, right, routes


def _parts(left: Neighbours, right: Neighbours) -> list[list[int]]:
    """The connected parts, largest first. Depth-first order keeps a branch together."""
    parts = []
    seen: set[int] = set()
    for start in range(len(left)):
        part, stack = [], [start]
        while stack:
            item = stack.pop()
            if item not in seen:
                seen.add(item)
                part.append(item)
                stack += [*reversed(left[item]), *reversed(right[item])]
        if part:
            parts.append(part)
    return sorted(parts, key=len, reverse=True)


def _align(
    columns: list[list[int]],
    left: Neighbours,
    right: Neighbours,
    heights: Sequence[int],
    middle: list[float],
) -> None:
    """Moves each item towards its neighbours, keeping the order and the gaps."""
    offsets = []
    for column in columns:
        steps = (
            (heights[a] + heights[b]) / 2 + (_BOX_GAP if heights[a] or heights[b] else _LANE_GAP)
            for a, b in zip(column, column[1:])
        )
        offsets.append([0.0, *accumulate(steps)])
        for item, offset in zip(column, offsets[-1]):
            middle[item] = offset - offsets[-1][-1] / 2
    if all(len(column) == 1 for column in columns):
        return
    pairs = list(zip(columns, offsets))
    for _ in range(_ROUNDS):
        pairs.reverse()
        for column, packed in pairs:
            wishes = []
            for item, offset in zip(column, packed):
                near = [middle[other] for other in (*left[item], *right[item])]
                wishes.append(sum(near) / len(near) - offset)
            for item, offset, level in zip(column, packed, _ascending(wishes)):
                middle[item] = offset + level


def _ascending(wishes: Sequence[float]) -> list[float]:
    """The nearest sequence that never falls (pool adjacent violators)."""
    pools: list[tuple[float, int]] = []
    for total in wishes:
        size = 1
        while pools and pools[-1][0] / pools[-1][1] > total / size:
            more, others = pools.pop()
            total, size = total + more, size + others
        pools.append((total, size))
    return [total / size for total, size in pools for _ in range(size)]
