"""Compose files and bake's command lines, each through Docker's own program and through ours."""

import codecs
import json
import shlex
import sys

import pytest

from support import observed
from support.engines import ON_CLASSIC, forky_plugin
from support.files import commit, write
from support.machine import Machine
from support.registry import Registry

DOCKERFILE = """
    FROM scratch AS base
    FROM base AS app
    ARG TARGETPLATFORM A=default B=default
    COPY <<EOF /seen
    $TARGETPLATFORM $A $B
    EOF
    FROM app AS last
    ENV LAST=yes
"""
PLAIN = "services:\n  app:\n    build: .\n"
# By name: the files, the words after `compose`, and the variables.
COMPOSE_CASES = {
    "a default name": ({"compose.yaml": PLAIN}, "build", {}),
    "the project's name": ({"compose.yaml": PLAIN}, "-p {id}-other build", {}),
    "an image and tags": (
        {
            "compose.yaml": "services:\n  a.b: {image: '{id}:1', build: {target: app, tags: ['{id}:2']}}"
        },
        "build a.b",
        {},
    ),
    "a service's platform": ({"compose.yaml": f"{PLAIN}    platform: linux/386"}, "build", {}),
    "the default platform": (
        {"compose.yaml": PLAIN},
        "build",
        {"DOCKER_DEFAULT_PLATFORM": "linux/386"},
    ),
    "variables of the container": (
        {
            "compose.yaml": "services:\n  app: {env_file: [own.env, absent.env], environment: {B: no}, build: {args: [A, B]}}",
            "own.env": "A=of the container",
        },
        "build",
        {},
    ),
    "variables of the project": (
        {
            "compose.yaml": "services:\n  app: {build: {args: {A: '${X:-none} $${Y}'}, labels: [l=$X]}}",
            ".env": "X=from a file\nB=too",
        },
        "build --build-arg B",
        {},
    ),
    "an override file": (
        {
            "compose.yaml": PLAIN,
            "compose.override.yml": "services:\n  app: {build: {args: [A=new]}}",
        },
        "build --no-cache --build-arg B=given",
        {},
    ),
    "files that are named": (
        {
            "compose.yaml": PLAIN,
            "compose.override.yml": "services:\n  app: {build: {args: [A=unread]}}",
            "ci/more.yml": "services:\n  app: {build: {args: [B=$X]}}",
            "ci/settings": "X=named",
        },
        "-f compose.yaml -f ci/more.yml --env-file ci/settings build",
        {},
    ),
    **{
        f"profiles, {words}": (
            {"compose.yaml": f"{PLAIN}  dev: {{profiles: [dev], build: ., depends_on: [app]}}"},
            words,
            {},
        )
        for words in ("build", "--profile dev build", "build dev", "build --with-dependencies dev")
    },
    "a service as a base": (
        {
            "compose.yaml": """
                services:
                  app: {build: {additional_contexts: {base: "service:lib"}}}
                  lib: {build: {dockerfile_inline: "FROM scratch\\nCOPY Dockerfile /lib"}}
            """
        },
        "build",
        {},
    ),
    "saved on Windows": (
        {"compose.yaml": codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode()},
        "build",
        {},
    ),
    "nothing to build": ({"compose.yaml": "services:\n  db: {image: localhost/db}"}, "build", {}),
}
BAKE_FILES = {
    "docker-bake.hcl": """
        variable "WORD" { default = "unset" }
        group "default" { targets = ["one", "files"] }
        target "meta" {}
        target "one" {
          inherits = ["meta"]
          args = { A = WORD }
          tags = ["{id}:one"]
          contexts = { pages = "cwd://site" }
          dockerfile = "cwd://site/Dockerfile"
        }
        target "files" {
          tags = ["{id}:files"]
          output = ["type=cacheonly"]
        }
    """,
    "docker-bake.override.hcl": 'target "one" { args = { B = "overridden" } }',
    "meta.json": json.dumps({"target": {"meta": {"labels": {"from": "meta"}}}}),
    "site/Dockerfile": f"{DOCKERFILE}    COPY --from=pages Dockerfile /page",
}


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """Docker's settings with Debian forky's Compose, and a buildx that is new enough for it."""
    folders = [forky_plugin(name).parent for name in ("compose", "buildx")]
    config = {"config.json": json.dumps({"cliPluginsExtraDirs": [*map(str, folders)]})}
    return {"DOCKER_CONFIG": str(write(tmp_path_factory.mktemp("docker"), config))}


