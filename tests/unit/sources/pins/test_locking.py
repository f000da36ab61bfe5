import hashlib
import os
import shutil
from dataclasses import replace

import pytest

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.keys import pin_facts
from pinwheel.sources.pins import resolution
from pinwheel.sources.pins.fetch import record_key
from pinwheel.sources.pins.pin_file import answering, arg_values
from support.files import commit, git
from support.git_server import history
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


def tree_of(index):
    entry = f"n\0file 644 {hashlib.sha256(b'%d' % index).hexdigest()}\0"
    return f"sha256:{hashlib.sha256(entry.encode()).hexdigest()}"


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_lock_keeps_the_file_and_outlives_its_tag(ws, mark, newline):
    first, second = history(ws.repo, "ab")
    git(ws.repo, "tag", "-am", "annotated", "v1", first)
    start = f"{mark}# caf\udce9: ref = 'v1'\nrepo = '../repo'\n  ref='v1'  # why\n"
    end = '\n# Ours.\n[args]\nref = "B"'
    locked = ws.lock((start + end).replace("\n", newline))
    expected = f'{start}  commit = "{first}"\n{end}\n[trees]\n{first} = "{tree_of(0)}"\n'
    assert locked == expected.replace("\n", newline)
    for change in (("-f", "v1", second), ("-d", "v1")):
        git(ws.repo, "tag", *change)
        shutil.rmtree(ws.remotes.cache)
        assert (ws.lock(locked), ws.files(locked)) == (locked, {"n": b"0"})


def test_a_recorded_hash_is_in_no_key_but_is_checked(ws):
    (head,) = history(ws.repo, "a")
    ws.patches = {"p": b"--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n"}
    text = at(head, more='patches = ["patches/p"]\n')
    locked = ws.lock(text)
    assert ws.files(locked) == {"n": b"0", "new": b"x\n"}
    wrong = locked.replace(tree_of(0), tree_of(1))
    for use in (ws.fetch, ws.lock):
        with pytest.raises(BuildError, match=rf"pin.toml:6: .* {tree_of(0)}, not {tree_of(1)}"):
            use(wrong)
    checked = (text, locked, wrong, text + 'contains = ["#1"]', text + "lfs_pointers = true")
    assert len({pin_facts(ws.pin(one)).key for one in checked}) == 1
    assert len({record_key(ws.pin(one)) for one in checked}) == 5


def test_the_hash_covers_submodules(ws):
    commit(ws.root / "inner", {"i": "1"})
    commit(ws.repo)
    git(ws.repo, "submodule", "add", "../inner", "inner")
    locked = ws.lock(at(commit(ws.repo)))
    with pytest.raises(BuildError, match="if you changed submodules"):
        ws.fetch("submodules = false\n" + locked)


def test_overrides_are_recorded_and_a_commit_can_be_edited_by_hand(ws):
    shas = history(ws.repo, "abc")
    override = replace(ws.pin(at(shas[0])), checksum="", ref="main")
    locked = ws.lock(at(shas[0]), [override])
    assert ws.pin(locked).trees == {shas[0]: tree_of(0), shas[2]: tree_of(2)}
    edited = locked.replace(shas[0], shas[1], 1).replace(f'{tree_of(0)}"', f'{tree_of(0)}" # note')
    assert ws.files(edited) == {"n": b"1"}
    assert ws.lock(edited) == f'{at(shas[1])}\n[trees]\n# note\n{shas[1]} = "{tree_of(1)}"\n'


@pytest.mark.parametrize(
    "layout",
    [
        '[pins.other]\nref = "v1"\n[pins.p]\nref = "v1" # why«\ncommit = "C"»\n[args]\n',
        '[pins]\r\np = { ref = "v1", commit = "«C»" }\r\n',
        'pins.p.ref = "v1"«\npins.p.commit = "C"»',
        'pins = { p.ref = "v1"«, p.commit = "C"» }',
        '[pins."p"]\nref = "v1"\ncommit = "«C»"\n',
    ],
)
def test_a_flavors_override_is_locked_however_it_is_written(layout):
    before, added, after = layout.replace("»", "«").split("«")
    data = resolution.locked_flavor(os.fsencode(before + after), "f.toml", "p", "C")
    assert data.decode() == before + added + after


def test_a_commit_is_added_to_an_inline_table():
    data = resolution.locked_flavor(b'[pins]\r\np = { ref = "v1" }\r\n', "f.toml", "p", "C")
    assert data.replace(b" ", b"") == b'[pins]\r\np={ref="v1",commit="C"}\r\n'


