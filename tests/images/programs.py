"""What the image tests share. Native code runs in child processes, so a crash fails one test."""

import re
import subprocess
import sys
from pathlib import Path


def output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, f"status {result.returncode}\n{result.stdout}{result.stderr}"
    return result.stdout


def python(*lines: str) -> str:
    """The last line that a program prints, since these libraries log to standard output."""
    return output(sys.executable, "-I", "-c", "\n".join(lines)).splitlines()[-1]


def gpu_targets(file: Path) -> set[str]:
    """The GPUs that the offload bundles in a file have code for."""
    names = re.findall(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", file.read_bytes())
    return {name.decode() for name in names}


def compile_mori_kernel(arch: str, cache: Path) -> Path:
    """Through MoRI's own compiler driver, as on first use, and into an empty cache."""
    path = python(
        "import os",
        f"os.environ.update(MORI_GPU_ARCHS={arch!r}, MORI_JIT_CACHE_DIR={str(cache)!r})",
        "from mori.jit.core import compile_genco",
        "print(compile_genco('cast_kernel'))",
    )
    return Path(path)


def import_mori() -> str:
    """What SGLang imports of it. A bare `import mori` loads no library, so it cannot fail."""
    return python(
        "import torch, mori.cpp, mori.io, mori.ops",
        "print(mori.io.IOEngine.__name__, mori.ops.EpDispatchCombineOp.__name__)",
    )
