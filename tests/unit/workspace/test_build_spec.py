"""Flavors, pins and build args, planned together."""

import fnmatch

import pytest

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.pins.pin_file import load_pin
from pinwheel.workspace import flavors, preflight
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.image_names import as_nightly, image_names, version_from, version_of
from pinwheel.workspace.ownership import Ownership
from support.files import write
from support.planning import changed, keys_of, load, plan_of

TEXT = """
    ARG BASE=none
    ARG MORI=1
    FROM scratch AS mori-src
    FROM scratch AS shared
    COPY f /
    FROM $BASE AS tools
    FROM tools AS mori-1
    RUN --mount=from=mori-src,target=/s make
    FROM tools AS mori-0
    FROM mori-$MORI AS image
    ARG ARCH
    COPY --from=shared / /
    FROM tools AS wheel
    ARG ARCHS
"""
ARGS = {"BASE": "{base}", "ARCH": "{arch}", "ARCHS": "{archs}"}
FLAVOR = (
    'base = "rocm:{0}"\nimages = ["image"]\nwheels = ["wheel"]\n[architectures]\na = "x"\nb = "y"\n'
)


def flavor(name, before="", after=""):
    return flavors.load_flavor(
        f"flavors/{name}.toml", (before + FLAVOR.format(name) + after).encode()
    )


def spec(*chosen, commit="a" * 40):
    text = f'repo = "r"\ncommit = "{commit}"\n[args]\ncommit = "MORI_COMMIT"'
    pins = (load_pin("mori/pin.toml", {"mori/pin.toml": text.encode()}),)
    return {"flavors": chosen or (flavor("old"), flavor("new")), "pins": pins, "build_args": ARGS}


def test_an_address_spells_only_the_axes_that_reach_the_stage():
    names = {"shared"} | {
        name.format(of)
        for of in ("old", "new")
        for name in ("tools/{}", "mori-1/{}", "wheel/{}", "image/{}/a", "image/{}/b")
    }
    assert set(plan_of(TEXT, **spec()).nodes) == names
    assert set(plan_of(TEXT, {"BASE": "same", "ARCH": "same"}, **spec()).nodes) == names


def test_a_build_arg_and_an_edit_of_the_pin_give_the_same_keys():
    edited = keys_of(TEXT, **spec(commit="b" * 40))
    assert keys_of(TEXT, {"MORI_COMMIT": "b" * 40}, **spec()) == edited
    stages = {name.split("/")[0] for name in changed(keys_of(TEXT, **spec()), edited)}
    assert stages == {"mori", "mori-1", "image"}


@pytest.mark.parametrize("table", ["[pins.mori]\ncommit", "[args]\nMORI_COMMIT"])
def test_a_flavor_that_holds_a_pin_back_is_not_rebuilt_by_its_bump(table):
    both = (flavor("old", after=f'{table} = "{"c" * 40}"'), flavor("new"))
    moved = changed(keys_of(TEXT, **spec(*both)), keys_of(TEXT, **spec(*both, commit="b" * 40)))
    assert moved == {"mori", "mori-1/new", "image/new/a", "image/new/b"}


def test_a_pin_gives_its_value_to_a_dockerfile_that_declares_its_arg():
    plan = plan_of("FROM a AS s\nARG MORI_COMMIT=stale\nRUN x", pins=spec()["pins"])
    assert plan.nodes["s"].stage.steps[0].text == f"ARG MORI_COMMIT={'a' * 40}"
    assert list(plan.pins) == ["mori"]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("", '[args]\nMORRI = "0"', "old.toml:8: no ARG and no pin declares the build arg MORRI"),
        ("", "[args]\nMORI = true", "old.toml:8: MORI is not text"),
        ("", '[pins.morri]\ncommit = "x"', "old.toml:7: morri is not a setting here"),
        ("", '[pins.mori]\ncommit = "x"', "old.toml:8: commit is 'x'"),
        ('tag = "new"\n', "", "new is also a spelling of flavors/old.toml"),
        ('tag = "a b"\n', "", "old.toml:1: tag is 'a b'"),
        ('local = "rocm-7"\n', "", "old.toml:1: local is 'rocm-7'"),
        (
            'image = ["x"]\n',
            "",
            "old.toml:1: image is not a setting here.\nFix: did you mean images?",
        ),
    ],
)
def test_a_mistake_in_a_flavor_is_named_with_its_line(before, after, message):
    with pytest.raises(InputError) as caught:
        plan_of(TEXT, **spec(flavor("old", before, after), flavor("new")))
    assert message in str(caught.value)


