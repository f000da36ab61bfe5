"""Lock, bump, bisect and reproduce, through Pants, on real git, BuildKit and a registry."""

import json
import re
import shutil
import signal
import subprocess
import uuid

import pytest

from support.cli import pinwheel
from support.crane import crane
from support.engines import PYTHON
from support.files import commit, git, replace, write
from support.git_server import history, serve_git
from support.nested import Pants
from support.registry import Registry
from support.slow import full

PLANTED = 61
NONCE = uuid.uuid4().hex[:12]
DOCKERFILE = """
    FROM scratch AS mori-src
    FROM scratch AS aiter-src

    FROM {base} AS toolchain
    RUN echo RAN toolchain {nonce} && printf 'Name: cmake\\nVersion: %s' $(cat /cmake) > /cmake.egg-info

    FROM toolchain AS aiter-build
    RUN --network=none --mount=from=aiter-src,target=/src echo RAN aiter && cp /src/k /aiter
    FROM scratch AS aiter
    COPY --from=aiter-build /aiter /

    FROM toolchain AS mori-build
    RUN --network=none --mount=from=mori-src,target=/src echo RAN mori && cp /src/n /mori
    FROM scratch AS mori
    COPY --from=mori-build /mori /

    FROM toolchain AS final
    COPY --link --from=aiter / /opt/
    COPY --link --from=mori / /opt/

    FROM toolchain AS dice-build
    RUN --network=none mkdir /out && echo 1 > /out/same && cat /proc/sys/kernel/random/uuid > /out/dice
    FROM scratch AS dice
    COPY --from=dice-build /out/ /
"""


def push_base(engine, folder, name, cmake):
    write(folder, {"Dockerfile": f"FROM {PYTHON}\nRUN --network=none echo {cmake} > /cmake"})
    argv = [*engine.buildx, "build", f"--builder={engine.builder}", "--provenance=false"]
    subprocess.run(
        [*argv, "-q", f"--output=type=image,name={name},oci-mediatypes=true", folder],
        env=engine.env,
        check=True,
    )
    engine.run("push", "--quiet", name)
    digest = crane("digest", name).decode().strip()
    engine.run("rmi", name)
    return digest


@pytest.fixture(scope="module")
def repository(tmp_path_factory, docker_env, engine):
    home = tmp_path_factory.mktemp("pins")
    commits = history(home / "served/mori", [f"Change {n} (#{500 + n})" for n in range(101)])
    git(home / "served/mori", "tag", "v1.0", commits[0])
    aiter = commit(home / "aiter", {"k": "kernel"})
    with Registry(home / "registry") as registry, serve_git(home / "served") as server:
        base = f"{registry.host}/base:1"
        files = {
            "Dockerfile": DOCKERFILE.format(base=base, nonce=NONCE),
            "BUILD": f"""
                dockerfile_stages(name="s", targets=["final", "dice"], build_args={{"SOURCE_DATE_EPOCH": "1000000"}})
                release_image(name="image", stage=":s#final", registries=["{registry.host}"], image_tags=["v1"])
                image_test(name="test", source="test_mori.py", image=":image")
            """,
            "test_mori.py": f"def test_mori():\n    assert int(open('/opt/mori').read()) < {PLANTED}\n",
            "3rdparty/mori/pin.toml": f"""
                repo = "{server.url}/mori"
                ref = "v1.0"  # The first release.
                [args]
                commit = "MORI_COMMIT"
            """,
            "3rdparty/aiter/pin.toml": f'repo = "{home}/aiter"\ncommit = "{aiter}"\n',
            **{f"3rdparty/{name}/BUILD": "source_pin()" for name in ("mori", "aiter")},
            "adopted/BUILD": 'dockerfile_stages(name="s")',
            "adopted/Dockerfile": f'FROM scratch\nARG X_REPO={server.url}/mori\nARG X_COMMIT="{commits[0]}"\n',
        }
        with Pants(write(home / "repo", files), home / "state", docker_env).configure() as pants:
            vars(pants).update(home=home, commits=commits, registry=registry, base=base)
            pants.digest_1 = push_base(engine, home / "base", base, "4.3.4")
            pants.unlocked = pants.attempt("lint", "//:s"), pants.attempt("publish", "//:image")
            pants("generate-lockfiles")
            commit(pants.root)
            yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")


