"""What `--changed-since` selects in this repository's own graph. Nothing here needs an engine."""

import json
import re
import shutil

import pytest

from support.files import ROOT, commit, git, replace, write
from support.nested import Pants

VENDORS = ("rocm700", "rocm720", "rocm724", "rocm1000")
CELLS = [f"{flavor}/{arch}" for flavor in VENDORS for arch in ("gfx942", "gfx950")]
IMAGES = {f"docker:sglang#{cell}" for cell in CELLS}
TESTS = {f"tests/images:sglang#test_sglang.py/{cell}" for cell in CELLS}
CHANGED = ("--changed-since=HEAD", "--changed-dependents=transitive")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    home = tmp_path_factory.mktemp("selection")
    root = home / "repo"
    for folder in ("3rdparty", "docker", "src/hip", "tests/images"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("python"))
    (stages,) = re.findall(r"^dockerfile_stages\(.*?^\)", (ROOT / "BUILD").read_text(), re.M | re.S)
    write(root, {"BUILD": stages})
    nowhere = {"DOCKER_HOST": "unix:///no-engine-is-needed"}
    with Pants(root, home / "state", nowhere).configure('flavors = "debian"') as pants:
        commit(root)
        yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")
    git(repository.root, "clean", "-fd")


def selected(pants, *flags):
    return set(pants(*flags, *CHANGED, "list").stdout.split())


def stages(addresses):
    return {
        address.partition("#")[2].split("/")[0]
        for address in addresses
        if address.startswith("//:")
    }


def bump_mori(pants):
    old, new = (
        "7c51d18fda59457cc9238ed262bd93c8cad906c9",
        "12d1bc32d0c93dcd5062e74f4e0f772e36e1aac4",
    )
    replace(pants.root / "3rdparty/mori/pin.toml", old, new)


def test_a_mori_bump_selects_mori_the_vendor_images_and_their_tests(pants):
    bump_mori(pants)
    found = selected(pants)
    assert stages(found) == {"mori-build", "mori", "mori-1", "mori-layer", "sglang"}
    others = {address for address in found if not address.startswith("//:")}
    assert others == {"3rdparty/mori:mori", *IMAGES, *TESTS}
    assert {target["address"] for target in json.loads(pants(*CHANGED, "peek").stdout)} == found

    # With only `debian` selected, these two say what they were given and did not build.
    vendors = ", ".join(sorted(VENDORS))
    for goal in ("package", "test"):
        assert f"Left out 8 targets of {vendors};" in pants(*CHANGED, goal).stderr


def test_with_mori_off_a_bump_selects_no_image(pants):
    bump_mori(pants)
    assert selected(pants, "--pinwheel-build-args=ENABLE_MORI=0") == {"3rdparty/mori:mori"}


def test_a_ucx_bump_selects_nixl_and_not_mori(pants):
    replace(pants.root / "3rdparty/ucx/pin.toml", '"v1.19.x"', '"v1.20.x"')
    found = selected(pants)
    assert {name.split("-")[0] for name in stages(found)} == {"ucx", "nixl", "sglang"}
    assert found >= IMAGES
    assert not [address for address in found if "kernel" in address or "debian" in address]


@pytest.mark.parametrize("action", ["add", "edit", "delete"])
def test_a_copied_file_selects_the_stages_that_read_it(pants, action):
    path = pants.root / "src/hip/rocm_probe" / ("new.hip" if action == "add" else "setup.py")
    path.unlink() if action == "delete" else path.write_text("changed")
    found = selected(pants)
    assert {"docker:probe#debian/gfx942", "docker:rocm-probe#debian"} <= found
    assert "mpi4py" not in stages(found)
    assert not found & IMAGES


def test_a_flavor_file_selects_its_images(pants):
    replace(pants.root / "docker/flavors/debian.toml", '"rocm57"', '"rocm571"')
    found = selected(pants)
    assert {"docker:probe#debian/gfx90a", "docker:rocm-probe#debian"} <= found
    assert not found & IMAGES


def test_a_stage_that_ignores_the_architecture_is_one_node(pants):
    found = set(pants("list", "::").stdout.split())
    assert {
        "//:rocm#ucx/rocm720",
        "//:rocm#aiter/rocm720/gfx942",
        "//:rocm#sglang-kernel-tree",
    } <= found
    wheels = {address for address in found if address.startswith("docker:sglang-kernel#")}
    assert wheels == {f"docker:sglang-kernel#rocm{number}" for number in (700, 720, 1000)}
