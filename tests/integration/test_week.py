"""A release engineer's week, by docs/release.md, with cosign and crane looking on."""

import json
import os
import shlex
import time

import pytest

from support.crane import crane
from support.engines import BUSYBOX
from support.family import command_in, files_in
from support.files import commit, git, write
from support.nested import Pants
from support.published import Cosign, digests
from support.registry import Registry
from support.slow import full

DOCKERFILE = f"""
    FROM {BUSYBOX} AS app
    ARG MORI_VERSION
    COPY --from=mori-src / /usr/lib/python3/site-packages/
    RUN --network=none echo $MORI_VERSION > /version
    FROM app AS broken
    RUN --network=none false
"""
BUILD = """
    dockerfile_stages(name="stages")
    release_image(
        name="app", stage=":stages#app", registries=["{host}"], repository="team/app",
        nightly_repositories=["team/nightly", "other/nightly"],
        image_tags=["v{{version}}-gfx942"], version_from="mori",
    )
    release_image(name="broken", stage=":stages#broken", registries=["{host}"], repository="team/broken")
    image_test(name="test", image=":app", command=["test", "-s", "/version"])
"""


def day(ago):
    return time.strftime("%Y%m%d", time.gmtime(time.time() - ago * 86400))


def mori_at(source, version, subject):
    git(source, "rm", "-rq", "--ignore-unmatch", ".")
    write(source, {f"mori-{version}.dist-info/METADATA": f"Name: mori\nVersion: {version}\n"})
    git(source, "add", "--all")
    git(source, "commit", "--quiet", f"--message={subject}")
    return git(source, "rev-parse", "HEAD")


@pytest.fixture
def registries(tmp_path):
    with Registry(tmp_path / "first") as first, Registry(tmp_path / "second") as second:
        yield first, second


@full
def test_a_week(registries, docker_env, tmp_path, nonce):
    (first, second), cosign = registries, Cosign(tmp_path / "keys")
    source, root, nightly = tmp_path / "mori", tmp_path / "repo", f"{first.host}/team/nightly"
    commit(source, {"start": nonce})
    old = mori_at(source, "1.2.0", "Release 1.2.0")
    git(source, "tag", "v1.2.0")
    pin = f'repo = "file://{source}"\nref = "v1.2.0"\n[args]\nversion = "MORI_VERSION"\n'
    files = {"Dockerfile": DOCKERFILE, "BUILD": BUILD.format(host=first.host)}
    files.update({"3rdparty/mori/pin.toml": pin, "3rdparty/mori/BUILD": "source_pin()"})
    path = os.pathsep.join([str(cosign.program.parent), docker_env.get("PATH", os.environ["PATH"])])
    pants = Pants(root, tmp_path / "state", {**docker_env, **cosign.env, "PATH": path})
    tags = {ago: f"v1.2.0-gfx942-{day(ago)}" for ago in (7, 5, 1)}
    with pants.configure('nightly_pins = ["mori"]\nlock_packages = false'):
        commit(root, files)
        pants("generate-lockfiles", "--resolve=pinwheel")
        for ago in tags:
            if ago == 5:
                new = mori_at(source, "1.2.1", "Mend the ring (#509)")
                pants("bump", "--to=main", "3rdparty/mori")
            head = commit(root)
            flags = (f"--pinwheel-nightly={day(ago)}", f"--pinwheel-publish-only={first.host}/team")
            flags += (f"--pinwheel-publish-sign-key={cosign.key}", "--pinwheel-publish-keep-going")
            outcome = pants.attempt(
                *flags, "publish", "//:app", *(["//:broken"] if ago == 1 else [])
            )
            assert outcome.status == (ago == 1), outcome.stderr
        assert "stage broken failed" in outcome.stderr
        assert (
            f"team/app:v1.2.0-g{new[:7]}-gfx942"
            in pants("--pinwheel-publish-dry-run", "publish", "//:app").stderr
        )
    assert crane("catalog", first.host).split() == [b"team/nightly"]
    before, last = (f"{nightly}:{tags[ago]}" for ago in (7, 1))
    assert (
        files_in(last, "linux/amd64")["version"][-1].decode() == f"1.2.0.dev{day(1)}+g{new[:7]}\n"
    )
    assert all(cosign.accepts(last, kind) for kind in ("", "slsaprovenance1", "cyclonedx"))

    # An empty machine: no checkout, no cache and no engine.
    (tmp_path / "empty").mkdir()
    env = {**cosign.env, "DOCKER_HOST": f"unix://{tmp_path}/none", "HOME": str(tmp_path / "empty")}
    pinwheel = command_in(tmp_path / "empty", tmp_path / "empty/cache", env)
    first.requests()
    (release,) = pinwheel("inspect", last, "--format=json").json["releases"]
    assert (release["commit"], release["dirty"], release["tests"][0]["passed"]) == (
        head,
        False,
        True,
    )
    found = pinwheel("diff", before, last, f"--source=mori={source}", "--format=json").json
    assert [(one["from"], one["to"], one["added"][0]["subject"]) for one in found["pins"]] == [
        (old, new, "Mend the ring (#509)")
    ]
    assert found["packages"] == [{"name": "pypi/mori", "from": "1.2.0", "to": "1.2.1"}]
    for flags in (["--contains=mori=#509", f"--source=mori={source}"], ["--package=mori=1.2.1"]):
        assert pinwheel("find", nightly, *flags).stdout.split() == [tags[5], tags[1]]
    pulled = {path.rpartition("/")[2] for _, path, *_ in first.requests()}
    layers = [json.loads(crane("manifest", image))["layers"] for image in (before, last)]
    assert not pulled & {layer["digest"] for layer in (*layers[0], *layers[1])}
    assert found["pull_bytes"] == sum(
        layer["size"] for layer in layers[1] if layer not in layers[0]
    )

    stable, known = f"{second.host}/app:stable", digests(nightly)
    promote = ("promote", "--require-tests", f"--require-signature={cosign.public_key}")
    assert (
        "no test ran on a GPU" in pinwheel(*promote, "--require-gpu", last, stable, status=1).stderr
    )
    pinwheel(*promote, before, stable, f"{nightly}:stable")
    undo = pinwheel(*promote, last, stable).stdout.partition("to undo: pinwheel ")[2]
    assert crane("digest", stable).decode().strip() == known[tags[1]]
    assert all(cosign.accepts(stable, kind) for kind in ("", "slsaprovenance1", "cyclonedx"))
    pinwheel("verify", stable, f"--key={cosign.public_key}")

    pinwheel(*shlex.split(undo))
    assert crane("digest", stable).decode().strip() == known[tags[7]]
    assert cosign.accepts(stable)

    assert f"would delete {tags[5]}" in pinwheel("expire", nightly, "--older-than=2d").stdout
    pinwheel("expire", nightly, "--older-than=2d", "--delete")
    left = digests(nightly)
    assert {tag for tag in left if tag[0] == "v"} == {tags[7], tags[1]}
    assert not any(known[tags[5]][7:] in f"{tag} {digest}" for tag, digest in left.items())
    assert cosign.accepts(before) and cosign.accepts(last)
    crane("validate", f"--remote={stable}", "--fast")
