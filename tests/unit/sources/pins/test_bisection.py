import random

import pytest

from pinwheel.bump.commit_bisection import Bisection
from pinwheel.errors import InputError
from support.files import commit, git
from support.git_server import history, serve_git
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


def bisected(ws, good, bad, judge):
    bisection = Bisection(
        ws.pin('repo = "../repo"\nref = "main"'), good, bad, ws.remotes, ws.scratch()
    )
    while commit := bisection.next():
        bisection.mark(judge(commit))
    return bisection


@pytest.mark.parametrize("planted", [1, 100, *random.Random(5).sample(range(2, 100), 3)])
def test_one_bad_commit_among_100_takes_at_most_7_tries(ws, planted):
    shas = history(ws.repo, [f"Change {n} (#{n + 400})" for n in range(101)])
    done = bisected(ws, shas[0], "main", lambda sha: "bad" if sha in shas[planted:] else "good")
    assert len(done.tried) <= 7 and not {shas[0], shas[100]} & set(done.tried)
    assert f"The first bad commit is `{shas[planted]}`" in done.result()
    assert (
        f"`Change {planted} (#{planted + 400})`, pull request `#{planted + 400}`" in done.result()
    )


def test_each_try_is_fetched_offline_and_without_the_required_fixes(ws):
    shas = history(ws.repo, [*"abcde", "Fix (#509)"])
    with serve_git(ws.root) as server:
        pin = ws.pin(at(shas[5], f"{server.url}/repo", 'contains = ["#509"]'))
        ws.fetch(at(shas[5], pin.location))
        bisection = Bisection(pin, shas[0][:8], shas[5], ws.remotes, ws.scratch())
        asked = server.requests
        while commit := bisection.next():
            bisection.mark("bad" if ws.files(bisection.pin_at(commit))["n"] >= b"3" else "good")
        assert shas[3] in bisection.result() and server.requests == asked


def test_skips_leave_candidates(ws):
    shas = history(ws.repo, "abcdefg")
    verdicts = dict(zip(shas, ["good", "good", "skip", "skip", "bad", "bad", "bad"]))
    done = bisected(ws, shas[0], shas[6], verdicts.get)
    assert done.candidates() == [shas[4], shas[3], shas[2]]
    assert "one of 3" in done.result() and f"- `{shas[3][:12]}` `d`" in done.result()


def test_a_commit_of_a_merged_branch_is_named_with_its_pull_request(ws):
    good = commit(ws.repo)
    git(ws.repo, "switch", "-c", "topic")
    planted = commit(ws.repo, {"bug": ""})
    commit(ws.repo, {"more": ""})
    git(ws.repo, "switch", "main")
    git(ws.repo, "merge", "--no-ff", "-m", "Merge pull request #7 from a/topic", "topic")
    bad = commit(ws.repo, {"later": ""})
    result = bisected(ws, good, bad, lambda _: "bad").result()
    assert planted in result and "pull request `#7`" in result


def test_ends_that_are_neighbours_swapped_or_diverged(ws):
    shas = history(ws.repo, "abc")
    (side,) = history(ws.repo, "x", "side", shas[0])
    done = bisected(ws, shas[1], shas[2], None)
    assert (done.tried, done.candidates()) == ({}, [shas[2]])
    with pytest.raises(InputError, match="already contains the bad one"):
        bisected(ws, shas[2], shas[1], None)
    assert "common ancestor" in bisected(ws, side, shas[2], lambda _: "bad").result()
    done = bisected(ws, side, shas[2], lambda sha: "good" if sha == shas[0] else "bad")
    assert done.candidates() == [shas[1]]
