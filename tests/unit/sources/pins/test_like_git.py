"""A pin's files and its version, held against what git itself gives."""

import base64
import quopri

import pytest

from pinwheel.bump import pin_move
from pinwheel.errors import InputError
from pinwheel.sources.context import tree
from pinwheel.sources.pins import resolution
from support.files import commit, git
from support.git_server import history
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


def cloned(ws):
    git(ws.root, "clone", "--recurse-submodules", ws.repo, "clone")
    root = ws.root / "clone"
    names = (name for name in tree.walk(root) if ".git" not in name.split("/"))
    return {name: (root / name).read_bytes() for name in names if (root / name).is_file()}


def with_submodule(ws):
    commit(ws.root / "lib", {"f": "old"})
    commit(ws.repo, {"a": "1\n"})
    git(ws.repo, "submodule", "add", "../lib", "deps/lib")
    return commit(ws.repo)


@pytest.mark.parametrize(
    "setting",
    ["update=none", "update=rebase", "branch=main", "shallow=true", "ignore=all", "active=false"],
)
def test_submodules_are_as_in_a_recursive_clone(ws, setting):
    with_submodule(ws)
    commit(ws.root / "lib", {"f": "later"})
    key, value = setting.split("=")
    git(ws.repo, "config", "--file=.gitmodules", f"submodule.deps/lib.{key}", value)
    assert ws.files(at(commit(ws.repo))) == cloned(ws)


def test_a_commit_that_moves_a_submodule_is_picked_whole_and_refused_as_a_patch(ws):
    base = with_submodule(ws)
    commit(ws.root / "lib", {"f": "new"})
    git(ws.repo / "deps/lib", "pull")
    fix = commit(ws.repo, {"a": "2\n"})
    assert ws.files(at(base, more=f'cherry_picks = ["{fix}"]')) == cloned(ws)

    ws.patches["1"] = git(ws.repo, "format-patch", "-1", "--stdout").encode() + b"\n"
    patched = at(base, more='patches = ["patches/1"]\n')
    with pytest.raises(InputError, match=r"(?s)pin.toml:3: patches/1 moves.*cherry_picks"):
        ws.fetch(patched)
    assert ws.files(patched + "submodules = false")["a"] == b"2\n"


@pytest.mark.parametrize("encoding", ["8bit", "base64", "quoted-printable"])
def test_a_patch_of_several_mails_is_applied_one_by_one(ws, encoding):
    base = commit(ws.repo, {"a": "1\n"})
    commit(ws.repo, {"a": "x=é\n", "brief": "2\n"})
    (ws.repo / "brief").unlink()
    commit(ws.repo)
    ws.patches["1"] = b""
    for revision in ("HEAD~", "HEAD"):
        text = git(ws.repo, "format-patch", "-1", "--stdout", revision) + "\n"
        head, body = text.encode().split(b"\n\n", 1)
        body = {"base64": base64.encodebytes, "8bit": bytes}.get(encoding, quopri.encodestring)(
            body
        )
        ws.patches["1"] += b"%b\nContent-Transfer-Encoding: %b\n\n%b\n" % (
            head,
            encoding.encode(),
            body,
        )
    assert ws.files(at(base, more='patches = ["patches/1"]')) == cloned(ws)


def version_at(ws, sha):
    return resolution.version(ws.pin(at(sha, more='[args]\nversion = "V"')), ws.remotes)


def test_a_release_on_a_branch_counts_for_what_came_after_the_branch(ws):
    main = [commit(ws.repo, {"n": str(number)}) for number in range(5)]
    git(ws.repo, "tag", "v0.5.6", main[0])
    fixes = {}
    for version, fork in (("0.5.7", main[1]), ("0.5.8", main[3])):
        git(ws.repo, "checkout", "-b", f"release/{version}", fork)
        git(ws.repo, "tag", f"v{version}", commit(ws.repo, {"fix": version}))
        fixes[version] = commit(ws.repo, {"more": version})
    git(ws.repo, "checkout", "main")
    found = [version_at(ws, sha) for sha in (*main, *fixes.values())]
    assert found == ["0.5.6", "0.5.6", "0.5.7", "0.5.7", "0.5.8", "0.5.7", "0.5.8"]


@pytest.mark.parametrize(
    ("tags", "version"),
    [
        (["v0.5.6", "gateway-v1.3.1"], "0.5.6"),
        (["repo-2.0", "api/v9.0"], "2.0"),
        (["v1.0", "release/1.1"], "1.1"),
        (["llvmorg-17.0", "llvmorg-18.1"], "18.1"),
    ],
)
def test_the_tags_of_another_project_do_not_count(ws, tags, version):
    shas = history(ws.repo, "abc")
    for tag, sha in zip(tags, shas):
        git(ws.repo, "tag", tag, sha)
    assert version_at(ws, shas[-1]) == version


@pytest.mark.parametrize(
    ("prefix", "use"),
    [("v", "git clone --branch v${T_VERSION}"), ("rel-", "curl h/archive/rel-$T_VERSION.tgz")],
)
def test_a_bump_leaves_out_what_the_dockerfile_adds_to_the_tag(ws, prefix, use):
    for version, sha in zip(("1.0", "1.1"), history(ws.repo, "ab")):
        git(ws.repo, "tag", prefix + version, sha)
    data = f"FROM a\nARG T_VERSION=1.0\nRUN {use} tool-$T_VERSION\n".encode()

    def moved(to):
        return pin_move.prepare_arg(data, "D", "T_VERSION", to, ws.remotes, "repo")

    assert moved(f"{prefix}1.1").data == data.replace(b"1.0", b"1.1")
    assert "Added: 1 commit" in moved(f"{prefix}1.1").markdown()
    with pytest.raises(InputError, match=f"D:2: the file writes {prefix} before T_VERSION"):
        moved("main")


@pytest.mark.parametrize(
    "line",
    [
        'ref = "main"',
        'ref = "v1.19.x"',
        'ref = "amd-branch"',
        'ref = "stable"',
        f'commit = "{"a" * 40}"',
    ],
)
def test_a_field_below_args_is_no_build_arg(ws, line):
    with pytest.raises(InputError, match=r"(?s)pin.toml:4: .* is a value.*above the first table"):
        ws.pin(at("b" * 40, more=f"[args]\n{line}"))
