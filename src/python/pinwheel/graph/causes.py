"""What a change rebuilds, and by what chain of causes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Callable, Optional

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.explain import changed_inputs, own_differences, runs_again
from pinwheel.graph.keys import Facts
from pinwheel.graph.nodes import without_axes

# Longer chains lose their middle, or 5,000 stages would need 12 million links.
_LONGEST_CHAIN = 12

NEW = "it is new, or newly needed"

FactsByKey = Callable[[str], Optional[Facts]]


@dataclass(frozen=True)
class Change:
    causes: tuple[str, ...]  # What differs at the start of the chain.
    chain: tuple[str, ...]  # From there to this node.
    runs: tuple[int, int] | None = None  # How many of a stage's RUN steps run again, of how many.

    @property
    def reason(self) -> str:
        causes = "; ".join(self.causes)
        if len(self.chain) == 1:
            return causes
        return f"{self.chain[0]}: {causes} ({' -> '.join(self.chain)})"

    def passed_to(self, name: str) -> Change:
        chain = (*self.chain, name)
        if len(chain) > _LONGEST_CHAIN:
            half = _LONGEST_CHAIN // 2
            chain = (*chain[: half - 1], "...", *chain[-half:])
        return Change(self.causes, chain)


def impact(
    old: Mapping[Ref, Facts], new: Mapping[Ref, Facts], new_cells: Mapping[Ref, str] | None = None
) -> dict[Ref, Change]:
    """The nodes and pins of `new` whose keys are not in `old`.

    `new_cells` names, for those that belong to one, the flavor or architecture that `old` lacks.
    """
    old_keys = {facts.key for facts in old.values()}
    namesakes: dict[tuple[str, str], list[Ref]] = {}
    for ref in old:
        namesakes.setdefault((ref.kind, without_axes(ref.name)), []).append(ref)
    changes: dict[Ref, Change] = {}
    for ref, facts in new.items():
        if facts.key in old_keys:
            continue
        if new_cells and ref in new_cells:
            changes[ref] = new_in(new_cells[ref], facts.name)
            continue
        others = namesakes.get((ref.kind, without_axes(ref.name)), [])
        before = old.get(ref) or next((old[one] for one in others if _same_cell(one, ref)), None)
        if before is None:
            changes[ref] = Change((NEW,), (facts.name,))
            continue
        own = own_differences(before, facts)
        above = [
            changes[dependency]
            for dependency, _, _ in changed_inputs(before, facts)
            if dependency in changes
        ]
        if above and not own:
            changes[ref] = above[0].passed_to(facts.name)
        else:
            own += [f"it needs {change.chain[-1]}, which changed" for change in above]
            changes[ref] = Change(tuple(own) or ("it needs other inputs",), (facts.name,))
        if total := sum(step.startswith("RUN ") for step in facts.steps):
            changes[ref] = replace(changes[ref], runs=(runs_again(before, facts), total))
    return changes


def new_in(cell: str, name: str) -> Change:
    return Change(("it is new",), (cell, name))


def _same_cell(one: Ref, other: Ref) -> bool:
    """A change can add an axis to a node's name, or take one away. It never swaps a value."""
    first, second = (set(ref.name.split("/")[1:]) for ref in (one, other))
    return first <= second or second <= first


def why(name: str, old_key: str, new_key: str, lookup: FactsByKey) -> list[Change]:
    """The places, in a node or above it, where two of its keys come from different inputs."""
    found = []
    seen = {(old_key, new_key)}
    # Names come from the node that asks: two stages with one key share their stored facts.
    pending: list[tuple[str, str, tuple[str, ...]]] = [(old_key, new_key, (name,))]
    for old_key, new_key, chain in pending:
        old, new = lookup(old_key), lookup(new_key)
        if old is None or new is None:
            found.append(Change(("the inputs of an earlier build are no longer stored",), chain))
            continue
        if len(chain) > _LONGEST_CHAIN:
            chain = (*chain[: _LONGEST_CHAIN - 2], "...", chain[-1])
        if own := own_differences(old, new):
            found.append(Change(tuple(own), chain))
        for dependency, was, now in changed_inputs(old, new):
            if (was, now) not in seen:
                seen.add((was, now))
                shown = f"pin {dependency.name}" if dependency.kind == "pin" else dependency.name
                pending.append((was, now, (shown, *chain)))
    return found
