"""Images on images, for two platforms, from a bake file: by the command, by Pants and by bake."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from pinwheel.dockerfile.scope import host_platform
from support.crane import crane
from support.engines import BUSYBOX, ON_CLASSIC, as_users_docker, containerd_only
from support.family import (
    PLATFORMS,
    command_in,
    config_of,
    debian_package,
    family_files,
    files_in,
    push_busybox,
)
from support.files import commit, git, replace, write
from support.nested import Pants
from support.registry import Registry
from support.setups import Setup, new_machine
from support.slow import full

pytestmark = pytest.mark.skipif(host_platform() != PLATFORMS[0], reason="needs x86-64")
BAKE, IMAGES = "docker-bake.hcl", ("base", "lib", "app")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with Registry(folder) as registry:
        push_busybox(f"{registry.host}/busybox:1", folder)
        yield registry


@pytest.fixture
def root(registry, tmp_path, nonce):
    commit(tmp_path / "repo", family_files(registry.host, nonce))
    return tmp_path / "repo"


@pytest.fixture
def pinwheel(root, docker_env, tmp_path, nonce):
    return command_in(root, tmp_path / "cache", {**docker_env, "TAG": nonce})


def assert_as_bake(engine, root, registry, tag):
    argv = [*engine.buildx, "bake", f"--builder={engine.builder}", "--provenance=false", "--load"]
    argv += ["--no-cache", "--set=*.annotations=a=b"]
    env = {**engine.env, "TAG": f"{tag}-bake"}
    done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in (f"{registry.host}/{image}:{tag}" for image in IMAGES):
        # Bake's own --push writes a tag twice at once, which the registry can answer with a 500.
        engine.run("push", f"{name}-bake")
        for platform in PLATFORMS:
            assert files_in(name, platform) == files_in(f"{name}-bake", platform)
            ours, theirs = (config_of(one, platform) for one in (name, f"{name}-bake"))
            assert (ours["architecture"], ours["config"]) == (
                theirs["architecture"],
                theirs["config"],
            )


def stages(labels):
    return {label.partition("/")[0] for label in labels}


def test_the_command_builds_tests_and_publishes_a_family(pinwheel, root, registry, engine, nonce):
    app = f"{registry.host}/app:{nonce}"
    first = pinwheel("build", BAKE, "--push", "--provenance=true", "--format=json").json
    assert [one for one in first["built"] if "notes" in one] == ["base#notes"]
    if not ON_CLASSIC:  # There, bake builds only one platform.
        assert_as_bake(engine, root, registry, nonce)
    # The fifth byte of a program says whether it is of 32 or 64 bits.
    assert [files_in(app, one)["lib.so"][-1] for one in PLATFORMS] == [
        b"amd64 hello 2\n",
        b"386 hello 1\n",
    ]
    index = json.loads(crane("manifest", app))
    assert crane("digest", app).decode().strip() == first["images"][-1]["digest"]
    assert index["annotations"] == {"org.example.tag": nonce}
    for entry in index["manifests"]:
        listed = crane("manifest", f"{registry.host}/app:{entry['digest'].replace(':', '-')}")
        assert len(json.loads(listed)["manifests"]) == 3

    test = ("test", BAKE, "--target=apps", "--format=json", "--command")
    results = pinwheel(*test, "grep -q amd64 /lib.so", status=1).json["tests"]
    assert [(one["node"], one["passed"]) for one in results] == [
        ("app-fast#app/linux_amd64", True),
        ("app-fast#app/linux_386", False),
    ]
    again = pinwheel("build", BAKE, "--push", "--format=json")
    assert (again.json["built"], again.json["images"]) == ([], first["images"])
    assert "Building" not in again.stderr

    write(root, {"base/notes": f"edited {nonce}\n"})
    assert pinwheel("impact", BAKE, "--format=github").json["include"] == [
        {"target": name} for name in ("base", "lib", "app-fast")
    ]
    reasons = pinwheel("why", BAKE, "--target=apps").stdout
    assert "file notes changed" in reasons
    built = pinwheel("build", BAKE, "--push", "--format=json").json["built"]
    assert stages(built) == {"base#notes", "base#base", "lib#lib", "app-fast#app"}
    assert {files_in(app, one)["first-note"][-1] for one in PLATFORMS} == {
        f"edited {nonce}\n".encode()
    }

    write(root, {"base/notes": f"edited {nonce}\nand a line that no image holds\n"})
    built = pinwheel("build", BAKE, "--format=json").json["built"]
    assert stages(built) == {"base#notes"}


@containerd_only("keeps no annotations")
def test_a_stamp_runs_no_step_and_no_test(pinwheel, root, registry, engine, nonce):
    write(root, {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo {nonce} > /a\nLABEL own=1 a=0"})
    name, images = f"{registry.host}/stamped:{nonce}", []
    pinwheel("test", "Dockerfile", "-c", "test -f /a")
    for value in ('{"x": "$y, z"}', "two"):
        flags = (f"--label=a={value}", f"--annotation=b={value}", "--format=json")
        assert pinwheel("build", ".", "--push", "-t", name, *flags).json["built"] == []
        labels = engine.run("inspect", "--format={{json .Config.Labels}}", name)
        assert json.loads(labels) == {"own": "1", "a": value}
        assert json.loads(crane("config", name))["config"]["Labels"] == json.loads(labels)
        images.append(json.loads(crane("manifest", name)))
        assert images[-1]["annotations"]["b"] == value
    assert images[0]["layers"] == images[1]["layers"]
    assert "passed (cached)" in pinwheel("test", "Dockerfile", "-c", "test -f /a").stdout


@full
def test_an_image_of_the_build_platform_gets_the_platform_that_it_is_for(pinwheel, root, registry):
    text = f"FROM --platform=$BUILDPLATFORM {registry.host}/busybox:1\nARG TARGETARCH\nENV FOR=$TARGETARCH"
    name = f"{registry.host}/cross:1"
    write(root, {"Dockerfile": text})
    pinwheel("build", ".", f"--platform={','.join(PLATFORMS)}", "--push", "-t", name, "-o", "out")
    config = config_of(name, "linux/386")
    assert (config["architecture"], config["config"]["Env"][-1]) == ("386", "FOR=386")
    assert sorted(path.name for path in (root / "out").iterdir()) == ["linux_386", "linux_amd64"]


def test_nothing_is_pushed_if_two_targets_share_a_tag_or_one_fails(pinwheel, root, registry):
    registry.requests()
    clash = (
        f"--bake-set=lib.tags={registry.host}/x",
        f"--bake-set=base.tags={registry.host}/x:latest",
    )
    said = pinwheel("build", BAKE, "--push", *clash, status=2).stderr
    assert f"base#base and lib#lib would both be named {registry.host}/x:latest" in said
    write(root, {"app/app.Dockerfile": "FROM base\nRUN exit 3"})
    pinwheel("build", BAKE, "--push", "--platform=local", status=1)
    assert {method for method, *_ in registry.requests()} <= {"GET", "HEAD"}


@full
def test_a_base_that_is_named_by_its_tag_is_built_first(pinwheel, root, nonce):
    compose = f"""
        services:
          base: {{build: one, image: "localhost/base-{nonce}"}}
          child: {{build: {{context: two, args: [WORD]}}, image: "localhost/child-{nonce}"}}
          other: {{image: localhost/never-built}}
    """
    child = f"ARG BASE=localhost/base-{nonce}\nFROM $BASE\nARG WORD\nRUN echo $WORD $(cat /a) > /b"
    files = {"compose.yaml": compose, "one/Dockerfile": f"FROM {BUSYBOX}\nCOPY a /"}
    write(root / "sub", {**files, "two/Dockerfile": child})
    for text in ("old", "new"):
        write(root, {"sub/one/a": text})
        run = ("run", "sub/compose.yaml", "--target=child", "-c", "cat /b")
        assert pinwheel(*run, WORD="is").stdout == f"is {text}\n"


@full
def test_a_lock_covers_the_family_and_no_base_of_its_own(pinwheel, root, registry):
    pinwheel("lock", BAKE, "--target=apps")
    assert [str(path.relative_to(root)) for path in root.rglob("*.lock")] == [
        "base/Dockerfile.lock"
    ]
    busybox = f"{registry.host}/busybox:1"
    bases = json.loads((root / "base/Dockerfile.lock").read_text())["bases"]
    assert bases == {busybox: crane("digest", busybox).decode().strip()}
    assert "base-without-digest" not in pinwheel("lint", BAKE).stdout
    assert "Wrote " in pinwheel("archive", BAKE, "--target=apps", "--to=../archive").stdout


@full
def test_pants_builds_tests_and_publishes_a_family(
    root, registry, engine, docker_env, tmp_path, nonce
):
    app = f"{registry.host}/app:{nonce}"
    with Pants(root, tmp_path / "state", {**docker_env, "TAG": nonce}).configure() as pants:
        pants("tailor", "::")
        assert [path.name for path in root.rglob("BUILD")] == ["BUILD"]
        more = """
