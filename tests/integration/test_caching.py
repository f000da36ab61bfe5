"""What runs after each kind of change, counted on real Pants and real BuildKit."""

import json
import re
import shutil

import pytest

from support.engines import PYTHON
from support.files import commit, replace, write
from support.nested import Pants
from support.slow import full_only

DOCKERFILE = """
    FROM scratch AS mori-src
    FROM scratch AS aiter-src

    FROM {base} AS toolchain
    RUN echo RAN toolchain && echo {nonce} > /toolchain

    FROM toolchain AS aiter-build
    ARG ARCH
    RUN --network=none --mount=from=aiter-src,target=/src \\
        echo RAN aiter $ARCH && mkdir /out && cat /src/kernel.c > /out/aiter-$ARCH
    FROM scratch AS aiter
    COPY --from=aiter-build /out/ /

    FROM toolchain AS mori-build
    RUN --network=none --mount=from=mori-src,target=/src \\
        echo RAN mori && mkdir /out && cat /src/mori.c > /out/mori
    FROM scratch AS mori
    COPY --from=mori-build /out/ /

    FROM toolchain AS lean
    COPY --link --from=aiter / /opt/

    FROM lean AS full
    COPY --link --from=mori / /opt/
    RUN --network=none echo RAN full $(ls /opt) && cat /opt/mori > /loaded
"""
BUILD = """
    dockerfile_stages(name="s", flavors=["flavors/*.toml"], build_args={{"ARCH": "{{arch}}"}})
    release_images(name="full", dockerfile=":s", stage="full", repository="localhost/{nonce}", image_tags=["{{arch}}"])
    release_images(name="lean", dockerfile=":s", stage="lean", repository="localhost/{nonce}-lean")
    image_tests(name="t", images=[":full", ":lean"])
"""
TEST = """
    import os, pathlib, uuid

    def test_components():
        print("TESTED", os.environ["PINWHEEL_FLAVOR"], os.environ["PINWHEEL_ARCH"], uuid.uuid4())
        assert pathlib.Path("/opt/aiter-" + os.environ["PINWHEEL_ARCH"]).read_text() == "kernel"
"""
FULL = ["full aiter-a mori", "full aiter-b mori"]


class Release:
    def __init__(self, pants):
        self.pants, self.seen = pants, set()

    def run(self):
        """The steps and the tests that really ran. A cached test repeats its old output."""
        outcome = self.pants(
            "package", "test", "--test-output=all", "--pinwheel-test-args=-s", "::"
        )
        printed = set(re.findall(r"TESTED (\w+ \w+) ([\w-]+)", outcome.stderr))
        assert len(printed) == 3
        fresh, self.seen = printed - self.seen, self.seen | printed
        return outcome, sorted(name for name, _ in fresh)


@pytest.mark.parametrize("daemon", [True, *full_only(False)], ids=["pantsd", "no-pantsd"])
def test_a_change_runs_only_what_depends_on_it(daemon, engine, docker_env, tmp_path, nonce):
    first = commit(tmp_path / "mori", {"mori.c": "one"})
    second = commit(tmp_path / "mori", {"mori.c": "two"})
    only_docs = commit(tmp_path / "mori", {"README": "words"})
    aiter = commit(tmp_path / "aiter", {"kernel.c": "kernel"})
    root = write(
        tmp_path / "checkout",
        {
            "Dockerfile": DOCKERFILE.format(base=PYTHON, nonce=nonce),
            "BUILD": BUILD.format(nonce=nonce),
            "test_image.py": TEST,
            "flavors/new.toml": 'images = ["full"]\n[architectures]\na = "a"\nb = "b"',
            "flavors/old.toml": 'images = ["lean"]\n[architectures]\nc = "c"',
            "3rdparty/mori/pin.toml": f'repo = "{tmp_path}/mori"\ncommit = "{first}"',
            "3rdparty/aiter/pin.toml": f'repo = "{tmp_path}/aiter"\ncommit = "{aiter}"',
            **{f"3rdparty/{name}/BUILD": "source_pin()" for name in ("mori", "aiter")},
        },
    )
    pin = root / "3rdparty/mori/pin.toml"

    def loaded():
        return engine.run("run", "--rm", "--network=none", f"localhost/{nonce}:a", "cat", "/loaded")

    with Pants(root, tmp_path / "state", docker_env, daemon).configure() as pants:
        release = Release(pants)
        outcome, tests = release.run()
        assert outcome.steps == ["aiter a", "aiter b", "aiter c", *FULL, "mori", "toolchain"]
        assert tests == ["new a", "new b", "old c"]
        assert loaded() == "one"

        outcome, tests = release.run()
        assert (outcome.built, list(pants.logs.glob("*")), tests) == ([], [], [])

        replace(pin, first, second)
        outcome, tests = release.run()
        assert (outcome.steps, tests) == ([*FULL, "mori"], ["new a", "new b"])
        assert outcome.built == ["//:s#full/a", "//:s#full/b", "//:s#mori", "pin mori"]
        assert loaded() == "two"

        replace(pin, second, only_docs)
        outcome, tests = release.run()
        assert (outcome.steps, outcome.built, tests) == (["mori"], ["//:s#mori", "pin mori"], [])

        replace(pin, only_docs, first)
        outcome, tests = release.run()
        assert (outcome.built, list(pants.logs.glob("*")), tests) == ([], [], [])
        assert loaded() == "one"

        engine.run("rmi", "--force", pants.digest("full@new.a"))
        assert engine.image(f"localhost/{nonce}:a") is None
        outcome, _ = release.run()
        assert outcome.built == ["//:s#full/a"]
        assert loaded() == "one"

    elsewhere = tmp_path / "another place"
    shutil.copytree(root, elsewhere, ignore=shutil.ignore_patterns(".pants.d", ".pids", "dist"))
    with Pants(elsewhere, tmp_path / "state", docker_env, daemon) as release.pants:
        outcome, tests = release.run()
    assert (outcome.built, outcome.steps, tests) == ([], [], [])
    descriptors = [
        {path.name: json.loads(path.read_text()) for path in (folder / "dist").glob("*.json")}
        for folder in (root, elsewhere)
    ]
    assert len(descriptors[0]) == 3
    assert descriptors[0] == descriptors[1]
