"""A smoke test for AMD GPUs: list devices, check a kernel's result, measure bandwidth."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass

from rocm_probe._native import (
    LIBRARY_PATH,
    ProbeDevice,
    ProbeError,
    ProbeSeconds,
    library,
    require_success,
)

__all__ = [
    "LIBRARY_PATH",
    "Bandwidth",
    "Device",
    "ProbeError",
    "architectures",
    "check_kernel",
    "devices",
    "measure_bandwidth",
]

DRIVER_NODE = "/dev/kfd"
# Two buffers of this size overflow an MI300's 256 MiB cache, so that memory is what is measured.
DEFAULT_MEBIBYTES = 512
# More words than the kernel has threads, and odd, so that its loop and its bound are both used.
_CHECKED_WORDS = 4_000_001
_TIMED_COPIES = 10


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    architecture: str
    memory_bytes: int
    compute_units: int


@dataclass(frozen=True)
class Bandwidth:
    """Bytes per second. `on_device` counts each byte twice: it is read and written."""

    host_to_device: float
    device_to_host: float
    on_device: float


def architectures() -> list[str]:
    """The architectures that the kernels were compiled for."""
    names: bytes = library().probe_architectures()
    return names.decode().split(",")


def devices() -> list[Device]:
    """The GPUs that this process can use."""
    # Without the driver, HIP releases differ in the error they give.
    if not os.access(DRIVER_NODE, os.R_OK | os.W_OK):
        return []
    count = ctypes.c_int()
    require_success(library().probe_device_count(count), "count the GPUs")
    return [_describe(index) for index in range(count.value)]


def check_kernel(device: Device) -> None:
    """Run a kernel, and raise ProbeError unless every word of its result is right."""
    _require_code_for(device)
    wrong = ctypes.c_size_t()
    status = library().probe_count_wrong_words(device.index, _CHECKED_WORDS, wrong)
    require_success(status, "run the kernel")
    if wrong.value:
        raise ProbeError(f"the kernel got {wrong.value:,} of {_CHECKED_WORDS:,} words wrong")


def measure_bandwidth(device: Device, mebibytes: int = DEFAULT_MEBIBYTES) -> Bandwidth:
    """Time copies of a buffer to, from and within the device."""
    size = mebibytes * 2**20
    if not 0 < 2 * size <= device.memory_bytes:
        raise ProbeError(
            f"cannot copy {mebibytes} MiB: choose from 1 to {device.memory_bytes // 2**21}, "
            "half of the GPU's memory"
        )
    _require_code_for(device)
    seconds = ProbeSeconds()
    status = library().probe_time_copies(device.index, size, _TIMED_COPIES, seconds)
    require_success(status, f"copy {mebibytes} MiB")
    return Bandwidth(
        host_to_device=size / seconds.host_to_device,
        device_to_host=size / seconds.device_to_host,
        on_device=2 * size / seconds.on_device,
    )


def _describe(index: int) -> Device:
    found = ProbeDevice()
    require_success(library().probe_describe(index, found), f"describe GPU {index}")
    return Device(
        index=index,
        name=found.name.decode(errors="replace"),
        # HIP appends the features: gfx942:sramecc+:xnack-
        architecture=found.architecture.decode().partition(":")[0],
        memory_bytes=found.memory_bytes,
        compute_units=found.compute_units,
    )


def _require_code_for(device: Device) -> None:
    # HIP may abort the process when asked to launch a kernel that it has no code for.
    if device.architecture not in architectures():
        raise ProbeError(
            f"the kernels were built for {', '.join(architectures())}, not {device.architecture}. "
            "Rebuild with it in GPU_ARCHS."
        )
