"""docker/rocm.Dockerfile on real BuildKit, with stand-ins for all that AMD and GitHub would serve.

The tests share a store, so the first that needs a stage pays for it.
"""

import os
import re
import subprocess
import zipfile

import pytest

from pinwheel.builder.engine import stored_name
from pinwheel.errors import BuildError
from pinwheel.graph.keys import plan_facts
from pinwheel.release.recipe import plan
from pinwheel.release.wheels import WheelSpec, build_wheel
from pinwheel.wheels.audit import audit
from rehearsal.release import WHEEL_ARCHS, Rehearsal, recipe
from rehearsal.sglang import KERNELS
from support.files import ROOT, commit, git
from support.planning import changed
from support.servers import serve_folder

IMAGE, WHEEL = "sglang/rocm1000/gfx942", "sglang-kernel/rocm1000"
# Their compilers and headers take minutes to install.
QUICK = {"ENABLE_MOONCAKE": "0", "ENABLE_RUST": "0"}


def full(test):
    """Too slow for CI, so it exists only on request."""
    test.__test__ = os.environ.get("PINWHEEL_FULL_REHEARSAL") == "1"
    return test


@pytest.fixture(scope="module")
def stand_ins(engine, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    with serve_folder(served) as url:
        yield Rehearsal(engine, tmp_path_factory.mktemp("rehearsal"), served, url)


@pytest.fixture
def rehearsal(stand_ins):
    """Takes back the commits that a test makes."""
    heads = {repo: git(repo, "rev-parse", "HEAD") for repo in stand_ins.repositories.values()}
    yield stand_ins
    for repo, head in heads.items():
        git(repo, "reset", "--hard", head)


def inside(engine, image, script, stdin=""):
    """The output of a shell that reads no start-up file, so that only ENV can set it up."""
    argv = [engine.docker, "run", "--rm", "--interactive", "--network=none"]
    argv += [stored_name(image.identity), "sh", "-ec", script]
    result = subprocess.run(argv, env=engine.env, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def image_tests(engine, image):
    """Runs tests/images/test_sglang.py, and gives the reasons for what it skipped."""
    script = "cat > test.py; PINWHEEL_ARCH=gfx942 python3 -m pytest -rsf -m 'not gpu' test.py"
    output = inside(engine, image, script, (ROOT / "tests/images/test_sglang.py").read_text())
    print(output.splitlines()[-1])
    return set(re.findall(r"^SKIPPED .*: (.*)", output, re.MULTILINE))


def nic_libraries(engine, image):
    return set(re.findall(r"lib(bnxt_re|ionic)\.so ", inside(engine, image, "ldconfig -p")))


def test_the_image_passes_its_own_tests(engine, rehearsal):
    image, _ = rehearsal.build("rocm1000", IMAGE, WHEEL, **QUICK)
    assert image_tests(engine, image) == {"ENABLE_MOONCAKE=0", "ENABLE_RUST=0"}


def test_the_components_work_together(engine, rehearsal):
    (image,) = rehearsal.build("rocm1000", IMAGE, **QUICK)
    program = """
import aiter, amdsmi, fast_hadamard_transform, mori, sgl_kernel, tabulate, tilelang
from nixl import _bindings
print(mori.libmori_pybinds.answer()[0], *_bindings.answer(), tilelang.wrapper.answer()[0])
"""
    assert inside(engine, image, "python3", program) == "gfx942 UCX,POSIX :ib:rocm 4.15.4.0"
    assert inside(engine, image, "cat /opt/rocm/lib/libamd_smi.so") == "core"
    assert nic_libraries(engine, image) == {"bnxt_re", "ionic"}


def test_the_kernel_wheel_passes_its_audit(rehearsal, tmp_path):
    (stage,) = rehearsal.build("rocm1000", WHEEL, **QUICK)
    spec = WheelSpec("sglang-kernel", "rocm1000", WHEEL_ARCHS, None)
    wheel = tmp_path / build_wheel(rehearsal.session(), spec, stage.identity, tmp_path).file
    assert wheel.name.startswith("sglang_kernel-0.4.7+rocm1000-cp310-abi3-")
    report = audit(wheel, WHEEL_ARCHS)
    assert (report.problems, report.archs) == ((), WHEEL_ARCHS)
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read("sglang_kernel-0.4.7+rocm1000.dist-info/METADATA").decode()
    assert re.findall("Requires-Dist: (.*)", metadata) == ["torch"]


def test_an_sglang_commit_compiles_kernels_only_if_it_touches_them(rehearsal):
    image, wheel = rehearsal.build("rocm1000", IMAGE, WHEEL, **QUICK)

    commit(rehearsal.repositories["sglang"], {"python/sglang/scheduler.py": "BATCH = 2\n"})
    new_image, same_wheel = rehearsal.build("rocm1000", IMAGE, WHEEL, **QUICK)
    copied = {"sglang-kernel-tree", "sglang-requirements"}
    assert rehearsal.built.keys() == {*copied, "sglang-python", "sglang"}
    assert same_wheel.identity == wheel.identity
    assert new_image.identity != image.identity

    commit(rehearsal.repositories["sglang"], {f"{KERNELS}/python/sgl_kernel/new.py": ""})
    rehearsal.build("rocm1000", WHEEL, **QUICK)
    assert rehearsal.built.keys() == {"sglang-kernel-tree", "sglang-kernel"}


def test_a_mori_commit_that_gives_the_same_files_leaves_the_image(rehearsal):
    (image,) = rehearsal.build("rocm1000", IMAGE, **QUICK)
    commit(rehearsal.repositories["mori"], {"README.md": "Reworded.\n"})
    (after,) = rehearsal.build("rocm1000", IMAGE, **QUICK)
    assert rehearsal.built.keys() == {"mori"}
    assert after.identity == image.identity


def test_a_misspelt_nic_backend_is_refused(rehearsal):
    with pytest.raises(BuildError, match="NIC_BACKEND is 'bxnt'; use ainic, bnxt"):
        rehearsal.build("rocm1000", "nic-1/rocm1000", NIC_BACKEND="bxnt", **QUICK)


def test_a_flavors_own_pin_rebuilds_that_flavor_alone():
    def keys(given):
        facts = plan_facts(plan(given, {}).nodes.values(), lambda read: {})
        return {ref.name: fact.key for ref, fact in facts.items() if ref.kind == "stage"}

    held_back = '\n[pins.mori]\ncommit = "12d1bc32d0c93dcd5062e74f4e0f772e36e1aac4"\n'
    assert changed(keys(recipe()), keys(recipe(rocm700=held_back))) == {
        f"{stage}/rocm700/{arch}"
        for stage in ("mori-build", "mori", "mori-1", "mori-layer", "sglang")
        for arch in ("gfx942", "gfx950")
    }


@full
def test_mooncake_and_the_rust_components(engine, rehearsal):
    (image,) = rehearsal.build("rocm1000", IMAGE)
    assert image_tests(engine, image) == set()
    program = "import mooncake.engine as m; print(*m.answer())"
    assert inside(engine, image, "python3", program) == "2379 1"
    assert (
        inside(engine, image, "command -v cargo || command -v go || command -v protoc || :") == ""
    )

    policy = 'pub const NAME: &std::ffi::CStr = c"random";\n'
    commit(rehearsal.repositories["sglang"], {"sgl-model-gateway/src/policy.rs": policy})
    rehearsal.build("rocm1000", "gateway/rocm1000")
    assert rehearsal.built.keys() == {"gateway-manifests", "gateway-tree", "gateway"}


AMD_TRITON = "3.7.0+amd.rocm7.2.0.git89002410"


@full
def test_rocm724_replaces_torch_and_triton(engine, rehearsal):
    args = {**QUICK, "NIC_BACKEND": "bnxt", "UBUNTU_MIRROR": "https://mirror.invalid"}
    (image,) = rehearsal.build("rocm724", "sglang/rocm724/gfx942", **args)
    assert image_tests(engine, image) == {"ENABLE_MOONCAKE=0", "ENABLE_RUST=0"}
    program = "import torch, triton, triton_kernels; print(torch.__version__, triton.__version__)"
    assert inside(engine, image, "python3", program) == f"2.11.0+rocm7.2 {AMD_TRITON}"
    assert nic_libraries(engine, image) == {"bnxt_re"}
    assert (
        inside(engine, image, "cmp /usr/share/libdrm/amdgpu.ids /opt/amdgpu/*/libdrm/*.ids") == ""
    )
    sources = inside(engine, image, "cat /etc/apt/sources.list.d/ubuntu.list")
    assert sources == "# deb https://mirror.invalid/ubuntu noble main"


@full
def test_rocm720_keeps_torch_and_replaces_triton(engine, rehearsal):
    args = {**QUICK, "ENABLE_MORI": "0", "ENABLE_NIXL": "0"}
    image, _ = rehearsal.build("rocm720", "sglang/rocm720/gfx942", "sglang-kernel/rocm720", **args)
    assert image_tests(engine, image) == {f"{switch}=0" for switch in args}
    program = "import torch, triton; print(torch.__version__, triton.__version__)"
    assert inside(engine, image, "python3", program) == f"2.9.1+rocm {AMD_TRITON}"
    assert inside(engine, image, "find /opt/venv -name stale.py -o -name published.py") == ""


@full
def test_rocm700_holds_transformers_back_and_patches_it(engine, rehearsal):
    args = {**QUICK, "ENABLE_NIXL": "0", "NIC_BACKEND": "ainic", "SGLANG_EXTRAS": "all_hip,models"}
    args.update(
        AITER_VERSION="0.1.9", MORI_VERSION="1.2.1", SETUPTOOLS_SCM_PRETEND_VERSION="0.5.21"
    )
    (image,) = rehearsal.build("rocm700", "sglang/rocm700/gfx942", **args)
    assert image_tests(engine, image) == {"ENABLE_MOONCAKE=0", "ENABLE_NIXL=0", "ENABLE_RUST=0"}
    assert nic_libraries(engine, image) == {"ionic"}
    versions = set(inside(engine, image, "pip list --format=freeze").split())
    assert {
        "amd-aiter==0.1.9",
        "amd_mori==1.2.1",
        "sglang==0.5.21",
        "transformers==5.12.1",
        "triton==3.5.1",
    } <= versions
    source = inside(engine, image, "cat /opt/venv/lib/*/*/transformers/dynamic_module_utils.py")
    assert set(re.findall(r"Path\((?:resolved_module|source)_file\)(\.resolve)?", source)) == {""}
