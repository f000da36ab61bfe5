"""Servers that refuse, fail and stall, and caches that are shared, killed and tampered with."""

import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pinwheel.bump import pin_move
from pinwheel.errors import BuildError, InputError
from support.files import ROOT, commit, git, write
from support.git_server import history, serve_git
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)


@pytest.mark.parametrize(("old_protocol", "commits"), [(False, "1"), (True, "5")])
def test_a_fetch_is_shallow_if_the_server_allows_and_is_made_once(ws, old_protocol, commits):
    wanted = history(ws.repo, "abcde")[2]
    with serve_git(ws.root, old_protocol=old_protocol) as server:
        text = at(wanted, f"{server.url}/repo")
        assert ws.files(text) == {"n": b"2"}
        assert git(ws.cached(), "rev-list", "--all", "--count") == commits
        asked = server.requests
        assert (ws.files(text), server.requests) == ({"n": b"2"}, asked)
        with pytest.raises(InputError, match=r"pin.toml:2: there is no commit a{40}"):
            ws.fetch(at("a" * 40, f"{server.url}/repo"))


def test_shallow_and_whole_fetches_in_one_cache_cut_no_history(ws):
    shas = history(ws.repo, ["fix (#1)", *"bcdef"])
    with serve_git(ws.root) as server:
        url = f"{server.url}/repo"
        for index, more in ((2, ""), (4, ""), (3, 'contains = ["#1"]'), (5, 'contains = ["#1"]')):
            assert ws.files(at(shas[index], url, more)) == {"n": b"%d" % index}
        assert pin_move.check(ws.pin(at(shas[0], url)), ws.remotes).behind == 5
        asked = server.requests
        assert ws.files(at(shas[1], url, 'contains = ["#1"]')) == {"n": b"1"}
        assert server.requests == asked


def test_a_private_repository_takes_the_users_credentials_and_shows_none(ws):
    (head,) = history(ws.repo, "a")
    with serve_git(ws.root, login="me:secret") as server:
        url = f"{server.url}/repo"
        for location in (url, url.replace("//", "//me:wrong@")):
            with pytest.raises(BuildError, match="your git credentials") as caught:
                ws.fetch(at(head, location))
            assert "wrong" not in str(caught.value)
        write(ws.root, {"logins": server.url.replace("//", "//me:secret@") + "\n"})
        write(ws.root, {"gitconfig": f"[credential]\nhelper = store --file={ws.root}/logins"})
        assert ws.files(at(head, url)) == {"n": b"0"}
    stored = [path.read_bytes() for path in ws.remotes.cache.rglob("*") if path.is_file()]
    assert not any(b"secret" in data for data in stored)


def test_mirrors_serve_submodules_too_and_share_the_cache(ws):
    commit(ws.root / "mirror/inner", {"i": "1"})
    top = ws.root / "mirror/top"
    commit(top)
    with serve_git(ws.root / "empty") as server:
        for name, url in (("relative", "../inner"), ("absolute", f"{server.url}/org/inner")):
            git(top, "submodule", "add", "../inner", name)
            git(top, "config", "--file=.gitmodules", f"submodule.{name}.url", url)
        text = at(commit(top), f"{server.url}/org/top")
        ws.configure(mirrors={server.url: "absent", f"{server.url}/org/": "mirror/"})
        files = ws.files(text)
        assert (files["relative/i"], files["absolute/i"]) == (b"1", b"1")
        with pytest.raises(InputError, match="leaves its mirror"):
            ws.fetch(at("a" * 40, f"{server.url}/org/../repo"))
        ws.configure(mirrors={})
        assert (ws.files(text), server.requests) == (files, 0)


def test_a_failing_server_is_tried_again_but_not_for_ever(ws):
    first, second = history(ws.repo, "ab")
    with serve_git(ws.root, faults=[503, None, 502]) as server:
        assert ws.files(at(second, f"{server.url}/repo")) == {"n": b"1"}
        assert git(ws.cached(), "rev-list", "--all", "--count") == "1"
        server.faults, server.requests = [503] * 100, 0
        with pytest.raises(BuildError, match=r"cannot fetch .*503"):
            ws.fetch(at(first, f"{server.url}/repo"))
        assert server.requests == 2 * ws.remotes.attempts


