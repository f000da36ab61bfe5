import os
import subprocess
import time
import tracemalloc
from dataclasses import replace

import pytest
from urllib3 import Retry

from pinwheel.errors import BuildError, InputError
from pinwheel.release import git_index, github_api, github_release
from pinwheel.release.wheel_upload import Destination, check, describe, publish_wheels
from support.files import GIT_ENV, commit, git, write
from support.github import TOKEN, bare_repository, serve_github
from unit.wheels.indexes import hrefs, sha256, snapshot, wheel

NAME = "demo-1.0+rocm1000-py3-none-any.whl"
ASSETS = {f"v1.0/{NAME}", f"v1.0/{NAME}.metadata"}
PAGE = "rocm1000/demo/index.html"
TO_GITHUB = Destination("github:acme/whl", "index")
TO_GIT = Destination("files", "git+index.git", base_url="https://files.invalid")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(github_api, "sleep", seconds.append)
    monkeypatch.setattr(Retry, "sleep", lambda retry, *_: seconds.append(retry.get_backoff_time()))
    monkeypatch.setattr(git_index, "sleep", lambda _: None)
    for name in ("GITHUB_API_URL", "GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM"):
        monkeypatch.setenv(name, GIT_ENV[name])
    return seconds


@pytest.fixture
def github(monkeypatch, waits):
    with serve_github() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def path(tmp_path):
    return wheel(tmp_path / "dist")


@pytest.fixture
def publish(tmp_path, path):
    def run(destination=TO_GITHUB, wheels=(path,)):
        lines = []
        publish_wheels(destination, wheels, tmp_path, tmp_path / "scratch", lines.append)
        return "\n".join(lines)

    return run


def writes(github):
    return [method for method, _, _ in github.requests if method != "GET"]


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_second_run_finds_its_assets_on_a_later_page(
    github, publish, path, tmp_path, has_digests
):
    github.page_size, github.has_digests = 2, has_digests
    for number in range(5):
        github.add("demo-v1.0", f"cuda{number}", b"x")
    destination = replace(TO_GITHUB, release_tag="{name}-v{version}")
    assert f"indexed {NAME}" in publish(destination)
    assert github.files()[f"demo-v1.0/{NAME}"] == path.read_bytes()
    url = f"{github.api_url}/acme/whl/releases/download/demo-v1.0/{NAME.replace('+', '%2B')}"
    assert hrefs((tmp_path / "index" / PAGE).read_text()) == [f"{url}#sha256={sha256(path)}"]
    before = writes(github)
    assert publish(destination).count("already") == 3
    assert writes(github) == before
    elsewhere = [login for _, url, login in github.requests if url.startswith(github.storage_url)]
    assert set(elsewhere) == {None}


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_conflict_stops_every_upload(github, publish, path, tmp_path, has_digests):
    github.has_digests = has_digests
    github.add("v1.0", NAME, bytes(path.stat().st_size))
    with pytest.raises(InputError, match="already published with other bytes"):
        publish(wheels=[wheel(tmp_path, "0.9+rocm1000"), path])
    assert not writes(github) and not (tmp_path / "index").exists()


def test_a_conflict_in_the_index_stops_every_upload(github, publish, tmp_path):
    publish(Destination("files", "index"), [wheel(tmp_path, code=b"")])
    with pytest.raises(InputError, match=f"{PAGE}:5: .* other bytes"):
        publish()
    assert not github.requests


def test_rate_limits_and_server_errors_are_waited_out(github, publish, waits, monkeypatch):
    monkeypatch.setattr(github_api, "time", lambda: 1000)
    github.fail("GET", "/tags/", 429, {"Retry-After": 7})
    github.fail("GET", "/tags/", 403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030})
    github.fail("POST", "/releases$", 500, times=2)
    github.fail("POST", "/assets", 403, message="You have exceeded a secondary rate limit", times=2)
    github.fail("POST", "/assets", 502)
    assert "rate limit" in publish()
    assert waits == [7, 31, 0, 2, 60, 120, 1]
    assert set(github.files()) == ASSETS


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (("GET", "/tags/", 403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 10**6}), "at most 15 min"),
        (("GET", "/tags/", 401, None, f"Bad credentials {TOKEN}"), r"401 Bad credentials \*\*\*"),
        (("POST", "/releases$", 403), "write access"),
        (("POST", "/assets", 422), "immutable"),
        (("POST", "/assets", 502), "cannot upload"),
        (("GET", "/download/", 404), "without a token"),
    ],
)  # fmt: skip
def test_a_lasting_failure_leaves_no_entry(github, publish, tmp_path, failure, cause):
    github.fail(*failure, times=20)
    with pytest.raises(BuildError, match=cause):
        publish()
    assert not (tmp_path / "index").exists()
    github.hooks.clear()
    publish()
    assert set(github.files()) == ASSETS


