"""Random graphs of misses, and the rules that their waves must keep."""

from graphlib import TopologicalSorter
from random import Random

import pytest

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.nodes import Node, bare_stage
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.graph.waves import Candidate, group


def stage_group(name, *dependencies):
    refs = tuple(Ref("stage", dependency) for dependency in dependencies)
    node = Node(name, bare_stage(name, 1, "linux/amd64", refs), refs, {}, (), True, {})
    return StageGroup("Dockerfile", (node,), dict.fromkeys(refs, True))


def waves_of(groups, paces, kinds=None):
    """A group with no pace is a miss that is built alone."""
    named = {one.root.name: one for one in groups}
    candidates = [Candidate(named[n], paces[n], (kinds or {}).get(n)) for n in named if n in paces]
    found = group(candidates, {Ref("stage", name) for name in named})
    return [[one.root.name for one in wave] for wave in found]


CHAIN = [
    stage_group("tool"),
    stage_group("wheel", "tool"),
    stage_group("tree", "wheel"),
    stage_group("kernels", "tool", "tree"),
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
    groups = [stage_group("tool"), *map(stage_group, "abcd"), stage_group("e", "tool")]
    paces = {"a": "quick", "b": "new", "c": "slow", "d": "quick", "e": "quick"}
    assert waves_of(groups, paces) == [["a", "d"]]


@pytest.mark.parametrize("seed", range(300))
def test_no_waves_wait_for_each_other_and_none_mixes_kinds(seed):
    rng, names = Random(seed), [f"s{number}" for number in range(14)]
    dependencies = {
        name: rng.sample(names[:i], min(i, rng.randrange(3))) for i, name in enumerate(names)
    }
    paces = {n: rng.choice(("quick", "quick", "new", "slow")) for n in names if rng.random() < 0.9}
    kinds = {name: rng.random() < 0.15 for name in names}
    waves = waves_of([stage_group(name, *dependencies[name]) for name in names], paces, kinds)
    call = {name: name for name in names} | {name: wave[0] for wave in waves for name in wave}
    order = TopologicalSorter()
    for name in names:
        order.add(
            call[name], *{call[dependency] for dependency in dependencies[name]} - {call[name]}
        )
    order.prepare()  # It raises for a cycle.
    for wave in waves:
        assert len({kinds[name] for name in wave}) == 1
        assert all(
            set(wave).isdisjoint(dependencies[name]) for name in wave if paces[name] == "slow"
        )
