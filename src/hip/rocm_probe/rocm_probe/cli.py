"""The `rocm-probe` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import rocm_probe
from rocm_probe import DRIVER_NODE, Device, ProbeError

EXIT_FAILED = 1
EXIT_NO_GPU = 3


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.architectures:
            print(*rocm_probe.architectures())
            return 0
        devices = rocm_probe.devices()
    except ProbeError as error:
        print(f"rocm-probe: {error}", file=sys.stderr)
        return EXIT_FAILED
    if not devices:
        print(f"rocm-probe: no AMD GPU found. {_why_no_gpu()}", file=sys.stderr)
        return EXIT_NO_GPU

    status = 0
    for device in devices:
        print(
            f"GPU {device.index}: {device.name} ({device.architecture}), "
            f"{device.compute_units} compute units, {device.memory_bytes / 2**30:.0f} GiB",
            flush=True,
        )
        if options.list:
            continue
        try:
            _exercise(device, options.mebibytes)
        except ProbeError as error:
            print(f"rocm-probe: GPU {device.index}: {error}", file=sys.stderr)
            status = EXIT_FAILED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rocm-probe",
        description=rocm_probe.__doc__,
        epilog="Exit status: 0 every GPU passed, 1 a check failed, 2 bad usage, 3 no GPU.",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="list the GPUs and run nothing on them")
    mode.add_argument(
        "--architectures",
        action="store_true",
        help="print what the kernels were compiled for; needs no GPU",
    )
    parser.add_argument(
        "--mebibytes",
        type=_positive,
        default=rocm_probe.DEFAULT_MEBIBYTES,
        metavar="N",
        help="size of the buffer whose copies are timed (default: %(default)s)",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _exercise(device: Device, mebibytes: int) -> None:
    rocm_probe.check_kernel(device)
    print("  kernel result   correct", flush=True)
    bandwidth = rocm_probe.measure_bandwidth(device, mebibytes)
    print(f"  host to device  {bandwidth.host_to_device / 1e9:.1f} GB/s")
    print(f"  device to host  {bandwidth.device_to_host / 1e9:.1f} GB/s")
    print(f"  on device       {bandwidth.on_device / 1e9:.1f} GB/s")


def _why_no_gpu() -> str:
    if not os.path.exists(DRIVER_NODE):
        return (
            f"{DRIVER_NODE} is missing: load the amdgpu driver, and start a container with "
            f"--device {DRIVER_NODE} --device /dev/dri."
        )
    if not os.access(DRIVER_NODE, os.R_OK | os.W_OK):
        return f"This user may not open {DRIVER_NODE}: join the group that owns it."
    return "Check access to /dev/dri, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES."
