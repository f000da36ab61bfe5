"""The default flavor, released to a registry, a git repository and GitHub's API, then used."""

import json

import pytest

from pinwheel import disk
from support.cli import pinwheel
from support.files import replace
from support.github import TOKEN, bare_repository, serve_branch, serve_github
from support.installers import install
from support.nested import Pants
from support.registry import PASSWORD, Registry
from support.slow import full

ARCHS = ("gfx942", "gfx950")
WHEEL = "rocm_probe-0.1.0+debian724-py3-none-linux_x86_64.whl"


@pytest.fixture(scope="module")
def engine(machines_engine):
    """It has the toolchains that `./pants package ::` has built."""
    return machines_engine


@pytest.fixture(scope="module")
def pants(tmp_path_factory, docker_env):
    home = tmp_path_factory.mktemp("release")
    config = docker_env.get("DOCKER_CONFIG", str(home / "docker"))
    bare = bare_repository(home / "index.git")
    with Registry(home / "registry", login=True) as registry, serve_github(page_size=1) as github:
        registry.log_in(config)
        env = {**docker_env, **github.env, "DOCKER_CONFIG": config}
        env["PANTS_PINWHEEL_REGISTRIES"] = registry.host
        env["PANTS_PINWHEEL_PUBLISH_REQUIRE_GPU"] = "false"
        # The machine's own store, in which `./pants package ::` has left this flavor.
        with Pants.in_repository(home, env, disk.default_cache()) as pants:
            replace(pants.root / "docker/BUILD", '"dist/whl/files"', '"github:acme/whl"')
            replace(pants.root / "docker/BUILD", '"dist/whl"', f'"git+{bare}"')
            pants.registry, pants.github, pants.bare = registry, github, bare
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("DOCKER_CONFIG", config)
                yield pants


def tags(pants):
    repository = pants.registry.repository("rocm-transfer")
    named = (tag for tag in repository.tags() if tag.startswith("debian"))
    return {tag: repository.manifest(tag).digest for tag in named}


@full
def test_a_failing_test_stops_the_whole_release(pants):
    test = pants.root / "tests/images/test_transfer.py"
    text = test.read_text()
    test.write_text("def test_planted():\n    assert False\n")
    try:
        assert (
            "nothing was published, since tests failed"
            in pants.attempt("publish", "docker::").error
        )
    finally:
        test.write_text(text)
    assert (tags(pants), pants.github.files()) == ({}, {})


@full
def test_a_wheel_that_is_taken_stops_the_release_before_any_image(pants):
    asset = pants.github.add("v0.1.0", WHEEL, b"other bytes")
    try:
        assert "already published" in pants.attempt("publish", "docker::").error
    finally:
        del pants.github.assets[asset.id]
    assert tags(pants) == {}


@full
def test_a_test_that_had_no_gpu_can_stop_the_release(pants):
    said = pants.attempt("--pinwheel-publish-require-gpu", "publish", "docker::").error
    assert ("had no GPU" in said, tags(pants)) == (True, {})


def test_a_release_can_be_pulled_and_installed(pants, engine, tmp_path):
    pants.github.add("v0.1.0", "another.whl", b"on the first page")
    pants.github.fail("GET", "releases", 429, {"Retry-After": "0"}, "rate limit")
    first = pants("publish", "docker::")
    released = tags(pants)
    assert sorted(released) == [f"debian724-{arch}" for arch in ARCHS]
    assert not {TOKEN, PASSWORD} & {*first.stdout.split(), *first.stderr.split()}

    name = f"{pants.registry.host}/rocm-transfer:debian724-gfx942"
    engine.run("rmi", name)
    assert released["debian724-gfx942"] in engine.run("pull", name)
    assert "usage" in engine.run("run", "--rm", "--network=none", name, "rocm-probe", "--help")
    (source,) = json.loads(pinwheel("pins", name, "--format=json").stdout)["candidates"]
    assert [pin["name"] for pin in source["pins"]] == ["mori-wheel", "nixl-wheel", "py-rattler"]

    with serve_branch(pants.bare) as url:
        for installer in ("pip", "uv"):
            install(
                installer, f"{url}/debian724", "rocm-probe==0.1.0+debian724", tmp_path / installer
            )
            (library,) = (tmp_path / installer).glob("rocm_probe/*.so")
            assert b"amdgcn-amd-amdhsa--gfx942" in library.read_bytes()

    assets = pants.github.files()
    assert sum(name.endswith(".json") for name in assets) == 2
    pants.registry.requests()
    again = pants("publish", "docker::")
    assert (again.built, tags(pants), pants.github.files()) == ([], released, assets)
    assert {method for method, *_ in pants.registry.requests()} <= {"GET", "HEAD"}


@full
def test_a_date_pushes_no_layer_and_a_tag_moves_only_on_request(pants, engine):
    before = tags(pants)
    pants.registry.requests()
    assert pants("--pinwheel-nightly=20261225", "publish", "docker:transfer").built == []
    uploads = [path for method, path, *_ in pants.registry.requests() if "digest=" in path]
    assert len(uploads) == len(ARCHS) + 1  # The record of each new name, and the lock.
    assert all(tags(pants)[f"{tag}-20261225"] == digest for tag, digest in before.items())

    repository = pants.registry.repository("rocm-transfer")
    repository.put_manifest(repository.manifest("debian724-gfx950"), "debian724-gfx942")
    image = "docker:transfer#debian724/gfx942"
    refused = pants.attempt("publish", image)
    assert (refused.status, "a release tag would move" in refused.stderr) == (1, True)
    moved = pants("--pinwheel-publish-move-tags", "publish", image)
    assert f"moved from {before['debian724-gfx950']}" in moved.stdout
    assert tags(pants)["debian724-gfx942"] == before["debian724-gfx942"]
    engine.run("rmi", *(f"{pants.registry.host}/rocm-transfer:{tag}" for tag in tags(pants)))
