"""`impact --runners` and its jobs, each on a runner that has only the stores."""

import json
import random
import re
import uuid
from collections import Counter

import pytest

from support.files import commit, write
from support.machine import Machine
from support.slow import full_only
from support.team import empty

WAVES = ("toolchains", "components", "images")


class Fleet:
    def __init__(self, team, machine, tmp_path):
        self.team, self.machine, self.tmp_path = team, machine, tmp_path

    def new_runner(self, **env):
        cache = self.tmp_path / uuid.uuid4().hex
        return Machine(self.machine.folder, {**self.machine.env, **env}, cache)

    def plan(self, file, *flags):
        """It needs no engine."""
        runner = self.new_runner(DOCKER_HOST=f"unix://{self.tmp_path}/none.sock")
        runner.env.pop("BUILDX_BUILDER", None)
        waves = runner.pinwheel("impact", file, "--format=github", "--runners=3", *flags).json
        assert tuple(waves) == WAVES
        return [waves[name]["include"] for name in WAVES]

    def run(self, waves, file, *flags):
        """The RUNs of each wave."""
        ran = []
        for wave in waves:
            steps = []
            for job in wave:
                empty(self.team.one)
                build = (
                    "build",
                    file,
                    "--progress=plain",
                    f"--only-stages={job['stages']}",
                    *flags,
                )
                said = self.new_runner().pinwheel(*build).stderr
                steps.append(re.findall(r"(?m)^(?!.*echo ).*\bRAN (\S+)$", said))
            ran.append(steps)
        return ran


@pytest.fixture
def fleet(team, team_machine, tmp_path):
    return Fleet(team, team_machine, tmp_path)


def family(base, nonce):
    return f"""
        FROM {base} AS toolchain
        RUN echo RAN toolchain && echo {nonce} > /toolchain

        FROM toolchain AS kernels-build
        ARG ARCH
        COPY kernels.c /
        RUN --network=none echo RAN kernels-$ARCH && mkdir /out && cp /kernels.c /out/$ARCH
        FROM scratch AS kernels
        COPY --from=kernels-build /out/ /

        FROM toolchain AS builder
        COPY tool.c /
        RUN --network=none echo RAN tool && mkdir /out && cp /tool.c /out/

        FROM toolchain AS app
        COPY --from=builder /out /opt/tool
        COPY --link --from=kernels / /
        RUN --network=none echo RAN app-$(ls / | grep gfx)
    """


def test_waves_build_nothing_twice_and_a_scratch_store_spares_the_teams(fleet, team, store, nonce):
    files = {"Dockerfile": family(team.busybox, nonce), "kernels.c": "1", "tool.c": "1"}
    commit(fleet.machine.folder, files)
    reading = ("--matrix=ARCH=gfx942,gfx950", f"--shared-store={store['shared_store']}")
    writing = (*reading, "--shared-store-write")

    waves = fleet.plan("Dockerfile", "--all", *writing)
    toolchains, components, images = fleet.run(waves, "Dockerfile", *writing)
    assert toolchains == [["toolchain"]]
    assert sorted(components) == [["kernels-gfx942"], ["kernels-gfx950"], ["tool"]]
    assert images == [["app-gfx942"], ["app-gfx950"]]
    assert fleet.plan("Dockerfile", "--all", *writing)[:2] == [[], []]

    write(fleet.machine.folder, {"tool.c": "2"})
    assert [*map(len, fleet.plan("Dockerfile", *reading))] == [0, 0, 2]
    scratch = (*writing, f"--scratch-store={store['shared_store']}-scratch")
    team.registry.requests()
    ran = fleet.run(fleet.plan("Dockerfile", *scratch), "Dockerfile", *scratch)
    assert ran == [[], [["tool"]], [["app-gfx942"], ["app-gfx950"]]]
    path = f"/v2/{store['shared_store'].partition('/')[2]}/"
    methods = {method for method, url, *_ in team.registry.requests() if url.startswith(path)}
    assert methods - {"HEAD"} == {"GET"}
    assert fleet.plan("Dockerfile", *scratch)[:2] == [[], []]
    assert [*map(len, fleet.plan("Dockerfile", *writing))] == [0, 1, 2]


def test_the_teams_refresh_reaches_a_scratch_store_that_has_the_old_result(fleet, team, store):
    text = f"FROM {team.busybox}\nRUN cat /proc/sys/kernel/random/uuid > /which\n"
    write(fleet.machine.folder, {"Dockerfile": text})
    shared = f"--shared-store={store['shared_store']}"

    def digest(*flags):
        empty(team.one)
        return fleet.new_runner().pinwheel("build", "--quiet", shared, *flags, ".").stdout

    scratch = f"--scratch-store={store['shared_store']}-scratch"
    old = digest("--shared-store-write")
    assert digest(scratch) == old
    new = digest("--shared-store-write", "--refresh=all")
    assert digest(scratch) == new != old
    own = digest(scratch, "--refresh=all")
    assert digest(scratch) == own != new == digest()


def random_bake(rng, base, nonce):
    """Targets of one Dockerfile with stages that several of them read, in every way."""
    stages, text = [], ""
    for number in range(7):
        name, parent = f"s{number}", rng.choice([base, *stages])
        text += f"FROM {parent} AS {name}\n"
        for other in rng.sample(stages, min(len(stages), rng.randrange(3))):
            text += f"COPY --from={other} /{other} /from/{other}\n"
        network = rng.choice(["", "--network=none "])
        text += f"RUN {network}echo RAN {name} && echo {nonce} > /{name}\n"
        stages.append(name)
    targets = {name: {"target": name} for name in {stages[-1], *rng.sample(stages[2:], 3)}}
    bake = {"group": {"default": {"targets": sorted(targets)}}, "target": targets}
    return {"Dockerfile": text, "docker-bake.json": json.dumps(bake)}


@pytest.mark.parametrize("seed", [1, *full_only(0, *range(2, 8))])
def test_no_step_of_a_random_bake_file_runs_on_two_runners(fleet, team, store, nonce, seed):
    commit(fleet.machine.folder, random_bake(random.Random(seed), team.busybox, nonce))
    flags = (f"--shared-store={store['shared_store']}", "--shared-store-write")
    waves = fleet.plan("docker-bake.json", "--all", *flags)
    ran = fleet.run(waves, "docker-bake.json", *flags)
    counts = Counter(step for wave in ran for job in wave for step in set(job))
    assert set(counts.values()) == {1}, (waves, ran)
    # The jobs of a wave ran in turn. Run backwards, none may find that it relied on an earlier one.
    flags = (f"--shared-store={team.new_store()['shared_store']}", "--shared-store-write")
    backwards = fleet.run([wave[::-1] for wave in waves], "docker-bake.json", *flags)
    assert [[*map(set, wave[::-1])] for wave in backwards] == [[*map(set, wave)] for wave in ran]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--runners=3"], "add --format=github"),
        (["--runners=0", "--format=github"], "0 is no number of runners"),
        (["--all", "--since=HEAD"], "leave out --since"),
        (["--shared-store=a.example/x", "--scratch-store=b.example/x"], "another repository"),
        (["--shared-store=a.example/x", "--scratch-store=a.example/x"], "another repository"),
    ],
)
def test_flags_that_cannot_work_are_refused(machine, flags, error):
    commit(machine.folder, {"Dockerfile": "FROM scratch\n"})
    assert error in machine.pinwheel("impact", "Dockerfile", *flags, status=2).stderr
