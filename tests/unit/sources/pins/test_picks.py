"""`cherry_picks` and `reverts`, against `git cherry-pick` and `git revert` in a clone."""

import json

import pytest

from pinwheel.errors import InputError
from pinwheel.graph.keys import pin_facts
from pinwheel.sources.pins.patches import DoesNotApplyError
from support.files import commit, git
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


def lines(**changed):
    return "".join(f"{changed.get(f'l{number}', number)}\n" for number in range(12))


def pinned(head, picks=(), reverts=()):
    return at(head, more=f"cherry_picks = {json.dumps(picks)}\nreverts = {json.dumps(reverts)}\n")


def checked_out(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_the_files_are_those_of_git_where_a_plain_patch_would_not_apply(ws):
    inner = ws.root / "inner"
    commit(inner, {"v": "1"})
    commit(ws.repo, {"old-name": lines()})
    git(ws.repo, "submodule", "add", "../inner", "inner")
    base = commit(ws.repo)
    edit = commit(ws.repo, {"old-name": lines(l2="unwanted")})
    commit(ws.repo / "inner", {"v": "2"})
    git(inner, "fetch", ws.repo / "inner", "HEAD:newer")
    move = commit(ws.repo)
    git(ws.repo, "mv", "old-name", "new-name")
    head = commit(ws.repo, {"new-name": lines(l2="unwanted", l4="near")})
    git(ws.repo, "checkout", "--quiet", "--recurse-submodules", "-b", "fix", base)
    fix = commit(ws.repo, {"old-name": lines(l9="fixed")})

    clone = ws.root / "clone"
    git(ws.root, "clone", "--quiet", ws.repo, clone)
    git(clone, "checkout", "--quiet", head)
    git(clone, "cherry-pick", fix)
    git(clone, "revert", "--no-edit", move, edit)
    git(clone, "submodule", "update", "--init")
    expected = checked_out(clone)
    assert (expected["new-name"], expected["inner/v"]) == (
        lines(l4="near", l9="fixed").encode(),
        b"1",
    )
    text = pinned(head, [fix], [move[:9], edit[:9]])
    assert ws.files(text) == ws.files(ws.lock(text)) == expected
    assert pin_facts(ws.pin(text)).key != pin_facts(ws.pin(pinned(head, [fix]))).key


def test_a_conflict_fails_the_fetch_and_the_bump(ws):
    commit(ws.repo, {"f": "0"})
    first, second = (commit(ws.repo, {"f": text}) for text in "12")
    assert ws.files(pinned(first, reverts=[first])) == {"f": b"0"}
    with pytest.raises(DoesNotApplyError, match=r"pin.toml:4: .* does not apply .*: f conflicts"):
        ws.fetch(pinned(second, reverts=[first]))
    assert "f conflicts" in ws.bump(pinned(first, reverts=[first]), second).problems[0]


def test_a_revert_must_be_in_the_history_and_a_pick_must_be_whole(ws):
    first, second = (commit(ws.repo, {"f": text}) for text in "12")
    with pytest.raises(DoesNotApplyError, match="is not in the history"):
        ws.fetch(pinned(first, reverts=[second[:9]]))
    with pytest.raises(InputError, match=r"pin.toml:3: .* is not a full commit"):
        ws.pin(pinned(first, [second[:9]]))
