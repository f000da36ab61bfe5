"""Each verb by the command and by Pants, in one repository. The two must give one answer."""

import json
import re
import uuid

import pytest

from support.engines import PYTHON
from support.files import commit, git, replace, write
from support.machine import Machine
from support.nested import Pants
from support.registry import Registry
from support.wheel_script import MAKE_WHEEL

DOCKERFILE = f"""
    FROM scratch AS lib-src

    FROM {PYTHON} AS build
    ARG ARCH
    RUN --network=none --mount=from=lib-src,target=/src cp /src/state /state && echo $ARCH > /arch
    FROM scratch AS lib
    COPY --from=build /state /arch /

    FROM {PYTHON} AS wheel-build
    COPY make_wheel.py /
    RUN --network=none python3 /make_wheel.py
    FROM scratch AS wheel
    COPY --from=wheel-build /*.whl /

    FROM {PYTHON} AS app
    LABEL nonce={uuid.uuid4().hex}
    COPY --link --from=lib / /
"""
BUILD = """
    dockerfile_stages(name="s", flavors=["flavors/*.toml"], build_args={{"ARCH": "{{arch}}", "SOURCE_DATE_EPOCH": "1"}})
    release_images(
        name="app",
        dockerfile=":s",
        stage="app",
        registries=["{registry}"],
        nightly_repositories=["nightly"],
        image_tags=["v{{version}}-{{flavor}}-{{arch}}"],
        version_from="lib",
        labels={{"flavor": "{{flavor}}"}},
    )
    kernel_wheels(name="wheel", dockerfile=":s", stage="wheel")
    wheel_index(name="index", wheels=[":wheel"], upload_to="dist/site/files", index="dist/site")
    files(name="data", sources=["data/*"])
"""
FILES = {
    "Dockerfile": DOCKERFILE,
    "make_wheel.py": MAKE_WHEEL,
    "flavors/one.toml": 'images = ["app"]\n[architectures]\na = "a"\nb = "b"',
    "flavors/two.toml": 'images = ["app"]\n[architectures]\nz = "z"',
    "flavors/three.toml": 'wheels = ["wheel"]',
    "data/good": "good",
    "3rdparty/lib/BUILD": "source_pin()",
    "checks/BUILD": 'image_tests(images=["//:app"], dependencies=["//:data"], extra_env_vars=["WORD=own"])',
    "checks/test_state.py": """
        import os

        def test_state():
            assert (open("/state").read(), os.environ["WORD"]) == (open("data/good").read(), "own")
    """,
}
TWO = ("--flavors=two,three", "--pinwheel-flavors=two,three")


@pytest.fixture(scope="module")
def world(docker_env, tmp_path_factory):
    home = tmp_path_factory.mktemp("both")
    for number, state in enumerate(("good", "good", "bad", "bad")):
        commit(home / "lib", {"state": state, "number": str(number)})
        git(home / "lib", "tag", f"v1.{number}")
    with Registry(home / "registry") as registry, Pants(home / "repo", home, docker_env) as pants:
        pants.configure('[test]\nextra_env_vars = ["SHARED=1", "HOME"]\ntimeout_default = 300')
        pin = f'repo = "{home}/lib"\nref = "v1.0"\n'
        build = BUILD.format(registry=registry.host)
        commit(pants.root, {**FILES, "BUILD": build, "3rdparty/lib/pin.toml": pin})
        pants.command = Machine(pants.root, docker_env, home / "pinwheel").pinwheel
        pants.registry = registry
        pants.command("lock", "Dockerfile")
        commit(pants.root)
        yield pants


@pytest.fixture
def pants(world):
    yield world
    git(world.root, "reset", "--quiet", "--hard")
    git(world.root, "clean", "--quiet", "-d", "--force")


def test_lock(pants):
    git(pants.root, "checkout", "--quiet", "HEAD~1", "--", "3rdparty")
    (pants.root / "Dockerfile.lock").unlink()
    pants("generate-lockfiles")
    assert git(pants.root, "diff", "HEAD") == ""


