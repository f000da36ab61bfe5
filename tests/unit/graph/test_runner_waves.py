import random

import pytest

from pinwheel.graph.runner_waves import Task, spread


@pytest.mark.parametrize("seed", range(60))
def test_each_task_has_one_job_which_has_all_that_no_earlier_wave_gives(seed):
    rng, tasks = random.Random(seed), {}
    for number in range(rng.randrange(25)):
        dependencies = frozenset(rng.sample(sorted(tasks), min(len(tasks), rng.randrange(3))))
        tasks[f"t{number}"] = Task(rng.choice([0, 5, 600, 7200]), dependencies, rng.choice("ab"))
    runners, stored = rng.randrange(1, 6), []
    for wave in spread(tasks, runners):
        assert len(wave) <= runners
        for job in wave:
            assert job.tasks
            assert all(tasks[name].dependencies <= {*job.tasks, *stored} for name in job.tasks)
        stored += [name for job in wave for name in job.tasks]
    assert sorted(stored) == sorted(tasks)


def shape(tasks, runners):
    return [sorted(sorted(job.tasks) for job in wave) for wave in spread(tasks, runners)]


def test_a_toolchain_goes_first_so_that_slow_stages_get_a_runner_each():
    on = frozenset(["toolchain"])
    tasks = {"toolchain": Task(600), "a": Task(7200, on), "b": Task(7200, on), "c": Task(60, on)}
    assert shape(tasks, 2) == [[["toolchain"]], [["a", "c"], ["b"]]]


def test_a_slow_shared_stage_keeps_no_other_waiting():
    on = frozenset(["llvm"])
    tasks = {"llvm": Task(3600), "a": Task(60, on), "b": Task(60, on), "aiter": Task(7200)}
    assert [wave for wave in shape(tasks, 4) if wave] == [[["a", "b", "llvm"], ["aiter"]]]


def test_work_of_seconds_takes_one_runner():
    assert shape(dict.fromkeys("abc", Task(5)), 3) == [[], [["a", "b", "c"]]]
