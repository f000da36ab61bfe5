"""The vendor flavors through Pants, with stand-ins for all that AMD and GitHub would serve.

The tests share a store, so the first that needs a stage pays for it.
"""

import json
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest

from pinwheel.engine.client import stored_name
from pinwheel.wheels.audit import audit
from rehearsal.release import Rehearsal
from rehearsal.sglang import KERNELS, policy
from support.engines import private_engine
from support.files import commit, git, replace
from support.nested import Pants
from support.servers import serve_folder
from support.slow import full

pytestmark = full

IMAGE, WHEEL = "docker:sglang#rocm1000/gfx942", "docker:sglang-kernel#rocm1000"
# Their compilers and headers take minutes to install.
QUICK = {"ENABLE_MOONCAKE": "0", "ENABLE_RUST": "0"}
SWITCHED_OFF = {"ENABLE_MOONCAKE=0", "ENABLE_RUST=0"}


@pytest.fixture(scope="module")
def engine(machines_engine, tmp_path_factory):
    """Its own, which is removed afterwards: five flavors' toolchains fill tens of gigabytes."""
    with private_engine(tmp_path_factory.mktemp("engine")) as private:
        private.start()
        yield private.engine


@pytest.fixture(scope="module")
def stand_ins(engine, docker_env, tmp_path_factory):
    served, home = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("rehearsal")
    with serve_folder(served) as url, Pants.in_repository(home, docker_env) as pants:
        yield Rehearsal(pants, engine, served, url)


@pytest.fixture
def rehearsal(stand_ins):
    """Takes back the commits that a test makes."""
    heads = {repo: git(repo, "rev-parse", "HEAD") for repo in stand_ins.repositories.values()}
    yield stand_ins
    for repo, head in heads.items():
        git(repo, "reset", "--hard", head)


def stages(outcome):
    return set(re.findall(r"//:rocm#([\w-]+)", " ".join(outcome.built)))


def image_of(rehearsal, cell):
    return rehearsal.pants.digest(f"docker.sglang@{cell.replace('/', '.')}")


def package_and_test(rehearsal, cell, **args):
    """The image's digest, and the reasons for the tests that it skipped on any machine."""
    flavor, reports = cell.split("/")[0], rehearsal.pants.root / "dist/test/reports"
    shutil.rmtree(reports, ignore_errors=True)
    addresses = (f"docker:sglang#{cell}", f"tests/images:sglang#test_sglang.py/{cell}")
    goals = ("--pinwheel-test-args=-m 'not gpu'", "package", "test", "--report", *addresses)
    rehearsal(flavor, *goals, **args)
    (report,) = map(ElementTree.parse, reports.glob("*.xml"))
    skipped = [one.get("message") for one in report.iter("skipped")]
    print(cell, "passed", len([*report.iter("testcase")]) - len(skipped))
    return image_of(rehearsal, cell), set(skipped)


