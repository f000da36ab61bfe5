"""A marked value is given by every route, and then sought in all that Pinwheel has written."""

import gzip
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard

from pinwheel.cache.local import Store
from support.engines import BUSYBOX
from support.files import commit, replace, write
from support.nested import Pants
from support.registry import Registry

MARK = rb"SEKRET\w*"
ARGS = "FLAG ENVIRONMENT SETTING VARIABLE OVERRIDE DOTENV API LISTED DERIVED LIB_REPO HTTP_PROXY"
DOCKERFILE = """
    ARG GLOBAL
    ARG DERIVED=https://conda.example.com/t/$GLOBAL/team
    FROM scratch AS lib-src
    FROM {base} AS deps
    ARG {args}
    ARG WITH_PASSWORD=https://me:SEKRET_committed@example.com/simple
    RUN --mount=from=lib-src,target=/lib-src : {nonce}; env > /seen
    RUN env | base64 > /encoded
    FROM deps AS build
    ARG INHERITED=$FLAG-and-more FAILS
    RUN --network=none test -z "$FAILS" && mkdir /out && echo {nonce} > /out/file
    FROM {base} AS relay
    COPY --from=build /seen /out /out/
    RUN --network=none true
    FROM {base} AS app
    ARG VERSION
    COPY --from=relay /out/file /
    COPY note /
"""


def unpacked(data):
    with suppress(OSError):
        return gzip.decompress(data)
    with suppress(zstandard.ZstdError):
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return data


def marks_in(*folders, texts=()):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    found = {str(path): re.findall(MARK, unpacked(path.read_bytes())) for path in files}
    found.update((text[:200], re.findall(MARK, text.encode())) for text in texts)
    return {place: sorted(set(marks)) for place, marks in found.items() if marks}


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as started:
        yield started


@pytest.fixture
def repo(machine, tmp_path, nonce):
    lib = commit(tmp_path / "SEKRET_pin", {"lib.c": nonce})
    files = {
        "Dockerfile": DOCKERFILE.format(base=BUSYBOX, args=ARGS, nonce=nonce),
        "note": "1",
        "3rdparty/lib/pin.toml": f'repo = "https://example.com/lib"\ncommit = "{lib}"\n'
        '[args]\nrepo = "LIB_REPO"\n',
        "pants.toml": '[pinwheel]\nbuild_args = ["SETTING=%(env.FOR_SETTING)s"]\n',
        "docker-bake.hcl": """
            variable "FOR_BAKE" {}
            target "default" {
              args = { VARIABLE = upper("${FOR_BAKE}"), VERSION = "written-out" }
            }
        """,
        "compose.yaml": "services: {app: {build: {context: ., args: {DOTENV: '${FOR_COMPOSE}'}}}}",
        ".gitignore": ".env",
        ".env": "FOR_COMPOSE=SEKRET_dotenv",
    }
    commit(machine.folder, files)
    config = json.loads(Path(machine.env["DOCKER_CONFIG"], "config.json").read_text())
    config["proxies"] = {"default": {"httpProxy": "http://me:SEKRET_proxy@127.0.0.1:9"}}
    machine.env.update(
        DOCKER_CONFIG=str(write(tmp_path / "docker", {"config.json": json.dumps(config)})),
        ENVIRONMENT="SEKRET_environment",
        FOR_SETTING="SEKRET_setting",
        FOR_BAKE="sekret_bake",
    )
    return f"LIB_REPO={tmp_path}/SEKRET_pin"


