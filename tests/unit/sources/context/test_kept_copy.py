"""The lasting copy of a context, against `cp -a` and against what BuildKit can tell apart."""

import os
import shutil
import subprocess
import time
from random import Random

import pytest

from pinwheel.dockerfile.stage import FileRead
from pinwheel.sources.context import hashes, tree
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.kept_copy import MAIN, KeptCopy
from support.files import commit, write

WHOLE = FileRead(".")


def copied(home):
    """As one run does it, which knows nothing of the last but what is on disk."""
    copy = KeptCopy(home / "kept")
    files = Contexts.of(home / "source", "Dockerfile", ".", hashes=home / "hashes")
    result = files.copied_to(copy, [WHOLE], [], 0, {})
    copy.release()
    return copy.root(MAIN), result(WHOLE)


def listing(root):
    """Each path's type, mode, link, size, time and bytes, as find and sha256sum see them."""
    folders = r"find . -mindepth 1 -type d -printf '%p\t%y %m\t\t%T@\n'"
    others = r"find . ! -type d -printf '%p\t%y %m %l\t%s %T@\t' \( -type f -exec sha256sum {} \; -o -printf '\n' \)"
    text = subprocess.check_output(f"{folders}; {others}", shell=True, cwd=root, text=True)
    return {line.split("\t")[0]: line.split("\t")[1:] for line in text.splitlines()}


def edit(random, root):
    path = root.joinpath(*random.choices("abc", k=random.randint(1, 3)))
    action = random.choice(["write"] * 4 + ["remove", "link", "mode", "folder"])
    if action == "mode":
        if path.exists() and not path.is_symlink():
            path.chmod(random.choice([0o700, 0o755]))
        return
    for one in reversed([path, *path.parents]):
        if one.is_symlink() or one.is_file():
            one.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if action == "folder":
        path.mkdir()
    elif action != "remove":
        path.write_text(random.choice("xyz")) if action == "write" else path.symlink_to("gone")
        os.utime(path, (when := random.choice([1e9, 2e9]), when), follow_symlinks=False)


@pytest.mark.parametrize("seed", range(3))
def test_it_follows_any_edit_and_never_hides_one_from_buildkit(tmp_path, seed):
    random, seen = Random(seed), {}
    (source := tmp_path / "source").mkdir()
    names = set()
    for _ in range(40):
        edit(random, source)
        root, entries = copied(tmp_path)
        found = listing(root)
        assert found == listing(source)
        assert entries == {path: tree.entry(str(source / path)) for path in tree.walk(source)}
        for path, (kind, stamp, rest) in found.items():
            held = (kind, stamp and rest.split(" ")[0])
            assert seen.setdefault((root.name, path, stamp), held) == held
        names.add(root.name)
    assert 1 < len(names) < 20


def test_an_edit_leaves_the_other_files_and_the_name_alone(tmp_path):
    write(tmp_path / "source", {"d/large": "large", "d/small": "1"})
    root, _ = copied(tmp_path)
    before = (root / "d/large").stat()
    write(tmp_path / "source", {"d/small": "22"})
    assert copied(tmp_path)[0] == root
    assert (root / "d/large").stat().st_ctime_ns == before.st_ctime_ns
    assert (root / "d/small").read_text() == "22"


@pytest.mark.parametrize(
    "damage",
    [
        lambda root: (root / "d/f").write_text("bad"),
        lambda root: (root / "d/stranger").write_text(""),
        lambda root: shutil.rmtree(root / "d"),
        lambda root: (root.parents[1] / "notes").write_text("{"),
    ],
    ids=["bytes", "stranger", "gone", "notes"],
)
def test_a_damaged_copy_is_mended(tmp_path, damage):
    write(tmp_path / "source", {"d/f": "one"})
    damage(copied(tmp_path)[0])
    assert listing(copied(tmp_path)[0]) == listing(tmp_path / "source")


def test_after_a_killed_build_it_has_a_new_name(tmp_path):
    files = Contexts.of(write(tmp_path / "source", {"f": ""}), "Dockerfile", ".")
    killed = files.copied_to(KeptCopy(tmp_path / "kept"), [WHOLE], [], 0, {}).folder(None).root
    assert copied(tmp_path)[0].name != killed.name


def test_a_settled_file_is_read_once_and_cp_p_hides_no_edit(tmp_path, monkeypatch):
    source, read = write(tmp_path / "source", {"f": "one"}), []
    real_hash, real_time = tree.file_sha256, time.time_ns
    monkeypatch.setattr(tree, "file_sha256", lambda path: read.append(path) or real_hash(path))

    def entries():
        return Contexts.of(source, "Dockerfile", ".", hashes=tmp_path / "hashes")(WHOLE)

    assert (entries(), len(read)) == (entries(), 1)
    assert len(read) == 2  # It could still be written within the same tick.
    monkeypatch.setattr(hashes.time, "time_ns", lambda: real_time() + 10**10)
    first = entries()
    assert (entries(), len(read)) == (first, 3)
    time.sleep(0.02)
    status = (source / "f").stat()
    (source / "f").write_text("two")
    os.utime(source / "f", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert entries() != first


@pytest.mark.parametrize("moment", ["context_entry", "copy"])
def test_objects_that_git_packs_meanwhile_are_not_lost(tmp_path, monkeypatch, moment):
    commit(tmp_path / "source", {"a": "one", "b": "two"})
    original = getattr(tree, moment)

    def pack_first(*args):
        monkeypatch.setattr(tree, moment, original)
        subprocess.run(["git", "gc", "--quiet"], cwd=tmp_path / "source", check=True)
        return original(*args)

    monkeypatch.setattr(tree, moment, pack_first)
    root, _ = copied(tmp_path)
    assert subprocess.check_output(["git", "show", "HEAD:b"], cwd=root, text=True) == "two"
    assert listing(root).keys() == listing(tmp_path / "source").keys()
