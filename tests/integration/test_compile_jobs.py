"""Stages that declare their compile jobs, on a builder with few cores and little memory."""

import random
import re
import sys

import pytest

from support.control_groups import limited_engine
from support.drivers import ON_DRIVER
from support.engines import BUSYBOX, PYTHON, as_users_docker, copy_image
from support.files import replace, write
from support.layers import layers_of
from support.machine import Machine
from support.nested import copy_repository
from support.slow import full

JOBS = "$(/dev/pinwheel/nproc 2> /dev/null || nproc)"
GB = 10**9
own_builder = pytest.mark.skipif(
    ON_DRIVER, reason="another builder's steps are in no group of ours"
)


def test_a_step_is_told_its_jobs_and_no_key_or_image_holds_the_number(machine, nonce):
    text = f"""
        FROM {PYTHON}
        USER 1000
        # pinwheel: memory-per-job=1GB
        RUN --network=none echo "told {JOBS}" && echo {nonce} > /dev/null
        RUN --network=none ["sh", "-c", "echo first"]
    """
    write(machine.folder, {"Dockerfile": text})

    def build(*flags):
        return machine.pinwheel("build", "--progress=plain", *flags, ".").stderr

    assert "told 5" in build("--builder-cores=16", "--builder-memory=6GB")
    assert machine.built("--builder-cores=3") == []
    replace(machine.folder / "Dockerfile", "=1GB", "=2GB max-jobs=4")
    assert machine.built() == []

    replace(machine.folder / "Dockerfile", "echo first", "/dev/pinwheel/nproc; echo second")
    said = build("--builder-cores=192", "--builder-memory=1TB", f"--tag=localhost/ours:{nonce}")
    assert re.search(r"(?m)\b4$", said) and not re.search(r"told \d", said)
    machine.docker("build", "--provenance=false", f"--tag=localhost/dockers:{nonce}", ".")
    ours, dockers = (layers_of(machine, f"localhost/{one}:{nonce}") for one in ("ours", "dockers"))
    assert ours[0]["config"] == dockers[0]["config"]
    assert [set(layer) for layer in ours[1]] == [set(layer) for layer in dockers[1]]
    commands = ([step.get("created_by") for step in one[0]["history"]] for one in (ours, dockers))
    assert next(commands) == next(commands)


def timed(name, declared, nonce, arg=""):
    """A component that holds when its step began and ended, and the jobs that it was told."""
    now = "$(cut -d' ' -f1 /proc/uptime)"
    return f"""
FROM {BUSYBOX} AS {name}-build
{arg}
# pinwheel: {declared}
RUN --network=none start={now} && sleep 0.7 && echo $start {now} {JOBS} > /{name} # {nonce}
FROM scratch AS {name}
COPY --from={name}-build /{name} /
"""


def test_what_runs_at_once_fits_the_builder(machine, nonce):
    sizes = {f"s{n}": size for n, size in enumerate(random.Random(1).choices([1, 2, 3, 5], k=6))}
    text = "".join(
        timed(name, f"memory-per-job={size}GB max-jobs=3", nonce) for name, size in sizes.items()
    )
    text += "FROM scratch\n" + "".join(f"COPY --from={name} / /\n" for name in sizes)
    write(machine.folder, {"Dockerfile": text})
    files = machine.files_by_pinwheel("--jobs=8", "--builder-cores=6", "--builder-memory=12GB")
    steps = {name: [*map(float, data.split())] for name, data in files.items()}
    assert steps.keys() == sizes.keys()
    most_at_once = 0
    for start, _, _ in steps.values():
        running = {
            name: jobs for name, (began, ended, jobs) in steps.items() if began <= start < ended
        }
        assert sum(running.values()) <= 6 and max(running.values()) <= 3
        assert sum(jobs * sizes[name] for name, jobs in running.items()) <= 12
        most_at_once = max(most_at_once, len(running))
    assert most_at_once < len(sizes)


def test_stages_of_one_call_split_its_jobs_unless_they_run_in_turn(machine, nonce):
    stages = {"a": BUSYBOX, "b": "a", "c": BUSYBOX}
    text = "".join(
        f"FROM {base} AS {name}\n# pinwheel: memory-per-job=1GB\n"
        f"RUN --network=none echo {JOBS} > /{name} # {nonce}\n"
        for name, base in stages.items()
    )
    text += "FROM scratch AS both\nCOPY --from=b /a /b /\nCOPY --from=c /c /\n"
    write(machine.folder, {"Dockerfile": f"{text}FROM scratch\nCOPY --from=both / /\n"})
    files = machine.files_by_pinwheel("--builder-cores=8", "--builder-memory=1TB")
    assert files == dict.fromkeys(stages, b"4\n")


def test_a_job_that_is_too_large_runs_alone_with_a_warning(machine, nonce):
    write(machine.folder, {"Dockerfile": timed("big", "memory-per-job=64GB", nonce)})
    assert machine.files_by_pinwheel("--builder-memory=8GB")["big"].split()[2] == b"1"
    assert "needs 64.0 GB, and the builder has 7.0 GB" in machine.said[-1]


# As a compiler's driver does, it outlives a child that is killed, and exits with 1.
HUNGRY = """
import subprocess, sys
hold = "import time; data = b'x' * 250_000_000; print(flush=True); time.sleep(60)"
jobs = []
for _ in range(int(sys.argv[1])):  # In turn, so that the largest process is never the engine.
    jobs.append(subprocess.Popen([sys.executable, "-c", hold], stdout=subprocess.PIPE))
    jobs[-1].stdout.readline()
for job in jobs:
    job.terminate()
    if job.wait() != -15:
        sys.exit(subprocess.CalledProcessError(job.returncode, "compile"))
"""


@own_builder
def test_a_control_group_limits_the_jobs_and_a_killed_step_is_named(engine, tmp_path):
    with limited_engine(tmp_path / "engine", GB) as limited:
        copy_image(engine, limited.engine, PYTHON)
        env = as_users_docker(limited.engine, tmp_path / "docker")
        text = f"""
            FROM {PYTHON}
            COPY hungry.py /
            # pinwheel: memory-per-job=400MB
            RUN --network=none python3 /hungry.py {JOBS}
        """
        folder = write(tmp_path / "repo", {"Dockerfile": text, "hungry.py": HUNGRY})
        machine = Machine(folder, env, tmp_path / "cache")
        build = limited.inside(sys.executable, "-m", "pinwheel", "build", "--builder-cores=8", ".")
        failed = machine.run(*build, "--builder-memory=64GB", status=1)
        assert "Dockerfile:4: " in failed.stderr
        assert "killed, most likely for lack of memory" in failed.stderr
        assert "memory-per-job" in failed.stderr
        assert (killed := limited.kills())
        machine.run(*build)
        assert limited.kills() == killed


@full
@own_builder
def test_debian724_builds_with_eight_jobs_in_four_gigabytes(tmp_path):
    with limited_engine(tmp_path / "engine", 4 * GB) as limited:
        env = as_users_docker(limited.engine, tmp_path / "docker")
        machine = Machine(copy_repository(tmp_path / "repo"), env, tmp_path / "cache")
        build = ("build", "docker/rocm.Dockerfile", "--flavors=debian724", "--format=json")
        argv = limited.inside(sys.executable, "-m", "pinwheel", *build)
        built = machine.run(*argv, "--jobs=8", "--builder-cores=8").json["built"]
        assert sum("mori-kernels/" in name for name in built) == 2
        assert limited.kills() == []
