"""Choosing architectures, and the build args that a flavor or an architecture binds."""

import json

import pytest

import pinwheel as api
from support.cli import attempt, pinwheel
from support.files import commit, write
from support.nested import Pants
from support.slow import full

FILES = {
    "Dockerfile": """
        FROM scratch AS notes
        COPY Dockerfile /
        FROM scratch AS wheel
        ARG GPU_ARCHS
        ENV BUILT=$GPU_ARCHS
        FROM notes AS app
        ARG GPU_ARCH BASE SDK KERNELS EXTRAS
        COPY <<EOF /seen
        $GPU_ARCH $BASE $SDK $KERNELS $EXTRAS
        EOF
    """,
    "BUILD": """
        dockerfile_stages(
            name="stages",
            flavors=["flavors/*.toml"],
            build_args={"GPU_ARCH": "{arch}", "GPU_ARCHS": "{archs}", "BASE": "{base}"},
        )
    """,
    "flavors/old.toml": """
        base = "jammy"
        images = ["app"]
        architectures = { gfx942 = "mi30x", gfx950 = "mi35x" }
        args = { SDK = "7" }
        default_args = { EXTRAS = "all" }
    """,
    "flavors/new.toml": """
        base = "noble"
        images = ["app"]
        wheels = ["wheel"]
        architectures.gfx950 = "mi35x"
        architectures.gfx1250 = { wheels = false, args = { KERNELS = "0" } }
    """,
    "pants.toml": "",
}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch, docker_env):
    commit(tmp_path / "repo", FILES)
    monkeypatch.chdir(tmp_path / "repo")
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "repo"


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        (["--arch=gfx942"], ["app/old/gfx942"]),
        (["--arch=mi35x"], ["app/new/gfx950", "app/old/gfx950", "wheel/new"]),
        (["--arch=gfx942,gfx1250"], ["app/new/gfx1250", "app/old/gfx942"]),
        (["--arch=gfx942", "--arch=gfx1250"], ["app/new/gfx1250", "app/old/gfx942"]),
        (["--flavors=old", "--arch=all"], ["app/old/gfx942", "app/old/gfx950"]),
    ],
)
def test_arch_chooses_among_the_architectures_of_the_flavors(flags, nodes):
    images = pinwheel("build", "Dockerfile", *flags, "--format=json").json["images"]
    assert sorted(image["node"] for image in images) == nodes


def test_the_api_and_pants_toml_choose_an_architecture_too(root):
    built = api.build(api.plan("Dockerfile", arch="gfx1250"))
    assert [image.node for image in built.images] == ["app/new/gfx1250"]
    write(root, {"pants.toml": '[pinwheel]\narch = "mi30x"'})
    assert pinwheel("build", "Dockerfile").stdout.split()[1:] == ["app/old/gfx942"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["build", "--arch=gfx94"], "did you mean gfx942?"),
        (["build", "--flavors=new", "--arch=gfx942"], "no selected flavor has the architecture"),
        (["build", "--plain", "--arch=gfx942"], "leave out --arch"),
        (["lock", "--arch=gfx942"], "leave out --arch"),
        (["build", "--build-arg=GPU_ARCH=gfx942"], "with --arch"),
        (["test", "--command=true", "--build-arg=GPU_ARCH=gfx942"], "with --arch"),
        (["build", "--build-arg=GPU_ARCHS=gfx942"], "with --arch"),
        (["build", "--build-arg=GPU_ARCH=gfx942{flavor}"], "with --arch"),
        (["build", "--matrix=GPU_ARCH=gfx942"], "--flavors and --arch"),
        (["build", "--build-arg=BASE=jammy"], "with --flavors"),
        (["build", "--build-arg=SDK=10"], "flavors/old.toml:"),
        (["build", "--build-arg=SDK={flavor}"], "flavors/old.toml:"),
        (["build", "--build-arg=KERNELS=1"], "new/gfx1250 binds the build arg KERNELS to '0'"),
    ],
)
def test_what_would_give_another_image_than_its_name_says_is_refused(args, message):
    output = attempt(args[0], "Dockerfile", *args[1:])
    assert (output.status, message in output.stderr) == (2, True), output.stderr


def test_pants_toml_and_the_api_cannot_override_a_bound_arg(root):
    with pytest.raises(api.InputError, match="binds the build arg GPU_ARCH"):
        api.build(api.plan("Dockerfile", build_args={"GPU_ARCH": "gfx942"}))
    write(root, {"pants.toml": '[pinwheel]\nbuild_args = ["GPU_ARCH=gfx942"]'})
    assert "binds the build arg GPU_ARCH" in attempt("build", "Dockerfile").stderr


def test_an_arg_can_be_given_where_it_changes_nothing_that_is_bound(tmp_path):
    args = ("GPU_ARCH=gfx942", "BASE=mirror/{base}", "KERNELS=1", "EXTRAS=few")
    flags = [f"--build-arg={arg}" for arg in args]
    pinwheel("build", "Dockerfile", "--arch=gfx942", *flags, f"--output={tmp_path}/out")
    assert (tmp_path / "out/seen").read_text() == "gfx942 mirror/jammy 7 1 few\n"
    assert attempt("build", "Dockerfile", "--target=notes", "--build-arg=SDK=10").status == 0
    rebuilt = pinwheel("impact", "Dockerfile", "--set=SDK=10", "--format=json").json["rebuild"]
    assert {row["stage"] for row in rebuilt} == {"app"}


@full
def test_a_warm_pants_agrees_with_the_command(root, tmp_path, docker_env, monkeypatch, nonce):
    images = f"""
release_images(name="app", dockerfile=":stages", stage="app", image_tags=["{nonce}-{{flavor}}-{{arch}}"])
dockerfile_stages(name="baked", source="docker-bake.json", bake_target="notes")
release_image(name="notes", stage=":baked#notes")
"""
    (root / "BUILD").write_text((root / "BUILD").read_text() + images)
    write(root, {"docker-bake.json": json.dumps({"target": {"notes": {"target": "notes"}}})})
    package = ("--pinwheel-arch=gfx942", "package", "//:app", "//:notes")
    with Pants(root, tmp_path / "state", docker_env).configure() as pants:

        def digests(**variables):
            pants(*package, **variables)
            app, notes = sorted((root / "dist").glob("*.image.json"))
            assert "gfx942" in app.name
            return [json.loads(file.read_text())["digest"] for file in (app, notes)]

        before = digests()
        variables = {"DOCKER_DEFAULT_PLATFORM": "aarch64", "SOURCE_DATE_EPOCH": "1000"}
        after = digests(**variables)
        assert set(before).isdisjoint(after)
        assert "$BUILDX_GIT_LABELS" in pants.attempt(*package, BUILDX_GIT_LABELS="1").error
        overridden = pants.attempt("--pinwheel-build-args=GPU_ARCH=gfx950", *package)
        assert "old/gfx942 binds the build arg GPU_ARCH" in overridden.error
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    built = pinwheel("build", "Dockerfile", "--arch=gfx942", "--format=json").json
    assert (built["built"], built["images"][0]["digest"]) == ([], after[0])