def test_a_lock_holds_commits_trees_digests_and_packages(pants):
    lint, publish = pants.unlocked
    assert {"unlocked-pin", "base-without-digest"} <= set(re.findall(r": ([\w-]+): ", lint.error))
    assert "pin mori is unlocked" in publish.error
    pin = (pants.root / "3rdparty/mori/pin.toml").read_text()
    assert f'commit = "{pants.commits[0]}"' in pin
    assert "# The first release." in pin and "[trees]" in pin
    lock = json.loads((pants.root / "Dockerfile.lock").read_text())
    assert list(lock.pop("files")) == ["toolchain"]
    assert lock == {
        "format": 3,
        "open": {},
        "bases": {pants.base: pants.digest_1},
        "packages": {"toolchain": {"pypi/cmake": "4.3.4"}},
    }
    pants("lint", "//:s")
    pants("generate-lockfiles")
    assert git(pants.root, "status", "--porcelain") == ""


def test_a_release_refuses_a_base_that_is_not_locked(pants):
    (pants.root / "Dockerfile.lock").unlink()
    assert f"has unlocked inputs: base {pants.base}" in pants.attempt("publish", "//:image").error


def test_moved_tags_change_no_locked_build_and_drift_is_named(pants, engine):
    pants("package", "//:image")
    before = pants.digest("image")
    git(pants.home / "served/mori", "tag", "--force", "v1.0", pants.commits[5])
    second = push_base(engine, pants.home / "base", pants.base, "4.4.0")
    pants(f"--pinwheel-cache-dir={pants.home / 'empty'}", "package", "//:image")
    assert pants.digest("image") == before

    packages = json.loads((pants.root / "Dockerfile.lock").read_text())["packages"]
    format_1 = {"format": 1, "bases": {pants.base: second}, "packages": packages}
    (pants.root / "Dockerfile.lock").write_text(json.dumps(format_1))
    said = pants("package", "//:s#toolchain").stderr
    assert "toolchain drifted from its lock in 1 package:\n  pypi/cmake: 4.3.4 -> 4.4.0" in said


def test_bump_gives_evidence_and_a_failed_one_writes_nothing(pants):
    pin = pants.root / "3rdparty/mori/pin.toml"
    replace(pin, "[args]", 'contains = ["#509"]\n[args]')
    before = pin.read_text()
    early = pants.attempt("bump", f"--to={pants.commits[8][:10]}", "3rdparty/mori")
    assert ("must contain #509" in early.error, pin.read_text()) == (True, before)

    text = pants("bump", f"--to={pants.commits[9][:10]}", "3rdparty/mori").stdout
    assert "9 pull requests: `#501`" in text
    impact = text.partition("### Impact")[2]
    assert "`//:test`" in impact and "aiter" not in impact
    assert f'commit = "{pants.commits[9]}"' in pin.read_text()
    assert "# The first release." in pin.read_text()

    replace(pin, '"v1.0"', '"main"')
    behind = pants.attempt("bump", "--check", "3rdparty/mori")
    assert behind.stdout.startswith("mori is 91 commits behind main")


def test_bump_moves_an_arg_of_an_adopted_dockerfile(pants):
    text = pants("bump", "--to=main", "adopted:s").stdout
    assert "100 commits" in text and "`adopted:s#stage-0`" in text
    assert f'X_COMMIT="{pants.commits[100]}"' in (pants.root / "adopted/Dockerfile").read_text()


BISECT = ("bisect", "--pin=3rdparty/mori", "--bad=main")


@full
def test_bisect_finds_one_in_100_with_seven_builds_of_one_component(pants):
    pants("package", "//:image")
    outcome = pants(*BISECT, f"--good={pants.commits[0]}", "//:test")
    assert f"The first bad commit is `{pants.commits[PLANTED]}`" in outcome.stdout
    assert f"`#{500 + PLANTED}`" in outcome.stdout
    assert set(outcome.built) == {"pin mori", "//:s#mori", "//:s#final"}
    assert 1 <= outcome.built.count("//:s#mori") <= len(re.findall("mori at ", outcome.stderr)) <= 7
    assert git(pants.root, "status", "--porcelain") == ""


