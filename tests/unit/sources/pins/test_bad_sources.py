"""URLs, refs, submodules, patches and members that must not act as anything but data."""

import io
import subprocess
import tarfile
import zipfile
from dataclasses import replace

import pytest

from pinwheel.bump.commit_bisection import Bisection
from pinwheel.errors import BuildError, InputError, PinwheelError
from pinwheel.sources.context import tree
from pinwheel.sources.pins import resolution
from support.files import GIT_ENV, commit, git, write
from support.git_server import history, serve_git
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)

URLS = ["--upload-pack=touch {ran};:", "ext::touch {ran}", "$(touch {ran})", "a\n--x"]
PATCH = b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-0\n+1\n"


def with_submodule(repo, url):
    commit(repo, {".gitmodules": f'[submodule "s"]\npath = s\nurl = "{url}"'.encode()})
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{git(repo, 'rev-parse', '@')},s")
    git(repo, "commit", "--message=submodule")
    return git(repo, "rev-parse", "@")


def packed(path):
    return f'url = "{path.as_uri()}"\nsha256 = "{tree.file_sha256(path)}"\n'


@pytest.mark.parametrize("url", URLS)
def test_a_url_runs_nothing(ws, monkeypatch, url):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "ext:file")
    url = url.format(ran=ws.root / "ran")
    head = with_submodule(ws.repo, url.replace("\n", "\\n"))
    by_build_arg = replace(ws.pin(at(head)), location=url)
    for pin in (by_build_arg, ws.pin(at(head))):
        with pytest.raises(PinwheelError, match=r"safe to give to git|cannot fetch"):
            ws.fetch(pin)
    assert not (ws.root / "ran").exists()


@pytest.mark.parametrize(
    "ref", ["--upload-pack=touch {ran}", "--output={ran}", "main:x", "*", "@^"]
)
def test_a_ref_is_only_a_name(ws, ref):
    head = history(ws.repo, "ab")[-1]
    pin, ref = ws.pin(at(head)), ref.format(ran=ws.root / "ran")
    for use in (
        lambda: resolution.resolve(replace(pin, checksum="", ref=ref), ws.remotes),
        lambda: ws.bump(at(head), ref),
        lambda: Bisection(pin, ref, head, ws.remotes, ws.scratch()),
    ):
        with pytest.raises(InputError, match="has no branch or tag"):
            use()
    assert not (ws.root / "ran").exists()


def test_a_remote_repository_cannot_read_a_local_one_from_the_cache(ws):
    head = with_submodule(ws.repo, ws.repo)
    assert "s/.gitmodules" in ws.files(at(head))
    with serve_git(ws.root) as server, pytest.raises(BuildError, match="not allowed"):
        ws.fetch(at(head, f"{server.url}/repo"))


def test_a_git_tree_cannot_leave_its_folder(ws):
    commit(ws.repo, {"escaped": "x"})
    row = f"040000 tree {git(ws.repo, 'rev-parse', '@:')}\t..\n"
    made = subprocess.check_output(
        ["git", "mktree"], input=row, cwd=ws.repo, env=GIT_ENV, text=True
    )
    head = git(ws.repo, "commit-tree", "-m", "x", made.strip())
    with pytest.raises(InputError, match=r"holds \.\./escaped, which leaves its folder"):
        ws.fetch(at(head))
    assert list(ws.root.glob("*/escaped")) == [ws.repo / "escaped"]


@pytest.mark.parametrize(
    "members",
    [
        [("{root}/outside", tarfile.REGTYPE, "")],
        [("l", tarfile.SYMTYPE, "{root}/outside"), ("l", tarfile.REGTYPE, "")],
        [("l", tarfile.LNKTYPE, "{root}/outside")],
        [("l", tarfile.SYMTYPE, "l"), ("h", tarfile.LNKTYPE, "l")],
        [("l", tarfile.SYMTYPE, "")],
        [("d/f", tarfile.REGTYPE, ""), ("d", tarfile.REGTYPE, "")],
        [("x" * 300, tarfile.REGTYPE, "")],
    ],
)
def test_a_bad_tar_member_is_one_error_and_touches_nothing_outside(ws, members):
    write(ws.root, {"outside": "mine"})
    with tarfile.open(ws.root / "a.tar", "w") as tar:
        for name, kind, target in members:
            info = tarfile.TarInfo(name.format(root=ws.root))
            info.type, info.linkname = kind, target.format(root=ws.root)
            tar.addfile(info, io.BytesIO())
    with pytest.raises(PinwheelError, match=r"p/pin.toml"):
        ws.fetch(packed(ws.root / "a.tar"))
    assert (ws.root / "outside").read_text() == "mine"


def test_a_zip_member_or_a_patch_cannot_leave_its_folder(ws):
    with zipfile.ZipFile(ws.root / "a.zip", "w") as zipped:
        zipped.writestr("../../escaped", "x")
    with pytest.raises(InputError, match="leaves its folder"):
        ws.fetch(packed(ws.root / "a.zip"))
    ws.repo.mkdir()
    (ws.repo / "link").symlink_to(ws.root)
    text = at(commit(ws.repo), more='patches = ["patches/p"]')
    for path in (b"../../escaped", b"link/escaped"):
        ws.patches = {"p": b"--- /dev/null\n+++ b/%s\n@@ -0,0 +1 @@\n+x\n" % path}
        with pytest.raises(InputError, match="does not apply"):
            ws.fetch(text)
    assert not (ws.root / "escaped").exists()


def test_neither_a_repository_in_an_archive_nor_the_users_settings_touch_a_patch(ws, monkeypatch):
    commit(ws.repo, {"f": "0\n", ".gitattributes": "f filter=x eol=crlf"})
    for step in ("clean", "smudge"):
        git(ws.repo, "config", f"filter.x.{step}", f"touch {ws.root}/ran; cat")
    with tarfile.open(ws.root / "a.tar", "w") as tar:
        tar.add(ws.repo, "source")
    write(ws.root, {"xdg/git/attributes": "* eol=crlf", "gitconfig": "[core]\nautocrlf = true"})
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'")
    ws.patches = {"p": PATCH}
    assert ws.files(packed(ws.root / "a.tar") + 'patches = ["patches/p"]')["f"] == b"1\n"
    assert not (ws.root / "ran").exists()


def test_git_lfs_is_refused_by_name_unless_the_pointers_will_do(ws):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    head = commit(ws.repo, {"data/weights.bin": pointer, "README": f"Like this:\n{pointer}"})
    with pytest.raises(InputError, match=r"1 file in Git LFS.*: data/weights.bin"):
        ws.fetch(at(head))
    assert ws.files(at(head, more="lfs_pointers = true"))["data/weights.bin"] == pointer.encode()
