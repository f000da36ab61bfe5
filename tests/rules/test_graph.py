"""Target generation and inference, with Pants' own `RuleRunner`."""

import pytest
from pants.engine.addresses import Address, Addresses
from pants.engine.internals.scheduler import ExecutionError
from pants.engine.target import AllTargets, Dependencies, DependenciesRequest
from pants.testutil.rule_runner import QueryRule, RuleRunner

from pinwheel_pants import register
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Selection
from pinwheel_pants.util_rules import conftests, generation, inference, projects, settings

DOCKERFILE = """
ARG BASE
FROM scratch AS lib-src
FROM $BASE AS tools
FROM tools AS build
ARG ARCH
RUN --network=none --mount=from=lib-src,target=/s make
FROM $BASE AS app
COPY --from=build /out /
"""
BUILD = """
dockerfile_stages(name="s", flavors=["*.toml"], build_args={"BASE": "{base}", "ARCH": "{arch}"})
release_images(name="app", dockerfile=":s", stage="app", output_path="images")
image_tests(name="tests", images=[":app"])
"""
FILES = {
    "img/Dockerfile": DOCKERFILE,
    "img/BUILD": BUILD,
    "img/one.toml": 'base = "localhost/base"\nimages = ["app"]\n[architectures]\na = "a"\nb = "b"',
    "img/test_it.py": "",
    "3rdparty/lib/BUILD": "source_pin()",
    "3rdparty/lib/pin.toml": f'repo = "/lib"\ncommit = "{"1" * 40}"',
}


@pytest.fixture(scope="module")
def engine():
    modules = (conftests, generation, inference, projects, settings)
    queries = [
        QueryRule(AllTargets, []),
        QueryRule(Addresses, [DependenciesRequest]),
        QueryRule(Selection, []),
    ]
    rules = [*(rule for module in modules for rule in module.rules()), *queries]
    return RuleRunner(rules=rules, target_types=register.target_types())


@pytest.fixture
def runner(engine):
    engine.write_files(FILES)
    engine.set_options([])
    return engine


def target(runner, name, generated):
    return runner.get_target(Address("img", target_name=name, generated_name=generated))


def dependencies(runner, name, generated):
    request = DependenciesRequest(target(runner, name, generated)[Dependencies])
    return sorted(address.spec for address in runner.request(Addresses, [request]))


def test_a_stage_is_split_only_by_the_args_that_reach_it(runner):
    found = runner.request(AllTargets, [])
    stages = [one.address.generated_name for one in found if isinstance(one, types.DockerfileStage)]
    assert sorted(stages) == [
        *("app/one/a", "app/one/b", "build/one/a", "build/one/b", "tools/one"),
    ]


def test_a_test_depends_on_its_pin_through_each_stage(runner):
    assert dependencies(runner, "tests", "test_it.py/one/a") == [
        "//:_image_test_conftest",
        "img:app#one/a",
    ]
    assert dependencies(runner, "app", "one/a") == ["img:s#app/one/a"]
    assert dependencies(runner, "s", "build/one/a") == ["3rdparty/lib:lib", "img:s#tools/one"]


def test_an_image_gets_the_fields_of_its_generator_and_its_flavor(runner):
    image = target(runner, "app", "one/b")
    fields = (types.ImageOutputPathField, types.FlavorField, types.ArchField)
    assert [image[field].value for field in fields] == ["images", "one", "b"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('stage="app"', 'stage="ap"', "img/BUILD:3: img:app: there is no stage ap"),
        ('"*.toml"', '"../*.toml"', "not below the BUILD file"),
        ('"ARCH"', '"ARHC"', "did you mean ARCH"),
        ('images=[":app"]', 'images=[":s"]', "which is a `dockerfile_stages`"),
    ],
)
def test_a_bad_field_is_named(runner, old, new, said):
    runner.write_files({"img/BUILD": BUILD.replace(old, new)})
    with pytest.raises(ExecutionError, match=said):
        runner.request(AllTargets, [])
        runner.request(Selection, [])  # An arg is known to be wrong once all Dockerfiles are read.


def test_an_option_that_names_nothing_is_refused(runner):
    assert runner.request(Selection, []).flavors == {"one"}
    runner.set_options(["--pinwheel-flavors=on"])
    with pytest.raises(ExecutionError, match="did you mean one"):
        runner.request(Selection, [])
