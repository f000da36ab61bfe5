"""`tailor`, `lint`, `fix` and `why` on somebody's unmodified Dockerfile."""

import json
import uuid

import pytest

from support.engines import BUSYBOX
from support.files import commit, git, replace, write
from support.monolith import MONOLITH
from support.nested import Pants
from support.slow import full

pytestmark = full
NONCE = uuid.uuid4().hex[:12]
FILE = "docker/gpu.Dockerfile"
IMAGE = "//:gpu-image"


@pytest.fixture(scope="module")
def repository(tmp_path_factory, docker_env):
    home = tmp_path_factory.mktemp("adoption")
    files = {
        FILE: MONOLITH.replace("example.com/base:1", BUSYBOX).replace("=a1", f"={NONCE}"),
        f"{FILE}.dockerignore": "*.o\n",
        "src/k.c": "1",
        "tool/Dockerfile": "FROM scratch\nCOPY . /\n",
        ".ci/Dockerfile": "FROM scratch\n",
        "tool/Dockerfile.needy": "ARG BASE\nFROM $BASE\n",
        "3rdparty/x/pin.toml": f'repo = "x"\ncommit = "{"a" * 40}"\n',
    }
    with Pants(write(home / "My Repo", files), home / "state", docker_env).configure() as pants:
        commit(pants.root)
        pants.tailored = pants("tailor", "::")
        commit(pants.root)
        yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")


def scope(pants):
    replace(pants.root / "BUILD", "source=", 'scoped_args=["MORI_COMMIT", "NIXL_COMMIT"], source=')


def test_tailor_puts_each_target_in_its_context(pants):
    assert "tool/Dockerfile.needy:2: FROM $BASE expands to nothing" in pants.tailored.stderr
    assert "Pants ignores .ci/Dockerfile" in pants.tailored.stderr
    targets = {t["address"]: t for t in json.loads(pants("peek", "::").stdout)}
    assert targets[IMAGE]["stage"] == ":gpu-stages"
    assert targets[IMAGE]["repository"] == "my-repo-gpu"
    assert "src/k.c" in targets["//:gpu-stages#sources"]["sources"]
    assert {"tool:image", "tool:stages#stage-0", "3rdparty/x:x"} <= targets.keys()
    assert pants("tailor", "--check", "::").stdout == ""


def test_the_image_follows_the_last_stage(pants):
    def stage():
        return pants("dependencies", "tool:image").stdout.strip()

    write(
        pants.root, {"tool/Dockerfile": "FROM scratch\nCOPY . /\nFROM scratch\nCOPY --from=0 / /a"}
    )
    write(pants.root, {"tool/.dockerignore": "Dockerfile*"})
    assert stage() == "tool:stages#stage-1"
    commit(pants.root)
    write(pants.root, {"tool/Dockerfile": "FROM scratch\nCOPY . /\n"})
    assert "another stage is now the last" in pants("impact", "tool:image").stdout
    git(pants.root, "reset", "--hard", "HEAD~")


def test_scoping_satisfies_lint_and_fix_changes_no_key(pants):
    lint = ("--pinwheel-lint-warn=base-without-digest", "lint", "::")
    assert f"{FILE}:18: pin-above-steps" in pants.attempt(*lint).error
    scope(pants)
    said = pants(*lint).stderr
    assert ("pin-above-steps" in said, "Unmatched glob" in said) == (False, False)

    commit(pants.root)
    pants("fix", "::")
    assert "ARG MORI_COMMIT=m1\nRUN echo RAN mori" in (pants.root / FILE).read_text()
    assert json.loads(pants("impact", "--format=json", "::").stdout)["rebuild"] == []
    git(pants.root, "reset", "--hard", "HEAD~")


def test_why_names_the_input_that_differs(pants, engine):
    def why(*flags):
        (row,) = json.loads(pants(*flags, "why", "--format=json", IMAGE).stdout)["targets"]
        return row["state"], row["reasons"]

    scope(pants)
    assert why() == ("unbuilt", [])
    pants("package", IMAGE)
    assert why() == ("unchanged", [])

    bump = "--pinwheel-build-args=MORI_COMMIT=m2"
    cause = "ARG MORI_COMMIT changed (its value is withheld)"
    assert why(bump) == ("changed", [cause])
    assert "for the 1 with a past build" in pants("impact", "--set=MORI_COMMIT=m2", "::").stdout
    assert pants(bump, "package", IMAGE).steps == ["mori", "nixl"]
    assert pants(bump, "why", IMAGE).stdout.endswith(f"That build ran because:\n  {cause}\n")

    pants(bump, "--pinwheel-refresh=stage-5", "package", IMAGE)
    assert why(bump) == ("unchanged", ["it was asked to refresh"])

    write(pants.root, {"src/k.c": "2"})
    replace(pants.root / FILE, "> /sdk", "> /sdk2")
    state, reasons = why(bump)
    assert (state, len(reasons)) == ("changed", 2)
    assert reasons[0] == "sources: file src/k.c changed (sources -> stage-5)"
    assert reasons[1].endswith("> /sdk2` (sdk -> b -> stage-5)")
