"""What Pants selects and says in this repository. Nothing here needs an engine."""

import json
import re

import pytest

from support import reference
from support.files import ROOT, commit, git, replace, write
from support.nested import EXECUTABLE, Pants
from support.slow import full, full_only

VENDORS = ("rocm700", "rocm720", "rocm724", "rocm1000", "rocm1010")
CELLS = [f"{flavor}/{arch}" for flavor in VENDORS[:-1] for arch in ("gfx942", "gfx950")]
CELLS += ["rocm1000/gfx1250", "rocm1010/gfx1250"]
IMAGES = {f"docker:sglang#{cell}" for cell in CELLS}
TESTS = {f"tests/images:sglang#test_sglang.py/{cell}" for cell in CELLS}
VERSION = "--pinwheel-version=0.5.21"
FLOATING = ("base-without-digest", "unlocked-packages", "unlocked-pin")
WARN = [f"--pinwheel-lint-warn={rule}" for rule in FLOATING]
OURS = "--filter-target-type=source_pin,dockerfile_stage,release_image,kernel_wheel,image_test"
CHANGED = ("--changed-since=HEAD", "--changed-dependents=transitive")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    home = tmp_path_factory.mktemp("selection")
    nowhere = {"DOCKER_HOST": "unix:///no-engine-is-needed"}
    with Pants.in_repository(home, nowhere) as pants:
        commit(pants.root)
        yield pants


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")
    git(repository.root, "clean", "-fd")


def selected(pants, *flags):
    """Pinwheel's own targets. The tests that copy the repository rest on all of it."""
    return set(pants(*flags, *CHANGED, OURS, "list").stdout.split())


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


@full
def test_other_goals_get_the_same_selection(pants):
    bump_mori(pants)
    peeked = json.loads(pants(*CHANGED, OURS, "peek").stdout)
    assert {target["address"] for target in peeked} == selected(pants)

    # With only `debian724` selected, these two say what they were given and did not build.
    vendors = ", ".join(sorted(VENDORS))
    for goal in ("package", "test"):
        assert f"Left out 10 targets of {vendors};" in pants(*CHANGED, OURS, goal).stderr


@full
def test_with_mori_off_a_bump_selects_no_image(pants):
    bump_mori(pants)
    assert selected(pants, "--pinwheel-build-args=ENABLE_MORI=0") == {"3rdparty/mori:mori"}


@full
def test_a_ucx_bump_selects_nixl_and_not_mori(pants):
    replace(pants.root / "3rdparty/ucx/pin.toml", '"v1.19.x"', '"v1.20.x"')
    found = selected(pants)
    assert {name.split("-")[0] for name in stages(found)} == {"ucx", "nixl", "sglang"}
    assert found >= IMAGES
    assert not [address for address in found if "kernel" in address or "debian" in address]


@full
@pytest.mark.parametrize("action", ["add", "edit", "delete"])
def test_a_copied_file_selects_the_stages_that_read_it(pants, action):
    path = pants.root / "src/hip/rocm_probe" / ("new.hip" if action == "add" else "setup.py")
    path.unlink() if action == "delete" else path.write_text("changed")
    found = selected(pants)
    assert {"docker:probe#debian/gfx942", "docker:rocm-probe#debian"} <= found
    assert "mpi4py" not in stages(found)
    assert not found & IMAGES


@full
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


@full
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
    text = pants("impact", "::").stdout
    assert text.startswith("10 compiles, 10 images, 10 tests\n")
    assert "mori-1" not in text and "mori-layer" not in text
    assert "pin mori" in pants("impact", "--format=mermaid", "//:rocm").stdout


@full
def test_impact_sees_inside_the_dockerfile(pants):
    dockerfile = pants.root / "docker/rocm.Dockerfile"
    replace(dockerfile, " AS mori-build\n", " AS mori-build\n# Only a comment.\n")
    assert impact(pants) == {}
    replace(dockerfile, " AS mori-build\n", " AS mori-build\nENV NEW=1\n")
    assert stages(impact(pants)) == {"mori-build", "mori", "mori-1", "mori-layer", "sglang"}


