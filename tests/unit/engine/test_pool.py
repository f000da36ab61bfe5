import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from pinwheel.engine import pool
from support.runs import Child


@pytest.fixture(autouse=True)
def no_gathering(monkeypatch):
    monkeypatch.setattr(pool, "_GATHER_SECONDS", 0)


def until_waiting(folder, jobs):
    while len(list(folder.glob("waiting_*"))) != jobs:
        time.sleep(0.01)


def take(folder, limits, priority, taken):
    with pool.turn(folder, limits, priority) as builder:
        taken.append((priority, builder))


def test_work_spreads_before_it_stacks_and_waits_at_the_limits(tmp_path):
    limits, taken = {"ssh://a": 2, "b": 1}, []
    with ThreadPoolExecutor() as threads, ExitStack() as held:
        names = [held.enter_context(pool.turn(tmp_path, limits, 0)) for _ in range(2)]
        with pool.turn(tmp_path, limits, 0) as third:
            late = threads.submit(take, tmp_path, limits, 0, taken)
            until_waiting(tmp_path, 1)
            assert taken == []
        late.result()
    assert ([*names, third], taken) == (["ssh://a", "b", "ssh://a"], [(0, "ssh://a")])


def test_the_highest_priority_goes_first(tmp_path):
    priorities, taken = [2, 1e-7, 10.5, 9, 1e22], []
    with ThreadPoolExecutor(len(priorities)) as threads, pool.turn(tmp_path, {"a": 1}, 0):
        for priority in priorities:
            threads.submit(take, tmp_path, {"a": 1}, priority, taken)
        until_waiting(tmp_path, len(priorities))
    assert [priority for priority, _ in taken] == sorted(priorities, reverse=True)


def test_killed_jobs_give_up_their_turn_and_their_place_in_line(tmp_path):
    def hold():
        with pool.turn(tmp_path, {"a": 1}, 99):
            (tmp_path / "held").touch()
            time.sleep(600)

    holder = Child(hold)
    while not (tmp_path / "held").exists():
        time.sleep(0.01)
    waiter = Child(hold)
    until_waiting(tmp_path, 1)
    for child in (waiter, holder):
        child.kill()
        child.wait()
    with pool.turn(tmp_path, {"a": 1}, 0) as builder:
        assert (builder, list(tmp_path.glob("waiting_*"))) == ("a", [])


def test_a_failure_gives_up_the_turn(tmp_path):
    with pytest.raises(KeyError), pool.turn(tmp_path, {"a": 1, "b": 1}, 0):
        raise KeyError
    with pool.turn(tmp_path, {"a": 1, "b": 1}, 0) as builder:
        assert builder == "a"
