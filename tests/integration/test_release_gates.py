"""What `publish` and `promote --require-tests` let through, by what an image's tests did."""

from dataclasses import replace

import pytest

from pinwheel.release.provenance.release_record import TestRun
from support.cli import attempt, pinwheel
from support.engines import PYTHON
from support.family import push_busybox
from support.files import commit, write
from support.nested import Pants
from support.published import publish
from support.registry import Registry
from support.slow import full

FLAGS = ("--pinwheel-publish-despite-unlocked", "--pinwheel-test-gpu-devices=[]")
WITHOUT_GPU, DESPITE_TESTS = "--no-pinwheel-publish-require-gpu", "--pinwheel-publish-despite-tests"
PASS, FAIL = TestRun("t", passed=True, cases=2), TestRun("t", passed=False, cases=2)
SKIP = TestRun("t", passed=False, cases=2, skipped=2, all_skipped=True)
NEEDS_GPU, PASSES = "@pytest.mark.gpu\ndef test_gpu(): assert False\n", "def test(): pass\n"
OTHER = replace(PASS, name="other")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def pants(docker_env, tmp_path_factory):
    home = tmp_path_factory.mktemp("gates")
    with Pants(home / "repo", home / "state", docker_env).configure() as pants:
        commit(pants.root)
        yield pants


def promote(registry, repository, flag="--require-tests"):
    names = (f"{registry.host}/{repository}:{tag}" for tag in ("1", "stable"))
    return attempt("promote", *names, flag)


def declare(pants, registry, nonce, test, base=PYTHON, stages=""):
    build = f"""
        dockerfile_stages(name="s", {stages})
        release_image(name="app", stage=":s#app", registries=["{registry.host}"], repository="{nonce}", image_tags=["1"])
        image_test(name="t", {test})
    """
    write(pants.root, {"BUILD": build, "Dockerfile": f"FROM {base} AS app\nLABEL nonce={nonce}"})


@pytest.mark.parametrize(
    ("publishes", "is_promoted"),
    [
        ([[PASS], [FAIL]], False),
        ([[FAIL], [PASS]], True),
        ([[PASS], [FAIL], [PASS]], True),
        ([[FAIL], [OTHER]], False),
        ([[FAIL], [SKIP, OTHER]], False),
        ([[replace(FAIL, gpus="90402")], [PASS]], False),
        ([[FAIL], [replace(PASS, gpus="90402")]], True),
        ([[SKIP]], False),
        ([[SKIP, OTHER]], True),
        ([[PASS], []], True),
    ],
)
def test_a_promotion_goes_by_the_latest_run_of_each_test(registry, nonce, publishes, is_promoted):
    place = registry.repository(nonce)
    for day, runs in enumerate(publishes, start=1):
        publish(place, "1", tests=[replace(run, ended=f"2026-01-0{day}") for run in runs])
    assert promote(registry, nonce).status == int(not is_promoted)
    assert ("stable" in place.tags()) == is_promoted


def test_of_two_runs_whose_order_is_unknown_the_failure_counts(registry, nonce):
    for run in (FAIL, PASS):
        publish(registry.repository(nonce), "1", tests=[run])
    assert "t failed" in promote(registry, nonce).stderr


def refusal(pants, test, *flags):
    """Why `publish` refuses the image with this test file. Empty if it publishes it."""
    write(pants.root, {"tests/test_a.py": f"import pytest\n{test}"})
    outcome = pants.attempt(*FLAGS, *flags, "publish", ":app")
    return outcome.error if outcome.status else ""


def test_an_image_whose_cases_did_not_run_is_published_only_on_request(pants, registry, nonce):
    declare(pants, registry, nonce, 'source="tests/test_a.py", image=":app"')
    assert "no case ran in //:t" in refusal(pants, "@pytest.mark.skip\ndef test(): pass")
    deselect = "--pinwheel-test-args=-m 'not gpu'"
    assert "or deselected" in refusal(pants, NEEDS_GPU + PASSES, deselect)
    said = refusal(pants, NEEDS_GPU)
    assert "//:t had no GPU" in said and WITHOUT_GPU in said
    assert not registry.repository(nonce).tags()

    assert refusal(pants, NEEDS_GPU, WITHOUT_GPU) == ""
    (release,) = pinwheel("inspect", f"{registry.host}/{nonce}:1", "--format=json").json["releases"]
    assert [(run["passed"], run["all_skipped"]) for run in release["tests"]] == [(False, True)]
    assert "no test of it is on record as passed" in promote(registry, nonce).stderr


@full
def test_only_a_pass_that_ran_after_a_failure_clears_it(pants, registry, nonce):
    declare(pants, registry, nonce, 'source="tests/test_a.py", image=":app"')
    assert (refusal(pants, PASSES), promote(registry, nonce).status) == ("", 0)
    assert refusal(pants, "def test(): assert False", DESPITE_TESTS) == ""
    assert "//:t failed" in promote(registry, nonce).stderr
    assert (refusal(pants, PASSES), promote(registry, nonce).status) == ("", 1)  # From the cache.
    assert (refusal(pants, PASSES, "--test-force"), promote(registry, nonce).status) == ("", 0)


@full
def test_a_platform_whose_test_cannot_run_is_not_published(
    pants, registry, engine, tmp_path, nonce
):
    if "linux/arm64" in engine.platforms:
        pytest.skip("this engine runs linux/arm64")
    base = f"{registry.host}/base:1"
    push_busybox(base, tmp_path, ("linux/amd64", "linux/arm64"))
    both = {"base": base, "stages": 'platforms=["linux/amd64", "linux/arm64"]'}
    declare(pants, registry, nonce, 'command="echo", image=":app"', **both)
    assert "//:t did not run for linux/arm64" in pants.attempt(*FLAGS, "publish", ":app").error
    assert not registry.repository(nonce).tags()

    declare(pants, registry, nonce, 'command="echo", image=":s#app/linux_amd64"', **both)
    assert "for linux/arm64 goes out with no test" in pants(*FLAGS, "publish", ":app").stderr
    assert "for linux/arm64 is not promoted" in promote(registry, nonce).stderr