def test_a_wheels_release_does_not_become_the_latest(github, publish):
    publish()
    assert (bool(github.files()), github.latest) == (True, "")


def test_a_release_that_a_rival_creates_first_is_used(github, publish):
    github.before("POST", "/releases$", lambda: github.releases.append("v1.0"))
    publish()
    assert github.releases == ["v1.0"] and set(github.files()) == ASSETS


def test_another_tools_unfinished_upload_is_never_deleted(github, publish, path):
    theirs = github.add("v1.0", NAME)
    with pytest.raises(BuildError, match="unfinished upload"):
        publish()
    assert github.assets.pop(theirs.id) is theirs
    publish()
    assert set(github.files()) == ASSETS
    assert github.files()[f"v1.0/{NAME}"] == path.read_bytes()


@pytest.mark.parametrize("is_same", [True, False])
def test_a_rivals_upload_that_finishes_meanwhile_is_kept(github, publish, path, is_same):
    rival, data = github.add("v1.0", NAME), path.read_bytes() if is_same else b"other"
    github.before("POST", "/assets", lambda: github.finish(rival, [data]))
    if is_same:
        publish()
        assert set(github.files()) == ASSETS
    else:
        with pytest.raises(InputError, match="other bytes"):
            publish()
        assert set(github.files()) == {f"v1.0/{NAME}"}
    assert github.named("v1.0", NAME) is rival and rival.path.read_bytes() == data


def test_bytes_damaged_on_the_way_never_get_the_name(github, publish, path, monkeypatch):
    finish = github.finish

    def damage(asset, chunks):
        monkeypatch.setattr(github, "finish", finish)
        finish(asset, [chunk[::-1] for chunk in chunks])

    monkeypatch.setattr(github, "finish", damage)
    assert "other bytes than were sent" in publish()
    assert set(github.files()) == ASSETS and github.files()[f"v1.0/{NAME}"] == path.read_bytes()


def test_what_github_would_rename_or_reject_is_refused(github, publish, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="would rename"):
        publish(wheels=[wheel(tmp_path, "1!1.0+rocm1000")])
    github.kept = r"\w.-"
    with pytest.raises(BuildError, match=r"renamed .* to demo-1\.0\.rocm1000"):
        publish()
    monkeypatch.setattr(github_release, "SIZE_LIMIT", 100)
    with pytest.raises(InputError, match="under 2 GiB"):
        publish()
    assert not github.files() and not (tmp_path / "index").exists()


def test_uploads_and_checks_stream(github, publish, tmp_path):
    large = wheel(tmp_path, code=bytes(48 << 20))
    github.has_digests = False
    tracemalloc.start()
    try:
        publish(wheels=[large])
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("GITHUB_TOKEN", "", "no GitHub token"),
        ("GITHUB_TOKEN", "sec\nret", "stray character"),
        ("GITHUB_API_URL", "", "not set to an https URL"),
        ("GITHUB_API_URL", "ftp://127.0.0.1", "not set to an https URL"),
    ],
)
def test_a_bad_environment(github, publish, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=cause):
        publish()
    assert not github.requests


def test_which_hosts_get_the_token(monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "https://api.hub.invalid")
    monkeypatch.setenv("GH_TOKEN", "t")
    ours = ["https://api.hub.invalid/x", "https://uploads.hub.invalid/x", "https://hub.invalid/x"]
    others = ["http://hub.invalid/", "https://hub.invalid:1/", "https://objects.hub.invalid/", "/x"]
    assert [url for url in ours + others if github_api.token_for(url)] == ours


