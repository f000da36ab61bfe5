"""The links that BUILD files give, as the command reads them."""

import pytest

from support.cli import attempt, pinwheel
from support.files import commit, write

STAGES = 'dockerfile_stages(name="stages")\n'


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    commit(tmp_path, {"pants.toml": "", ".gitignore": "cache"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINWHEEL_CACHE", str(tmp_path / "cache"))
    return tmp_path


def nodes(file, *flags):
    return [one["name"] for one in pinwheel("keys", file, "--format=json", *flags).json["stages"]]


def image(stage, repository, **fields):
    more = "".join(f", {name}={value!r}" for name, value in fields.items())
    return (
        f'release_image(name="{stage}", stage=":stages#{stage}", repository="{repository}"{more})\n'
    )


@pytest.mark.parametrize(
    ("written", "is_linked"),
    [
        ("org/base", True),
        ("docker.io/org/base:latest", True),
        ("org/base:1.2", True),
        ("org/base:1.3", False),
        (f"org/base@sha256:{'0' * 64}", False),
        ("base", False),
        ("example.com/org/base", False),
    ],
)
def test_only_the_whole_name_is_a_link(root, written, is_linked):
    declared = image("b", "base", registries=["org"], image_tags=["latest", "1.2"])
    write(root, {"base/BUILD": STAGES + declared, "base/Dockerfile": "FROM scratch AS b"})
    write(root, {"Dockerfile": f"FROM scratch AS app\nCOPY --from={written} / /"})
    assert nodes("Dockerfile") == (["base:stages#b", "app"] if is_linked else ["app"])
    assert nodes("Dockerfile", "--plain") == ["app"]


def test_a_flavors_image_is_found_by_its_tag(root):
    build = """
        dockerfile_stages(name="stages", flavors=["*.toml"], build_args={"ARCH": "{arch}"})
        release_images(name="base", dockerfile=":stages", stage="b", image_tags=["{arch}"])
    """
    flavor = 'images = ["b"]\n[architectures]\ngfx942 = "a"\ngfx950 = "b"'
    write(
        root, {"base/BUILD": build, "base/f.toml": flavor, "Dockerfile": "FROM base:gfx950 AS app"}
    )
    write(root, {"base/Dockerfile": "FROM scratch AS b\nARG ARCH"})
    assert nodes("Dockerfile") == ["base:stages#b/gfx950", "app"]


def test_two_dockerfiles_may_rest_on_each_other_but_no_stage_on_itself(root):
    files = {
        "a/BUILD": STAGES + image("low", "o/low") + image("top", "o/top"),
        "a/Dockerfile": "FROM scratch AS low\nENV A=1\nFROM o/middle AS top",
        "b/BUILD": STAGES + image("middle", "o/middle"),
        "b/Dockerfile": "FROM o/low AS middle",
    }
    commit(root, files)
    assert nodes("a/Dockerfile") == ["a:stages#low", "b:stages#middle", "top"]
    write(root, {"a/Dockerfile": files["a/Dockerfile"].replace("A=1", "A=2")})
    rows = pinwheel("impact", "a/Dockerfile", "--format=json").json["rebuild"]
    *_, row = (row for row in rows if "address" not in row)
    assert row["chain"] == ["a:stages#low", "b:stages#middle", "top"]
    write(root, {"b/Dockerfile": "FROM o/top AS middle"})
    output = attempt("keys", "a/Dockerfile")
    assert (output.status, "in a cycle" in output.stderr) == (2, True)


def test_a_link_that_comes_or_goes_is_a_change(root):
    commit(root, {"Dockerfile": "FROM o/base", "base/Dockerfile": "FROM scratch AS b"})
    for build in (STAGES + image("b", "o/base"), STAGES):
        write(root, {"base/BUILD": build})
        assert pinwheel("impact", "Dockerfile", "--format=github").json["include"] == [
            {"target": ""}
        ]
        commit(root)


@pytest.mark.parametrize(
    ("build", "status"),
    [
        ("release_image(repository=name())", 2),
        ('release_image(repository="o/base", image_tags=tags())', 2),
        ('release_image(repository="o/other", image_tags=tags())', 0),
        ("dockerfile_stages(name='stages', build_args=args())\n" + image("b", "o/base"), 2),
    ],
)
def test_a_base_that_only_pants_could_link_is_not_taken_from_a_registry(root, build, status):
    write(root, {"Dockerfile": "FROM o/base", "base/BUILD": build})
    output = attempt("keys", "Dockerfile")
    assert (output.status, "base/BUILD:1: only Pants can" in output.stderr) == (status, status > 0)
    assert attempt("keys", "Dockerfile", "--build-context=o/base=docker-image://o/base").status == 0


def test_an_address_that_names_nothing_is_refused(root):
    build = 'dockerfile_stages(name="stages", contexts={"base": "//base:imge"})'
    files = {"BUILD": build, "Dockerfile": "FROM base", "base/Dockerfile": "FROM scratch AS image"}
    write(root, {**files, "base/BUILD": STAGES + image("image", "o/base")})
    output = attempt("keys", "Dockerfile")
    assert (output.status, "did you mean base:image?" in output.stderr) == (2, True)
