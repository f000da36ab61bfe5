"""The end of a run: its critical path and its trace."""

import json

from pinwheel.execute import trace
from pinwheel.execute.summary import Event, summary


def test_the_critical_path_follows_the_need_that_ended_last():
    events = [
        Event("built", "//:s#long", 50, ended=50),
        Event("built", "//:s#late", 20, ended=60, dependencies=("pin lib",)),
        Event("reused", "pin lib"),
        Event("built", "//:s#app", 2, ended=62, dependencies=("//:s#long", "//:s#late")),
    ]
    assert "Critical path, 22.0 s: late (20.0 s) -> app (2.0 s)" in summary(events, 62)


def test_no_two_jobs_of_a_trace_overlap_in_one_row(tmp_path):
    jobs = {"a": (10, 14), "b": (11, 12), "c": (12.5, 15), "d": (14, 16)}
    events = [Event("job", name, end - start, ended=end) for name, (start, end) in jobs.items()]
    trace.write(events, tmp_path / "trace.json")
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(one["name"], one["tid"], one["ts"], one["dur"]) for one in spans] == [
        ("a", 1, 0, 4_000_000),
        ("b", 2, 1_000_000, 1_000_000),
        ("c", 2, 2_500_000, 2_500_000),
        ("d", 1, 4_000_000, 2_000_000),
    ]
