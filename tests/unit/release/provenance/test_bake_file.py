import json
from dataclasses import replace

import pytest

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.release.bake_export import BakeTarget, bake_file
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.lock_file import Lock
from support.planning import load
from unit.release.provenance.subjects import DOCKERFILE, MORI, SHA

APP, DIGEST = BakeTarget("docker:app", "app", {}, ("example.com/app:1",)), f"sha256:{SHA}"
RECIPE = BuildSpec(load(DOCKERFILE), pins=(MORI,))


def baked(spec, targets=(APP,), args=None, folders=None):
    folders = {"mori": "dist/pins/mori"} if folders is None else folders
    return json.loads(bake_file(spec, args or {}, ".", targets, folders))


def test_a_target_has_the_args_that_can_reach_it_and_its_locked_bases():
    bases = {"golang:1.25": DIGEST, "docker.io/library/gcc": DIGEST, "unread": DIGEST}
    contexts = {"zlib-src": Ref("image", "docker.io/library/gcc"), "unread": Ref("folder", "a")}
    args = {"https_proxy": "http://me:secret@proxy", "SOURCE_DATE_EPOCH": "1"}
    found = baked(replace(RECIPE, lock=Lock(bases=bases), contexts=contexts), args=args)
    assert found["group"] == {"default": {"targets": ["docker_app"]}}
    target = found["target"]["docker_app"]
    assert target["args"] == {"MORI_REPO": MORI.location, "SOURCE_DATE_EPOCH": "1"}
    assert target["tags"] == ["example.com/app:1"]
    assert target["contexts"]["golang:1.25"] == f"docker-image://golang:1.25@{DIGEST}"
    assert target["contexts"]["zlib-src"] == f"docker-image://docker.io/library/gcc@{DIGEST}"
    assert target["contexts"]["mori-src"] == "target:pin-mori"
    assert "unread" not in target["contexts"]


@pytest.mark.parametrize(
    ("spec", "targets", "cause"),
    [
        (RECIPE, [replace(APP, labels={"arch": "x"})], "nothing is planned for stage app, arch x"),
        (RECIPE, [APP, BakeTarget("docker/app", "go")], "the name docker_app twice"),
        (RECIPE, [replace(APP, name="default")], "the name default twice"),
        (BuildSpec(load("FROM a\nFROM b")), [BakeTarget("a", "stage-0")], "has no name"),
        (
            BuildSpec(load("FROM app AS app"), lock=Lock(bases={"app": DIGEST})),
            [APP],
            "has the same name",
        ),
    ],
)
def test_what_a_bake_file_cannot_say(spec, targets, cause):
    with pytest.raises(InputError, match=cause):
        baked(spec, targets)


def test_a_pin_with_no_folder_is_not_left_as_an_empty_stage():
    with pytest.raises(InputError, match="the pin mori has no folder"):
        baked(RECIPE, folders={})
