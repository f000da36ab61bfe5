"""Entitlements, newer front ends and Docker's own settings, each beside plain Docker.

PINWHEEL_TEST_FRONTEND names a program built from BuildKit's Dockerfile front end, 1.20 or later.
"""

import json
import os
import shutil
from dataclasses import replace

import pytest

from pinwheel.errors import BuildError
from pinwheel.execute import image_transfers
from pinwheel.oci.access import DaemonSettings
from support.building import plain_build
from support.conda import conda_program
from support.engines import BUSYBOX
from support.files import commit, git, write
from support.git_server import serve_git
from support.registry import Registry
from support.setups import Setup, new_machine
from support.slow import full

SETTINGS = {
    "insecure-registries": ["registry.invalid:5000"],
    "registry-mirrors": ["http://127.0.0.1:1"],
}


@pytest.fixture(scope="module")
def registry(engine, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        registry.busybox = f"{registry.host}/busybox:1"
        image_transfers.push(engine, engine.image(BUSYBOX).id, registry.busybox)
        engine.untag(registry.busybox)
        yield registry


@pytest.fixture(scope="module")
def docker_28(tmp_path_factory):
    devices = tmp_path_factory.mktemp("cdi")
    edits = {"deviceNodes": [{"path": "/dev/accelerator", "hostPath": "/dev/zero"}]}
    spec = {
        "cdiVersion": "0.6.0",
        "kind": "example.com/gpu",
        "devices": [
            {"name": "closed", "containerEdits": edits},
            {
                "name": "open",
                "containerEdits": edits,
                "annotations": {"org.mobyproject.buildkit.device.autoallow": "true"},
            },
        ],
    }
    write(devices, {"gpu.json": json.dumps(spec)})
    daemon = {
        "builder": {"entitlements": {"security-insecure": True}},
        "cdi-spec-dirs": [str(devices)],
    }
    with new_machine(Setup(28, "classic"), **SETTINGS, **daemon) as machine:
        yield machine


@pytest.fixture
def machine(docker_28):
    shutil.rmtree(docker_28.repo)
    write(docker_28.repo, {".git/keep": ""})
    return docker_28


@pytest.fixture(scope="module")
def syntax(docker_28, registry, tmp_path_factory):
    """The first line of a Dockerfile that takes its front end from a mirror."""
    if not (program := os.environ.get("PINWHEEL_TEST_FRONTEND")):
        pytest.skip("needs PINWHEEL_TEST_FRONTEND")
    capabilities = "moby.buildkit.frontend.inputs,moby.buildkit.frontend.subrequests,moby.buildkit.frontend.contexts"
    text = f"""
        FROM scratch
        COPY frontend /
        LABEL moby.buildkit.frontend.network.none=true moby.buildkit.frontend.caps={capabilities}
        ENTRYPOINT ["/frontend"]
    """
    folder = write(tmp_path_factory.mktemp("frontend"), {"Dockerfile": text})
    shutil.copy(program, folder / "frontend")
    name = f"{registry.host}/hub/docker/dockerfile:1-labs"
    docker_28.run("docker", "build", "--push", f"--tag={name}", folder)
    docker_28.run("docker", "rmi", name)
    return f"# syntax={name}\n"


def built_like_docker(machine, *flags):
    """The names of what Pinwheel built, once its files have been found to be Docker's."""
    built = machine.pinwheel("build", "-tlocalhost/ours", "--format=json", *flags, ".").json[
        "built"
    ]
    ours = write(machine.folder / "ours", {"Dockerfile": "FROM localhost/ours"})
    assert plain_build(machine.engine, ours) == plain_build(machine.engine, machine.repo, *flags)
    return [name for name in built if not name.startswith("image ")]


@full
def test_the_engines_registry_settings_are_read(machine):
    found = machine.engine.registry_settings()
    insecure = tuple(one for one in found.insecure if one not in ("127.0.0.0/8", "::1/128"))
    assert DaemonSettings(insecure, found.mirrors) == DaemonSettings(
        ("registry.invalid:5000",), ("http://127.0.0.1:1/",)
    )


def test_the_hosts_network_must_be_allowed(workspace, nonce):
    """The tests' engines have no bridge, so every build gets the host's. A usual one has."""
    workspace.engine = replace(workspace.engine, network="default")
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nRUN --network=host echo {nonce} > /out"})
    with pytest.raises(BuildError, match=r"--allow=network\.host.*--pinwheel-allow"):
        workspace.build()
    workspace.settings = replace(workspace.settings, allow=("network.host", "security.insecure"))
    assert workspace.read(workspace.build(), "/out") == f"{nonce}\n"


@full
def test_an_insecure_step_must_be_allowed(machine, registry, syntax):
    step = "RUN --security=insecure mount -t tmpfs none /tmp"
    write(machine.repo, {"Dockerfile": f"{syntax}FROM {registry.busybox} AS s\n{step}"})
    assert "--allow=security.insecure" in machine.pinwheel("build", ".", status=1).stderr
    assert built_like_docker(machine, "--allow=security.insecure") == ["s"]


@full
def test_a_device_in_a_step(machine, registry, syntax):
    """Docker 28 grants a build no device but one that its CDI file opens to all."""

    def save(name):
        step = f"RUN --device=example.com/gpu={name} head -c 3 /dev/accelerator > /out"
        write(machine.repo, {"Dockerfile": f"{syntax}FROM {registry.busybox} AS s\n{step}"})

    save("closed")
    assert "--allow=device" in machine.pinwheel("build", ".", status=1).stderr
    machine.run("docker", "build", "--allow=device", ".", status=1)
    assert "autoallow" in machine.pinwheel("build", "--allow=device", ".", status=1).stderr
    save("open")
    assert built_like_docker(machine) == ["s"]


@full
@pytest.mark.parametrize(
    ("copy", "unread"),
    [
        ("--parents src/*/*.c /to/", "src/a/note.md"),
        ("--parents src/./**/x.c /to/", "src/b/y.c"),
        ("--exclude=*/*.md src /to/", "src/a/note.md"),
        ("--exclude=b --exclude=**/*.md src/ /to/", "src/b/y.c"),
    ],
)
def test_newer_flags_of_copy(machine, syntax, copy, unread):
    files = dict.fromkeys(("src/a/x.c", "src/a/note.md", "src/b/y.c", "src/b/deep/x.c"), copy)
    write(machine.repo, {**files, "Dockerfile": f"{syntax}FROM scratch AS s\nCOPY {copy}"})
    assert built_like_docker(machine) == ["s"]
    write(machine.repo, {unread: "edited"})
    assert built_like_docker(machine) == []
    write(machine.repo, {"src/a/x.c": "edited"})
    assert built_like_docker(machine) == ["s"]


@full
@pytest.mark.parametrize(
    "source", ["--checksum={commit} {url}#v1", "{url}?tag=v1&checksum={commit}"]
)
def test_a_git_source_with_a_checksum(machine, syntax, tmp_path, nonce, source):
    pinned = commit(tmp_path / "lib.git", {"lib.c": nonce})
    git(tmp_path / "lib.git", "tag", "v1")
    with serve_git(tmp_path) as server:

        def save(checksum):
            line = source.format(commit=checksum, url=f"{server.url}/lib.git")
            write(machine.repo, {"Dockerfile": f"{syntax}FROM scratch AS s\nADD {line} /lib"})

        save(pinned)
        assert built_like_docker(machine) == ["s"]
        save("0" * 40)
        assert "expected checksum" in machine.pinwheel("build", ".", status=1).stderr


@full
def test_a_failed_check_of_the_dockerfile_stops_the_build(machine):
    write(
        machine.repo,
        {"Dockerfile": "# check=error=true\nFROM scratch AS s\nCOPY Dockerfile /\nCMD run"},
    )
    assert "JSONArgsRecommended" in machine.run("docker", "build", ".", status=1).stderr
    assert "JSONArgsRecommended" in machine.pinwheel("build", ".", status=1).stderr


POLICY = """
    package docker
    default allow := false
    allow if input.local
    allow if endswith(input.image.fullRepo, "/{}")
    decision := {{"allow": allow}}
"""


@full
def test_a_policy_that_buildx_cannot_read_stops_the_build(machine):
    write(
        machine.repo,
        {"Dockerfile": "FROM scratch\nCOPY . /", "Dockerfile.rego": POLICY.format("a")},
    )
    assert "Dockerfile.rego: buildx before 0.31" in machine.pinwheel("build", ".", status=2).stderr


@full
def test_a_policy_is_enforced_even_on_a_hit(registry):
    with new_machine(Setup(28, "containerd")) as machine:
        machine.use_buildx(conda_program("docker-buildx", "0.34"))
        write(machine.repo, {"Dockerfile": f"FROM {registry.busybox} AS s\nCOPY Dockerfile /"})
        for allowed, status in (("busybox", 0), ("other", 1)):
            write(machine.repo, {"Dockerfile.rego": POLICY.format(allowed)})
            said = machine.pinwheel("build", ".", status=status).stderr
            assert ("busybox:1 does not pass" in said) == bool(status)
            machine.run(
                "docker",
                "buildx",
                "policy",
                "eval",
                f"docker-image://{registry.busybox}",
                status=status,
            )


@full
@pytest.mark.parametrize("store", ["classic", "containerd"])
def test_a_builder_needs_no_shared_store(registry, store):
    with new_machine(Setup(28, store, "remote")) as machine:
        machine.run("docker", "pull", registry.busybox)
        machine.run("docker", "tag", registry.busybox, "localhost/only-here:1")
        text = "FROM localhost/only-here:1 AS a\nRUN --network=none echo far > /a\nFROM a\nRUN --network=none cp /a /b"
        write(machine.repo, {"Dockerfile": text})
        assert "Warning" not in machine.pinwheel("build", "-tlocalhost/app", ".").stderr
        assert "cp /a /b" in machine.far.run("system", "df", "--verbose", "--format=json")
        run = ("docker", "run", "--rm", "--pull=never", "--network=none", "localhost/app")
        assert machine.run(*run, "cat", "/b").stdout == "far\n"
