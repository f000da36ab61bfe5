"""Planning from bake files, compose files and folders. It takes buildx, and no engine."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from pinwheel import disk
from pinwheel.engine import debian
from pinwheel.engine.bake_reader import BakeReader
from support.cli import attempt, pinwheel
from support.family import family_files
from support.files import GIT_ENV, ROOT, commit, git, replace, write
from support.servers import serve
from support.slow import full_only

BAKE = "docker-bake.hcl"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    commit(tmp_path / "repo", family_files("localhost", "a note"))
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture(params=["trixie", *full_only("forky")])
def either_buildx(request, monkeypatch):
    """0.13 prints flags as text and values as they are; a newer one, objects and templates."""
    suite = request.param
    folder = debian.unpack(
        {suite: ["docker-buildx"]}, disk.default_cache() / f"tools/buildx-{suite}"
    )
    reader = BakeReader._at((str(folder / "usr/libexec/docker/cli-plugins/docker-buildx"),))
    monkeypatch.setattr(BakeReader, "find", lambda _: reader)


def selected(file, *flags):
    rows = pinwheel("impact", file, "--format=github", *flags).json["include"]
    return [row["target"] for row in rows]


def keys(*args):
    return {
        one["name"]: one["key"] for one in pinwheel("keys", *args, "--format=json").json["stages"]
    }


def test_a_target_has_the_key_of_the_same_flags_typed_by_hand(either_buildx, root):
    replace(root / "base/Dockerfile", "ARG GREETING", "ARG GREETING UNUSED")
    args = ("GREETING=hello", "BUSYBOX=localhost/busybox:1", "UNUSED=${x}")
    typed = keys("base/Dockerfile", "--platform=linux/386", *(f"--build-arg={arg}" for arg in args))
    found = keys(BAKE, "--target=base")
    assert list(found) == [
        "base#notes",
        "base#base/linux_amd64",
        "base#base/linux_386",
        "base#base",
    ]
    assert (found["base#notes"], found["base#base/linux_386"]) == (typed["notes"], typed["base"])


def test_a_change_selects_what_is_built_on_it_and_nothing_else(either_buildx, root):
    (root / "word").unlink()  # A machine that only plans needs no secret.
    git(root, "commit", "--quiet", "--all", "--message=No secret")
    assert selected(BAKE) == []
    retagged = pinwheel("impact", BAKE, "--set=TAG=2", "--format=json").json
    assert retagged["rebuild"] == []
    assert [image["address"] for image in retagged["republish"]] == selected(BAKE, "--set=TAG=2")
    assert selected(BAKE, "--set=TAG=2") == ["base", "lib", "app-fast"]
    assert selected(BAKE, "--set=KIND=slow") == ["app-fast"]
    assert selected(BAKE, "--set=GREETING=hi") == ["base", "lib", "app-fast"]
    replace(root / "lib/Dockerfile", "echo", "echo new")
    assert selected(BAKE) == ["lib", "app-fast"]
    commit(root)
    replace(root / BAKE, '"hello"', '"hi"')
    (row,) = pinwheel(
        "impact", BAKE, "--target=apps", "--platform=linux/386", "--format=json"
    ).json["rebuild"][-1:]
    assert row["reason"].startswith("base#base: ARG GREETING changed from")
    assert row["chain"] == ["base#base", "app-fast#app"]


def test_the_environments_epoch_changes_keys_and_renames_no_node(either_buildx, monkeypatch):
    before = keys(BAKE)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000")
    after = keys(BAKE)
    assert list(after) == list(before)
    assert set(after.values()).isdisjoint(before.values())


def test_the_picture_crosses_links():
    lines = pinwheel("graph", BAKE).stdout
    assert all(name in lines for name in ("notes", "lib", "app"))
    stages = pinwheel("graph", BAKE, "--format=json").json["stages"]
    dependencies = {stage["name"]: stage["needs"] for stage in stages}
    assert dependencies["app-fast#app/linux_386"] == ["base#base/linux_386", "lib#lib/linux_386"]
    assert "app-fast#app" in pinwheel("graph", BAKE, "--format=html").stdout


def test_a_compose_file_is_resolved_at_both_revisions_with_its_own_files(either_buildx, root):
    compose = """
        services:
          child: {build: {context: child, args: {WORD: "${WORD}"}}}
          parent: {extends: {file: ../common/parts.yml, service: one}, image: "org/parent:${V:-1}"}
          unrelated: {build: {dockerfile_inline: "FROM scratch"}}
    """
    parts = "services:\n  one: {build: {context: ., args: {A: old}}}"
    files = {"sub/compose.yaml": compose, "sub/.env": "WORD=a", "common/parts.yml": parts}
    child = "FROM docker.io/org/parent:1\nARG WORD"
    commit(
        root, {**files, "sub/child/Dockerfile": child, "common/Dockerfile": "FROM scratch\nARG A"}
    )
    assert selected("sub/compose.yaml") == []
    assert selected("sub/compose.yaml", "--set=V=2") == ["child", "parent"]
    write(root, {"sub/.env": "WORD=b"})
    assert selected("sub/compose.yaml") == ["child"]
    commit(root)
    replace(root / "common/parts.yml", "old", "new")
    assert selected("sub/compose.yaml") == ["child", "parent"]
    assert selected("sub/compose.yaml", "--target=child") == ["child"]


def test_a_folder_is_linked_by_names_and_says_so(root):
    child = "ARG OWNER=org\nARG BASE=$OWNER/{}\nFROM $BASE"
    files = {
        "top": "FROM scratch\nENV A=1",
        "left": child.format("top"),
        "leaf": child.format("left"),
    }
    files["beside"] = f"FROM org/top@sha256:{'0' * 64}"
    commit(root, {f"images/{name}/Dockerfile": text for name, text in files.items()})
    write(root, {"images/top/Dockerfile": "FROM scratch", "Makefile": "OWNER ?= us"})
    assert selected("images") == [f"images/{name}/Dockerfile" for name in ("leaf", "left", "top")]
    said = pinwheel("impact", "images").stdout
    assert "org/top is taken to be built by images/top/Dockerfile" in said
    assert "Makefile changed, and sets OWNER" in said
    alone = pinwheel("impact", "images/left/Dockerfile").stdout
    assert "org/top is taken to come from a registry. If images/top/Dockerfile builds it" in alone


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("a:x:y b:y:x", "in a cycle: "),
        ("a:x:scratch b:x:scratch c:z:x", "x is the name of a and of b"),
        (
            "a:x:scratch:linux/arm64 b:y:x",
            "needs a for linux/amd64, and that is built for linux/arm64",
        ),
    ],
)
def test_a_link_that_cannot_be_made_is_an_error(root, targets, message):
    described = {}
    for name, tag, base, *platform in (one.split(":") for one in targets.split()):
        platforms = platform or ["linux/amd64"]
        described[name] = {
            "dockerfile-inline": f"FROM {base}",
            "tags": [tag],
            "platforms": platforms,
        }
    write(root, {"bake.json": json.dumps({"target": described})})
    output = attempt("keys", "bake.json", f"--target={name}")
    assert (output.status, message in output.stderr) == (2, True), output.stderr


def test_an_image_may_start_from_its_own_last_release_or_from_a_registrys(root):
    own = {"dockerfile-inline": "FROM x", "tags": ["x"]}
    other = {"dockerfile-inline": "FROM x", "contexts": {"x": "docker-image://x"}}
    write(root, {"bake.json": json.dumps({"target": {"a": own, "b": other}})})
    assert list(keys("bake.json", "--target=a")) == ["a#stage-0"]
    assert list(keys("bake.json", "--target=b")) == ["b#stage-0"]


def test_what_cannot_be_honoured_is_named(root, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(root))
    monkeypatch.setenv("PATH", os.defpath)
    replace(
        root / BAKE,
        'context = "lib"',
        'context = "lib"\ncall = "check"\ncache-to = ["type=inline"]',
    )
    said = pinwheel("impact", BAKE).stdout
    assert "cannot honour `call` of lib" in said
    assert "`cache-to` of lib is left aside" in said
    built = attempt("build", BAKE, "--target=apps")
    assert (built.status, built.stderr.splitlines()[0]) == (
        2,
        f"{BAKE}: Pinwheel cannot honour `call` of lib.",
    )


@pytest.mark.parametrize(
    ("service", "line"),
    [
        ("build:\n      context: lib\n      network: none", 5),
        ("build: {context: lib, extra_hosts: ['a=127.0.0.1']}", 3),
        ("build: lib\n    extra_hosts: ['a=127.0.0.1']", 0),
    ],
)
@pytest.mark.parametrize("either_buildx", ["trixie"], indirect=True)
def test_an_attribute_that_an_old_buildx_does_not_print_is_refused(
    either_buildx, root, service, line
):
    (root / "compose.yaml").write_text(f"services:\n  lib:\n    {service}\n")
    assert ("does not tell Pinwheel" in pinwheel("keys", "compose.yaml").stderr) == bool(line)
    if line:
        output = attempt("build", "compose.yaml")
        assert (output.status, output.stderr.partition(" ")[0]) == (2, f"compose.yaml:{line}:")


def test_a_target_that_cannot_be_resolved_hides_no_other_link(root):
    targets = {
        "broken": {"inherits": ["absent"]},
        "parent": {"dockerfile-inline": "FROM scratch", "tags": ["x"]},
        "child": {"dockerfile-inline": "FROM x"},
    }
    write(root, {"bake.json": json.dumps({"target": targets})})
    assert list(keys("bake.json", "--target=child")) == ["parent#stage-0", "child#stage-0"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('target "a" {\n  context = \n}', (), "x.hcl:2: buildx cannot resolve it"),
        ('target "a" {}', ("--target=b",), "failed to find target b"),
        ('target "default" { context = "https://example.com/r.git" }', (), "is not on disk"),
        ('target "default" { context = "absent" }', (), "absent/Dockerfile"),
        ('target "default" { platforms = ["a b"] }', (), "a b"),
    ],
)
def test_bad_input_has_its_place(root, text, flags, message):
    output = attempt("keys", write(root, {"x.hcl": text}) / "x.hcl", *flags)
    assert (output.status, message in output.stderr) == (2, True), output.stderr


def test_lint_and_fix_take_each_dockerfile(root):
    replace(
        root / "lib/Dockerfile",
        "ARG TARGETARCH",
        "ARG TARGETARCH LIB_COMMIT\nRUN true\nENV A=$LIB_COMMIT",
    )
    found = attempt("lint", BAKE, "--build-arg=KIND=x", "--format=json").json["findings"]
    assert {(one["file"], one["rule"]) for one in found} == {
        ("base/Dockerfile", "base-without-digest"),
        ("lib/Dockerfile", "pin-above-steps"),
    }
    assert "lib/Dockerfile:2: LIB_COMMIT stays" in pinwheel("fix", BAKE).stderr
    moved = pinwheel("fix", BAKE, "--scoped-arg=LIB_COMMIT")
    assert "lib/Dockerfile:2: moved LIB_COMMIT" in moved.stdout


class Comments(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        self.seen.append((self.command, self.path.partition("?")[0], self.headers["Authorization"]))
        if self.command != "GET":
            self.bodies[1:] = [body["body"]]
        data = json.dumps([{"id": n, "body": text} for n, text in enumerate(self.bodies)]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = answer

    def log_message(self, *_):
        pass


def test_the_action_keeps_one_comment_and_gives_the_matrix(root, tmp_path):
    base = git(root, "rev-parse", "HEAD")
    git(root, "checkout", "--quiet", "-b", "change")
    head = commit(root, {"app/main": "new"})
    git(root, "checkout", "--quiet", "main")
    commit(root, {"base/notes": "main has moved since"})
    git(root, "merge", "--quiet", "--no-edit", "change")
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{root}", "shallow")
    event = {"pull_request": {"number": 7, "head": {"sha": head}, "base": {"sha": base}}}
    write(tmp_path, {"event": json.dumps(event)})
    handler = type("Own", (Comments,), {"seen": [], "bodies": ["Somebody else's"]})
    inputs = {"FILE": BAKE, "FLAGS": "", "SINCE": "", "COMMENT": "true", "TOKEN": "word"}
    assert all(f"INPUT_{name}:" in (ROOT / "action.yml").read_text() for name in inputs)
    with serve(handler) as url:
        env = {**GIT_ENV, **os.environ, **{f"INPUT_{name}": text for name, text in inputs.items()}}
        env.update(
            GITHUB_API_URL=url, GITHUB_REPOSITORY="o/r", PYTHONPATH=os.pathsep.join(sys.path)
        )
        files = {"EVENT_PATH": "event", "OUTPUT": "output", "STEP_SUMMARY": "summary"}
        env.update((f"GITHUB_{name}", str(tmp_path / file)) for name, file in files.items())
        for _ in range(2):
            argv = [sys.executable, "-m", "pinwheel.github_actions.impact"]
            subprocess.run(argv, cwd=tmp_path / "shallow", env=env, check=True)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert json.loads(outputs["matrix"]) == {"include": [{"target": "app-fast", "file": BAKE}]}
    assert outputs["any"] == "true"
    assert [one for one in handler.seen if one[0] != "GET"] == [
        ("POST", "/repos/o/r/issues/7/comments", "Bearer word"),
        ("PATCH", "/repos/o/r/issues/comments/1", "Bearer word"),
    ]
    assert "file app/main changed" in handler.bodies[1]
