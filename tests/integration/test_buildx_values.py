"""Flags and environment variables mean what they mean to buildx, which is asked each time."""

import argparse
import json
import subprocess
import tarfile

import pytest

import pinwheel as api
from pinwheel.cli.main import parser
from support.cli import attempt, pinwheel
from support.engines import containerd_only
from support.files import commit, write
from support.registry import Registry

DOCKERFILE = """
    FROM scratch
    ARG TARGETPLATFORM TARGETOS TARGETARCH TARGETVARIANT SOURCE_DATE_EPOCH
    COPY <<EOF /seen
    $TARGETPLATFORM $TARGETOS $TARGETARCH $TARGETVARIANT $SOURCE_DATE_EPOCH
    EOF
"""
BAKE = "docker-bake.json"
PLATFORMS = [
    *("local", "LOCAL", "linux", "arm64", "aarch64", "x86_64", "i386", "arm", "armel", "s390x"),
    *("Linux/ARM64", "linux/aarch64", "linux/aarch64/8", "linux/arm64/v8", "linux/amd64/v1"),
    *("linux/x86-64/v3", "linux/arm", "linux/arm/6", "linux/armhf", "macos/arm64", "linux/new"),
]
NO_PLATFORMS = ["amd", "linux/", "linux/*", "linux/arm/v7/x", "arm64,", "linux/arm 64"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch, docker_env):
    files = {"Dockerfile": DOCKERFILE, BAKE: json.dumps({"target": {"default": {}}})}
    commit(tmp_path / "repo", {**files, "pants.toml": "", "policy.json": "{}"})
    monkeypatch.chdir(tmp_path / "repo")
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "repo"


@pytest.fixture
def buildx(engine):
    def run(*args, **variables):
        argv = [*engine.buildx, *map(str, args), "--provenance=false"]
        return subprocess.run(argv, env={**engine.env, **variables}, capture_output=True, text=True)

    return run


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("seen")}


def keys(*args):
    return [one["key"] for one in pinwheel("keys", *args, "--format=json").json["stages"]]


@pytest.mark.parametrize("spelling", PLATFORMS)
def test_a_platform_is_the_one_that_buildx_takes(spelling, buildx, root, tmp_path, monkeypatch):
    buildx("build", f"--platform={spelling}", f"--output={tmp_path}/docker", ".").check_returncode()
    platform = files_in(tmp_path / "docker")["seen"].split()[0]
    project = api.plan("Dockerfile", platform=spelling)
    assert [node.stage.platform for node in project.plan.nodes.values()] == [platform]

    expected = keys("Dockerfile", f"--platform={platform}")
    assert keys("Dockerfile", f"--platform={spelling}", f"--platform={platform}") == expected
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_DEFAULT_PLATFORM", spelling)
        assert keys("Dockerfile") == expected
    for field in (f"platform={spelling!r}", f"platforms=[{spelling!r}]"):
        write(root, {"BUILD": f"dockerfile_stages({field})"})
        assert keys("Dockerfile") == expected


@pytest.mark.parametrize("spelling", ["aarch64", "Linux/ARM64", "linux/arm64/v8", "local", "amd"])
def test_the_platform_of_a_from_is_read_by_the_same_rules(spelling, buildx, root):
    def write_from(platform):
        write(root, {"Dockerfile": f"FROM --platform={platform} localhost/base"})

    write(root, {"Dockerfile": f"FROM --platform={spelling} scratch"})
    is_platform = not buildx("build", "--output=type=cacheonly", ".").returncode
    write_from("linux/arm64")
    expected = keys("Dockerfile")
    write_from(spelling)
    if is_platform:
        assert keys("Dockerfile") == expected
    else:
        assert attempt("keys", "Dockerfile").stderr.startswith(f"Dockerfile:1: '{spelling}' is no")


@pytest.mark.parametrize("spelling", NO_PLATFORMS)
def test_what_buildx_takes_for_no_platform_is_refused(spelling, buildx):
    assert buildx("build", f"--platform={spelling}", "--output=type=cacheonly", ".").returncode
    output = attempt("keys", "Dockerfile", f"--platform={spelling}")
    assert (output.status, "is no platform" in output.stderr) == (2, True)


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({"DOCKER_DEFAULT_PLATFORM": "linux/arm/6"}, []),
        pytest.param(
            {"DOCKER_DEFAULT_PLATFORM": "aarch64,local"},
            [],
            marks=containerd_only("lets buildx build only one platform"),
        ),
        ({"DOCKER_DEFAULT_PLATFORM": "s390x"}, ["--platform=linux/arm64/v8"]),
        ({"SOURCE_DATE_EPOCH": "1000"}, []),
        ({"SOURCE_DATE_EPOCH": "1000"}, ["--build-arg=SOURCE_DATE_EPOCH=2000"]),
        ({"SOURCE_DATE_EPOCH": "", "DOCKER_DEFAULT_PLATFORM": "", "BUILDX_GIT_LABELS": "0"}, []),
    ],
)
def test_a_variable_gives_what_it_gives_buildx(variables, flags, buildx, tmp_path, monkeypatch):
    buildx("build", *flags, f"--output={tmp_path}/docker", ".", **variables).check_returncode()
    pinwheel("build", "-q", ".")  # A result without the variables, which must not be reused.
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    pinwheel("build", "-q", *flags, f"--output={tmp_path}/ours", ".")
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "docker") != {}