PROBES = {f"docker:probe#debian/{arch}" for arch in ("gfx90a", "gfx942")}
PROBE_TESTS = {f"tests/images:probe#test_probe.py/debian/{arch}" for arch in ("gfx90a", "gfx942")}
GFX1250 = {address for address in IMAGES | TESTS if address.endswith("rocm1000/gfx1250")}


def test_a_mori_release_selects_the_transfer_images_and_their_tests(pants):
    cells = ("debian724/gfx942", "debian724/gfx950")
    expected = {f"docker:transfer#{cell}" for cell in cells}
    for test in ("transfer#test_transfer.py", "two-nodes#test_two_nodes.py"):
        expected |= {f"tests/images:{test}/{cell}" for cell in cells}
    pin = pants.root / "3rdparty/mori-wheel/pin.toml"
    pin.write_text(re.sub(r'version = "\d.*\nsha256 = .*', 'version = "1.2.2"', pin.read_text()))
    found = impact(pants)
    assert products(found) == expected
    assert {name.split("-")[0] for name in stages(found)} == {"mori", "transfer"}
    assert not products(selected(pants)) & (IMAGES | PROBES | TESTS | PROBE_TESTS)


def test_an_image_test_rests_on_its_image_and_its_helpers_alone(pants):
    found = pants("dependencies", "tests/images:transfer#test_transfer.py/debian724/gfx942")
    assert found.stdout.split() == [
        "//:_image_test_conftest",
        "docker:transfer#debian724/gfx942",
        "tests/images:programs",
        "tests:_image_test_conftest",
    ]


RARER_EDITS = [
    ("src/python/pinwheel/text.py", "MAX_BYTES = 4", "MAX_BYTES = 5", set()),
    ("BUILD", "dockerfile_stages(", "# A comment.\ndockerfile_stages(tags=['x'],", set()),
    ("BUILD", "build_args={", "build_args={'NIC_BACKEND': 'bnxt', ", IMAGES | TESTS),
    ("docker/flavors/rocm1000.toml", '"8d581370b", ', "", GFX1250),
    ("docker/BUILD", 'repository="rocm-probe"', 'repository="other"', set()),
    ("docker/flavors/debian.toml", '"rocm57"', '"rocm571"', {"docker:rocm-probe#debian"}),
    ("tests/images/test_probe.py", "import pytest", "import pytest  # new", PROBE_TESTS),
    ("tests/images/BUILD", 'name="probe",', 'name="probe", network=True,', PROBE_TESTS),
    ("3rdparty/mpi4py/pin.toml", 'sha256 = "5', 'sha256 = "6', PROBES | PROBE_TESTS),
]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("docker/flavors/rocm720.toml", "[args]", "# A comment.\n[args]", set()),
        ("3rdparty/mori-wheel/pin.toml", "[args]", "# A comment.\n[args]", set()),
        *(pytest.param(*edit, marks=full) for edit in RARER_EDITS),
    ],
)
def test_impact_of_other_files(pants, file, old, new, expected):
    replace(pants.root / file, old, new)
    assert products(impact(pants)) == expected


@full
def test_impact_of_a_new_flavor_is_its_products(pants):
    flavor = (pants.root / "docker/flavors/debian.toml").read_text()
    write(pants.root, {"docker/flavors/twin.toml": flavor})
    twins = {address.replace("debian", "twin") for address in PROBES | PROBE_TESTS}
    assert products(impact(pants)) == {*twins, "docker:rocm-probe#twin"}


@full
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("rocm730.toml", "rocm7.2_", "rocm7.3_", "flavor rocm730"),
        ("rocm720.toml", "[args]", 'gfx90a = "mi2xx"\n[args]', "gfx90a of flavor rocm720"),
    ],
)
def test_what_is_new_has_that_one_cause(pants, file, old, new, cause):
    flavors = pants.root / "docker/flavors"
    text = re.sub(r"(?m)^aliases.*", "", (flavors / "rocm720.toml").read_text())
    (flavors / file).write_text(text.replace(old, new))
    # The wheel of a flavor that gains an architecture changes for a cause of its own.
    reasons = (reason for reason in impact(pants).values() if "GPU_ARCHS" not in reason)
    assert {reason.partition(" (")[0] for reason in reasons} == {f"{cause}: it is new"}


