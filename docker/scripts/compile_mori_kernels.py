"""Fills MoRI's kernel cache through its own compiler driver: `compile_mori_kernels.py NAME...`.

A name is that of a .hip file, or `bitcode`. MoRI's own MORI_PRECOMPILE would hide a failure.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from mori.jit import config, core


def compile_kernel(name: str) -> None:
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
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_kernel, sys.argv[1:]))