image_test(name="greets", image=":app-fast", command=["sh", "check.sh"], dependencies=[":check"])
file(name="check", source="check.sh")
stage_files(name="files", stage=":lib-stages")
"""
        (root / "BUILD").write_text((root / "BUILD").read_text() + more)
        commit(root, {"check.sh": "grep hello /lib.so"})
        pants("tailor", "--check", "::")
        pants("generate-lockfiles", "--resolve=pinwheel")
        commit(root)
        pants("lint", "package", "test", "publish", "::")
        if not ON_CLASSIC:
            assert_as_bake(engine, root, registry, nonce)
        assert (root / "dist/files/linux_386/lib.so").read_text() == "386 hello 1\n"
        described = json.loads((root / "dist/app-fast.image.json").read_text())
        assert described["index"] == crane("digest", app).decode().strip()
        assert "already there" in pants("publish", "::").stdout

        write(root, {"lib/Dockerfile": (root / "lib/Dockerfile").read_text() + "\nENV A=1"})
        rebuilt = json.loads(pants("impact", "--format=github", "::").stdout)["include"][0]
        assert rebuilt["addresses"] == "//:app-fast //:files //:greets //:lib"
        changed = pants("--changed-since=HEAD", "--changed-dependents=transitive", "list").stdout
        assert ("//:greets\n" in changed, "//:base\n" in changed) == (True, False)
        assert pants("package", "::").built == [
            f"//:lib-stages#lib/lib/linux_{on}" for on in ("386", "amd64")
        ]
        git(root, "checkout", ".")

        replace(root / BAKE, '"hello"', '"goodbye"')
        assert "ARG GREETING changed" in pants("impact", ":greets").stdout
        assert "ARG GREETING changed" in pants("why", ":app-fast").stdout
        assert "tests failed" in pants.attempt("publish", ":app-fast").error
        assert "ended with status 1" in pants.attempt("test", "::", GREETING="other").stderr


@full
def test_a_foreign_step_goes_to_the_builder_that_can_run_it(tmp_path, registry, monkeypatch, nonce):
    """BuildKit takes QEMU from its PATH, so the host's kernel is told of no emulator."""
    base, name = f"{registry.host}/arm:1", f"{registry.host}/emulated:1"
    push_busybox(base, tmp_path, ("linux/amd64", "linux/arm64"))
    qemu = debian_package("qemu-user", "linux/amd64", tmp_path) / "usr/bin/qemu-aarch64"
    (tmp_path / "bin").mkdir()
    shutil.copy(qemu, tmp_path / "bin/buildkit-qemu-aarch64")
    # Debian's QEMU does not follow a program that starts another, so this is one.
    text = (
        f'FROM {base}\nENV A={nonce}\nRUN --network=none ["/bin/sh", "-c", "uname -m > /machine"]'
    )
    both = ("--platform=linux/amd64,linux/arm64", "--push", f"--tag={name}", ".")
    with new_machine(Setup(26, "containerd")) as machine, ExitStack() as stack:
        write(machine.repo, {"Dockerfile": text})
        assert "cannot run linux/arm64" in machine.pinwheel("build", *both, status=1).stderr
        monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
        machine.add_remote_builder(stack, "--platform=linux/arm64")
        write(machine.repo, {"pants.toml": "[pinwheel.builders]\nlocal = 9\nfar = 1"})
        assert "failed" not in machine.pinwheel("build", *both).stderr
    assert files_in(name, "linux/arm64")["machine"][-1] == b"aarch64\n"
    assert files_in(name, "linux/amd64")["machine"][-1] == b"x86_64\n"