def test_no_route_of_the_command_leaks(machine, new_runner, repo, registry, tmp_path):
    given = ("FLAG=SEKRET_flag", "ENVIRONMENT", "GLOBAL=SEKRET_global", repo, "VERSION=1.2")
    args = [*(f"--build-arg={arg}" for arg in given), "--build-arg=LISTED=ssh://me:SEKRET_pw@host"]
    args += ["--public-arg=VERS*", "--public-arg=LISTED"]
    out = write(tmp_path / "out", {"empty": ""})
    store = [f"--shared-store={registry.host}/cache", "--shared-store-write"]
    push = [*store, "--push", "--provenance=true", f"--trace={out}/trace.json", "-t"]
    release = f"{registry.host}/app"
    machine.pinwheel("build", *args, *push, f"{release}:1", ".")
    machine.pinwheel("build", *args, "--build-arg=FAILS=1", *store, ".", status=1)
    pin, override = f"--build-arg={repo}", "--bake-set=*.args.OVERRIDE=SEKRET_override"
    machine.pinwheel("build", "docker-bake.hcl", pin, override, *push, f"{release}:bake")
    machine.pinwheel("build", "compose.yaml", pin, *push, f"{release}:compose")
    program = (
        "import pinwheel, sys; name, _, repo = sys.argv[1].partition('=');"
        "project = pinwheel.plan('Dockerfile', build_args={'API': 'SEKRET_api', name: repo});"
        "print(pinwheel.publish(project, [sys.argv[2]]))"
    )
    machine.said.append(machine.run(sys.executable, "-c", program, repo, f"{release}:api").stdout)

    changes = ("--set=FLAG=SEKRET_new", "--set=GLOBAL=SEKRET_newer", "--set=VERSION=1.3")
    for verb, formats in {
        "impact": ("text", "json", "markdown", "github"),
        "graph": ("mermaid", "html", "json"),
    }.items():
        for form in formats:
            machine.pinwheel(verb, "Dockerfile", *args, *changes, f"--format={form}")
    machine.pinwheel("impact", "docker-bake.hcl", "--set=FOR_BAKE=sekret_other")
    machine.pinwheel("keys", "Dockerfile", *args, "--format=json")
    why = machine.pinwheel("why", "Dockerfile", *args).stdout
    machine.pinwheel("pins", f"{release}:1")
    machine.pinwheel("inspect", f"{release}:1")
    machine.pinwheel("diff", f"{release}:1", f"{release}:bake")

    written = (registry.folder, out, machine.cache / "store", machine.cache / "logs")
    assert marks_in(*written, texts=machine.said) == {}
    # The values did reach the steps, and what is public is shown.
    seen = machine.files_by_pinwheel(*args, "--target=relay")["out/seen"]
    assert len(set(re.findall(MARK, seen))) == 8
    assert "ARG SETTING" not in why and "ARG FLAG" in why
    assert any("ARG VERSION changed from 1.2 to 1.3" in text for text in machine.said)
    statements = [
        unpacked(path.read_bytes()) for path in registry.folder.rglob("data") if path.is_file()
    ]
    for value in (b'"VERSION": "1.2"', b'"VERSION": "written-out"', b'"FLAG": "(withheld)"'):
        assert any(value in data for data in statements)


def test_an_empty_runner_reuses_what_was_made_from_a_private_stage(
    team, machine, new_runner, nonce
):
    text = f"""
        FROM {team.busybox} AS deps
        ARG TOKEN
        RUN : {nonce}; env > /seen
        FROM deps AS build
        RUN test -n "$TOKEN" && echo {nonce} > /out
        FROM scratch AS app
        COPY --from=build /out /
        COPY note /
    """
    write(machine.folder, {"Dockerfile": text, "note": "1"})
    flags = ["--build-arg=TOKEN=SEKRET", f"--shared-store={team.new_store()['shared_store']}"]

    def on(engine):
        runner = new_runner()
        runner.env.update(engine.overrides, DOCKER_CONFIG=str(team.docker_config))
        return runner

    writer = on(team.one)
    assert writer.built(*flags, "--shared-store-write") == ["app", "build", "deps"]
    assert "the value of TOKEN are not put in the shared store" in writer.said[-1]
    assert writer.built(*flags, "--shared-store-write") == []
    assert marks_in(team.registry.folder / "data") == {}
    assert on(team.two).built(*flags) == []
    # Once it is listed as public, what is already built is shared too.
    assert writer.built(*flags, "--shared-store-write", "--public-arg=TOKEN") == []
    write(machine.folder, {"note": "2"})
    assert on(team.two).built(*flags) == ["app"]