@full
def test_bisect_skips_a_commit_that_does_not_build(pants):
    broken = f"test $(cat /src/n) != {PLANTED - 2} && cp /src/n"
    replace(pants.root / "Dockerfile", "cp /src/n", broken)
    good, skipped, bad = (pants.commits[PLANTED + n] for n in (-4, -2, 0))
    outcome = pants("bisect", "--pin=3rdparty/mori", f"--good={good}", f"--bad={bad}", "//:test")
    assert f"mori at {skipped[:12]}: skip" in outcome.stderr
    assert f"The first bad commit is `{bad}`" in outcome.stdout


@full
def test_ctrl_c_in_a_bisection_leaves_the_tree_alone(pants):
    with pants.start(*BISECT, f"--good={pants.commits[70]}", "//:test") as process:
        next(line for line in process.stderr if "Building //:s#mori" in line)
        process.send_signal(signal.SIGINT)
        assert "first bad commit" not in process.communicate()[0]
    assert git(pants.root, "status", "--porcelain") == ""


@full
def test_reproduce_names_the_files_that_differ(pants):
    outcome = pants.attempt("reproduce", "//:image", "//:s#mori", "//:s#dice")
    assert outcome.status == 1, outcome.stderr
    assert "//:s#dice differs:\n  /dice: other content\n" in outcome.stdout
    assert outcome.stdout.count("gives the same digest") == 2


def test_the_registry_says_which_commits_gave_an_image(pants):
    git(
        pants.home / "served/mori", "checkout", "--quiet", "--force", "-b", "docs", pants.commits[0]
    )
    same_bytes = commit(pants.home / "served/mori", {"README": "words"})
    pants("publish", "//:image")
    pants(f"--pinwheel-build-args=MORI_COMMIT={same_bytes}", "publish", "//:image")
    pants.registry.requests()
    answer = pinwheel("pins", f"{pants.registry.host}/image:v1", "--pin=mori").stdout
    assert sorted(re.findall("MORI_COMMIT=(.*)", answer)) == sorted([pants.commits[0], same_bytes])
    layers = pants.registry.repository("image").manifest("v1").json["layers"]
    asked = " ".join(path for _, path, *_ in pants.registry.requests())
    assert not [layer for layer in layers if layer["digest"] in asked]

    pants("--pinwheel-provenance", "package", "//:image")
    bill = json.loads((pants.root / "dist/image.cdx.json").read_text())
    assert {"mori", "cmake", "python3"} <= {part["name"] for part in bill["components"]}


def test_bake_builds_the_same_files(pants, engine):
    # This bake cannot ask for the host's network, and the private engine has no other.
    replace(
        pants.root / "Dockerfile", "RUN echo RAN toolchain", "RUN --network=none echo RAN toolchain"
    )
    assert (
        pants("bake", "//:image").stdout == "docker buildx bake --file dist/bake/docker-bake.json\n"
    )
    argv = [
        *engine.buildx,
        "bake",
        f"--builder={engine.builder}",
        "-f",
        "dist/bake/docker-bake.json",
    ]
    subprocess.run(argv, cwd=pants.root, env=engine.env, check=True, capture_output=True)
    name = f"{pants.registry.host}/image:v1"
    assert (
        engine.run("run", "--rm", "--network=none", name, "cat", "/opt/aiter", "/opt/mori")
        == "kernel0"
    )


@full
def test_pruning_keeps_what_the_checkout_needs(pants, engine):
    other = f"--pinwheel-build-args=MORI_COMMIT={pants.commits[3]}"
    pants(other, "package", "//:s#mori")
    old = pants.digest("s@mori")
    pants("package", "//:image")
    assert "Removed" not in pants("store", "--older-than=1d").stdout
    assert "Removed" in pants("store", "--max-size=1kB").stdout
    assert engine.image(old) is None

    # Nothing can be fetched now, and the sealed stages still build.
    for folder in ("served", "aiter"):
        shutil.move(pants.home / folder, pants.home / f"{folder}-gone")
    pants.registry.stop()
    assert pants("package", "//:image").built == []
    replace(pants.root / "Dockerfile", "echo RAN mori", "echo RAN again")
    assert pants("package", "//:image").steps == ["again"]
