"""The `pinwheel` command as a process, beside Docker and beside Pants."""

import json
import os
import pty
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from support.building import plain_build
from support.cli import Output
from support.engines import BUSYBOX, PYTHON
from support.files import commit, replace, write
from support.nested import Pants
from support.registry import Registry
from support.slow import full


@pytest.fixture
def env(docker_env, tmp_path):
    return {**os.environ, **docker_env, "PYTHONPATH": os.pathsep.join(sys.path)}


@pytest.fixture
def pinwheel(env, tmp_path):
    def run(*args, status=0, cwd="repo", **more):
        argv = [sys.executable, "-m", "pinwheel", *map(str, args)]
        more["PINWHEEL_CACHE"] = str(tmp_path / "state/pinwheel")
        options = {"cwd": tmp_path / cwd, "env": {**env, **more}, "text": True}
        done = subprocess.run(argv, capture_output=True, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback (most" not in done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    return run


def files_of(engine, image, folder):
    return plain_build(engine, write(folder / "from", {"Dockerfile": f"FROM {image}"}))


def test_a_docker_build_line_works_with_one_word_replaced(pinwheel, engine, tmp_path, nonce):
    text = f"""
        FROM {BUSYBOX} AS Build
        ARG GREETING UNSET=default
        COPY src /src
        RUN --mount=type=secret,id=word echo {nonce} $GREETING $UNSET $(cat /run/secrets/word) > /src/out
        FROM scratch AS files
        COPY --from=build /src /
        FROM scratch
        COPY absent /
    """
    root = write(tmp_path / "repo", {"ci/app.Dockerfile": text, "src/a": "a", "word": "secret"})
    flags = ["-f", root / "ci/app.Dockerfile", "--target", "files", "--build-arg", "UNSET"]
    flags += ["--secret", f"id=word,src={root}/word"]
    build = partial(pinwheel, "build", *flags, "--build-arg", "GREETING", GREETING="hello")
    with Registry(tmp_path / "registry") as registry:
        names = [f"{registry.host}/app:1", f"{registry.host}/app"]
        more = ["-t", names[0], "--tag", names[1], "--push", "--output", "out", "--iidfile=../id"]
        first = build(*more, "--format=json", ".")
        digest = first.json["images"][0]["digest"]
        assert registry.repository("app").manifest("latest").digest == digest
    assert first.json["images"][0]["names"] == [names[0], f"{names[1]}:latest"]
    assert {"build", "files"} <= set(first.json["built"])
    assert "Starting: Building build" in first.stderr
    assert (root / "out/out").read_text() == f"{nonce} hello default secret\n"
    expected = plain_build(engine, root, *flags, "--build-arg=GREETING=hello")
    assert files_of(engine, names[0], tmp_path) == expected
    image_id = engine.image(names[0]).id
    assert (tmp_path / "id").read_text() == image_id
    engine.run("rmi", *names)

    again = build("--format=json", ".").json
    assert (again["built"], again["reused"]) == ([], ["files"])
    assert build("-q", ".").stdout == f"{image_id}\n"
    assert "build" in build("--no-cache", "--format=json", ".").json["built"]
    assert (
        "app.Dockerfile:8: stage stage-2 failed"
        in pinwheel("build", *flags[:2], ".", status=1).stderr
    )


def test_a_login_that_is_empty_does_not_stop_a_build(pinwheel, env, tmp_path):
    """`docker` takes it, and Docker's Python SDK does not."""
    own = Path(env.get("DOCKER_CONFIG", tmp_path), "config.json")
    config = json.loads(own.read_text()) if own.exists() else {}
    config["auths"] = {"localhost:1": {"auth": ""}}
    file = write(tmp_path / "config", {"config.json": json.dumps(config)}) / "config.json"
    write(tmp_path / "repo", {"Dockerfile": f"FROM {BUSYBOX}\nLABEL a=1"})
    assert pinwheel("build", "-q", ".", DOCKER_CONFIG=str(file.parent)).stdout.startswith("sha256:")


def test_a_terminal_gets_a_live_row_with_the_steps_output(env, tmp_path, nonce):
    text = f"FROM {BUSYBOX} AS slow\nRUN --network=none echo [b]{nonce} && sleep 1"
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "pinwheel", "build", write(tmp_path / "r", {"Dockerfile": text})]
    env = {**env, "CI": "", "TERM": "xterm", "PINWHEEL_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(argv, env=env, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:  # A terminal ends in an error.
                seen += terminal.read(4096)
    assert process.returncode == 0
    assert b"Building slow" in seen and f"[b]{nonce}".encode() in seen and b"Starting:" not in seen


def test_a_pass_is_cached_until_its_image_or_a_file_of_it_changes(pinwheel, tmp_path, nonce):
    files = {
        "Dockerfile": f"FROM {PYTHON} AS app\nCOPY answer /",
        "answer": nonce,
        "conftest.py": "import pytest\n@pytest.fixture\ndef answer(): return open('/answer').read()",
        "tests/expected.py": f"ANSWER = {nonce!r}",
        "tests/test_a.py": "from expected import ANSWER\ndef test(answer): assert answer == ANSWER",
        "tests/test_gpu.py": "import pytest\n@pytest.mark.gpu\ndef test(): assert 0",
    }
    root = write(tmp_path / "repo", files)

    def run(status=0):
        output = pinwheel("test", "Dockerfile", "tests", "--format=json", status=status)
        return [(test["passed"], test["cached"]) for test in output.json["tests"]], output.stderr

    results, said = run()
    assert results == [(True, False), (False, False)] and "Skipped 1 test marked gpu" in said
    write(root, {"tests/test_a.py": files["tests/test_a.py"] + " != ''"})
    assert run()[0] == [(True, False), (False, True)]
    write(root, {"answer": "wrong"})
    results, said = run(status=1)
    assert results == [(False, False)] * 2 and "assert 'wrong' ==" in said
    write(root, {"tests/expected.py": "ANSWER = 'wrong'"})
    assert run()[0] == [(True, False), (False, False)]
    assert (
        "absent: there is no test_*.py" in pinwheel("test", "Dockerfile", "absent", status=2).stderr
    )


@full
def test_the_command_and_pants_share_pins_flavors_locks_and_results(
    pinwheel, docker_env, tmp_path, nonce
):
    first = commit(tmp_path / "lib", {"lib.c": nonce})
    files = {
        "BUILD": """
            ARGS = {"BASE": "{base}", "ARCH": "{arch}", "SOURCE_DATE_EPOCH": "315532800"}
            dockerfile_stages(name="s", source="docker/Dockerfile", flavors=["docker/*.toml"], build_args=ARGS)
            release_images(name="app", dockerfile=":s", stage="app", image_tags=["{flavor}-{arch}"])
        """,
        "docker/Dockerfile": """
            ARG BASE
            FROM scratch AS lib-src
            FROM $BASE AS build
            ARG ARCH
            RUN --network=none --mount=from=lib-src,target=/s echo $ARCH | cat /s/lib.c - > /out
            FROM $BASE AS app
            COPY --from=build /out /
            COPY note /
        """,
        "docker/new.toml": f'base = "{BUSYBOX}"\nimages = ["app"]\n[architectures]\na = "a"\nb = "b"',
        "docker/old.toml": 'base = "localhost/absent:1"\nimages = ["app"]\n[architectures]\na = "a"',
        "3rdparty/lib/pin.toml": f'repo = "{tmp_path}/lib"\nref = "main"\n[args]\ncommit = "LIB_COMMIT"\n',
        "3rdparty/lib/BUILD": "source_pin()",
        "note": "1",
    }
    root = write(tmp_path / "repo", files)
    build = partial(pinwheel, "build", "Dockerfile", "--format=json", cwd="repo/docker")
    with Pants(root, tmp_path / "state", docker_env).configure('flavors = "new"') as pants:
        assert "is unlocked" in build(status=2).stderr
        written = pinwheel("lock", "docker/Dockerfile", "--format=json").json["written"]
        assert written == ["3rdparty/lib/pin.toml", "docker/Dockerfile.lock"]
        assert first in (root / written[0]).read_text()
        assert "would both be named" in build("-t", "localhost/app", status=2).stderr
        images = build("-t", f"localhost/{nonce}:{{arch}}").json["images"]
        assert [image["names"] for image in images] == [[f"localhost/{nonce}:{a}"] for a in "ab"]
        assert pants("package", "::").built == []
        assert pants.digest("app@new.b") == images[1]["digest"]

        second = commit(tmp_path / "lib", {"lib.c": "2"})
        impact = pinwheel(
            "impact", "docker/Dockerfile", f"--set=LIB_COMMIT={second}", "--format=json"
        )
        assert {row["stage"] for row in impact.json["rebuild"]} == {"build", "app"}
        assert "lib is 1 commit behind" in pinwheel("bump", "--check", status=1).stdout
        commit(root)
        assert "**3 compiles, 3 images.**" in pinwheel("bump", "lib", "--to=main").stdout
        assert pinwheel("impact", "docker/Dockerfile", "--format=json").json == impact.json
        assert second[:12] in pinwheel("why", "docker/Dockerfile", "--target=app/new/a").stdout
        assert len(pants("package", "::").built) == 5
        assert build().json["built"] == []

    replace(root / "BUILD", "build_args=ARGS", "build_args=dict(ARGS)")
    assert "BUILD:2: only Pants can work out" in build(status=2).stderr
