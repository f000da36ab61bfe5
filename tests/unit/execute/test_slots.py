import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pinwheel.execute.slots import Slots


def take(slots, priority, name, taken):
    with slots.held(priority):
        taken.append(name)


def test_the_highest_priority_goes_first_and_then_the_earliest():
    slots, taken = Slots(1), []
    jobs = {"low": 0, "early": 5, "high": float("inf"), "late": 5, "middle": 2.5}
    with ThreadPoolExecutor(len(jobs)) as threads, slots.held(0):
        for count, (name, priority) in enumerate(jobs.items(), 1):
            threads.submit(take, slots, priority, name, taken)
            while slots.waiting < count:
                time.sleep(0.001)
    assert taken == ["high", "early", "late", "middle", "low"]


def test_a_wait_that_is_interrupted_neither_takes_a_slot_nor_frees_one():
    slots, taken = Slots(1), []
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with ThreadPoolExecutor(1) as threads, slots.held(0):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            take(slots, 9, "interrupted", taken)
        signal.signal(signal.SIGALRM, before)
        threads.submit(take, slots, 0, "next", taken)
        while not (slots.waiting or taken):
            time.sleep(0.001)
        assert taken == []
    assert taken == ["next"]
