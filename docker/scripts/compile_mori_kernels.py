"""Fills MoRI's kernel cache through its own compiler driver: `compile_mori_kernels.py NAME...`.

A name is that of a .hip file, or `bitcode`. MoRI's own MORI_PRECOMPILE would hide a failure.
"""

import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mori.jit import config, core

BITCODE_FOLDER = "/tmp/mori-bitcode"

this_thread = threading.local()
make_random_folder = tempfile.mkdtemp


def make_folder(*args: Any, **named: Any) -> Any:
    """The bitcode's source lies in a temporary folder, and hipcc hashes its path into a symbol."""
    if not getattr(this_thread, "builds_bitcode", False):
        return make_random_folder(*args, **named)
    os.mkdir(BITCODE_FOLDER)
    return BITCODE_FOLDER


def compile_kernel(name: str) -> None:
    this_thread.builds_bitcode = name == "bitcode"
    if name == "bitcode":
        core.ensure_bitcode()
        return
    root = config.get_mori_source_root()
    sources = sorted(root.glob(f"src/*/kernels/{name}.hip"))
    if not sources:  # A bisection passes through releases from before a kernel was written.
        print(f"This release of MoRI has no kernel {name}.")
    for source in sources:
        core.compile_genco(name, str(source.parent.relative_to(root)))


if __name__ == "__main__":
    tempfile.mkdtemp = make_folder
    with ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
        list(pool.map(compile_kernel, sys.argv[1:]))