@full
def test_an_empty_runner_publishes_a_family_and_its_pins_and_only_reads_them(team, tmp_path, nonce):
    pin = f'repo = "{tmp_path}/lib"\ncommit = "{(head := commit(tmp_path / "lib", {"a": nonce}))}"'
    name = f"{team.registry.host}/child:{nonce}"
    targets = {
        "base": {"dockerfile-inline": f"FROM {team.busybox}\nCOPY --from=lib-src / /"},
        "default": {
            "dockerfile-inline": "FROM base\nRUN --network=none cp /a /b",
            "contexts": {"base": "target:base"},
            "labels": {"a": "b"},
            "tags": [name],
        },
    }
    files = {"3rdparty/lib/pin.toml": pin, "bake.json": json.dumps({"target": targets})}
    store, answers = f"--shared-store={team.new_store()['shared_store']}", []
    for who, flags in (("one", ["--shared-store-write"]), ("two", [])):
        commit(tmp_path / who, files)
        env = as_users_docker(getattr(team, who), tmp_path / f"docker-{who}")
        team.registry.log_in(env["DOCKER_CONFIG"])
        pinwheel = command_in(tmp_path / who, tmp_path / f"cache-{who}", env)
        push = ("build", "bake.json", "--push", "--provenance=true", "--format=json")
        team.registry.requests()
        answers.append(pinwheel(*push, store, *flags).json)
    assert (answers[1]["built"], answers[1]["images"]) == ([], answers[0]["images"])
    # The base's one large layer is read back from the release, and not pulled from the store.
    (large,) = (path for _, path, _, size in team.registry.requests() if size > 100_000)
    assert large.startswith("/v2/child/blobs/")
    assert head in pinwheel("pins", name).stdout
    assert pinwheel("run", "bake.json", "-c", "cat /b").stdout == nonce


