"""`pinwheel publish`, for a Dockerfile that no BUILD file declares, or none that it can read."""

import pytest

from support.engines import BUSYBOX
from support.files import commit, write
from support.registry import Registry


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def publish(machine, nonce):
    text = f"FROM {BUSYBOX} AS good\nENV STATE=good-{nonce}\nFROM {BUSYBOX} AS bad\nENV STATE=bad"
    commit(machine.folder, {"Dockerfile": text})
    machine.pinwheel("lock", "Dockerfile")

    def publish(*flags, status=0, file="Dockerfile"):
        return machine.pinwheel("publish", file, *flags, status=status)

    return publish


IS_GOOD = "--test-command=echo $STATE | grep good"


def names(registry, repository):
    return [tag for tag in registry.repository(repository).tags() if "-" not in tag]


def test_one_failing_image_stops_all_unless_told_to_keep_going(publish, machine, registry, nonce):
    flags = ("--target=good", "--target=bad", f"--tag={registry.host}/{nonce}:{{stage}}", IS_GOOD)
    assert "nothing was published" in publish(*flags, status=1).stderr
    assert names(registry, nonce) == []
    result = publish(*flags, "--keep-going", "--format=json", status=1).json
    assert (result["failed"], names(registry, nonce)) == (["bad"], ["good"])
    publish(*flags, "--despite-tests")
    for stage, status in (("good", 0), ("bad", 1)):
        image, stable = (f"{registry.host}/{nonce}:{tag}" for tag in (stage, "stable"))
        machine.pinwheel("promote", image, stable, "--require-tests", status=status)


def test_a_tag_moves_and_a_base_floats_only_on_request(publish, machine, registry, nonce):
    tag = f"--tag={registry.host}/{nonce}:1"
    assert "goes out with no test" in publish(tag, "--target=good").stderr
    assert "a release tag would move" in publish(tag, status=1).stderr
    (machine.folder / "Dockerfile.lock").unlink()
    assert "give --despite-unlocked" in publish(tag, "--move-tags", status=2).stderr
    assert "moved from" in publish(tag, "--move-tags", "--despite-unlocked").stdout


def test_the_tags_of_a_bake_file_are_published(publish, machine, registry, nonce):
    target = f'target "default" {{\n target = "good"\n tags = ["{registry.host}/{nonce}:1"]\n}}'
    write(machine.folder, {"docker-bake.hcl": target})
    publish("--nightly=20260102", IS_GOOD, file="docker-bake.hcl")
    (release,) = machine.pinwheel(
        "inspect", f"{registry.host}/{nonce}:1-20260102", "--format=json"
    ).json["releases"]
    assert [run["passed"] for run in release["tests"]] == [True]


def test_with_no_name_there_is_nothing_to_publish(publish):
    assert "there is nothing to publish" in publish(status=2).stderr


TEST = 'image_test(name="t", image=":s#bad", command="false")'


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"BUILD.more": TEST}, "tests failed: //:t"),
        ({"BUILD.more": TEST.replace('"false"', '"fal" + "se"')}, "only Pants can work out"),
        ({"BUILD.more": TEST.replace(":s#bad", ":s#bat")}, "use one of bad, good"),
        ({"BUILD.more": TEST.replace(":s#bad", ":stages#bad")}, "there is no target //:stages#bad"),
        ({"BUILD.more": TEST.replace(")", ', dependencies=[":lib"])')}, "which files :lib"),
        ({"BUILD.more": f"__defaults__(all=dict(network=True))\n{TEST}"}, "`__defaults__`"),
        (
            {
                "pants.toml": '[GLOBAL]\nbuild_file_prelude_globs = ["macros.py"]',
                "macros.py": f"def checked():\n    {TEST}",
                "BUILD.more": "checked()",
            },
            "these macros",
        ),
    ],
)
def test_no_test_of_a_build_file_is_passed_over(publish, machine, registry, nonce, files, said):
    write(machine.folder, {"BUILD": 'dockerfile_stages(name="s")', **files})
    status = 1 if "tests failed" in said else 2
    assert said in publish(f"--tag={registry.host}/{nonce}:1", status=status).stderr
    assert names(registry, nonce) == []
