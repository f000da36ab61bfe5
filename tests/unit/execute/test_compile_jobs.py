import itertools

import pytest

from pinwheel.engine.capacity import Capacity, within_control_groups
from pinwheel.execute.compile_jobs import Demand, jobs_now
from support.cli import attempt
from support.files import write

GB = 10**9


def test_a_grant_fits_what_is_free_and_an_idle_builder_always_gives_one():
    sizes = itertools.product((1, 2, 7, 192), (1, 4, 1000), (1, 3, 8), (1, 4, 9999), (1, 2), (1, 3))
    for cores, memory, each, most, stages, twins in sizes:
        whole, demand = Capacity(cores, memory * GB), Demand(each * GB, most, stages)
        assert 1 <= jobs_now(demand, whole, whole, twins) <= most
        for free in (Capacity(cores // 2, memory * GB), Capacity(cores, memory * GB // 3)):
            taken = jobs_now(demand, whole, free, twins) * stages
            assert taken <= free.cores and taken * each * GB <= free.memory_bytes


def test_a_long_compile_waits_for_more_than_crumbs_and_twins_share():
    whole, demand = Capacity(192, 1000 * GB), Demand(2 * GB)
    assert jobs_now(demand, whole, Capacity(8, 900 * GB), 1) == 0
    assert jobs_now(demand, whole, Capacity(184, 900 * GB), 1) == 184
    assert (
        jobs_now(demand, whole, whole, 2)
        == jobs_now(demand, whole, Capacity(96, 800 * GB), 2)
        == 96
    )


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (64, 256 * GB)),
        ("0::/", {"memory.max": f"{4 * GB}", "cpu.max": "250000 100000"}, (3, 4 * GB)),
        ("0::/a/b", {"a/memory.max": f"{GB}", "a/b/memory.max": f"{2 * GB}"}, (64, GB)),
        # In a container, version 1 shows the container's own group as the root.
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": f"{GB}"}, (64, GB)),
        *(
            ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": quota}, (cores, 256 * GB))
            for quota, cores in (("-1", 64), ("200000", 2))
        ),
    ],
)
def test_control_groups_limit_a_machine(tmp_path, own, files, expected):
    write(tmp_path, {"proc/self/cgroup": f"{own}\n"})
    write(tmp_path / "sys/fs/cgroup", {"cpu,cpuacct/cpu.cfs_period_us": "100000", **files})
    assert within_control_groups(Capacity(64, 256 * GB), tmp_path) == Capacity(*expected)


def keys(tmp_path, text):
    return attempt("keys", write(tmp_path, {"Dockerfile": text.encode()}) / "Dockerfile")


@pytest.mark.parametrize(
    "comment",
    [
        "# pinwheel: memory-per-job=2GB",
        "  #pinwheel:memory-per-job = 1.5 gb , max-jobs = 8\r",
        "# pinwheel: max-jobs=8 memory-per-job=500M\n\n# Why.",
        "# pinwheel: is the tool that builds this",
        "RUN <<EOF\n# pinwheel: not=ours\nEOF",
    ],
)
def test_a_declaration_is_in_no_key(tmp_path, comment):
    found, plain = (keys(tmp_path, f"FROM scratch\n{one}\nRUN make\n") for one in (comment, ""))
    assert found.status == 0 and (found.stdout == plain.stdout) != comment.startswith("RUN")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("FROM a\n# pinwheel: memory-per-jobs=2GB\nRUN b", "2: Pinwheel has no comment"),
        ("FROM a\n# pinwheel: memory-per-job=lots\nRUN b", "2: lots is no size"),
        ("FROM a\n# pinwheel: memory-per-job=2\nRUN b", "2: 2 is too little"),
        ("FROM a\n# pinwheel: memory-per-job=\nRUN b", "2: "),
        ("FROM a\n# pinwheel: max-jobs=2\nRUN b", "2: this comment gives no memory-per-job"),
        ("FROM a\n# pinwheel: memory-per-job=2GB max-jobs=0\nRUN b", "2: 0 is no number of jobs"),
        ("FROM a\nRUN b\n# pinwheel: memory-per-job=2GB", "3: this comment is in no stage"),
        ("#\n# pinwheel: memory-per-job=2GB\nARG A\nFROM a", "2: this comment is in no stage"),
        ("FROM a AS b" + "\n# pinwheel: memory-per-job=2GB\nRUN b" * 2, "4: the stage b has"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused_with_its_line(tmp_path, text, error):
    refused = keys(tmp_path, text)
    assert refused.status == 2 and f"Dockerfile:{error}" in refused.stderr
