"""Edits, reverts, refreshes, prunes and switches of machine, against `docker build --no-cache`.

PINWHEEL_SEQUENCE_STEPS and PINWHEEL_SEQUENCE_SEED set the length and the start of the random run.
"""

import os
from dataclasses import replace
from random import Random

import pytest

from support.random_projects import Project
from support.sequences import Sequence, new_world
from support.slow import full

STEPS = int(os.environ.get("PINWHEEL_SEQUENCE_STEPS", "8"))
SEED = int(os.environ.get("PINWHEEL_SEQUENCE_SEED", "0"))
STEPS_A_PROJECT = 50


@pytest.fixture(scope="module")
def world(engine, tmp_path_factory):
    with new_world(tmp_path_factory.mktemp("world"), engine) as world:
        yield world


@pytest.mark.parametrize("start", range(0, STEPS, STEPS_A_PROJECT))
def test_a_random_sequence(world, start):
    rng = Random(f"{SEED} {start}")
    mirror = f"{world.mirror}/file" if rng.random() < 0.4 else ""
    with Sequence(world, Project(rng, world.base, mirror)) as sequence:
        for _ in range(min(STEPS_A_PROJECT, STEPS - start) - 1):
            sequence.random_step()
    print(f"\nseed {SEED}, from step {start}: {dict(sequence.counts)}")


def edited(sequence, *paths, **args):
    versions = {**sequence.state.versions, **{path: sequence.project.tick() for path in paths}}
    return replace(sequence.state, versions=versions, args={**sequence.state.args, **args})


@full
def test_make_sees_real_times_and_a_revert_behind_a_cache_mount(world):
    rules = ("prebuilt", "pair", "cached")
    project = Project(Random(0), world.base, "", rules, ("COPY from a stage",), "315532800")
    with Sequence(world, project) as sequence:
        sequence.step("edit", edited(sequence, "cached/a", "pair/a"))
        sequence.step("revert", replace(project.first, args={**project.first.args, "LATE": 1}))


@full
def test_no_edit_undoes_a_refresh(world):
    project = Project(Random(0), world.base, f"{world.mirror}/file", ("plain",), ("COPY",), "")
    with Sequence(world, project) as sequence:
        sequence.states.append(edited(sequence, A=1))
        sequence.refresh("Deps")
        sequence.step("set", edited(sequence, A=0, B=1))


@full
def test_the_tag_follows_an_image_that_only_the_team_has(world):
    with Sequence(world, Project(Random(0), world.base, "", ("plain",), ("COPY",), "")) as sequence:
        sequence.states.append(edited(sequence, "plain/a"))
        sequence.switch()
        sequence.switch()
