"""Runs inside the SGLang images.

Native code is loaded in child processes: they see the image's packages rather than the test
runner's, and a crash fails one test only.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ARCH = os.environ["PINWHEEL_ARCH"]

needs_mori = pytest.mark.skipif(os.environ.get("ENABLE_MORI") == "0", reason="ENABLE_MORI=0")
needs_nixl = pytest.mark.skipif(os.environ.get("ENABLE_NIXL") == "0", reason="ENABLE_NIXL=0")


def output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def python(*lines: str) -> str:
    """The last line that a program prints; these libraries log to standard output."""
    return output(sys.executable, "-I", "-c", "\n".join(lines)).splitlines()[-1]


def installed() -> dict[str, str]:
    freeze = output(sys.executable, "-I", "-m", "pip", "list", "--format=freeze")
    return dict(re.findall(r"^(\S+)==(\S+)$", freeze.lower().replace("_", "-"), re.MULTILINE))


def folder(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent


def gpu_targets(library: Path) -> set[str]:
    names = re.findall(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", library.read_bytes())
    return {name.decode() for name in names}


def test_image_names_its_architecture() -> None:
    assert os.environ["GPU_ARCH"] == os.environ["PYTORCH_ROCM_ARCH"] == ARCH


def test_torch_is_still_the_rocm_build() -> None:
    assert python("import torch", "print(bool(torch.version.hip))") == "True"
    packages = installed()
    frozen = Path(os.environ["PIP_CONSTRAINT"]).read_text().lower().split()
    assert f"torch=={packages['torch']}" in frozen
    assert [name for name in packages if re.fullmatch(r"nvidia-.*-cu\d+", name)] == []


def test_device_packages_are_for_this_architecture_only() -> None:
    packages = installed()
    found = {name for name in packages if re.search(r"-device-gfx", name)}
    families = ["rocm-sdk", "amd-torch", "amd-torchvision"] if "rocm-sdk-core" in packages else []
    assert found == {f"{family}-device-{ARCH}" for family in families}


def test_sglang_imports() -> None:
    assert python("import sglang", "print(sglang.__version__)") == installed()["sglang"]


def test_sglang_kernels_are_for_this_architecture() -> None:
    (library,) = folder("sgl_kernel").glob("common_ops*.so")
    assert gpu_targets(library) == {ARCH}


def test_aiter_kernels_are_prebuilt() -> None:
    modules = (folder("aiter") / "jit").glob("module_*.so")
    assert any(ARCH in gpu_targets(module) for module in modules)


def test_hipcc_compiles_at_run_time(tmp_path: Path) -> None:
    source, result = tmp_path / "kernel.hip", tmp_path / "kernel.o"
    source.write_text("#include <hip/hip_runtime.h>\n__global__ void set(int* x) { *x = 1; }\n")
    output("/opt/rocm/bin/hipcc", f"--offload-arch={ARCH}", "-c", str(source), "-o", str(result))
    assert gpu_targets(result) == {ARCH}


@pytest.mark.parametrize(("switch", "package"), [("ENABLE_MORI", "mori"), ("ENABLE_NIXL", "nixl")])
def test_switch_decides_what_is_installed(switch: str, package: str) -> None:
    assert (importlib.util.find_spec(package) is not None) == (os.environ[switch] == "1")


@needs_mori
def test_mori_finds_its_libraries() -> None:
    assert "not found" not in output("ldd", str(folder("mori") / "libmori_pybinds.so"))


@needs_mori
def test_mori_can_compile_its_kernels_without_a_checkout() -> None:
    assert list((folder("mori") / "_jit-sources" / "src").rglob("*.hip"))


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


@pytest.mark.gpu
@needs_mori
def test_mori_offers_what_sglang_imports() -> None:
    program = "import torch, mori.io, mori.ops", "print(callable(mori.ops.EpDispatchCombineOp))"
    assert python(*program) == "True"