def inside(engine, image, script, stdin=""):
    """The output of a shell that reads no start-up file, so that only ENV can set it up."""
    argv = [engine.docker, "run", "--rm", "--interactive", "--network=none", "--pull=never"]
    argv += [stored_name(image), "sh", "-ec", script]
    result = subprocess.run(argv, env=engine.env, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def nic_libraries(engine, image):
    listed = inside(engine, image, "ldconfig -p")
    return set(re.findall(r"lib(bnxt_re|ionic)\.so ", listed))


def aiter_modules(engine, image):
    return set(inside(engine, image, "cd /opt/venv/lib/*/site-packages/aiter && ls *.py").split())


def test_the_image_passes_its_own_tests_and_its_components_work_together(engine, rehearsal):
    rehearsal("rocm1000", "package", IMAGE, WHEEL, **QUICK)
    image, skipped = package_and_test(rehearsal, "rocm1000/gfx942", **QUICK)
    assert skipped == SWITCHED_OFF
    program = """
import aiter, amdsmi, fast_hadamard_transform, mori.cpp, sgl_kernel, tabulate, tilelang
from nixl import _bindings
print(mori.cpp.answer()[0], *_bindings.answer(), tilelang.wrapper.answer()[0])
"""
    assert inside(engine, image, "python3", program) == "gfx942 UCX,POSIX :ib:rocm 4.15.4.0"
    assert inside(engine, image, "cat /opt/rocm/lib/libamd_smi.so") == "core"
    assert nic_libraries(engine, image) == {"bnxt_re", "ionic"}
    assert aiter_modules(engine, image) == {"__init__.py", "picked.py"}


def test_the_kernel_wheel_passes_its_audit_and_has_no_gfx1250(rehearsal):
    rehearsal("rocm1000", "package", WHEEL, **QUICK)
    (wheel,) = rehearsal.pants.root.glob("dist/sglang_kernel-0.4.7+rocm1000-cp310-abi3-*.whl")
    report = audit(wheel, ("gfx942", "gfx950"))
    assert (report.problems, report.archs) == ((), ("gfx942", "gfx950"))
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read("sglang_kernel-0.4.7+rocm1000.dist-info/METADATA").decode()
    assert re.findall("Requires-Dist: (.*)", metadata) == ["torch"]


def test_a_kernel_wheel_whose_source_list_lacks_an_operation_is_refused(rehearsal):
    repo = rehearsal.repositories["sglang"]
    registered = "void new_operation();\nvoid (*registered)() = new_operation;\n__global__"
    replace(repo / KERNELS / "csrc/ops.cu", "__global__", registered)
    commit(repo)
    outcome = rehearsal.attempt("rocm1000", "package", WHEEL, **QUICK)
    assert "undefined symbol: _Z13new_operationv" in outcome.error
    assert stages(outcome) == {"sglang-kernel-tree"}


def test_an_sglang_commit_compiles_no_kernel_and_needs_no_gateway_that_is_off(rehearsal):
    rehearsal("rocm1000", "package", IMAGE, WHEEL, **QUICK)
    before, repo = image_of(rehearsal, "rocm1000/gfx942"), rehearsal.repositories["sglang"]
    shutil.rmtree(repo / "sgl-model-gateway")
    commit(repo, {"python/sglang/scheduler.py": "BATCH = 2\n"})
    built = stages(rehearsal("rocm1000", "package", IMAGE, WHEEL, **QUICK))
    assert built == {"sglang-kernel-tree", "sglang-requirements", "sglang-python", "sglang"}
    assert image_of(rehearsal, "rocm1000/gfx942") != before


def test_a_mori_commit_that_gives_the_same_files_leaves_the_image(rehearsal):
    rehearsal("rocm1000", "package", IMAGE, **QUICK)
    before = image_of(rehearsal, "rocm1000/gfx942")
    commit(rehearsal.repositories["mori"], {"README.md": "Reworded.\n"})
    assert stages(rehearsal("rocm1000", "package", IMAGE, **QUICK)) == {"mori"}
    assert image_of(rehearsal, "rocm1000/gfx942") == before


def test_a_misspelt_nic_backend_is_refused(rehearsal):
    command = ("package", "//:rocm#nic-1/rocm1000")
    outcome = rehearsal.attempt("rocm1000", *command, NIC_BACKEND="bxnt", **QUICK)
    assert "NIC_BACKEND is 'bxnt'; use ainic, bnxt" in outcome.error


@pytest.mark.parametrize(("flavor", "torch"), [("rocm1000", "2.11.0"), ("rocm1010", "2.12.0")])
def test_gfx1250_has_its_own_aiter(engine, rehearsal, flavor, torch):
    image, skipped = package_and_test(rehearsal, f"{flavor}/gfx1250", **QUICK)
    assert skipped == {*SWITCHED_OFF, "AITER prebuilds nothing for gfx1250"}
    assert aiter_modules(engine, image) == {"__init__.py", "bring_up.py", "picked.py"}
    version = inside(engine, image, "python3", "import torch; print(torch.__version__)")
    assert version.partition("+")[0] == torch


def test_mooncake_and_the_rust_components(engine, rehearsal):
    image, skipped = package_and_test(rehearsal, "rocm1000/gfx950")
    assert skipped == set()
    program = """
import mooncake.engine, sglang_router.sglang_router_rs as gateway
print(*mooncake.engine.answer(), gateway.__doc__)
"""
    assert inside(engine, image, "python3", program) == "2379 1 round robin 1980-01-01"
    compilers = "command -v cargo || command -v go || command -v protoc || :"
    assert inside(engine, image, compilers) == ""

    commit(rehearsal.repositories["sglang"], {"sgl-model-gateway/src/policy.rs": policy("random")})
    built = stages(rehearsal("rocm1000", "package", "//:rocm#gateway/rocm1000"))
    assert built == {"cargo-manifests-build", "gateway-manifests", "gateway-tree", "gateway"}


def test_rocm1000_is_locked_and_builds_offline_but_for_nixls_wraps(engine, rehearsal):
    root, offline = rehearsal.pants.root, ("--pinwheel-offline", "package")
    lock = root / "docker/rocm.Dockerfile.lock"
    written = (lock, *root.glob("3rdparty/*/pin.toml"), *root.glob("docker/flavors/*"))
    before = {file: file.read_bytes() for file in written}
    try:
        rehearsal("rocm1000", "generate-lockfiles", "--resolve=pinwheel")
        locked = json.loads(lock.read_text())
        refused = rehearsal.attempt(
            "rocm1000", "--pinwheel-refresh=nixl-toolchain", *offline, IMAGE
        )
        rehearsal("rocm1000", *offline, IMAGE, WHEEL, ENABLE_NIXL="0")
        _, skipped = package_and_test(rehearsal, "rocm1000/gfx942", ENABLE_NIXL="0")
    finally:
        for file, data in before.items():
            file.write_bytes(data)
    still_open = {name: why for name, why in locked["open"].items() if "/rocm1000" in name}
    assert still_open == {"nixl-toolchain/rocm1000": "it downloads with mesonbuild."}
    assert "nixl-toolchain/rocm1000 is not locked" in refused.error
    assert skipped == {"ENABLE_NIXL=0"}


AMD_TRITON = "3.7.0+amd.rocm7.2.0.git89002410"


def test_rocm724_replaces_torch_and_triton(engine, rehearsal):
    args = {**QUICK, "NIC_BACKEND": "bnxt", "UBUNTU_MIRROR": "https://mirror.invalid"}
    image, skipped = package_and_test(rehearsal, "rocm724/gfx942", **args)
    assert skipped == SWITCHED_OFF
    program = "import torch, triton, triton_kernels; print(torch.__version__, triton.__version__)"
    assert inside(engine, image, "python3", program) == f"2.11.0+rocm7.2 {AMD_TRITON}"
    assert nic_libraries(engine, image) == {"bnxt_re"}
    assert (
        inside(engine, image, "cmp /usr/share/libdrm/amdgpu.ids /opt/amdgpu/*/libdrm/*.ids") == ""
    )
    sources = inside(engine, image, "cat /etc/apt/sources.list.d/ubuntu.list")
    assert sources == "# deb https://mirror.invalid/ubuntu noble main"


def test_rocm720_keeps_torch_and_replaces_triton(engine, rehearsal):
    args = {**QUICK, "ENABLE_MORI": "0", "ENABLE_NIXL": "0"}
    rehearsal("rocm720", "package", "docker:sglang-kernel#rocm720", **args)
    image, skipped = package_and_test(rehearsal, "rocm720/gfx942", **args)
    assert skipped == {f"{switch}=0" for switch in args}
    program = "import torch, triton; print(torch.__version__, triton.__version__)"
    assert inside(engine, image, "python3", program) == f"2.9.1+rocm {AMD_TRITON}"
    assert inside(engine, image, "find /opt/venv -name stale.py -o -name published.py") == ""


def test_rocm700_holds_transformers_back_and_patches_it(engine, rehearsal):
    args = {**QUICK, "ENABLE_NIXL": "0", "NIC_BACKEND": "ainic", "SGLANG_EXTRAS": "all_hip,models"}
    args.update(
        AITER_VERSION="0.1.9", MORI_GIT_VERSION="1.2.1", SETUPTOOLS_SCM_PRETEND_VERSION="0.5.21"
    )
    image, skipped = package_and_test(rehearsal, "rocm700/gfx942", **args)
    assert skipped == {*SWITCHED_OFF, "ENABLE_NIXL=0"}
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