@full
def test_impact_lists_what_a_retired_flavor_takes_away(pants):
    (pants.root / "docker/flavors/rocm700.toml").unlink()
    (pants.root / "docker/flavors/debian.toml").unlink()
    found = json.loads(pants("impact", "--format=json", "::").stdout)
    gone = {address for address in IMAGES | TESTS if "rocm700" in address} | PROBES | PROBE_TESTS
    gone |= {"docker:sglang-kernel#rocm700", "docker:rocm-probe#debian"}
    assert ({row["address"] for row in found["removed"]}, found["rebuild"]) == (gone, [])
    assert pants("impact", "::").stdout.startswith("Takes away 4 images, 2 wheels, 4 tests\n")


@full
def test_impact_takes_everything_where_only_the_old_pants_could_tell(pants):
    replace(pants.root / "pants.toml", "[pinwheel]", '[pinwheel]\nbuild_args = ["ENABLE_NIXL=0"]')
    found = impact(pants)
    assert products(found) >= IMAGES | PROBES
    assert "settings in pants.toml changed" in found["docker:probe#debian/gfx942"]


def dry_run(pants, *flags):
    outcome = pants(*flags, "--pinwheel-publish-dry-run", "publish", "::")
    return dict(re.findall(r"^- (.*) skipped \((dry run.*)\)\.$", outcome.stderr, re.MULTILINE))


def tags(repository, flavors, end=""):
    gpus = {"rocm10": ("mi30x", "mi35x", "mi45x"), "rocm101": ("mi45x",)}
    cells = ((flavor, gpu) for flavor in flavors for gpu in gpus.get(flavor, ("mi30x", "mi35x")))
    return {f"docker.io/{repository}:v0.5.21-{flavor}-{gpu}{end}" for flavor, gpu in cells}


def test_a_dry_run_lists_ten_tags_and_three_wheels(pants):
    listed = dry_run(pants, "--pinwheel-flavors=700,rocm720,rocm724,rocm10,rocm101", VERSION)
    wheels = {f"sglang-kernel+rocm{number} wheel" for number in (700, 720, 1000)}
    flavors = ("rocm700", "rocm720", "rocm724", "rocm10", "rocm101")
    assert listed.keys() == tags("lmsysorg/sglang", flavors) | wheels
    assert all("unlocked: pin sglang" in marks for marks in listed.values())


@pytest.mark.parametrize("spelling", ["rocm10", *full_only("rocm1000", "1000")])
def test_a_nightly_has_a_date_and_its_own_repositories(pants, spelling):
    flags = (f"--pinwheel-flavors={spelling}", "--pinwheel-nightly=20260919", VERSION)
    nightly = ("rocm/sgl-dev", "lmsysorg/sglang-rocm")
    expected = {tag for name in nightly for tag in tags(name, ["rocm10"], "-20260919")}
    assert dry_run(pants, *flags).keys() == {*expected, "sglang-kernel+rocm1000 wheel"}


@full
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


@full
def test_lint_fails_for_a_tested_flavor_that_is_not_released(pants):
    pants(*WARN, "lint", "::")
    replace(pants.root / "docker/flavors/rocm1000.toml", 'wheels = ["sglang-kernel"]', "")
    replace(pants.root / "docker/BUILD", 'registries=["localhost:5000"],', "")
    found = re.findall(
        r"([\w-]+)\.toml:\d+: (flavor-[\w-]+)", pants.attempt(*WARN, "lint", "::").error
    )
    without_image = ("debian", "debian724-sglang", "debian724")
    assert set(found) == {
        *((flavor, "flavor-without-image") for flavor in without_image),
        ("rocm1000", "flavor-without-wheel"),
    }


def test_pins_are_printed_for_a_shell(pants):
    lines = pants("pins", "docker:sglang#rocm720/gfx942").stdout.splitlines()
    assert "MORI_COMMIT=7c51d18fda59457cc9238ed262bd93c8cad906c9" in lines
    assert not [line for line in lines if "MPI4PY" in line]


@pytest.mark.skipif(EXECUTABLE != ROOT / "pants", reason="Pants words some options itself")
def test_the_reference_is_current(pants):
    page = reference.page(json.loads(pants("help-all").stdout))
    assert page == (ROOT / "docs/reference.md").read_text(), "run build-support/reference"
