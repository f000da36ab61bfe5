"""Publishers and installers as real processes."""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

from pinwheel.release.wheel_upload import Destination, publish_wheels
from support import installers
from support.cli import pinwheel
from support.files import GIT_ENV, git
from support.github import bare_repository, serve_branch, serve_github
from support.servers import serve_folder
from unit.wheels.indexes import hrefs, snapshot, wheel

ENV = {**GIT_ENV, "PYTHONPATH": os.pathsep.join(sys.path)}
TO_GITHUB = {"upload_to": "github:acme/whl", "index": "git+index.git"}
TO_FOLDER = {"upload_to": "site/files", "index": "site"}

# For each line of input, forks a publisher that kills itself just before its Nth step, and prints
# how it ended. A step is a send to the server, a git command, or a change to a file of the site.
PUBLISHER = """
import http.client, json, os, signal, sys
from pathlib import Path
from pinwheel.release.wheel_upload import Destination, publish_wheels

def step(event, args):
    global left
    is_write = event == "open" and "x" in (args[1] or "")
    is_change = (is_write or event in ("os.mkdir", "os.rename")) and "/site" in str(args[0])
    if is_change or event in ("send", "subprocess.Popen"):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

def send(connection, data, plain=http.client.HTTPConnection.send):
    step("send", ())
    plain(connection, data)

http.client.HTTPConnection.send = send
print("ready", flush=True)
for line in sys.stdin:
    fields, wheels, root, env, left = json.loads(line)
    if not os.fork():
        os.environ.update(env)
        sys.addaudithook(step)
        root = Path(root)
        publish_wheels(Destination(**fields), [*map(Path, wheels)], root, root / "scratch", len)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@contextmanager
def publishers(number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", PUBLISHER]
    processes = [subprocess.Popen(command, env=ENV, **pipes) for _ in range(number)]
    try:
        assert all(process.stdout.readline() == "ready\n" for process in processes)
        yield processes
    finally:
        for process in processes:
            process.stdin.close()
        for process in processes:
            process.stdout.close()
            process.wait()


def start(process, fields, wheels, root, github, kill_at=0):
    job = [fields, [*map(str, wheels)], str(root), github.env, kill_at]
    print(json.dumps(job), file=process.stdin, flush=True)
    return lambda: int(process.stdout.readline())


def state(root, github):
    """Everything published, without the server's port."""
    if (root / "site").exists():
        return snapshot(root / "site")
    history = git(root / "index.git", "log", "--all", "--patch", "--format=%B")
    lines = history.replace(github.api_url, "").splitlines()
    return {**github.files(), "history": [x for x in lines if not x.startswith("index ")]}


def serve_index(fields, root, **options):
    if fields is TO_FOLDER:
        return serve_folder(root / "site")
    return serve_branch(root / "index.git", **options)


@pytest.mark.parametrize("fields", [TO_GITHUB, TO_FOLDER], ids=["git", "folder"])
def test_eight_publishers_at_once_lose_no_entry(tmp_path, fields):
    bare_repository(tmp_path / "index.git")
    shared = wheel(tmp_path / "dist", "1.0+rocm720")
    own = [wheel(tmp_path / "dist", f"1.{n // 2}+rocm{1000 + n % 2}") for n in range(8)]
    with serve_github(page_size=3) as github, publishers(8) as processes:
        ends = [start(x, fields, [shared, y], tmp_path, github) for x, y in zip(processes, own)]
        assert [end() for end in ends] == [0] * 8
        found = []
        with serve_index(fields, tmp_path) as url:
            urls = [f"{url}/"]
            for _ in ("root", "local version", "project"):
                urls = [urljoin(x, y) for x in urls for y in hrefs(urlopen(x).read().decode())]
            for link in urls:
                found.append(urlopen(link).read())
                assert urlopen(link.replace("#", ".metadata#")).read() in found[-1]
        assert sorted(found) == sorted(path.read_bytes() for path in (shared, *own))
        assert not [name for name in state(tmp_path, github) if "partial" in name]


@pytest.mark.parametrize("fields", [TO_GITHUB, TO_FOLDER], ids=["git", "folder"])
def test_a_kill_at_any_step_and_a_rerun_end_as_an_undisturbed_run(tmp_path, fields):
    wheels, expected = [wheel(tmp_path / "dist")], None
    with serve_github() as github, publishers(1) as [process]:
        for step in itertools.count():  # Step 0 never comes, so the first run is undisturbed.
            root = bare_repository(tmp_path / str(step) / "index.git").parent
            github.assets.clear()
            github.releases.clear()
            status = start(process, fields, wheels, root, github, step)()
            expected = expected or state(root, github)
            if step and not status:
                break
            assert status == (-signal.SIGKILL if step else 0)
            left = {k: v for k, v in state(root, github).items() if v and "partial" not in k}
            assert all(expected[name] == left[name] for name in left), step
            if any(name == "history" or "index." in name for name in left):
                assert {name for name in expected if ".whl" in name} <= set(left), step
            assert start(process, fields, wheels, root, github)() == 0
            assert state(root, github) == expected, step
    print(f"killed at {step - 1} steps")
    assert step > 20


def install(installer, index, requirement, target):
    said = installers.install(installer, index, requirement, target)
    return (target / "demo/__init__.py").read_text(), said


def releases(folder):
    return [
        wheel(folder, "1.0+rocm1000", b"first"),
        wheel(folder, "2.0+rocm1000", b"second"),
        wheel(folder, "3.0+rocm1000", b"too new", python=">=4"),
    ]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("as_json", [False, True], ids=["html", "json"])
def test_installing_from_a_release_and_git(tmp_path, installer, as_json):
    bare_repository(tmp_path / "index.git")
    with serve_github() as github, publishers(1) as [process]:
        assert start(process, TO_GITHUB, releases(tmp_path), tmp_path, github)() == 0
        github.requests.clear()
        with serve_index(TO_GITHUB, tmp_path, as_json=as_json) as url:
            assert install(installer, f"{url}/rocm1000", "demo", tmp_path / "a")[0] == "second"
        asked = [url for _, url, _ in github.requests if url.endswith(".metadata")]
        assert [url.split("/")[-2] for url in asked] == ["v2.0"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installing_from_a_folder_with_a_yanked_wheel(tmp_path, installer):
    wheels = releases(tmp_path)
    publish_wheels(Destination(**TO_FOLDER), wheels, tmp_path, tmp_path / "scratch", print)
    with serve_index(TO_FOLDER, tmp_path) as url:
        pinwheel("index", "yank", tmp_path / "site", wheels[1])
        assert install(installer, f"{url}/rocm1000", "demo", tmp_path / "a")[0] == "first"
        pinwheel("index", "yank", tmp_path / "site", wheels[1], "--reason=hangs on gfx950")
        code, said = install(installer, f"{url}/rocm1000", "demo==2.0+rocm1000", tmp_path / "b")
        assert code == "second" and "hangs on gfx950" in said
