"""A password in a URL reaches nothing that `bump` prints, whether the bump works or fails."""

import functools
import hashlib
from http.server import SimpleHTTPRequestHandler
from urllib.parse import unquote

import pytest

from support.cli import attempt
from support.files import GIT_ENV, commit, git, write
from support.git_server import serve_git
from support.python_index import add_release
from support.servers import serve
from support.slow import full_only
from unit.wheels.indexes import wheel

# Each half is looked for, since a URL that is cut in the wrong place shows only one.
HALVES = ("Swordfish", "Marlin")
ENDS_A_HOST = ("/", "#", "?")
SEPARATORS = ["@", "/", *full_only("", "%40", ":", " ", "[", "\\", "#", "?")]


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    for name, value in {**GIT_ENV, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pinwheel.sources.git.command.time.sleep", lambda _: None)
    commit(root := tmp_path / "repo")
    monkeypatch.chdir(root)
    return root


def with_login(url, separator):
    return url.replace("//", f"//user:{separator.join(HALVES)}@")


def set_mirror(repository, prefix, replacement):
    write(repository, {"pants.toml": f"[pinwheel.mirrors]\n'{prefix}' = '{replacement}'\n"})


def bump(*args):
    output = attempt("bump", *args)
    said = output.stdout + output.stderr
    assert said and not any(half.lower() in said.lower() for half in HALVES), said
    return output


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("route", ["pin", "mirror", "arg"])
def test_the_password_of_a_git_server(repository, tmp_path, route, separator):
    old = commit(tmp_path / "lib", {"a": "1"})
    git(tmp_path / "lib", "tag", "v2", commit(tmp_path / "lib", {"a": "2"}))
    with serve_git(tmp_path, login=f"user:{unquote(separator).join(HALVES)}") as server:
        url, words = with_login(f"{server.url}/lib", separator), ["lib"]
        repo = f"{server.url}/moved" if route == "mirror" else url
        args = "[args]\nrepo = 'LIB_REPO'\ncommit = 'LIB_COMMIT'"
        text = f"FROM scratch\nARG LIB_REPO='{repo}'\nARG LIB_COMMIT={old}\nRUN true\n"
        write(repository, {"Dockerfile": text})
        if route == "arg":
            words = ["Dockerfile", "--arg=LIB_COMMIT"]
        else:
            pin = f"repo = '{repo}'\nref = 'main'\ncommit = '{old}'\n{args}"
            write(repository, {"3rdparty/lib/pin.toml": pin})
        if route == "mirror":
            set_mirror(repository, repo, url)
        bump(*words, "--check")
        assert bump(*words, "--to=absent").status != 0
        assert (bump(*words, "--to=v2").status == 0) == (separator not in ENDS_A_HOST)
    assert bump(*words, "--to=main").status != 0  # The server is gone.


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("route", ["index", "mirror"])
def test_the_password_of_a_python_index(repository, tmp_path, monkeypatch, route, separator):
    index = tmp_path / "index"
    old, _, damaged = (add_release(index, wheel(index / "demo", f"{n}.0")) for n in (1, 2, 3))
    damaged.write_bytes(b"other bytes")
    pin = "package = 'demo'\nversion = '1.0'\nwheel = 'cp312-cp312-manylinux_2_39_x86_64'\n"
    pin += f"sha256 = '{hashlib.sha256(old.read_bytes()).hexdigest()}'\n"
    write(repository, {"3rdparty/demo/pin.toml": pin})

    class Handler(SimpleHTTPRequestHandler):
        __init__ = functools.partialmethod(SimpleHTTPRequestHandler.__init__, directory=index)

        def log_message(self, *_):
            pass

    with serve(Handler) as url:
        secret = with_login(url, separator)
        if route == "mirror":
            set_mirror(repository, url, secret)
        monkeypatch.setenv("PIP_INDEX_URL", url if route == "mirror" else secret)
        bump("demo", "--check")
        assert bump("demo", "--to=3.0").status != 0
        old.write_bytes(b"other bytes")
        report = bump("demo", "--to=2.0").stdout
        assert ("cannot be compared" in report) == (separator not in ENDS_A_HOST)
    assert bump("demo", "--to=1.0").status != 0  # The server is gone.
