"""`--compression`, as crane and Docker read the image."""

import json

import pytest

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
    zstd = pushed(project, image)
    gzip = pushed(project, image, "--compression=gzip")
    assert json.loads(project.said[-2])["built"] == []
    assert (compressions(zstd), compressions(gzip)) == ({"zstd"}, {"gzip"})
    assert gzip["config"] == zstd["config"]
    crane("validate", f"--remote={image}", env=project.env)

    write(project.folder, {"small.c": "two"})
    edited = pushed(project, image, "--compression=gzip", "--label=a=b")
    assert edited["layers"][:-1] == gzip["layers"][:-1]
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
