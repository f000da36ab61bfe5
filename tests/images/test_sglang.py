"""Runs inside the SGLang images."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import compile_mori_kernel, gpu_targets, import_mori, output, python

ARCH = os.environ["PINWHEEL_ARCH"]

needs_mooncake, needs_mori, needs_nixl, needs_rust = (
    pytest.mark.skipif(os.environ.get(switch) == "0", reason=f"{switch}=0")
    for switch in ("ENABLE_MOONCAKE", "ENABLE_MORI", "ENABLE_NIXL", "ENABLE_RUST")
)


def installed() -> dict[str, str]:
    freeze = output(sys.executable, "-I", "-m", "pip", "list", "--format=freeze")
    return dict(re.findall(r"^(\S+)==(\S+)$", freeze.lower().replace("_", "-"), re.MULTILINE))


def folder(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent


def test_image_names_its_architecture() -> None:
    assert os.environ["GPU_ARCH"] == os.environ["PYTORCH_ROCM_ARCH"] == ARCH


def test_torch_is_still_the_rocm_build() -> None:
    assert python("import torch", "print(bool(torch.version.hip))") == "True"
    packages = installed()
    frozen = Path(os.environ["PIP_CONSTRAINT"]).read_text().lower().split()
    assert f"torch=={packages['torch']}" in frozen
    assert [name for name in packages if re.fullmatch(r"nvidia-.*-cu\d+", name)] == []


def test_there_is_one_triton_and_it_is_frozen() -> None:
    packages = installed()
    (name,) = packages.keys() & {"pytorch-triton-rocm", "triton", "triton-rocm"}
    frozen = Path(os.environ["PIP_CONSTRAINT"]).read_text().lower().replace("_", "-").split()
    assert f"{name}=={packages[name]}" in frozen
    assert packages[name].startswith(python("import triton", "print(triton.__version__)"))


def test_components_have_their_dependencies() -> None:
    command = [sys.executable, "-I", "-m", "pip", "check"]
    report = subprocess.run(command, capture_output=True, text=True).stdout.replace("_", "-")
    assert report
    ours = "amd-aiter|amd-mori|fast-hadamard-transform|sglang|sglang-router|tilelang|torch"
    faults = re.findall(rf"^(?:{ours}) .*", report, re.MULTILINE)
    # TileLang works without this one, which is published for CUDA.
    assert [fault for fault in faults if "torch-c-dlpack-ext" not in fault] == []


def test_no_package_is_installed_twice() -> None:
    found = folder("sglang").parent.glob("*.dist-info")
    names = [path.name.split("-")[0].lower() for path in found]
    assert "sglang" in names
    assert {name for name in names if names.count(name) > 1} == set()


def test_device_packages_are_for_this_architecture_only() -> None:
    packages = installed()
    found = {name for name in packages if re.search(r"-device-gfx", name)}
    families = ["rocm-sdk", "amd-torch", "amd-torchvision"] if "rocm-sdk-core" in packages else []
    assert found == {f"{family}-device-{ARCH}" for family in families}


def test_sglang_imports() -> None:
    assert python("import sglang", "print(sglang.__version__)") == installed()["sglang"]


def test_virtual_functions_have_tuning_files() -> None:
    names = {str(path) for path in folder("sglang").rglob("*MI300X*")}
    physical = {name for name in names if "MI300X_VF" not in name}
    assert physical
    assert {name.replace("MI300X", "MI300X_VF") for name in physical} <= names


@needs_rust
def test_sglang_has_its_rust_extension() -> None:
    module = "sglang.srt.rust_extensions._multimodal"
    assert python(f"import {module} as module", "print(module.__file__)").endswith(".so")


@needs_rust
def test_gateway_imports() -> None:
    program = "import sglang_router.sglang_router_rs as module", "print(module.__file__)"
    assert python(*program).endswith(".so")


def test_tilelang_imports() -> None:
    assert python("import tilelang", "print(tilelang.__file__)").startswith(str(folder("tilelang")))


def test_hadamard_kernels_are_for_this_architecture() -> None:
    program = "import torch, fast_hadamard_transform_cuda as module", "print(module.__file__)"
    assert gpu_targets(Path(python(*program))) == {ARCH}


def test_sglang_kernels_load_and_are_for_this_architecture() -> None:
    (library,) = folder("sgl_kernel").glob("common_ops*.so")
    assert gpu_targets(library) == {ARCH}
    program = "import ctypes, os, torch", f"print(bool(ctypes.CDLL({str(library)!r}, os.RTLD_NOW)))"
    assert python(*program) == "True"


@pytest.mark.skipif(ARCH == "gfx1250", reason="AITER prebuilds nothing for gfx1250")
def test_aiter_kernels_are_prebuilt() -> None:
    modules = (folder("aiter") / "jit").glob("module_*.so")
    assert any(ARCH in gpu_targets(module) for module in modules)


def test_hipcc_compiles_at_run_time(tmp_path: Path) -> None:
    source, result = tmp_path / "kernel.hip", tmp_path / "kernel.o"
    source.write_text("#include <hip/hip_runtime.h>\n__global__ void set(int* x) { *x = 1; }\n")
    output("/opt/rocm/bin/hipcc", f"--offload-arch={ARCH}", "-c", str(source), "-o", str(result))
    assert gpu_targets(result) == {ARCH}


@pytest.mark.parametrize(
    ("switch", "package"),
    [
        ("ENABLE_MOONCAKE", "mooncake"),
        ("ENABLE_MORI", "mori"),
        ("ENABLE_NIXL", "nixl"),
        ("ENABLE_RUST", "sglang_router"),
    ],
)
def test_switch_decides_what_is_installed(switch: str, package: str) -> None:
    assert (importlib.util.find_spec(package) is not None) == (os.environ[switch] == "1")


@needs_mooncake
def test_mooncake_finds_its_libraries_and_its_master() -> None:
    assert python("import mooncake.engine as module", "print(module.__file__)").endswith(".so")
    assert shutil.which("mooncake_master")


@needs_mori
def test_mori_offers_what_sglang_imports() -> None:
    assert import_mori() == "IOEngine EpDispatchCombineOp"


@needs_mori
def test_mori_compiles_a_kernel_at_run_time(tmp_path: Path) -> None:
    assert gpu_targets(compile_mori_kernel(ARCH, tmp_path)) == {ARCH}


@needs_nixl
def test_ucx_supports_rocm_and_verbs() -> None:
    build = output("/opt/ucx/bin/ucx_info", "-b")
    assert re.search(r"uct_MODULES\s.*:rocm", build)
    assert re.search(r"uct_MODULES\s.*:ib", build)


@needs_nixl
def test_nixl_loads_its_plugins() -> None:
    plugins = python(
        "from nixl._api import nixl_agent, nixl_agent_config",
        "print(*nixl_agent('test', nixl_agent_config(backends=[])).get_plugin_list())",
    )
    assert {"POSIX", "UCX"} <= set(plugins.split())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("package", "call"),
    [("sgl_kernel", "silu_and_mul(x, out)"), ("aiter", "silu_and_mul(out, x)")],
    ids=["sgl_kernel", "aiter"],
)
def test_kernel_agrees_with_torch(package: str, call: str) -> None:
    error = python(
        f"import torch, {package}",
        "torch.manual_seed(0)",
        "x = torch.rand(64, 512, dtype=torch.float16, device='cuda')",
        "out = torch.zeros_like(x[:, :256]).contiguous()",
        f"{package}.{call}",
        "print((out - torch.nn.functional.silu(x[:, :256]) * x[:, 256:]).abs().max().item())",
    )
    assert float(error) < 1e-2