def answer(report):
    """What both say of images, wheels and tests."""
    products = ("image", "wheel", "test")
    return {
        "rebuild": {e["address"]: e["causes"] for e in report["rebuild"] if e["kind"] in products},
        "removed": sorted(entry["address"] for entry in report["removed"]),
        "republish": {entry.pop("address"): entry for entry in report["republish"]},
        "cost": report["cost"],
    }


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("make_wheel.py", "import base64", "import  base64", (1, 0, 0)),
        ("Dockerfile", "> /arch", ">/arch", (6, 0, 0)),
        ("checks/test_state.py", "import os", "import  os", (3, 0, 0)),
        ("data/good", "good", "better", (3, 0, 0)),
        ("checks/BUILD", "WORD=own", "WORD=other", (3, 0, 0)),
        ("flavors/one.toml", '\nb = "b"', "", (0, 2, 0)),
        ("flavors/one.toml", 'b = "b"', 'b = "b"\nc = "c"', (2, 0, 0)),
        ("flavors/three.toml", "wheels", 'local = "other"\nwheels', (1, 0, 0)),
        ("BUILD", "v{version}", "r{version}", (0, 0, 3)),
        ("BUILD", '{"flavor":', '{"taste":', (0, 0, 3)),
        ("pants.toml", "[pinwheel]", '[pinwheel]\nversion = "2"', (0, 0, 3)),
    ],
)
def test_impact(pants, file, old, new, counts):
    replace(pants.root / file, old, new)
    ours = answer(pants.command("impact", "Dockerfile", "--format=json").json)
    assert ours == answer(json.loads(pants("impact", "--format=json", "::").stdout))
    assert tuple(len(ours[part]) for part in ("rebuild", "removed", "republish")) == counts
    jobs = pants.command("impact", "Dockerfile", "--format=github").json["include"]
    assert bool(jobs) == bool(ours["rebuild"] or ours["republish"])


def test_impact_of_some_flavors(pants):
    replace(pants.root / "Dockerfile", "> /arch", ">/arch")
    report = pants.command("impact", "Dockerfile", "--flavors=one", "--arch=b", "--format=json")
    assert list(answer(report.json)["rebuild"]) == ["//:app#one/b", "checks#test_state.py/one/b"]


def test_build_why_and_reproduce(pants, tmp_path):
    built = pants.command("build", "Dockerfile", TWO[0], f"--wheel-dir={tmp_path}", "--format=json")
    assert pants(TWO[1], "package", "//:app", "//:wheel").built == []
    (image,) = (image for image in built.json["images"] if image["names"])
    described = json.loads((pants.root / "dist/app@two.z.image.json").read_text())
    assert (image["digest"], image["names"]) == (described["digest"], described["names"])
    (wheel,) = tmp_path.glob("k-1.0+three-*.whl")
    assert wheel.read_bytes() == (pants.root / "dist" / wheel.name).read_bytes()

    target = ("Dockerfile", "--flavors=two", "--target=app")
    said = pants.command("reproduce", *target).stdout
    assert "gives the same digest" in said
    assert pants("reproduce", "//:app#two/z").stdout == f"//:s#{said}"

    replace(pants.root / "Dockerfile", "> /arch", ">/arch")
    (ours,) = pants.command("why", *target, "--format=json").json["targets"]
    (theirs,) = json.loads(pants("why", "--format=json", "//:app#two/z").stdout)["targets"]
    assert ours["reasons"] and {**ours, "address": ""} == {**theirs, "address": ""}


