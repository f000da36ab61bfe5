"""The README's bump, and the flavor `debian`, in this repository."""

import re
import shlex
import shutil
import zipfile
from contextlib import suppress

import pytest

from pinwheel import disk
from support.files import ROOT, commit, git, write
from support.linked_engines import linked_engines
from support.nested import Pants
from support.slow import full, full_only

CELLS = ("debian724/gfx942", "debian724/gfx950")
IMAGES = ("docker:transfer", "docker:rocm-probe", "tests/images:transfer")


def reran(outcome):
    """The tests whose pass was not taken from a cache."""
    return set(re.findall(r"^✓ (\S+) succeeded in [\d.]+s\.$", outcome.stderr, re.MULTILINE))


@pytest.fixture(scope="module")
def engine(machines_engine):
    """It has the toolchains that `./pants package ::` has built."""
    return machines_engine


@pytest.fixture
def pants(tmp_path, docker_env):
    """With a copy of what `./pants package ::` has stored, which no bump then adds to."""
    with Pants.in_repository(tmp_path, docker_env) as pants:
        # Other tests can write to it meanwhile, so a file may go before it is copied.
        with suppress(FileNotFoundError, shutil.Error):
            for part in (disk.default_cache() / "store/v1").glob("*"):
                if part.is_dir() and part.name not in ("copies", "locks", "test"):
                    shutil.copytree(
                        part, pants.state / "pinwheel/store/v1" / part.name, symlinks=True
                    )
        commit(pants.root)
        yield pants


@pytest.mark.parametrize("cells", [CELLS[1:], *full_only(CELLS)], ids=["one", "both"])
def test_the_readmes_bump_rebuilds_mori_and_its_images_and_nothing_else(pants, cells):
    archs = f"--pinwheel-arch={','.join(cell.partition('/')[2] for cell in cells)}"
    build_and_test = (archs, "--pinwheel-test-args=-k 'store or gpu'", "package", "test", *IMAGES)
    pants(*build_and_test)
    readme = (ROOT / "README.md").read_text()
    command, shown = re.search(r"(?s)```console\n\$ \./pants (.*?)\n(.*?)```", readme).groups()
    report = pants(*shlex.split(command)).stdout
    assert git(pants.root, "diff", "--name-only") == "3rdparty/mori-wheel/pin.toml"
    for line in shown.splitlines():
        assert line == "..." or line in report

    outcome = pants(*build_and_test)
    shared = {
        "pin mori-wheel",
        *(f"//:rocm#mori-{part}/debian724" for part in ("wheel", "kernel-tree")),
    }
    own = {f"//:rocm#{stage}/{cell}" for stage in ("mori-kernels", "transfer") for cell in cells}
    assert set(outcome.built) == shared | own
    assert reran(outcome) == {f"tests/images:transfer#test_transfer.py/{cell}" for cell in cells}

    for file in (
        "docker/rocm.Dockerfile",
        "docker/flavors/debian724.toml",
        "3rdparty/mori/pin.toml",
    ):
        with (pants.root / file).open("a") as text:
            text.write("# A comment.\n")
    pin = pants.root / "3rdparty/mori/pin.toml"
    pin.write_text(
        re.sub("[0-9a-f]{40}", "12d1bc32d0c93dcd5062e74f4e0f772e36e1aac4", pin.read_text())
    )
    outcome = pants(*build_and_test)
    assert (outcome.built, reran(outcome)) == ([], set())


@full
def test_an_edited_kernel_is_compiled_alone_and_the_cache_changes_no_byte(pants, tmp_path, nonce):
    pants("bake", "docker:transfer")
    (wheel,) = pants.root.glob("dist/bake/pins/mori-wheel/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "mori")
    source = f"--pinwheel-source=mori-wheel={tmp_path}/mori"
    kernels = "//:rocm#mori-kernels/debian724/gfx950"

    def append(path, text):
        with (tmp_path / "mori/mori/_jit-sources" / path).open("a") as file:
            file.write(f"{text}\n")

    for number in (1, 2):  # The first fills the cache, if BuildKit had the step and never ran it.
        append("src/ops/kernels/shmem_kernels.hip", f"__device__ int edit_{nonce}_{number};")
        said = pants(source, "package", kernels).stderr
    hits, entries = map(int, re.search(r"hits, (\d+) of (\d+) entries", said).groups())
    assert (entries - hits, hits > 10) == (2, True)  # ccache has two entries for a compile.
    assert pants.attempt(source, "reproduce", kernels).status == 0

    append("include/mori/shmem/shmem.hpp", "#ifdef __HIP_DEVICE_COMPILE__\n#error seen\n#endif")
    assert re.search(
        r"shmem\.hpp:\d+:2: error: seen", pants.attempt(source, "package", kernels).error
    )


@full
def test_bisect_finds_the_first_nightly_that_does_not_import(pants):
    (command,) = re.findall(
        r"(?s)\$ \./pants (--pinwheel-build-args=MORI_PACKAGE.*?imports)\n",
        (ROOT / "docs/bump.md").read_text(),
    )
    outcome = pants(*shlex.split(command.replace("\\\n", " ")))
    assert (
        "The first bad release is `1.2.3.dev20260907`, after `1.2.3.dev20260906`." in outcome.stdout
    )
    # Those that it tries have the same kernel sources.
    tried = re.findall(r"mori-wheel at \S+: ", outcome.stderr)
    assert outcome.built.count("//:rocm#mori-kernels/debian724/gfx942") < len(tried)


@full
def test_the_flavor_with_debians_own_rocm_builds_and_passes(tmp_path, docker_env):
    with Pants.in_repository(tmp_path, docker_env, disk.default_cache()) as pants:
        # The machine's store may have the passes of an earlier run.
        goals = ("package", "test", "--force", "docker::", "tests/images:")
        outcome = pants("--pinwheel-flavors=debian", *goals)
    assert {address.split("/")[-2] for address in reran(outcome)} == {"debian"}


@full
def test_nixl_moves_a_buffer_between_two_engines_until_their_link_is_cut(pants, tmp_path):
    with linked_engines(tmp_path / "pair") as pair:
        pants.env["PANTS_PINWHEEL_TEST_HOSTS"] = str({"gfx950": pair.urls})
        # A test host must have a GPU, for which a device and a folder stand in.
        gpus = write(tmp_path / "gpus", {"1/properties": "gfx_target_version 90500\n"})
        test = (
            *("--pinwheel-test-gpu-devices=['/dev/kmsg']", f"--pinwheel-test-gpu-topology={gpus}"),
            *("--pinwheel-arch=gfx950", "--pinwheel-test-args=-k nixl"),
            *("test", "--force", "tests/images:two-nodes"),
        )
        said = pants("--test-output=all", *test).stderr
        assert said.count("1 passed, 1 deselected") == 2
        assert pair.bytes_carried() > 1 << 20
        with pair.link_cut():
            cut = pants.attempt(*test)
        assert cut.status == 1 and "sender, which failed first" in cut.stderr
