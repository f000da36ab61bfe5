"""Stages of another platform than the target's, against plain BuildKit. None runs a command."""

import subprocess

import pytest

from pinwheel.dockerfile.scope import host_platform
from pinwheel.engine import transfers
from pinwheel.engine.client import stored_name
from pinwheel.oci.access import Access
from support.building import plain_build
from support.engines import CLASSIC
from support.files import write
from support.runs import Runner
from support.slow import full_only
from support.team import new_team

OURS, OTHER = host_platform(), "linux/s390x"
CASES = {
    "foreign stage": "FROM --platform={other} {base}\nCOPY --from={tool} /tool /copied",
    "foreign image": """
        FROM scratch AS own
        COPY --from={tool} /tool /copied
        FROM own AS child
        FROM --platform={other} {base}
        COPY --from=child / /child/
    """,
    "foreign source": "FROM --platform={other} {tool} AS t\nFROM {base}\nCOPY --from=t /tool /copied",
    "foreign component": """
        FROM --platform={other} {tool} AS t
        FROM --platform={other} scratch AS part
        COPY --from=t /tool /copied
        FROM {base}
        COPY --from=part /copied /
    """,
    "cross-compiled component": """
        FROM --platform=$BUILDPLATFORM {tool} AS t
        FROM --platform=$BUILDPLATFORM scratch AS part
        COPY --from=t /tool /copied
        FROM --platform={other} {base}
        COPY --link --from=part / /
    """,
    "one image twice": "FROM --platform={other} {tool}\nCOPY --from={tool} /tool /copied",
    "two stages of one image": """
        FROM --platform={other} {tool} AS t
        FROM {tool}
        COPY --from=t /tool /copied
    """,
}


@pytest.fixture(scope="module", params=[{}, *full_only(CLASSIC)], ids=["containerd", "classic"])
def team(tmp_path_factory, request):
    """The second engine is the oracle, and has the store that can hold several platforms."""
    with new_team(tmp_path_factory.mktemp("team"), (request.param, {})) as team:
        yield team


def push_for_both(team, folder, file, nonce, both=(OURS, OTHER)):
    """From another engine, so that ours has only the platforms that it pulls."""
    name, engine = f"{team.registry.host}/{file}:{folder.name.lower()}", team.two
    text = f"FROM scratch\nARG TARGETPLATFORM\nCOPY <<EOF /{file}\n$TARGETPLATFORM {nonce}\nEOF\n"
    argv = [
        *engine.buildx,
        "build",
        "--quiet",
        "--provenance=false",
        f"--platform={','.join(both)}",
    ]
    argv += [f"--tag={name}", write(folder / file, {"Dockerfile": text})]
    subprocess.run(argv, env=engine.env, check=True, capture_output=True)
    # Docker sends both platforms at once, to which the registry now and then answers 500.
    transfers.push(engine, name, Access())
    return name


def files_of(runner, platform):
    text = f"FROM --platform={platform} {stored_name(runner.run().digest)}"
    return plain_build(runner.engine, write(runner.root.parent / "export", {"Dockerfile": text}))


@pytest.mark.parametrize("case", CASES)
def test_an_image_is_taken_for_the_platform_that_buildkit_takes(case, team, tmp_path, nonce):
    images = {file: push_for_both(team, tmp_path, file, nonce) for file in ("base", "tool")}
    runner = Runner(tmp_path, team.one, {"Dockerfile": CASES[case].format(other=OTHER, **images)})
    platform = OTHER if "{other}" in CASES[case].rpartition("FROM")[2] else OURS
    if "one image" in case and not team.one.has_containerd_store:
        assert "classic image store holds an image for one platform" in runner.run().error
        return
    assert files_of(runner, platform) == plain_build(team.two, runner.root)
    assert runner.run().built == []


def test_a_newer_index_in_the_engine_is_seen_for_each_platform(team, tmp_path, nonce):
    name = push_for_both(team, tmp_path, "base", nonce)
    runner = Runner(tmp_path, team.one, {"Dockerfile": f"FROM --platform={OTHER} {name}\nENV A=1"})
    assert files_of(runner, OTHER)["base"][-1].decode() == f"{OTHER} {nonce}\n"
    team.one.run("pull", push_for_both(team, tmp_path, "base", "newer"))
    assert files_of(runner, OTHER)["base"][-1].decode() == f"{OTHER} newer\n"


@pytest.mark.parametrize("has_digest", [True, False])
@pytest.mark.parametrize("both", [(OURS, OTHER), ("linux/arm/v6", "linux/arm/v7")], ids=",".join)
def test_a_base_is_taken_for_one_platform_after_another(team, tmp_path, nonce, both, has_digest):
    name = push_for_both(team, tmp_path, "base", nonce, both)
    name += f"@{team.two.image(name).id}" * has_digest
    for number, platform in enumerate((*both, both[0])):
        files = {"Dockerfile": f"FROM --platform={platform} {name}\nENV A={number}"}
        runner = Runner(tmp_path, team.one, files)
        assert files_of(runner, platform)["base"][-1].decode() == f"{platform} {nonce}\n"