def test_a_pass_of_either_counts_for_the_other(pants, tmp_path, nonce):
    def cached_for_the_command():
        output = pants.command("test", "Dockerfile", TWO[0], f"--junit={tmp_path}", "--format=json")
        (result,) = output.json["tests"]
        assert result["test"] == "checks#test_state.py/two/z"
        return result["cached"]

    def cached_for_pants():
        return "(cached locally)" in pants(TWO[1], "test", "--report", "checks:").stderr

    write(pants.root, {"data/nonce": nonce})
    assert (cached_for_the_command(), cached_for_pants()) == (False, True)
    write(pants.root, {"data/nonce": nonce * 2})
    assert (cached_for_pants(), cached_for_the_command()) == (False, True)
    (ours,), (theirs,) = tmp_path.glob("*.xml"), pants.root.glob("dist/test/reports/*.xml")
    assert 'name="test_state"' in ours.read_text() and ours.read_text() == theirs.read_text()


@pytest.mark.parametrize(
    "flags", [(), ("nightly=20260102",), ("version=3", "registries=x.example")]
)
def test_the_names_of_a_release(pants, flags):
    ours = pants.command("publish", "Dockerfile", "--dry-run", *(f"--{flag}" for flag in flags))
    own = (f"--pinwheel-{flag}" for flag in (*flags, "publish-dry-run"))
    theirs = re.findall(r"(?m)^- (.*) skipped (.*)\.$", pants(*own, "publish", "::").stderr)
    assert len(theirs) == 4
    assert sorted(ours.stdout.splitlines()) == sorted(
        f"skipped {name} {why}" for name, why in theirs
    )


def test_publish(pants):
    write(pants.root, {"data/good": "other"})
    ours = pants.command("publish", "Dockerfile", TWO[0], status=1).stderr
    theirs = pants.attempt(TWO[1], "publish", "::").error
    cause = "nothing was published, since tests failed: checks#test_state.py/two/z."
    assert cause in ours and "give --despite-tests" in ours
    assert cause in theirs and "give --pinwheel-publish-despite-tests" in theirs
    assert not pants.registry.repository("app").tags() and not (pants.root / "dist/site").exists()

    git(pants.root, "checkout", "--quiet", "data")
    image, index = pants.command("publish", "Dockerfile", TWO[0], "--format=json").json["published"]
    assert index["names"] == ["k-1.0+three-py3-none-any.whl"]
    site = sorted(pants.root.glob("dist/site/**/*"))
    pants.registry.requests()
    again = pants(TWO[1], "publish", "::").stdout
    assert f"already there: {image['names'][0]}@{image['digest']}" in again
    assert {method for method, *_ in pants.registry.requests()} <= {"GET", "HEAD"}
    assert sorted(pants.root.glob("dist/site/**/*")) == site


def test_bump(pants):
    ours = pants.command("bump", "lib", "--to=v1.1").stdout
    edit = git(pants.root, "diff")
    git(pants.root, "checkout", "--quiet", ".")
    theirs = pants("bump", "--to=v1.1", "3rdparty/lib").stdout
    assert edit and git(pants.root, "diff") == edit
    # Up to the end of the cost, and the images, wheels and tests that follow it.
    assert ours.partition(".** ")[0] == theirs.partition(".** ")[0]
    lists = [re.search(r"(?s)\nImages:.*\nTests:\n\n.*?\n", text)[0] for text in (ours, theirs)]
    assert lists[0] == lists[1]

    commits = ours.partition("\n### Impact")[0].partition("### Added")[2]
    assert commits and commits in pants.command("impact", "Dockerfile", "--format=markdown").stdout
    assert commits in pants("impact", "--format=markdown", "::").stdout


def test_bisect(pants):
    ends = ("--pin=3rdparty/lib", "--good=v1.0", "--bad=v1.3")
    ours = pants.command("bisect", "Dockerfile", TWO[0], *ends)
    assert git(pants.root.parent / "lib", "rev-parse", "v1.2")[:12] in ours.stdout
    theirs = pants(TWO[1], "bisect", *ends, "checks:")
    assert (ours.stdout, theirs.built) == (theirs.stdout, [])


def test_store(pants):
    pants.command("build", "Dockerfile", TWO[0])
    flags = ("store", "--max-size=0", "--dry-run")
    ours = pants.command(*flags).stdout
    assert re.search(r"images .* [1-9]\d* needed", ours) and ours == pants(*flags).stdout