def test_no_route_of_pants_leaks(machine, docker_env, registry, tmp_path, nonce):
    text = f"""
        FROM {BUSYBOX} AS build
        ARG OPTION FROM_BUILD_FILE WRITTEN
        RUN --network=none mkdir /out; env > /seen; echo {nonce} $(env | grep -c SEKRE.) > /out/count
        FROM scratch AS app
        COPY --from=build /out /
    """
    targets = f"""
        dockerfile_stages(name="s", build_args={{"FROM_BUILD_FILE": env("FOR_BUILD"), "WRITTEN": "out"}})
        release_image(name="image", stage=":s#app", registries=["{registry.host}"], repository="app", image_tags=["1"])
    """
    root = write(machine.folder, {"Dockerfile": text, "BUILD": targets})
    env = {**docker_env, "FOR_BUILD": "SEKRET_build"}
    env["PANTS_PINWHEEL_BUILD_ARGS"] = "['OPTION=SEKRET_option']"
    store = f'shared_store = "{registry.host}/cache"\nshared_store_write = true\nprovenance = true'
    with Pants(root, tmp_path / "state", env).configure(store) as pants:
        commit(root)
        runs = [
            pants("--pinwheel-trace=dist/trace.json", "package", "//:image"),
            pants("--pinwheel-publish-despite-unlocked", "publish", "//:image"),
            pants("impact", "--set=OPTION=SEKRET_new", "--format=html", "::"),
            pants("bake", "//:image"),
        ]
        texts = [text for run in runs for text in (run.stdout, run.stderr)]
        assert marks_in(registry.folder, root / "dist", texts=texts) == {}
        assert pants.logs.stat().st_mode & 0o077 == 0
    assert '"WRITTEN": "out"' in (root / "dist/image.intoto.json").read_text()
    bake = ("buildx", "bake", "--file=dist/bake/docker-bake.json", f"--set=*.output={tmp_path}/out")
    machine.env["BUILDX_BAKE_ENTITLEMENTS_FS"] = "0"  # A newer bake asks before it writes there.
    machine.docker(*bake, OPTION="SEKRET_option", status=1)
    machine.docker(*bake, OPTION="SEKRET_option", FROM_BUILD_FILE="SEKRET_build")
    assert (tmp_path / "out/count").read_text() == f"{nonce} 2\n"


def test_why_withholds_what_an_earlier_release_has_on_record(machine, nonce):
    text = f"FROM scratch\nARG TOKEN\nLABEL id={nonce}"
    write(machine.folder, {"Dockerfile": text})
    machine.built("--build-arg=TOKEN=SEKRET", "--public-arg=TOKEN")

    store = Store(machine.cache)
    for key, facts, _ in list(store.records("facts")):
        del facts["may_hold_private_values"]
        store.put("facts", key, facts)
    replace(machine.folder / "Dockerfile", "ARG TOKEN", "ARG TOKEN=default")
    assert (
        "ARG TOKEN changed (its value is withheld)" in machine.pinwheel("why", "Dockerfile").stdout
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
@pytest.mark.parametrize("others", [{}, {"README": "Not Pinwheel's."}], ids=["own", "shared"])
def test_no_other_user_reads_the_cache_even_of_an_earlier_release(machine, nonce, others):
    def readable_by_nobody():
        argv = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "find",
            ".",
            "-type",
            "f",
        ]
        done = subprocess.run(argv, cwd=machine.cache, capture_output=True, text=True)
        return {Path(line).parts[0] for line in done.stdout.splitlines()}

    write(machine.cache, {"git/repo/objects/a": "private", "logs/old/a.log": "private", **others})
    assert readable_by_nobody() == {"git", "logs", *others}
    write(machine.folder, {"Dockerfile": f"FROM scratch\nLABEL id={nonce}"})
    machine.built()
    assert readable_by_nobody() == {*others}
