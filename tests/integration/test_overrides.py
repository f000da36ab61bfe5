"""Pins, patches and build args of one flavor or architecture: build, lock and bump, through Pants."""

import json

import pytest

from support.engines import BUSYBOX
from support.files import commit, git, replace, write
from support.git_server import history
from support.nested import Pants
from support.slow import full

pytestmark = full
DOCKERFILE = f"""
    FROM scratch AS lib-src
    FROM scratch AS sources
    COPY --from=lib-src / /
    FROM {BUSYBOX} AS image
    ARG ARCH
    ARG ENABLE_CK=1
    COPY --from=sources / /src/
    RUN --network=none echo $ARCH $ENABLE_CK $(cat /src/*) > /said
"""
BUILD = """
    dockerfile_stages(name="s", flavors=["flavors/*.toml"], build_args={"ARCH": "{arch}"})
    release_images(name="image", dockerfile=":s", stage="image", image_tags=["{flavor}-{arch_tag}"], repository="localhost/overrides")
"""
FLAVOR = 'images = ["image"]\n[architectures]\na = "a"\n'
PATCH = "--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+-patched\n"


@pytest.fixture(scope="module")
def repository(tmp_path_factory, docker_env):
    home = tmp_path_factory.mktemp("overrides")
    commits = history(home / "lib", list("01234"))
    git(home / "lib", "tag", "v1", commits[1])
    git(home / "lib", "reset", "--quiet", "--hard")
    commits.append(commit(home / "lib", {"p": "in the way of the patch"}))
    files = {
        "Dockerfile": DOCKERFILE,
        "BUILD": BUILD,
        "3rdparty/lib/BUILD": "source_pin()",
        "3rdparty/lib/pin.toml": f'repo = "{home}/lib"\nref = "main"\ncommit = "{commits[3]}"\n[args]\ncommit = "LIB_COMMIT"\n',
        "3rdparty/lib/patches/p.patch": PATCH.format("p"),
        "flavors/plain.toml": FLAVOR,
        "flavors/held.toml": f'{FLAVOR}[pins.lib]\nref = "v1"  # Held back.\n',
        "flavors/by-arg.toml": f'{FLAVOR}[args]\nLIB_COMMIT = "{commits[0]}"\n',
        "flavors/split.toml": f"""{FLAVOR}[architectures.b]
tag = "mi45x"
[architectures.b.args]
ENABLE_CK = "0"
[architectures.b.pins.lib]
commit = "{commits[2]}"
[pins.lib]
patches = ["patches/p.patch"]
""",
    }
    with Pants(write(home / "repo", files), home / "state", docker_env).configure() as pants:
        pants("--no-pinwheel-lock-packages", "generate-lockfiles")
        commit(pants.root)
        pants.commits = commits
        yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")


def positions(pants):
    """The index of the commit that each override, and the pin itself, is at."""
    pins = json.loads(pants("pins", "--format=json", "//:image").stdout)["pins"]
    return {pin["name"]: pants.commits.index(pin["commit"]) for pin in pins}


START = {"lib": 3, "lib/by-arg": 0, "lib/held": 1, "lib/split": 3, "lib/split/b": 2}


def test_each_image_gets_its_own_commit_patches_and_args(pants, engine):
    pants("package", "//:image")
    expected = {
        "plain-a": "a 1 3",
        "held-a": "a 1 1",
        "by-arg-a": "a 1 0",
        "split-a": "a 1 3-patched",
        "split-mi45x": "b 0 2-patched",
    }
    run = ("run", "--rm", "--network=none", "--pull=never")
    said = {tag: engine.run(*run, f"localhost/overrides:{tag}", "cat", "/said") for tag in expected}
    assert {tag: text.strip() for tag, text in said.items()} == expected


def test_an_architectures_own_pin_renames_only_its_own_stages(pants):
    found = {line for line in pants("list", "::").stdout.split() if "#sources/split" in line}
    assert found == {"//:s#sources/split", "//:s#sources/split/b"}


@pytest.mark.parametrize(
    ("flags", "moved", "images"),
    [
        (["--pinwheel-flavors=held", "bump"], ["lib/held"], {"held/a"}),
        (["--pinwheel-flavors=by-arg", "bump"], ["lib/by-arg"], {"by-arg/a"}),
        (["bump", "--arch=b"], ["lib/split/b"], {"split/b"}),
        (["bump"], ["lib", "lib/split"], {"plain/a", "split/a"}),
        (
            ["--pinwheel-flavors=held,plain", "bump"],
            ["lib", "lib/held", "lib/split"],
            {"held/a", "plain/a", "split/a"},
        ),
    ],
)
def test_a_bump_moves_what_the_selected_flavors_build_from(pants, flags, moved, images):
    text = pants(*flags, f"--to={pants.commits[4]}", "3rdparty/lib").stdout
    assert positions(pants) == {**START, **dict.fromkeys(moved, 4)}
    assert ("`lib/split/b` stays at its own" in text) == ("lib" in moved)
    rebuilt = json.loads(pants("impact", "--format=json", "::").stdout)["rebuild"]
    assert {row["address"] for row in rebuilt if row["kind"] == "image"} == {
        f"//:image#{cell}" for cell in images
    }
    assert f"{len(images)} image" in text.partition("### Impact")[2]
    assert "# Held back." in (pants.root / "flavors/held.toml").read_text()
    bumped = git(pants.root, "diff")
    pants("--no-pinwheel-lock-packages", "generate-lockfiles")
    assert sorted(git(pants.root, "diff").splitlines()[4:]) == sorted(bumped.splitlines()[4:])


def test_a_bump_fails_for_the_patch_of_a_flavor_that_follows_it(pants):
    outcome = pants.attempt("bump", "--to=main", "3rdparty/lib")
    assert "For lib/split: patches/p.patch does not apply" in outcome.error
    assert git(pants.root, "status", "--porcelain") == ""


def test_a_check_reaches_the_overrides_of_the_selected_flavors(pants):
    def behind(*flags):
        lines = pants.attempt(*flags, "bump", "--check", "3rdparty/lib").stdout.splitlines()
        return {line.split()[0]: int(line.split()[2]) for line in lines}

    assert behind() == {"lib": 2, "lib/by-arg": 5, "lib/split/b": 3}
    assert behind("--pinwheel-flavors=by-arg") == {"lib/by-arg": 5}
    assert behind("--pinwheel-flavors=held") == {}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tag = "mi45x"', 'tags = "mi45x"', "split.toml:5: tags is not a setting here"),
        ("ENABLE_CK", "ENABLE_KC", "split.toml:7: no ARG and no pin declares"),
        ("b.pins.lib", "b.pins.lob", "split.toml:8: lob is not a setting here"),
        ("p.patch", "q.patch", "split.toml:11: patches/q.patch is not a file in 3rdparty/lib/"),
    ],
)
def test_a_mistake_is_named_with_its_line(pants, old, new, message):
    replace(pants.root / "flavors/split.toml", old, new)
    assert message in pants.attempt("list", "::").error
