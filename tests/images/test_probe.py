"""Runs inside the probe images."""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import rocm_probe

ARCH = os.environ["PINWHEEL_ARCH"]
EM_AMDGPU = 224
# The low byte of e_flags, from LLVM's AMDGPU ELF specification.
ELF_MACH = {"gfx90a": 0x3F, "gfx942": 0x4C}


def run(*command: str, **env: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env={**os.environ, **env}
    )


def code_objects(library: Path) -> dict[str, bytes]:
    """The entries of the library's Clang offload bundle, by target."""
    data = library.read_bytes()
    magic = b"__CLANG_OFFLOAD_BUNDLE__"
    start = data.index(magic)
    (count,) = struct.unpack_from("<Q", data, start + len(magic))
    position = start + len(magic) + 8
    entries = {}
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", data, position)
        position += 24 + name_size
        entries[data[position - name_size : position].decode()] = data[start + offset :][:size]
    return entries


def test_image_names_its_architecture() -> None:
    assert os.environ["GPU_ARCH"] == ARCH


def test_library_holds_kernels_for_the_architecture() -> None:
    code = code_objects(rocm_probe.LIBRARY_PATH)[f"hipv4-amdgcn-amd-amdhsa--{ARCH}"]
    assert code.startswith(b"\x7fELF")
    assert struct.unpack_from("<H", code, 18) == (EM_AMDGPU,)
    assert code[48] == ELF_MACH[ARCH]
    assert b"scramble_words" in code
    assert b"copy_vectors" in code


@pytest.mark.parametrize(
    "command", [["rocm-probe"], [sys.executable, "-m", "rocm_probe"]], ids=["script", "module"]
)
def test_command_loads_the_library(command: list[str]) -> None:
    result = run(*command, "--architectures")
    assert result.returncode == 0, result.stderr
    assert ARCH in result.stdout.split()


def test_command_explains_a_missing_gpu() -> None:
    result = run("rocm-probe", HIP_VISIBLE_DEVICES="-1")
    assert (result.returncode, result.stdout) == (3, "")
    assert result.stderr.startswith("rocm-probe: no AMD GPU found. ")


def test_hip_errors_become_exceptions() -> None:
    absent = rocm_probe.Device(9999, "absent", ARCH, memory_bytes=2**30, compute_units=1)
    with pytest.raises(rocm_probe.ProbeError, match="cannot run the kernel: hipError"):
        rocm_probe.check_kernel(absent)
    with pytest.raises(rocm_probe.ProbeError, match="cannot copy 1 MiB: hipError"):
        rocm_probe.measure_bandwidth(absent, mebibytes=1)


def test_gpu_without_kernels_is_refused() -> None:
    old = rocm_probe.Device(0, "old", "gfx803", memory_bytes=2**30, compute_units=1)
    with pytest.raises(rocm_probe.ProbeError, match="not gfx803"):
        rocm_probe.check_kernel(old)


def test_two_ranks_reduce_over_ucx() -> None:
    program = (
        "from mpi4py import MPI\n"
        "total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)\n"
        "if MPI.COMM_WORLD.rank == 0: print(f'total={total}', MPI.Get_library_version())"
    )
    result = run("mpiexec", "-n", "2", sys.executable, "-c", program)
    assert result.returncode == 0, result.stderr
    assert "total=3 " in result.stdout
    assert re.search(r"Device:\s+ch4:ucx", result.stdout)


def test_ucx_supports_rocm() -> None:
    result = run("ucx_info", "-b")
    assert result.returncode == 0, result.stderr
    assert re.search(r"uct_MODULES\s.*:rocm", result.stdout)


def test_image_has_no_compiler() -> None:
    compilers = ["cc", "c++", "gcc", "g++", "clang", "clang-17", "hipcc", "ld"]
    assert [name for name in compilers if shutil.which(name)] == []


@pytest.fixture
def gpus() -> list[rocm_probe.Device]:
    found = rocm_probe.devices()
    assert found, "the container was given a GPU, but HIP sees none"
    return found


@pytest.mark.gpu
def test_kernel_result_is_right(gpus: list[rocm_probe.Device]) -> None:
    result = run("rocm-probe", "--mebibytes", "16")
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"kernel result\s+correct", result.stdout)) == len(gpus)


@pytest.mark.gpu
def test_gpu_memory_is_faster_than_the_host_link(gpus: list[rocm_probe.Device]) -> None:
    for gpu in gpus:
        bandwidth = rocm_probe.measure_bandwidth(gpu)
        assert 0 < bandwidth.host_to_device < bandwidth.on_device
        assert 0 < bandwidth.device_to_host < bandwidth.on_device


@pytest.mark.parametrize("module", ["rocm_probe", "mpi4py", "json"])
def test_the_bytecode_cache_is_valid(module: str) -> None:
    said = run(sys.executable, "-B", "-v", "-c", f"import {module}").stderr
    assert re.search(rf"\.pyc matches \S+/{module}/__init__\.py", said)
