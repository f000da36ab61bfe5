"""The tree at a revision, held against a real checkout of that revision."""

import os
import random
import shutil

import pytest

from pinwheel.dockerfile.stage import FileRead
from pinwheel.errors import InputError
from pinwheel.sources.context.folder import Folder
from pinwheel.sources.context.revision import tree_at
from support.files import commit, git, write


def seen(root, view=None, path="."):
    entries = (Folder(root, None, view) if view else Folder(root)).entries(FileRead(path))
    return {name: entry for name, entry in entries.items() if name.split("/")[0] != ".git"}


def edit(root, rng):
    """Puts a file, a program, a link or nothing at a path, whatever was there or on the way."""
    parts = [rng.choice(["a", "b", "c d"]) for _ in range(rng.randint(1, 3))]
    for depth in range(1, len(parts)):
        step = root.joinpath(*parts[:depth])
        if step.is_symlink() or step.is_file():
            step.unlink()
    path = root.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or path.is_file():
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    kind = rng.choice(["file", "file", "program", "link", "nothing"])
    if kind == "link":
        path.symlink_to(rng.choice(["a", "../b"]))
    elif kind != "nothing":
        path.write_text(rng.choice("xy"))
        path.chmod(0o755 if kind == "program" else 0o644)
    for folder, _, _ in os.walk(root, topdown=False):  # Git has no empty folders.
        if ".git" not in folder and not os.listdir(folder):
            os.rmdir(folder)


@pytest.mark.parametrize("seed", range(30))
def test_it_shows_what_a_checkout_would(tmp_path, seed):
    rng, repo = random.Random(seed), tmp_path / "repo"
    commit(repo)
    for _ in range(8):
        edit(repo, rng)
    old = commit(repo)
    git(tmp_path, "clone", "--quiet", repo, "checkout")
    for step in range(6):
        edit(repo, rng)
        if step == 2 and seed % 2:
            commit(repo)
    status = git(repo, "status", "--porcelain")
    with tree_at(old, repo) as past:
        for path in (".", "a", "b/a"):
            assert seen(repo, past, path) == seen(tmp_path / "checkout", None, path)
    assert git(repo, "status", "--porcelain") == status


def test_an_ignored_file_counts_as_unchanged_and_an_untracked_one_as_new(tmp_path):
    commit(tmp_path, {".gitignore": "made\n"})
    write(tmp_path, {"made": "1", "new/file": "2"})
    with tree_at("HEAD", tmp_path) as past:
        assert set(seen(tmp_path, past)) == {".gitignore", "made"}


def test_a_submodule_is_compared_file_by_file(tmp_path):
    commit(tmp_path / "inner", {"same": "1", "other": "1"})
    repo = tmp_path / "repo"
    commit(repo)
    git(repo, "submodule", "add", tmp_path / "inner", "sub")
    commit(repo)
    before = seen(repo)
    commit(repo / "sub", {"other": "2"})
    commit(repo)
    with tree_at("HEAD~", repo) as past:
        for name in ("sub/same", "sub/other"):
            assert seen(repo, past)[name] == before[name]


def test_history_differs_from_any_other_commit(tmp_path):
    commit(tmp_path)
    commit(tmp_path)
    for revision, same in (("HEAD", True), ("HEAD~", False)):
        with tree_at(revision, tmp_path) as past:
            views = (Folder(tmp_path), Folder(tmp_path, None, past))
            now, then = (view.entries(FileRead(".git")) for view in views)
            assert (now == then) is same


@pytest.mark.parametrize("revision", ["nowhere", "--output=x", ""])
def test_an_unknown_revision_is_refused(tmp_path, revision):
    commit(tmp_path)
    with pytest.raises(InputError, match="git knows no revision"), tree_at(revision, tmp_path):
        pass
    assert os.listdir(tmp_path) == [".git"]


@pytest.mark.parametrize("attributes", [("", "* text eol=crlf\n"), ("* text eol=crlf\n", "")])
def test_attributes_change_files_that_git_calls_the_same(tmp_path, attributes):
    for name, text in zip(("before", "after"), attributes):
        (tmp_path / "up/d/.gitattributes").unlink(missing_ok=True)
        commit(
            tmp_path / "up", {"d/run.bat": "echo\n", **({"d/.gitattributes": text} if text else {})}
        )
        git(tmp_path, "clone", "up", name)
    with tree_at("HEAD~", tmp_path / "after") as past:
        assert seen(tmp_path / "after", past) == seen(tmp_path / "before")


def test_an_edit_of_line_endings_that_git_converts_away(tmp_path):
    commit(tmp_path, {"run.sh": "echo\n", ".gitattributes": "* text=auto\n"})
    before = seen(tmp_path)
    write(tmp_path, {"run.sh": b"echo\r\n"})
    git(tmp_path, "add", "run.sh")
    with tree_at("HEAD", tmp_path) as past:
        assert seen(tmp_path, past) == before != seen(tmp_path)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_file_that_git_was_told_not_to_look_at(tmp_path, flag):
    commit(tmp_path, {"f": "old"})
    before = seen(tmp_path)
    git(tmp_path, "update-index", flag, "f")
    write(tmp_path, {"f": "new"})
    with tree_at("HEAD", tmp_path) as past:
        assert seen(tmp_path, past) == before
