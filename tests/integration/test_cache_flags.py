"""--cache-from and --cache-to with a registry, between two engines."""

import pytest

from support.files import write
from support.layers import entries_in
from support.machine import Machine

DOCKERFILE = """
    FROM {base} AS build
    COPY source /
    RUN mkdir /out && wc -c < /source > /out/size && cp /source /out/private && echo {nonce} > /out/id
    FROM scratch AS parts
    COPY --from=build /out/ /
    FROM {base} AS app
    COPY --from=parts /size /id /
    COPY note /
"""


@pytest.fixture
def runners(team, team_machine, tmp_path, nonce):
    text = DOCKERFILE.format(base=team.busybox, nonce=nonce)
    write(team_machine.folder, {"Dockerfile": text, "source": f"private {nonce}", "note": "one"})
    other = Machine(
        team_machine.folder, {**team_machine.env, **dict(team.two.overrides)}, tmp_path / "other"
    )
    return team_machine, other


def files_in_store(repository):
    names = set()
    for manifest in map(repository.manifest, repository.tags()):
        for layer in (one for one in manifest.blobs if "tar" in one["mediaType"]):
            names.update(
                name.rpartition("/")[2]
                for name in entries_in(repository.read_blob(layer["digest"]))
            )
    return names


@pytest.mark.parametrize(
    ("mode", "built_after_edit"), [("", ["app", "build", "parts"]), (",mode=max", ["app"])]
)
def test_a_registry_serves_as_the_shared_store(team, runners, nonce, mode, built_after_edit):
    (writer, reader), cache = runners, f"{team.registry.host}/{nonce}:buildcache"
    assert writer.built(f"--cache-to=type=registry,ref={cache}{mode}") == ["app", "build", "parts"]
    stored = files_in_store(team.registry.repository(nonce))
    assert "size" in stored
    assert ("private" in stored) == bool(mode)  # As in BuildKit, only max gives away other stages.

    tags = team.registry.repository(nonce).tags()
    assert reader.built(f"--cache-from={cache}") == []
    write(reader.folder, {"note": "two"})
    assert reader.built(f"--cache-from=type=registry,ref={cache}") == built_after_edit
    assert team.registry.repository(nonce).tags() == tags
    assert "Warning" not in "".join([*writer.said, *reader.said])


def test_targets_with_caches_of_their_own_share_none(team, runners, nonce):
    targets = "".join(
        f'target "{name}" {{\ntarget = "{name}"\ncache-to = ["type=registry,mode=max,ref={team.registry.host}/{nonce}/{name}"]\n}}\n'
        for name in ("app", "parts")
    )
    write(runners[0].folder, {"docker-bake.hcl": targets})
    assert "the targets differ" in runners[0].pinwheel("bake", "app", "parts").stderr
    assert team.registry.repository(f"{nonce}/app").tags() == []
    runners[0].pinwheel("bake", "app")
    assert "size" in files_in_store(team.registry.repository(f"{nonce}/app"))
