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


def impact(pants, *flags):
    found = json.loads(pants("impact", "--format=json", *flags, "::").stdout)
    return {row["address"]: row["reason"] for row in found["rebuild"]}


def products(addresses):
    return {address for address in addresses if address.startswith(("docker:", "tests/"))}


def test_impact_of_a_bump_is_what_pants_selects(pants):
    tried = impact(pants, "--set=MORI_COMMIT=12d1bc32d0c93dcd5062e74f4e0f772e36e1aac4")
    assert impact(pants) == {}
    bump_mori(pants)
    assert impact(pants, "--since=HEAD") == tried
    assert set(tried) == selected(pants)
    assert tried["docker:sglang#rocm720/gfx942"].startswith("pin mori: commit changed from 7c51d")

    jobs = json.loads(pants("impact", "--format=github", "::").stdout)["include"]
    assert {f"{job['flavor']}/{job['arch']}" for job in jobs} == set(CELLS)
    assert {address for job in jobs for address in job["addresses"].split()} == IMAGES | TESTS
    assert "pin mori" in pants("impact", "--format=mermaid", "//:rocm").stdout


def test_impact_sees_inside_the_dockerfile(pants):
    dockerfile = pants.root / "docker/rocm.Dockerfile"
    replace(dockerfile, " AS mori-build\n", " AS mori-build\n# Only a comment.\n")
    assert impact(pants) == {}
    replace(dockerfile, " AS mori-build\n", " AS mori-build\nENV NEW=1\n")
    assert stages(impact(pants)) == {"mori-build", "mori", "mori-1", "mori-layer", "sglang"}


PROBES = {f"docker:probe#debian/{arch}" for arch in ("gfx90a", "gfx942")}
PROBE_TESTS = {f"tests/images:probe#test_probe.py/debian/{arch}" for arch in ("gfx90a", "gfx942")}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("BUILD", "dockerfile_stages(", "# A comment.\ndockerfile_stages(tags=['x'],", set()),
        ("BUILD", "build_args={", "build_args={'NIC_BACKEND': 'bnxt', ", IMAGES | TESTS),
        ("docker/BUILD", 'repository="rocm-probe"', 'repository="other"', set()),
        ("docker/flavors/debian.toml", '"rocm57"', '"rocm571"', {"docker:rocm-probe#debian"}),
        ("tests/images/test_probe.py", "import pytest", "import pytest  # new", PROBE_TESTS),
        ("tests/images/BUILD", 'name="probe",', 'name="probe", network=True,', PROBE_TESTS),
        ("3rdparty/mpi4py/pin.toml", 'sha256 = "5', 'sha256 = "6', PROBES | PROBE_TESTS),
    ],
)
def test_impact_of_other_files(pants, file, old, new, expected):
    replace(pants.root / file, old, new)
    assert products(impact(pants)) == expected


def test_impact_of_a_new_flavor_is_its_products(pants):
    flavor = (pants.root / "docker/flavors/debian.toml").read_text()
    write(pants.root, {"docker/flavors/twin.toml": flavor})
    twins = {address.replace("debian", "twin") for address in PROBES | PROBE_TESTS}
    assert products(impact(pants)) == {*twins, "docker:rocm-probe#twin"}


def test_impact_takes_everything_where_only_the_old_pants_could_tell(pants):
    replace(pants.root / "pants.toml", "[pinwheel]", '[pinwheel]\nbuild_args = ["ENABLE_NIXL=0"]')
    found = impact(pants)
    assert products(found) >= IMAGES | PROBES
    assert "settings in pants.toml changed" in found["docker:probe#debian/gfx942"]
