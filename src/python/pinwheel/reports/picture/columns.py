"""Which column each box stands in, and the order within columns that crosses few edges."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Sequence

Neighbours = Sequence[Sequence[int]]

_SWEEPS = 12
_MOST_SWAPPED_EDGES = 400


def columns_of(dependencies: Neighbours) -> list[int]:
    """The column of each box: right of its dependencies, which must come before it in the list."""
    column = [0] * len(dependencies)
    users: list[list[int]] = [[] for _ in dependencies]
    for box, own in enumerate(dependencies):
        for dependency in own:
            column[box] = max(column[box], column[dependency] + 1)
            users[dependency].append(box)
    # Pins and what is cut from them move up to their first user, which shortens their edges.
    for box in reversed(range(len(dependencies))):
        is_feeder = len(dependencies[box]) <= 1 and not any(
            dependencies[dependency] for dependency in dependencies[box]
        )
        if users[box] and (is_feeder or len(users[box]) > len(dependencies[box])):
            column[box] = min(column[user] for user in users[box]) - 1
    return column


def untangled(columns: list[list[int]], left: Neighbours, right: Neighbours) -> list[list[int]]:
    """The best of some barycentre sweeps. Every edge must join adjacent columns."""
    columns = [list(column) for column in columns]
    row = {item: index for column in columns for index, item in enumerate(column)}
    best, fewest = [list(column) for column in columns], _crossings(columns, left, row)
    for sweep in range(_SWEEPS):
        if not fewest:
            break
        side, ordered = (right, columns[::-1]) if sweep % 2 else (left, columns)
        for column in ordered:
            # An item with no neighbour on this side keeps its row.
            linked = [item for item in column if side[item]]
            linked.sort(key=lambda item: sum(row[other] for other in side[item]) / len(side[item]))
            moved = iter(linked)
            column[:] = [next(moved) if side[item] else item for item in column]
            row.update((item, index) for index, item in enumerate(column))
        for column in (*ordered, *ordered):
            _swap_neighbours(column, (left, right), row)
        crossings = _crossings(columns, left, row)
        if crossings < fewest:
            best, fewest = [list(column) for column in columns], crossings
    return best


def _swap_neighbours(column: list[int], sides: Sequence[Neighbours], row: dict[int, int]) -> None:
    for index in range(len(column) - 1):
        upper, lower = column[index], column[index + 1]
        if sum(len(side[upper]) * len(side[lower]) for side in sides) > _MOST_SWAPPED_EDGES:
            continue
        gaps = [row[a] - row[b] for side in sides for a in side[upper] for b in side[lower]]
        # Ties swap too: a crossing between two long edges has to travel before it can vanish.
        crossed = sum(gap > 0 for gap in gaps)
        if crossed and crossed >= sum(gap < 0 for gap in gaps):
            column[index], column[index + 1] = lower, upper
            row[lower], row[upper] = index, index + 1


def _crossings(columns: list[list[int]], left: Neighbours, row: dict[int, int]) -> int:
    total = 0
    for column in columns:
        above: list[int] = []
        for item in column:
            for start in sorted(row[other] for other in left[item]):
                total += len(above) - bisect_right(above, start)
                insort(above, start)
    return total
