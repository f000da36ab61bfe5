"""A refresh does what it was told or fails, and nothing undoes it."""

import pytest

from support.building import plain_build
from support.engines import BUSYBOX
from support.files import write
from support.nested import Pants
from support.slow import full

DOWNLOAD = "cat /proc/sys/kernel/random/uuid > /download"


def test_no_later_edit_brings_back_the_old_download(workspace, nonce):
    text = (
        f"FROM {BUSYBOX} AS NAME\nRUN : {nonce}; {DOWNLOAD}\nARG A\nRUN echo $A\nARG B\nRUN echo $B"
    )

    def download(a, b, name="last", **options):
        write(workspace.root, {"Dockerfile": text.replace("NAME", name)})
        return workspace.read(workspace.build(args={"A": a, "B": b}, **options), "/download")

    old, new = download("1", "1"), download("2", "1", refresh=("last",))
    assert old != new
    assert download("1", "2") == download("1", "3", "renamed") == new


def test_a_refreshed_stage_is_as_dockers(workspace, nonce):
    text = f"FROM {BUSYBOX} AS base\nRUN true\nFROM base AS s\nRUN echo {nonce} $(ls -A / /run 2>&1) > /seen"
    write(workspace.root, {"Dockerfile": text})
    refreshed = workspace.files(workspace.build(refresh=("s",)))
    assert refreshed == plain_build(workspace.engine, workspace.root, "--no-cache")


@pytest.fixture(scope="module")
def pants(docker_env, tmp_path_factory):
    home = tmp_path_factory.mktemp("refresh")
    files = {}
    for folder in ("a", "b"):
        files[f"{folder}/BUILD"] = """
            dockerfile_stages(name="s")
            release_image(name="image", stage=":s", repository="localhost/refreshed")
        """.replace("refreshed", f"refreshed-{folder}")
        files[f"{folder}/Dockerfile"] = f"""
            FROM {BUSYBOX} AS Deps
            RUN echo RAN {folder} && : {home} && {DOWNLOAD}
            FROM Deps AS app
            RUN --network=none true
        """
    with Pants(write(home / "repo", files), home / "state", docker_env).configure() as pants:
        assert pants("package", "::").steps == ["a", "b"]
        yield pants


@full
@pytest.mark.parametrize(
    ("given", "ran"),
    [("Deps", ["a", "b"]), ("//b:s#deps", ["b"]), ("a:s#deps, b:s#DEPS", ["a", "b"])],
)
def test_each_spelling_finds_its_stage_and_each_stage_has_its_log(pants, given, ran):
    assert pants(f"--pinwheel-refresh={given}", "package", "::").steps == ran
    assert "RAN b" in (pants.logs / "b_s_deps.log").read_text()


@full
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("all,depz", "there is no stage and no base depz.\nFix: did you mean deps?"),
        ("c:s#deps", "there is no stage and no base c:s#deps."),
    ],
)
def test_what_names_nothing_to_refresh_is_refused(pants, given, message):
    assert message in pants.attempt(f"--pinwheel-refresh={given}", "package", "::").error


@full
def test_only_publish_is_emptied_by_what_it_skips(pants):
    outcome = pants("--pinwheel-publish-dry-run", "--pinwheel-refresh=a:s#deps", "package", "::")
    assert (outcome.steps, "Wrote dist/a.image.image.json" in outcome.stderr) == (["a"], True)
    outcome = pants("--pinwheel-refresh=deps", "publish", "::")
    assert (outcome.steps, "it has no `registries`" in outcome.stderr) == ([], True)
