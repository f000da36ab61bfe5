"""Random graphs of misses, and the rules that their waves must keep."""

from graphlib import TopologicalSorter
from random import Random

import pytest

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.nodes import Node, bare_stage
from pinwheel.graph.units import Unit
from pinwheel.graph.waves import Candidate, group


def unit(name, *needs):
    refs = tuple(Ref("stage", need) for need in needs)
    node = Node(name, bare_stage(name, 1, "linux/amd64", refs), refs, {}, (), True, {})
    return Unit("Dockerfile", (node,), dict.fromkeys(refs, True))


def waves_of(units, paces, kinds=None):
    """A unit with no pace is a miss that is built alone."""
    named = {one.root.name: one for one in units}
    candidates = [Candidate(named[n], paces[n], (kinds or {}).get(n)) for n in named if n in paces]
    found = group(candidates, {Ref("stage", name) for name in named})
    return [[one.root.name for one in wave] for wave in found]


CHAIN = [
    unit("tool"),
    unit("wheel", "tool"),
    unit("tree", "wheel"),
    unit("kernels", "tool", "tree"),
]


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ("quick", ["wheel", "tree", "kernels"]),
        ("new", ["wheel", "tree", "kernels"]),
        ("slow", ["wheel", "tree"]),
    ],
)
def test_a_chain_ends_before_a_slow_stage(kernels, expected):
    assert waves_of(CHAIN, {"wheel": "slow", "tree": "quick", "kernels": kernels}) == [expected]


def test_only_quick_stages_that_start_together_go_side_by_side():
    units = [unit("tool"), *map(unit, "abcd"), unit("e", "tool")]
    paces = {"a": "quick", "b": "new", "c": "slow", "d": "quick", "e": "quick"}
    assert waves_of(units, paces) == [["a", "d"]]


@pytest.mark.parametrize("seed", range(300))
def test_no_waves_wait_for_each_other_and_none_mixes_kinds(seed):
    rng, names = Random(seed), [f"s{number}" for number in range(14)]
    needs = {name: rng.sample(names[:i], min(i, rng.randrange(3))) for i, name in enumerate(names)}
    paces = {n: rng.choice(("quick", "quick", "new", "slow")) for n in names if rng.random() < 0.9}
    kinds = {name: rng.random() < 0.15 for name in names}
    waves = waves_of([unit(name, *needs[name]) for name in names], paces, kinds)
    call = {name: name for name in names} | {name: wave[0] for wave in waves for name in wave}
    order = TopologicalSorter()
    for name in names:
        order.add(call[name], *{call[need] for need in needs[name]} - {call[name]})
    order.prepare()  # It raises for a cycle.
    for wave in waves:
        assert len({kinds[name] for name in wave}) == 1
        assert all(set(wave).isdisjoint(needs[name]) for name in wave if paces[name] == "slow")