@pytest.mark.parametrize("login", ["", f"me:{TOKEN}@", f"{TOKEN}@"])
def test_git_gets_credentials_off_the_command_line(github, publish, tmp_path, monkeypatch, login):
    url, bare = github.git_url()
    if login:
        monkeypatch.delenv("GITHUB_TOKEN")
    write(tmp_path, {"gitconfig": f"[credential]\nhelper = store --file {tmp_path}/stored\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    destination = replace(TO_GIT, index="git+" + url.replace("//", f"//{login}"))
    said = publish(destination) + describe(destination) + repr(destination)
    assert len(hrefs(git(bare, "show", f"main:{PAGE}"))) == 1
    assert "push" in (tmp_path / "commands").read_text()
    assert TOKEN not in said + git(bare, "log", "--patch") + str(snapshot(tmp_path))


def test_git_keeps_credentials_from_a_redirect(github, publish):
    url, _ = github.git_url()
    moved = f"{github.storage_url}/index.git/info/refs?service=git-upload-pack"
    github.fail("GET", "/info/refs", 302, {"Location": moved})
    with pytest.raises(BuildError, match="cannot read"):
        publish(replace(TO_GIT, index=f"git+{url}"))
    assert {login for _, asked, login in github.requests if asked == moved} == {None}


def test_a_push_that_loses_a_race_starts_from_the_new_tip(github, publish, tmp_path):
    url, bare = github.git_url()
    commit(tmp_path / "rival", {"whl/index.html": '<a href="cu130/">cu130</a>\n'})
    git(tmp_path / "rival", "push", bare, "main:pages")
    tip = commit(tmp_path / "rival", {"README": "new"})
    github.before(
        "POST", "receive-pack", lambda: git(tmp_path / "rival", "push", bare, "main:pages")
    )
    destination = replace(TO_GITHUB, index=f"git+{url}", branch="pages", path="whl/")
    publish(destination)
    publish(destination)
    assert git(bare, "rev-parse", "pages^") == tip
    assert hrefs(git(bare, "show", "pages:whl/index.html")) == ["cu130/", "rocm1000/"]
    assert git(bare, "diff", "--name-only", "--diff-filter=D", tip, "pages") == ""


def test_a_refused_push_gives_the_reason(publish, tmp_path):
    bare = write(bare_repository(tmp_path / "index.git"), {"hooks/update": "#!/bin/sh\nexit 1\n"})
    (bare / "hooks/update").chmod(0o755)
    with pytest.raises(BuildError, match=r"cannot push to .*hook declined"):
        publish(TO_GIT)


def test_a_file_in_a_pages_way_is_not_replaced(publish, tmp_path):
    commit(tmp_path / "work", {"rocm1000": "notes"})
    git(tmp_path / "work", "push", bare_repository(tmp_path / "index.git"), "main")
    with pytest.raises(InputError, match="in this page's way"):
        publish(TO_GIT)
    assert not (tmp_path / "files").exists()


def test_folders_link_relatively_and_refuse_other_bytes(publish, path, tmp_path):
    publish(Destination("site/my files", "site", path="whl"))
    link = f"../../../my%20files/v1.0/{NAME.replace('+', '%2B')}#sha256={sha256(path)}"
    assert hrefs((tmp_path / "site/whl" / PAGE).read_text()) == [link]
    before = snapshot(tmp_path / "site")
    with pytest.raises(InputError, match="other bytes"):
        publish(Destination("site/my files", "site"), [wheel(tmp_path, code=b"")])
    assert snapshot(tmp_path / "site") == before


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"upload_to": "github:acme"}, "upload_to"),
        ({"upload_to": "https://me:secret@x.invalid"}, "upload_to"),
        ({"index": "https://me:secret@x.invalid"}, "index is no"),
        ({"index": "git+"}, "index is no"),
        ({"index": "git+https://me:se/cret@x.invalid/r"}, "not a plain URL"),
        ({"index": "git+ssh://me:secret@x.invalid/r"}, "password"),
        ({"upload_to": "files", "index": "git+r"}, "relative path"),
        ({"base_url": "https://x.invalid"}, "GitHub serves"),
        ({"branch": "main"}, "is a folder"),
        ({"index": "git+r", "branch": "--force"}, "branch cannot"),
        ({"release_tag": "{local}"}, "placeholder"),
        ({"release_tag": ""}, "release_tag cannot"),
        ({"release_tag": "../v{version}"}, "release_tag cannot"),
        ({"path": "a/../.."}, "path cannot"),
        ({"path": "/"}, "path cannot"),
    ],
)
def test_a_bad_destination(fields, cause):
    with pytest.raises(InputError, match=cause) as caught:
        check(replace(TO_GITHUB, **fields))
    assert "cret" not in str(caught.value)


def test_describe(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert "GITHUB_API_URL" not in os.environ
    destination = replace(TO_GITHUB, index="git+https://me:p@ss@x.invalid/r", branch="b", path="p")
    expected = (
        "release v{version} of github:acme/whl; index in git+https://x.invalid/r, branch b, under p"
    )
    assert describe(destination) == expected
