"""`--compression`, as crane and Docker read the image."""

import json

import pytest

from support import observed
from support.crane import crane
from support.engines import containerd_only
from support.files import write
from support.machine import Machine
from support.slow import full
from support.team import empty

DOCKERFILE = """
FROM {base} AS toolchain
RUN head -c 9000000 /dev/urandom > /large && rm /bin/vi && echo {nonce} > /id
FROM {base} AS small-build
RUN --network=none --mount=source=small.c,target=/small.c mkdir /out && cp /small.c /out/
FROM scratch AS small
COPY --from=small-build /out/ /
FROM toolchain AS app
COPY --link --from=small / /
"""


@pytest.fixture
def project(whole_team, team_machine, nonce):
    text = DOCKERFILE.format(base=whole_team.busybox, nonce=nonce)
    write(team_machine.folder, {"Dockerfile": text, "small.c": "one"})
    return team_machine


def pushed(machine, image, *flags):
    """Its manifest."""
    machine.built("--push", f"--tag={image}", *flags)
    return json.loads(crane("manifest", image, env=machine.env))


def compressions(manifest):
    return {layer["mediaType"].rpartition("+")[2] for layer in manifest["layers"]}


@containerd_only("pushes only gzip")
def test_a_gzip_image_is_the_zstd_one_with_other_blobs(whole_team, project, nonce):
    image = f"{whole_team.registry.host}/{nonce}:1"
    zstd = pushed(project, image, "--compression=zstd")
    gzip = pushed(project, image)
    assert json.loads(project.said[-2])["built"] == []
    assert compressions({"layers": zstd["layers"][1:]}) == {"zstd"}
    assert compressions(gzip) == {"gzip"}
    assert gzip["config"] == zstd["config"]
    crane("validate", f"--remote={image}", env=project.env)

    write(project.folder, {"small.c": "two"})
    edited = pushed(project, image, "--label=a=b")
    assert len(edited["layers"]) == len(gzip["layers"])
    assert compressions(edited) == {"gzip"}
    empty(whole_team.two)
    script = "cat /small.c; test -e /bin/vi || wc -c < /large"
    assert whole_team.two.run(
        "run", "--rm", "--network=none", image, "sh", "-c", script
    ).split() == ["two9000000"]


@pytest.mark.parametrize("writes", [True, pytest.param(False, marks=full)])
@containerd_only("pushes only gzip")
def test_an_empty_runner_converts_no_layer_that_the_team_has(
    whole_team, project, tmp_path, nonce, writes
):
    image, store = f"{whole_team.registry.host}/{nonce}:1", whole_team.new_store()["shared_store"]
    flags = ("--compression=gzip", f"--shared-store={store}")
    first = pushed(project, image, *flags, "--shared-store-write")
    empty(whole_team.two)
    runner = Machine(project.folder, {}, tmp_path / "runner")
    runner.env = {**project.env, **dict(whole_team.two.overrides)}
    runner.env["PINWHEEL_CACHE"] = str(runner.cache)
    write(project.folder, {"small.c": "two"})
    whole_team.registry.requests()
    second = pushed(runner, image, *flags, *["--shared-store-write"] * writes)
    assert compressions(second) == {"gzip"}
    assert second["layers"][:-1] == first["layers"][:-1]
    if writes:
        # Only the push reads the large layer, to check that it can be pulled.
        large = [path for _, path, _, size in whole_team.registry.requests() if size > 9_000_000]
        assert not [path for path in large if "/stores/" in path]
    crane("validate", f"--remote={image}", env=project.env)


@containerd_only("has no blobs")
@pytest.mark.parametrize("order", [("zstd", "gzip"), ("gzip", "zstd")], ids="-".join)
def test_a_base_can_be_exported_whatever_the_engine_had_unpacked_before(
    team, project, tmp_path, nonce, order
):
    """containerd fetches no layer whose files it has."""
    write(project.folder, {"Dockerfile": f"FROM scratch\nCOPY <<EOF /id\n{nonce}\nEOF"})
    bases = {kind: f"{team.registry.host}/{nonce}:{kind}" for kind in order}
    for kind, name in bases.items():
        project.built(
            f"--output=type=registry,name={name},compression={kind},force-compression=true"
        )
    empty(team.one)
    for kind, name in bases.items():
        write(project.folder, {"Dockerfile": f"FROM {name}\nCOPY small.c /{kind}"})
        project.built(f"--output=type=oci,dest={tmp_path}/image.tar")
        ((*_, image),) = observed.in_archive((tmp_path / "image.tar").read_bytes())["entries"]
        assert image["files"].keys() == {"id", kind}
        assert not [one for one in image["types"] if "zstd" in one]
