import re

import pytest

from pinwheel.bump import pin_move
from pinwheel.dockerfile.document import load
from pinwheel.errors import BuildError, InputError
from pinwheel.sources.pins import arg_pins
from support.files import commit, git, write
from support.git_server import history, serve_git
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


def test_a_bump_to_a_tag_a_branch_or_a_commit_changes_only_what_it_must(ws):
    shas = history(ws.repo, ["a", "Fix the hang (#509)", "Merge pull request #12 from a/b", "d"])
    git(ws.repo, "tag", "-am", "annotated", "v2", shas[2])
    with serve_git(ws.root) as server:
        text = f"# Why.\r\nrepo = '{server.url}/repo'\r\nref = 'old' # Ours.\r\ncommit = '{shas[0]}'\r\n"
        text = ws.lock(text)
        targets = (
            ("v2", 2, "v2"),
            ("main", 3, "main"),
            (shas[1], 1, "old"),
            (shas[2][:7], 2, "old"),
        )
        for to, index, ref in targets:
            moved = ws.bump(text, to)
            hashes = ws.pin(text).trees[shas[0]], moved.pin.trees[shas[index]]
            expected = text.replace(shas[0], shas[index]).replace("'old'", f"'{ref}'")
            assert moved.data.decode() == expected.replace(*hashes)
            assert (moved.ok, moved.warnings) == (True, ())
            assert ws.pin(moved.data).trees == {shas[index]: hashes[1]}
        assert ws.files(moved.pin) == {"n": b"2"}
    assert "### Added: 2 commits\n\n2 pull requests: `#12`, `#509`." in moved.markdown()
    assert f"- `{shas[1][:12]}` `Fix the hang (#509)`\n" in moved.markdown()


def test_upstreams_text_stays_text_and_is_capped(ws):
    subject = "`` @team <img src=x> [a](b) fixes #1 \x1b[2J\u202e" + "long " * 99
    shas = history(ws.repo, [f"{subject}(#{n + 1})" for n in range(400)])
    text = ws.bump(at(shas[0]), "main").markdown()
    outside = re.sub("`[^`\n]+`", "", text)
    assert not re.search(r"[@<\[`]|#\d", outside)
    assert all(line.isprintable() for line in text.split("\n"))
    assert "399 commits" in text and "- and 249 more" in text and len(text) < 30_000


def test_changed_submodules_and_build_files_are_listed(ws):
    before = commit(ws.root / "inner")
    commit(ws.repo, {"setup.py": "", "src/a.c": ""})
    git(ws.repo, "submodule", "add", "../inner", "deps/inner")
    old = commit(ws.repo)
    after = commit(ws.root / "inner", {"i": ""})
    git(ws.repo / "deps/inner", "pull")
    commit(ws.repo, {"src/CMakeLists.txt": "", "src/a.c": "changed"})
    text = ws.bump(at(old), "main").markdown()
    assert f"### Submodules\n\n- `deps/inner`: `{before[:12]}` to `{after[:12]}`\n\n" in text
    assert "### Build files\n\n- `src/CMakeLists.txt`\n\n" in text


def test_warnings_and_standings(ws):
    shas = history(ws.repo, "abcd")
    (side,) = history(ws.repo, "x", "side", shas[1])
    for old, to, warning in (
        (at(shas[3]), shas[1], "this is a downgrade by 2 commits"),
        (at(shas[3]), "side", "the histories have diverged: the new one lacks 2 commits"),
        (at(shas[3]), "main", "the commit is the same"),
        (at("a" * 40), "main", "the two cannot be compared"),
        ('repo = "../repo"\nref = "side"', side, "the pin was unlocked"),
    ):
        assert f"**Warning:** {warning}" in ws.bump(old, to).markdown()
    for text, behind, said in (
        (at(shas[3], more='ref = "main"'), 0, "p is at main"),
        (at(shas[0]), 3, "p is 3 commits behind HEAD"),
        (at(side, more='ref = "main"'), 2, "p is 2 commits behind and 1 commit ahead of main"),
    ):
        standing = pin_move.check(ws.pin(text), ws.remotes)
        assert (standing.behind, str(standing)) == (behind, f"{said} ({shas[3][:12]})")