def test_a_flavor_as_people_save_it():
    text = "\ufeff" + FLAVOR.format("old").replace("\n", "\r\n").replace(" = ", "\t=\t").strip()
    assert flavors.load_flavor("flavors/old.toml", text.encode()) == flavor("old")


def test_every_spelling_selects_its_flavor():
    both = [flavor("rocm1000", 'tag = "rocm10"\naliases = ["1000"]\n'), flavor("rocm720")]
    for word in ("rocm1000", "rocm10", "1000"):
        assert flavors.select(both, word) == {"rocm1000"}
    assert (
        flavors.select(both, "all")
        == flavors.select(both, "1000, rocm720")
        == {"rocm1000", "rocm720"}
    )
    with pytest.raises(InputError, match="did you mean rocm720"):
        flavors.select(both, "rocm72")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"MORI": "yes"}, "there is no stage named mori-yes"),
        ({"BASE": "A B"}, "'A B' is no stage and no image"),
    ],
)
def test_a_wrong_value_in_a_from_is_refused_before_anything_is_pulled(args, message):
    nodes = list(plan_of(TEXT, args, **spec()).nodes.values())
    with pytest.raises(InputError, match=message):
        preflight.check(nodes, "Dockerfile", [stage.label for stage in load(TEXT).stages])


def test_image_names():
    values = flavor("rocm1000", 'tag = "rocm10"\n').placeholders("a")
    names = image_names(["h:5000/team/", "other"], ["sglang"], ["{flavor_tag}-{arch_tag}"], values)
    assert names == ("h:5000/team/sglang:rocm10-x", "other/sglang:rocm10-x")
    for tag, message in (("{flavour}", "did you mean {flavor}"), ("a+b", "cannot name an image")):
        with pytest.raises(InputError, match=message):
            image_names([], ["sglang"], [tag], values)


def test_a_stage_owns_what_its_links_lead_to_and_its_ignore_files(tmp_path):
    write(tmp_path, {"app/real/f": ""})
    (tmp_path / "app/link").symlink_to("real")
    text = "FROM a AS s\nCOPY link [ab].txt /x/"
    globs = Ownership(BuildSpec(load(text)), "app", tmp_path).globs(plan_of(text).nodes["s"], [])
    for path in (
        "Dockerfile",
        "Dockerfile.dockerignore",
        "app/.dockerignore",
        "app/real/f",
        "app/a.txt",
    ):
        assert any(fnmatch.fnmatch(path, glob) for glob in globs), path


@pytest.mark.parametrize(
    ("ref", "expected"),
    [
        ("v0.5.22", "0.5.22"),
        ("v0.5.8.post1", "0.5.8.post1"),
        ("main", "0.5.21"),
        ("v1.19.x", "0.5.21"),
    ],
)
def test_a_tags_version_is_the_refs_or_else_the_pins(ref, expected):
    assert version_of(Pin("p", "pin.toml", "git", "r", ref, "", "", version="0.5.21")) == expected


@pytest.mark.parametrize("text", [TEXT, "ARG base" + TEXT])
def test_a_base_below_args_is_no_build_arg(text):
    data = b'images = ["image"]\n[args]\nbase = "rocm:7"\n'
    with pytest.raises(InputError, match=r"(?s)f.toml:3: base is below \[args\].*above the first"):
        plan_of(text, build_args=ARGS, flavors=(flavors.load_flavor("f.toml", data),))


@pytest.mark.parametrize(
    ("ref", "expected"),
    [("v0.5.21", "0.5.21"), ("sglang-0.5.21", "0.5.21"), ("main", "0.5.21-g7c7c7c7")],
)
def test_only_a_tagged_commit_gets_a_releases_name(ref, expected):
    pin = Pin("p", "pin.toml", "git", "r", ref, "7c" * 20, "p-src", version="0.5.21")
    nodes = plan_of("FROM scratch\nCOPY --from=p-src / /", pins=(pin,)).nodes.values()
    assert version_from("p", list(nodes), is_release=True) == expected
    assert as_nightly(pin, "20261229").version == "0.5.21.dev20261229+g7c7c7c7"
    assert version_of(as_nightly(pin, "20261229")) == "0.5.21"