def test_a_bake_file_gets_the_variables_that_bake_reads(buildx, tmp_path, monkeypatch):
    variables = {"DOCKER_DEFAULT_PLATFORM": "s390x", "SOURCE_DATE_EPOCH": "1000"}
    buildx("bake", "--set=*.output=docker", **variables).check_returncode()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    api.build(api.plan(BAKE), output=tmp_path / "ours")
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "repo/docker") != {}


@pytest.mark.parametrize("file", ["Dockerfile", BAKE])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BUILDX_GIT_LABELS", "1"),
        ("BUILDX_GIT_LABELS", "full"),
        ("BUILDX_DEFAULT_POLICY", "True"),
        ("EXPERIMENTAL_BUILDKIT_SOURCE_POLICY", "policy.json"),
    ],
)
def test_a_variable_that_cannot_be_obeyed_stops_a_build_and_no_plan(file, name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    output = attempt("build", file)
    assert (output.status, output.stderr.partition(":")[0]) == (2, f"${name}")
    project = api.plan(file)
    with pytest.raises(api.InputError, match=name):
        api.build(project)


@pytest.mark.parametrize(
    "flags",
    [
        ["--tag={a}", "--push=true"],
        ["--tag={a}", "--push", "--push=F", "--pull=false", "--no-cache=0", "-q=t"],
        ["--tag={a}", "--push=0", "--push"],
        ["--output=type=image,name={a},push=1"],
        ["--output=type=image,name={a},push=true,push=False"],
        ['--output=TYPE=image,"Name={a},{b}", PUSH=T'],
        ["--tag={b}", "--output=type=image,name={a},push=true"],
        ["--output=type=registry,name={a}", "--output=type=docker,name={b}"],
    ],
)
def test_the_tags_that_are_pushed_are_those_that_buildx_pushes(flags, buildx, registry, nonce):
    def pushed(tool, build):
        names = {tag: f"{registry.host}/{tool}-{nonce}:{tag}" for tag in "ab"}
        build("build", *(flag.format(**names) for flag in flags), ".")
        return [tag for tag in names if registry.repository(f"{tool}-{nonce}").digest(tag)]

    expected = pushed("docker", lambda *args: buildx(*args).check_returncode())
    assert pushed("ours", lambda *args: pinwheel(*args, "--provenance=0")) == expected


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.mark.parametrize("value", ["yes", "tRUE", ""])
def test_what_buildx_takes_for_no_boolean_is_refused(value, buildx):
    assert "invalid argument" in buildx("build", f"--push={value}", ".").stderr
    with pytest.raises(SystemExit, match="2"):
        attempt("build", f"--push={value}", ".")
    assert attempt("build", f"--output=type=image,name=localhost/a,push={value}", ".").status == 2


@containerd_only("writes no archive")
def test_an_archive_has_the_tag_as_from_buildx(buildx, tmp_path, nonce):
    def tags_from(build, file):
        build("build", f"--tag=localhost/{nonce}:1", f"--output=type=docker,DEST={file}", ".")
        with tarfile.open(file) as archive:
            return json.load(archive.extractfile("manifest.json"))[0]["RepoTags"]

    assert tags_from(pinwheel, tmp_path / "ours.tar") == tags_from(buildx, tmp_path / "docker.tar")


def test_a_switch_that_is_false_overrides_pants_toml(root, registry, nonce):
    settings = f'[pinwheel]\nshared_store = "{registry.host}/{nonce}"\nshared_store_write = true'
    write(root, {"pants.toml": settings})
    pinwheel("build", "--shared-store-write=false", ".")
    assert not list(registry.repository(nonce).tags())
    pinwheel("build", ".")
    assert list(registry.repository(nonce).tags())


def commands(command):
    yield command
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from commands(inner)


def test_no_command_takes_a_flag_by_its_prefix(capsys):
    for command in commands(parser()):
        with pytest.raises(SystemExit, match="2"):  # As --help, it would exit with 0.
            command.parse_args(["--hel"])
        assert capsys.readouterr().out == "", command.prog