@full
def test_pants_links_by_name_and_by_address(registry, docker_env, tmp_path, nonce):
    files = {
        "images/base/BUILD": f"""
            dockerfile_stages(name="stages", context="../../shared", build_args={{"WORD": "w"}})
            release_image(stage=":stages", registries=["{registry.host}"], image_tags=["{nonce}"])
        """,
        "images/base/Dockerfile": f"FROM {BUSYBOX} AS base\nCOPY a /",
        "shared/a": nonce,
        "app/BUILD": f"""
            dockerfile_stages(name="stages", contexts={{"files": "//images/base"}})
            release_image(
                stage=":stages", registries=["{registry.host}"], image_tags=["{nonce}"],
                labels={{"commit": "{{git_commit}}"}},
            )
            image_test(name="test", image=":app", command=["test", "-s", "/b"])
        """,
        "app/Dockerfile": f"""
            ARG BASE={registry.host}/base:{nonce}
            FROM $BASE AS app
            ARG WORD
            COPY --from=files /a /b
        """,
    }
    root, app = tmp_path / "repo", f"{registry.host}/app:{nonce}"
    with Pants(root, tmp_path / "state", docker_env).configure() as pants:
        commit(root, files)
        assert "tag of" not in pants("lint", "app::").stderr
        write(root, {"shared/a": f"edited {nonce}"})
        changed = pants("--changed-since=HEAD", "--changed-dependents=transitive", "list").stdout
        assert "app:test\n" in changed
        assert "file a changed" in pants("impact", "app::").stdout
        pinwheel = command_in(root, tmp_path / "state/pinwheel", docker_env)
        assert "file a changed" in pinwheel("impact", "app/Dockerfile").stdout

        head = commit(root)
        publish = ("--pinwheel-publish-despite-unlocked", "--pinwheel-publish-move-tags", "publish")
        pants(*publish, "::")
        found = files_in(app, PLATFORMS[0])
        assert found["a"][-1] == found["b"][-1] == f"edited {nonce}".encode()
        assert config_of(app, PLATFORMS[0])["config"]["Labels"] == {"commit": head}
        assert pinwheel("build", "app/Dockerfile", "--format=json").json["built"] == []

        twin = f'release_image(name="twin", stage="//images/base:stages", repository="app", registries=["{registry.host}"], image_tags=["{nonce}"])'
        write(root, {"BUILD": twin})
        registry.requests()
        assert (
            f"//:twin and app:app would both be named {app}" in pants.attempt(*publish, "::").error
        )
        assert {method for method, *_ in registry.requests()} <= {"GET", "HEAD"}