@pytest.fixture
def project(docker_env, plugins, tmp_path, nonce):
    def with_files(files, env=None):
        own = {
            name: text if isinstance(text, bytes) else text.replace("{id}", nonce)
            for name, text in files.items()
        }
        commit(tmp_path / nonce, {"Dockerfile": DOCKERFILE, **own})
        return Machine(
            tmp_path / nonce, {**docker_env, **plugins, **(env or {})}, tmp_path / "cache"
        )

    return with_files


def taken_images(engine, nonce):
    """Those that have this test's names, which they then lose."""
    names = engine.run(
        "images", f"--filter=reference={nonce}*", "--format={{.Repository}}:{{.Tag}}"
    ).split()
    images = {name: observed.in_engine(engine, name) for name in names}
    engine.untag(*names)
    return images


@pytest.mark.parametrize(("files", "words", "env"), COMPOSE_CASES.values(), ids=COMPOSE_CASES)
def test_a_compose_file_gives_the_images_that_compose_gives(
    engine, project, nonce, files, words, env
):
    machine, words = project(files, env), shlex.split(words.format(id=nonce))
    machine.docker("compose", *words)
    expected = taken_images(engine, nonce)
    assert expected or "db" in files["compose.yaml"]
    machine.pinwheel("compose", *words)
    assert taken_images(engine, nonce) == expected
    if words == ["build"] and expected:
        machine.pinwheel("build", "compose.yaml")
        assert taken_images(engine, nonce) == expected


def test_a_name_that_compose_made_up_is_never_pushed(project, tmp_path, nonce):
    with Registry(tmp_path / "registry") as registry:
        services = f"{PLAIN}  named: {{build: ., image: '{registry.host}/named:1'}}"
        said = project({"compose.yaml": services}).pinwheel("compose", "build", "--push").stderr
        tags = registry.repository("named").tags()
        assert [tag for tag in tags if not (ON_CLASSIC and tag.endswith(".image"))] == ["1"]
    assert [line for line in said.splitlines() if line.startswith("Starting: Push")] == [
        f"Starting: Pushing {registry.host}/named:1"
    ]


def test_a_secret_that_only_compose_could_read_is_refused(project):
    services = "services:\n  app: {build: {secrets: [s]}}\nsecrets:\n  s: {environment: WORD}"
    machine = project({"compose.yaml": services, ".env": "WORD=a"})
    assert (
        "$WORD only from the environment" in machine.pinwheel("compose", "build", status=2).stderr
    )


def test_a_fault_in_a_compose_file_has_its_line(project):
    machine = project({"compose.yaml": "services:\n  app:\n    build: .\n    build: ."})
    assert machine.pinwheel("keys", "compose.yaml", status=2).stderr.startswith("compose.yaml:4: ")


@pytest.mark.parametrize(
    ("words", "env"),
    [
        ("", {"WORD": "of the environment"}),
        ("-f docker-bake.hcl one --file cwd://meta.json --set *.args.B=set --pull", {}),
        (
            "--allow=fs.read=. --set one.platform=linux/386 one",
            {"BUILDX_BAKE_FILE": "docker-bake.hcl"},
        ),
    ],
)
def test_bakes_command_line_gives_the_images_that_bake_gives(
    engine, project, nonce, tmp_path, words, env
):
    machine, words = project(BAKE_FILES, env), ["buildx", "bake", *words.split()]
    machine.docker(*words, f"--metadata-file={tmp_path}/theirs")
    expected = taken_images(engine, nonce)
    machine.pinwheel(*words, f"--metadata-file={tmp_path}/ours")
    assert taken_images(engine, nonce) == expected != {}
    theirs, ours = (json.loads((tmp_path / name).read_text()) for name in ("theirs", "ours"))
    assert ours.keys() == theirs.keys()


def test_bake_prints_what_buildx_prints(project):
    machine = project(BAKE_FILES)
    ours = machine.run(sys.executable, "-m", "pinwheel", "bake", "--print", "--push", "one")
    assert ours.json == machine.docker("buildx", "bake", "--print", "--push", "one").json