def test_a_failed_bump_leaves_the_file_as_it_was(ws):
    early = commit(ws.repo, {"f": "0\n"})
    old, fine = commit(ws.repo, {"g": ""}), commit(ws.repo, {"h": ""})
    merged, conflicting = commit(ws.repo, {"f": "1\n"}), commit(ws.repo, {"f": "2\n"})
    ws.patches = {"p": b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-0\n+1\n"}
    text = at(old, more=f'patches = ["patches/p"]\ncontains = ["{old}"]\n')
    path = write(ws.root, {"p/pin.toml": text}) / "p/pin.toml"
    for to, why in ((early, "must contain"), (merged, "already has"), (conflicting, "anew")):
        failed = ws.bump(text, to)
        assert not failed.ok and re.search(f"Failed.*{why}", failed.markdown())
        with pytest.raises(BuildError, match=why):
            ws.moves(text, to).write(ws.root)
    for to in ("absent", "abcdef1", "a" * 40):
        with pytest.raises(InputError, match=to):
            ws.bump(text, to)
    assert path.read_text() == text
    passed = ws.moves(text, fine)
    passed.write(ws.root)
    assert "`patches/p` still applies" in passed.markdown()
    assert ws.pin(path.read_text()).checksum == fine


@pytest.mark.parametrize(
    "layout",
    [
        '\ufeff# MORI_COMMIT="OLD"\r\nARG MORI_REPO="./repo"\r\nARG MORI_COMMIT="PIN"\r\nFROM a\r\nARG MORI_COMMIT',
        "FROM a\narg X_MORI_COMMIT=OLD \\\n# MORI_COMMIT=OLD caf\udce9\n  MORI_COMMIT=PIN MORI_REPO=./repo\n",
        "ARG D=.\nARG MORI_REPO=$D/repo MORI_COMMIT='PIN'\nFROM a\nARG MORI_COMMIT=PIN\n",
    ],
)
def test_an_arg_is_bumped_and_no_other_byte(ws, layout):
    old, new = history(ws.repo, ["a", "b (#2)"])

    def saved(commit):
        return layout.replace("OLD", old).replace("PIN", commit).encode(errors="surrogateescape")

    moved = pin_move.prepare_arg(saved(old), "Dockerfile", "MORI_COMMIT", "main", ws.remotes)
    assert (moved.data, moved.pin.checksum) == (saved(new), new)
    assert "1 pull request: `#2`" in moved.markdown()


def test_an_arg_for_a_branch_takes_a_name_if_a_shell_can(ws):
    old, new = history(ws.repo, "ab")
    for tag, sha in (("v1", old), ("v2", new), ("v2;$(x)", new)):
        git(ws.repo, "tag", tag, sha)
    for to, value in (("v2", "v2"), ("v2;$(x)", new), (new[:8], new)):
        data = b"FROM a\nARG UCX_TAG=v1\n"
        moved = pin_move.prepare_arg(data, "Dockerfile", "UCX_TAG", to, ws.remotes, "repo")
        assert moved.data == data.replace(b"v1", value.encode())
        assert ("now holds a commit" in moved.markdown()) == (value == new)


DOCKERFILE = load(
    f"""ARG A_REPO=https://h/a.git A_BRANCH=dev A_COMMIT={"a" * 40}
ARG B_REPO=git@h:b.git B_BRANCH=v1.x B_COMMIT=""
ARG BASE_REPO=rocm/pytorch BASE_TAG=7.2 C_COMMIT=abc1234 D_COMMIT=$A_COMMIT E_COMMIT=1
FROM a
ARG E_COMMIT=2
""".encode(),
    "Dockerfile",
)


def test_the_pins_of_a_dockerfile_are_found():
    found = [(pin.name, pin.location, pin.ref, pin.checksum) for pin in arg_pins.all_in(DOCKERFILE)]
    assert found == [("a", "https://h/a.git", "dev", "a" * 40), ("b", "git@h:b.git", "v1.x", "")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("A_COMIT", "did you mean A_COMMIT"),
        ("B_COMMIT", "has no default"),
        ("C_COMMIT", "Dockerfile:3: no ARG C_REPO"),
        ("D_COMMIT", "Dockerfile:3: .* comes from another ARG"),
        ("E_COMMIT", "Dockerfile:5: .* another default on line 3"),
    ],
)
def test_an_arg_that_is_no_pin_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        arg_pins.find(DOCKERFILE, name)
