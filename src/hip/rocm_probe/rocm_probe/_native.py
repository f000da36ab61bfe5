"""ctypes declarations for probe.hip."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_int32, c_size_t, c_uint64
from pathlib import Path

LIBRARY_PATH = Path(__file__).with_name("libprobe.so")


class ProbeError(Exception):
    """The HIP runtime is missing or reported a failure, or a GPU gave a wrong result."""


class ProbeDevice(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 256),
        ("architecture", c_char * 256),
        ("memory_bytes", c_uint64),
        ("compute_units", c_int32),
    )


class ProbeSeconds(ctypes.Structure):
    _fields_ = (("host_to_device", c_double), ("device_to_host", c_double), ("on_device", c_double))


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise ProbeError(
            f"cannot load the kernels: {error}. Install the HIP runtime they were built against."
        ) from error
    loaded.probe_architectures.restype = c_char_p
    loaded.probe_error_name.restype = c_char_p
    loaded.probe_error_name.argtypes = (c_int,)
    loaded.probe_device_count.argtypes = (POINTER(c_int),)
    loaded.probe_describe.argtypes = (c_int, POINTER(ProbeDevice))
    loaded.probe_count_wrong_words.argtypes = (c_int, c_size_t, POINTER(c_size_t))
    loaded.probe_time_copies.argtypes = (c_int, c_size_t, c_int, POINTER(ProbeSeconds))
    return loaded


def require_success(status: int, action: str) -> None:
    if status != 0:
        raise ProbeError(f"cannot {action}: {library().probe_error_name(status).decode()}")
