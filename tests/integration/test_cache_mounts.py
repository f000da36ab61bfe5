"""What one RUN leaves in a cache mount is there for a later one, or the first runs again."""

import pytest

from pinwheel.engine.client import stored_name
from support.building import plain_build
from support.files import write
from support.runs import Runner
from support.slow import full
from support.team import prune_build_cache

RANDOM = "cat /proc/sys/kernel/random/uuid"
# A known tool fails without its files. Of any other, a step may just find fewer.
READERS = {"/pnpm/store": "cp /pnpm/store/dep /out/", "/packages": "cp -r /packages/. /out/"}
SHAPES = {
    "one stage": "",
    "a child": "FROM fetch AS install",
    "a grandchild": "FROM fetch AS middle\nRUN true\nFROM middle AS install",
}


def dockerfile(base, nonce, target, shape):
    mount = f"--mount=type=cache,id={nonce},target={target}"
    return f"""
FROM {base} AS fetch
RUN {mount} echo {nonce} > {target}/dep; mkdir /out; {RANDOM} > /out/download
{SHAPES[shape]}
COPY source /out/
RUN {mount} {READERS[target]}
FROM scratch
COPY --from={"install" if SHAPES[shape] else "fetch"} /out /
"""


@pytest.mark.parametrize("target", READERS)
@pytest.mark.parametrize(
    ("shape", "pruned"),
    [
        ("one stage", "--filter=type=exec.cachemount"),
        ("a child", "--all"),
        pytest.param("a child", "--filter=type=exec.cachemount", marks=full),
        pytest.param("a grandchild", "--all", marks=full),
        pytest.param("one stage", "--all", marks=full),
    ],
)
def test_after_a_prune(team_machine, whole_team, nonce, target, shape, pruned):
    text = dockerfile(whole_team.busybox, nonce, target, shape)
    write(team_machine.folder, {"Dockerfile": text, "source": "1"})
    first = team_machine.files_by_pinwheel()
    prune_build_cache(whole_team.one, pruned)
    write(team_machine.folder, {"source": "2"})
    second = team_machine.files_by_pinwheel()
    assert (second["dep"], second["source"]) == (f"{nonce}\n".encode(), b"2")
    if shape != "one stage":  # The stage ran again for its mount alone, and was not refreshed.
        assert second["download"] == first["download"]
    write(team_machine.folder, {"source": "3"})
    assert team_machine.files_by_pinwheel()["dep"] == second["dep"]
    assert "Filling" not in team_machine.said[-1]


def test_a_step_that_fails_for_its_own_reason_runs_nothing_again(team_machine, whole_team, nonce):
    text = dockerfile(whole_team.busybox, nonce, "/pnpm/store", "a child")
    write(team_machine.folder, {"Dockerfile": text.replace("cp ", "exit 3; "), "source": "1"})
    said = team_machine.pinwheel("build", ".", status=1).stderr
    assert "exited with status 3" in said and "Filling" not in said


@pytest.mark.parametrize("target", READERS)
def test_on_a_builder_that_never_ran_the_first_stage(team, store, tmp_path, nonce, target):
    files = {"Dockerfile": dockerfile(team.busybox, nonce, target, "a child"), "source": "1"}
    runner, other = Runner(tmp_path, team.one, files, **store), {team.privates[1].host: 1}
    assert runner.run("fetch").built == ["fetch"]
    outcome = runner.run(builders=other)
    assert (outcome.error, outcome.warnings) == ("", [])
    assert "/out/download" in team.two.run("system", "df", "--verbose", "--format=json")
    image = stored_name(runner.run(local=True).digest)
    found = plain_build(team.one, write(tmp_path / "export", {"Dockerfile": f"FROM {image}"}))
    assert found["dep"][-1] == f"{nonce}\n".encode()
