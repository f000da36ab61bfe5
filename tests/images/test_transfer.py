"""Runs inside the images that hold MoRI's and NIXL's wheels. Only the last test needs a GPU."""

import os
import struct
from pathlib import Path

import pytest
import rocm_probe
from programs import compile_mori_kernel, gpu_targets, import_mori, output, python

ARCH = os.environ["PINWHEEL_ARCH"]
KERNELS = Path("/opt/mori/jit")
EM_AMDGPU = 224
# The low byte of e_flags, from LLVM's AMDGPU ELF specification.
ELF_MACH = {"gfx942": 0x4C, "gfx950": 0x4F}
SMALL_KERNELS = {
    "shmem_kernels": "src/ops/kernels",
    "cast_kernel": "src/ops/kernels",
    "ep_local_expert_count": "src/ops/kernels",
    "ep_internode": "src/ops/kernels",
    "scatter_gather": "src/io/kernels",
    "fabric_copy": "src/io/kernels",
    "ccl_kernels": "src/collective/kernels",
}


def processor_of(code_object: Path) -> tuple[int, int]:
    """The machine and the GPU in the header of the one ELF file of a bundle."""
    data = code_object.read_bytes()
    header = data[data.index(b"\x7fELF") :]
    return struct.unpack_from("<H", header, 18)[0], header[48]


def test_image_names_its_architecture() -> None:
    assert os.environ["GPU_ARCH"] == os.environ["MORI_GPU_ARCHS"] == ARCH


def test_mori_imports() -> None:
    assert import_mori() == "IOEngine EpDispatchCombineOp"


def test_mori_store_returns_a_mebibyte() -> None:
    answer = python(
        "import ctypes, os",
        "from mori.cpp import UMBPClient, UMBPConfig",
        "config = UMBPConfig()",
        "config.dram.capacity_bytes, config.ssd.enabled = 16 << 20, False",
        "store, data = UMBPClient(config), os.urandom(1 << 20)",
        "sent = ctypes.create_string_buffer(data, len(data))",
        "received = ctypes.create_string_buffer(len(data))",
        "assert store.put_from_ptr('page', ctypes.addressof(sent), len(data))",
        "assert store.get_into_ptr('page', ctypes.addressof(received), len(data))",
        "print(received.raw == data, store.exists('another page'))",
    )
    assert answer == "True False"


def test_mori_finds_the_prebuilt_kernels_and_compiles_none() -> None:
    before = {*KERNELS.rglob("*.hsaco"), *KERNELS.rglob("*.bc")}
    found = python(
        "import os",
        "os.environ['MORI_DEVICE_NIC'] = 'mlx5'",
        "from mori.jit.core import compile_genco, ensure_bitcode",
        f"print(ensure_bitcode(), *(compile_genco(*kernel) for kernel in {[*SMALL_KERNELS.items()]}))",
    )
    assert len(found.split()) == 8
    assert set(map(Path, found.split())) <= before


def test_each_code_object_is_for_this_gpu() -> None:
    objects = list(KERNELS.rglob("*.hsaco"))
    assert {file.stem for file in objects} >= SMALL_KERNELS.keys()
    for file in objects:
        assert (gpu_targets(file), processor_of(file)) == ({ARCH}, (EM_AMDGPU, ELF_MACH[ARCH])), (
            file
        )
    (bitcode,) = KERNELS.rglob("*.bc")
    assembly = output("/opt/rocm/lib/llvm/bin/llvm-dis", str(bitcode), "-o", "-")
    assert f'"target-cpu"="{ARCH}"' in assembly


def test_a_kernel_compiles_at_run_time(tmp_path: Path) -> None:
    kernel = compile_mori_kernel(ARCH, tmp_path)
    assert kernel.is_relative_to(tmp_path)
    assert processor_of(kernel) == (EM_AMDGPU, ELF_MACH[ARCH])


def test_nixl_moves_a_mebibyte_over_ucx_beside_torch_and_mori() -> None:
    answer = python(
        "import torch, mori.io",
        "from nixl._api import nixl_agent, nixl_agent_config",
        "sender, receiver = (nixl_agent(name, nixl_agent_config(backends=['UCX'])) for name in 'ab')",
        "sent = torch.randint(1, 256, (1 << 20,), dtype=torch.uint8)",
        "received = torch.zeros_like(sent)",
        "sender.register_memory(sent), receiver.register_memory(received)",
        "peer = sender.add_remote_agent(receiver.get_agent_metadata())",
        "places = sender.get_xfer_descs(sent), receiver.get_xfer_descs(received)",
        "transfer = sender.initialize_xfer('WRITE', *places, peer)",
        "state = sender.transfer(transfer)",
        "while state == 'PROC': state = sender.check_xfer_state(transfer)",
        "print(state, torch.equal(sent, received))",
    )
    assert answer == "DONE True"


def test_the_probe_has_code_for_both_architectures() -> None:
    assert output("rocm-probe", "--architectures").split() == [*ELF_MACH]
    assert gpu_targets(rocm_probe.LIBRARY_PATH) == ELF_MACH.keys()


@pytest.mark.gpu
def test_the_probe_passes() -> None:
    assert "correct" in output("rocm-probe", "--mebibytes", "16")
