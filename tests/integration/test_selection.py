"""What `--changed-since` selects in this repository's own graph. Nothing here needs an engine."""

import json
import re

import pytest

from support.files import ROOT, commit, git, replace, write
from support.nested import Pants, copy_recipes

VENDORS = ("rocm700", "rocm720", "rocm724", "rocm1000")
CELLS = [f"{flavor}/{arch}" for flavor in VENDORS for arch in ("gfx942", "gfx950")]
IMAGES = {f"docker:sglang#{cell}" for cell in CELLS}
TESTS = {f"tests/images:sglang#test_sglang.py/{cell}" for cell in CELLS}
VERSION = "--pinwheel-version=0.5.21"
FLOATING = ("base-without-digest", "unlocked-packages", "unlocked-pin")
WARN = [f"--pinwheel-lint-warn={rule}" for rule in FLOATING]
CHANGED = ("--changed-since=HEAD", "--changed-dependents=transitive")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    home = tmp_path_factory.mktemp("selection")
    root = copy_recipes(home / "repo")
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


def dry_run(pants, *flags):
    outcome = pants(*flags, "--pinwheel-publish-dry-run", "publish", "::")
    return dict(re.findall(r"^- (.*) skipped \((dry run.*)\)\.$", outcome.stderr, re.MULTILINE))


def tags(repository, flavors, end=""):
    cells = ((flavor, gpu) for flavor in flavors for gpu in ("mi30x", "mi35x"))
    return {f"docker.io/{repository}:v0.5.21-{flavor}-{gpu}{end}" for flavor, gpu in cells}


def test_a_dry_run_lists_eight_tags_and_three_wheels(pants):
    listed = dry_run(pants, "--pinwheel-flavors=700,rocm720,rocm724,rocm10", VERSION)
    wheels = {f"sglang-kernel+rocm{number} wheel" for number in (700, 720, 1000)}
    flavors = ("rocm700", "rocm720", "rocm724", "rocm10")
    assert listed.keys() == tags("lmsysorg/sglang", flavors) | wheels
    assert all("unlocked: pin sglang" in marks for marks in listed.values())


@pytest.mark.parametrize("spelling", ["rocm10", "rocm1000", "1000"])
def test_a_nightly_has_a_date_and_its_own_repositories(pants, spelling):
    flags = (f"--pinwheel-flavors={spelling}", "--pinwheel-nightly=20260919", VERSION)
    nightly = ("rocm/sgl-dev", "lmsysorg/sglang-rocm")
    expected = {tag for name in nightly for tag in tags(name, ["rocm10"], "-20260919")}
    assert dry_run(pants, *flags).keys() == {*expected, "sglang-kernel+rocm1000 wheel"}


def test_a_flavor_is_added_and_retired_by_its_file(pants):
    flavors = pants.root / "docker/flavors"
    text = (flavors / "rocm720.toml").read_text()
    write(flavors, {"rocm730.toml": re.sub(r"(?m)^aliases.*", "", text)})
    (flavors / "rocm700.toml").unlink()
    listed = dry_run(pants, "--pinwheel-flavors=all", VERSION)
    assert listed.keys() >= {*tags("lmsysorg/sglang", ["rocm730"]), "sglang-kernel+rocm730 wheel"}
    assert "rocm700" not in pants("list", "::").stdout + " ".join(listed)
    assert all("rocm730" in address for address in products(impact(pants)))
    pants(*WARN, "lint", "::")


def test_lint_fails_for_a_tested_flavor_that_is_not_released(pants):
    pants(*WARN, "lint", "::")
    replace(pants.root / "docker/flavors/rocm1000.toml", 'wheels = ["sglang-kernel"]', "")
    replace(pants.root / "docker/BUILD", 'registries=["localhost:5000"],', "")
    found = re.findall(
        r"(\w+)\.toml:\d+: (flavor-[\w-]+)", pants.attempt(*WARN, "lint", "::").error
    )
    assert found == [("debian", "flavor-without-image"), ("rocm1000", "flavor-without-wheel")]


def test_pins_are_printed_for_a_shell(pants):
    lines = pants("pins", "docker:sglang#rocm720/gfx942").stdout.splitlines()
    assert "MORI_COMMIT=7c51d18fda59457cc9238ed262bd93c8cad906c9" in lines
    assert not [line for line in lines if "MPI4PY" in line]


def test_the_readme_shows_real_output(pants):
    readme = (ROOT / "README.md").read_text()
    command, shown = re.search(r"(?s)```console\n\$ \./pants (.*?)\n(.*?)```", readme).groups()
    assert pants(*command.split()).stdout.startswith(shown)
