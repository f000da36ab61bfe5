"""Real git repositories and archives, on disk and over HTTP on loopback."""

import hashlib
import io
import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from pinwheel.errors import BuildError, InputError
from pinwheel.sources.context import tree
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins.fetch import fetch
from pinwheel.sources.pins.pin_file import load_pin
from support.files import commit, git, write
from support.servers import serve_folder


@pytest.fixture
def fetched(tmp_path):
    def run(text, indexes=(), **patches):
        files = {f"p/patches/{name}": data for name, data in patches.items()}
        pin = load_pin("p/pin.toml", {"p/pin.toml": text.encode(), **files})
        return fetch(
            pin, Remotes(tmp_path, tmp_path / "git"), indexes, Path(tempfile.mkdtemp(dir=tmp_path))
        )

    return run


def contents(root):
    return {name: (root / name).read_bytes() for name in tree.walk(root) if (root / name).is_file()}


def test_a_commit_arrives_as_committed_whatever_git_is_configured_to_do(
    fetched, tmp_path, monkeypatch
):
    repo = write(tmp_path / "my repo", {"run": "a\nb\n", "é": "$Format:%H$"})
    (repo / "run").chmod(0o700)
    (repo / "link").symlink_to("run")
    head = commit(repo, {".gitattributes": "run eol=crlf export-ignore\né export-subst"})
    commit(repo, {"run": "later"})
    monkeypatch.setenv(
        "GIT_CONFIG_GLOBAL", str(write(tmp_path, {"c": "[core]\nautocrlf=true"}) / "c")
    )
    monkeypatch.setenv("GIT_DIR", "/elsewhere")
    root = fetched(f'repo = "../my repo"\ncommit = "{head}"')
    assert ((root / "run").read_bytes(), (root / "é").read_text()) == (b"a\nb\n", "$Format:%H$")
    assert (stat.S_IMODE((root / "run").stat().st_mode), os.readlink(root / "link")) == (
        0o755,
        "run",
    )
    assert not (root / ".git").exists()

    shutil.rmtree(repo)
    assert tree.tree_hash(fetched(f'repo = "../my repo"\ncommit = "{head}"')) == tree.tree_hash(
        root
    )


def test_nested_and_relative_submodules_are_at_their_recorded_commits(fetched, tmp_path):
    commit(tmp_path / "inner", {"i": "recorded"})
    for name, child in (("middle", "inner"), ("top", "middle")):
        commit(tmp_path / name, {name: ""})
        git(tmp_path / name, "submodule", "add", f"../{child}", f"deps/{child}")
        head = commit(tmp_path / name)
    commit(tmp_path / "inner", {"i": "later"})
    text = f'repo = "{(tmp_path / "top").as_uri()}"\ncommit = "{head}"'
    assert contents(fetched(text))["deps/middle/deps/inner/i"] == b"recorded"
    assert set(contents(fetched(text + "\nsubmodules = false"))) == {".gitmodules", "top"}


def test_a_server_that_gives_no_bare_commit_and_may_not_name_local_submodules(fetched, tmp_path):
    old = commit(tmp_path / "served", {"a": "old"})
    commit(tmp_path / "private", {"secret": ""})
    git(tmp_path / "served", "submodule", "add", tmp_path / "private", "sub")
    new = commit(tmp_path / "served")
    git(tmp_path / "served", "update-server-info")
    with serve_folder(tmp_path) as url:
        assert contents(fetched(f'repo = "{url}/served/.git"\ncommit = "{old}"')) == {"a": b"old"}
        with pytest.raises(BuildError, match=r"submodule sub .*not allowed"):
            fetched(f'repo = "{url}/served/.git"\ncommit = "{new}"')


def test_patches_apply_in_order_or_are_named(fetched, tmp_path):
    head = commit(tmp_path / "repo", {"f": "0\n"})
    patches = {f"p{n}": f"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-{n}\n+{n + 1}\n".encode() for n in (0, 1)}
    text = f'repo = "{tmp_path}/repo"\ncommit = "{head}"\npatches = '
    commit(tmp_path)  # A cache may lie inside a repository, which git apply must not notice.
    assert contents(fetched(text + '["patches/p0", "patches/p1"]', **patches)) == {"f": b"2\n"}
    with pytest.raises(InputError, match=r"p/pin.toml:3: patches/p1 does not apply"):
        fetched(text + '["patches/p1", "patches/p0"]', **patches)


def test_an_unreachable_repository_is_not_an_unknown_commit(fetched):
    with pytest.raises(BuildError, match=r"p/pin.toml:1: cannot fetch"):
        fetched(f'repo = "/nonexistent"\ncommit = "{"a" * 40}"')


def archive(path, *members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                tar.addfile(info)
            else:
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_python_source_release_is_found_in_an_index(fetched, tmp_path):
    page = '<a href="../../My_Pkg-1.0.0.tar.gz">a</a><a href="my_pkg-1.0-py3-none-any.whl">b</a>'
    write(tmp_path, {"simple/my-pkg/index.html": page})
    sha256 = archive(tmp_path / "My_Pkg-1.0.0.tar.gz", ("My_Pkg-1.0.0/setup.py", b"x"))
    text = f'package = "My.Pkg"\nversion = "1.0"\nsha256 = "{sha256}"'
    with serve_folder(tmp_path) as url:
        assert contents(fetched(text, (f"{url}/absent", f"{url}/simple"))) == {"setup.py": b"x"}
        with pytest.raises(InputError, match=r"pin.toml:2: no Python index has .* My.Pkg 2.0"):
            fetched(text.replace("1.0", "2.0"), (f"{url}/simple",))


def test_a_zip_archive(fetched, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("a", "1")
        zipped.writestr("d/b", "2")
    text = f'url = "{(tmp_path / "a.zip").as_uri()}"\nsha256 = "{tree.file_sha256(tmp_path / "a.zip")}"'
    assert contents(fetched(text)) == {"a": b"1", "d/b": b"2"}


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", b"x")],
        [("l", ".."), ("l/escaped", b"x")],
        [("l", ".."), ("l/escaped", "anything")],
    ],
)
def test_a_member_cannot_leave_its_folder(fetched, tmp_path, members):
    sha256 = archive(tmp_path / "a.tgz", *members)
    with pytest.raises(InputError, match="the source holds"):
        fetched(f'url = "{(tmp_path / "a.tgz").as_uri()}"\nsha256 = "{sha256}"')
    assert not list(tmp_path.glob("*/escaped"))