def test_a_ref_that_names_nothing_or_two_things(ws):
    first, second = history(ws.repo, "ab")
    git(ws.repo, "tag", "main", first)

    def resolve(ref):
        return resolution.resolve(ws.pin(f'repo = "../repo"\nref = "{ref}"'), ws.remotes)

    assert (resolve("refs/tags/main"), resolve("refs/heads/main")) == (first, second)
    with pytest.raises(InputError, match=r"pin.toml:2: main is both a branch and a tag"):
        resolve("main")
    with pytest.raises(
        InputError, match=r"pin.toml:2: .* no branch or tag mainn.\nFix: did you mean"
    ):
        resolve("mainn")


def test_the_version_is_the_nearest_tags_and_holds_no_commit(ws):
    shas = history(ws.repo, "abcde")
    text = at(shas[2], more='[args]\nversion = "V"\n')
    with pytest.raises(InputError, match="no tag in the history"):
        ws.lock(text)
    tags = {"v9": 0, "v1.2.0rc1": 1, "mori-1.2.0": 1, "nightly-20250101": 2, "v1.3.0": 4}
    for tag, index in tags.items():
        git(ws.repo, "tag", tag, shas[index])
    locked = ws.lock(text)
    assert arg_values(ws.pin(locked)) == {"V": "1.2.0"}
    assert ws.bump(locked, shas[3]).pin.version == "1.2.0"
    assert ws.pin(ws.bump(locked, "main").data).version == "1.3.0"
    assert ws.pin(ws.lock(locked.replace(shas[2], shas[4], 1))).version == "1.3.0"
    git(ws.repo, "tag", "v1.2.1", shas[2])
    assert ws.lock(locked) == locked


def test_a_required_fix_is_checked_wherever_the_commit_comes_from(ws):
    shas = history(ws.repo, ["see #509, and (#5090)", "Fix the hang (#509)", "later"])
    text = at(shas[2], more=f'contains = ["#509", "{shas[1][:9]}"]\n[args]\ncommit = "C"')
    assert ws.files(text) == {"n": b"2"}
    older = answering(ws.pin(text), {"C": shas[0]})
    for use in (lambda: ws.fetch(older), lambda: ws.lock(text, [older])):
        with pytest.raises(
            BuildError, match=rf"pin.toml:3: .* must contain #509, .* {shas[1][:9]}"
        ):
            use()


@pytest.mark.parametrize(
    "revert",
    [
        "Undo\n\nThis reverts commit {}.",
        "Undo (#{1})\n\nReverts org/repo#{2}",
        'Revert "x (#{2})" (#{1})',
    ],
)
def test_a_reverted_fix_is_missing_until_the_revert_is_reverted(ws, revert):
    revert = revert.replace("{}", "{0}")
    (fix,) = history(ws.repo, ["x (#509)"])
    (undone,) = history(ws.repo, [revert.format(fix, 510, 509)], start=fix)
    (redone,) = history(ws.repo, [revert.format(undone, 511, 510)], start=undone)
    contains = f'contains = ["#509", "{fix}"]'
    with pytest.raises(BuildError, match=rf"#509, which was reverted by {undone[:12]}; and {fix}"):
        ws.fetch(at(undone, more=contains))
    assert ws.files(at(redone, more=contains)) == {"n": b"0"}


def test_a_fix_arrives_by_a_merge_or_a_cherry_pick_and_leaves_with_the_merge(ws):
    base = commit(ws.repo)
    git(ws.repo, "switch", "-c", "topic")
    fix = commit(ws.repo, {"f": "fixed"})
    git(ws.repo, "switch", "main")
    git(ws.repo, "merge", "--no-ff", "-m", "Merge pull request #7 from a/topic", "topic")
    contains = f'contains = ["#7", "{fix}"]'
    assert ws.files(at(git(ws.repo, "rev-parse", "@"), more=contains)) == {"f": b"fixed"}
    git(ws.repo, "revert", "--no-edit", "-m1", "@")
    with pytest.raises(BuildError, match=f"#7, which was reverted .* {fix}, which was reverted"):
        ws.fetch(at(git(ws.repo, "rev-parse", "@"), more=contains))
    git(ws.repo, "switch", "-c", "release", base)
    git(ws.repo, "cherry-pick", "-x", fix)
    picked = at(git(ws.repo, "rev-parse", "@"), more=f'contains = ["{fix}"]')
    assert ws.files(picked) == {"f": b"fixed"}