def test_a_silent_server_times_out(ws):
    ws.configure(timeout=0.2, attempts=1)
    with serve_git(ws.root, faults=["stall"] * 9) as server:  # noqa: SIM117
        with pytest.raises(BuildError, match=r"timed out|too slow"):
            ws.fetch(at("a" * 40, f"{server.url}/repo"))


def loosen(repo):
    for pack in list(repo.glob("objects/pack/*.pack")):
        data = pack.read_bytes()
        for part in pack.parent.glob(f"{pack.stem}.*"):
            part.unlink()
        subprocess.run(["git", "--git-dir", repo, "unpack-objects", "-q"], input=data, check=True)


def forge(repo, sha, old, new):
    path = repo / "objects" / sha[:2] / sha[2:]
    content = zlib.decompress(path.read_bytes())
    assert old in content
    path.unlink()
    path.write_bytes(zlib.compress(content.replace(old, new)))


@pytest.mark.parametrize("what", ["blob", "tree", "commit", "replace", "pack", "lost", "config"])
def test_a_tampered_cache_is_repaired_and_never_gives_a_wrong_tree(ws, what):
    other = commit(ws.repo, {"d/f": "evil"})
    head = commit(ws.repo, {"d/f": "good"})
    ws.fetch(at(other))
    ws.fetch(at(head))
    cache = ws.cached()

    def sha(name):
        return git(ws.repo, "rev-parse", name)

    if what == "pack":
        for pack in cache.glob("objects/pack/*.pack"):
            pack.chmod(0o644)
            pack.write_bytes(pack.read_bytes()[:12] + bytes(pack.stat().st_size - 12))
    else:
        loosen(cache)
    if what == "blob":
        forge(cache, sha("@:d/f"), b"good", b"evil")
    elif what == "tree":
        forge(cache, sha("@:d"), bytes.fromhex(sha("@:d/f")), bytes.fromhex(sha("@^:d/f")))
    elif what == "commit":
        forge(cache, head, sha("@:").encode(), sha("@^:").encode())
    elif what == "replace":
        git(cache, "replace", sha("@:d/f"), sha("@^:d/f"))
    elif what == "lost":
        shutil.rmtree(cache / "objects" / sha("@:d")[:2])
    elif what == "config":
        write(cache, {"config": "[broken", "HEAD": "", "packed-refs": "nonsense\n"})
    assert ws.files(at(head)) == {"d/f": b"good"}


def test_a_tampered_history_cannot_supply_a_fix(ws):
    shas = history(ws.repo, ["a", "other (#508)", "c"])
    ws.fetch(at(shas[2], more='contains = ["#508"]'))
    loosen(ws.cached())
    forge(ws.cached(), shas[1], b"#508", b"#509")
    with pytest.raises(BuildError, match="must contain #509"):
        ws.fetch(at(shas[2], more='contains = ["#509"]'))


FETCH = """
import pathlib, sys
from unit.sources.pins.pinning import Workspace
Workspace(pathlib.Path(sys.argv[1])).fetch(sys.argv[2])
"""


@pytest.mark.parametrize("git_survives", [False, True])
def test_a_fetch_killed_half_way_leaves_no_wrong_tree(ws, git_survives):
    files = {f"f{n}": random.Random(n).randbytes(50_000) for n in range(8)}
    head = commit(ws.repo, files)
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([*sys.path, str(ROOT / "tests")])}
    with serve_git(ws.root, holds_packs=True) as server:
        text = at(head, f"{server.url}/repo")
        command = [sys.executable, "-c", FETCH, ws.root, text]
        with subprocess.Popen(command, env=env, start_new_session=True) as process:
            assert server.half_sent.wait(60)
            (os.kill if git_survives else os.killpg)(process.pid, signal.SIGKILL)
        if git_survives:
            with ws.cached().with_suffix(".lock").open() as lock, pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        else:
            (ws.cached() / "shallow.lock").touch()
        server.release.set()
        assert ws.files(text) == files


def test_fetches_at_once_each_get_their_own_tree_and_share_downloads(ws):
    shas = history(ws.repo, "abc")
    with serve_git(ws.root) as server, ThreadPoolExecutor(6) as pool:
        trees = list(pool.map(ws.files, [at(sha, f"{server.url}/repo") for sha in shas * 2]))
    assert trees == [{"n": b"0"}, {"n": b"1"}, {"n": b"2"}] * 2
    assert server.packs == 3
