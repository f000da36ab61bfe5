"""A local git repository for each pin."""

import hashlib
import shutil
from pathlib import Path
from types import SimpleNamespace

from rehearsal import kernels, sglang, transports
from support.files import commit, git, write


def make_repositories(root, served, url):
    """By the pin's name, and AITER's commits. What a build downloads goes into the folder `served` at `url`."""
    write(root / "abseil-cpp", transports.ABSEIL)
    abseil = Path(shutil.make_archive(str(served / "abseil"), "tar", root, "abseil-cpp"))
    nixl = transports.nixl(f"{url}/{abseil.name}", hashlib.sha256(abseil.read_bytes()).hexdigest())
    projects = {
        "aiter": (kernels.AITER, {"3rdparty/composable_kernel": kernels.COMPOSABLE_KERNEL}),
        "fht": (kernels.FHT, {}),
        "mooncake": (transports.MOONCAKE, {"extern/yalantinglibs": transports.YALANTINGLIBS}),
        "mori": (transports.MORI, {"3rdparty/spdlog": transports.SPDLOG}),
        "nixl": (nixl, {}),
        "sglang": (sglang.SGLANG, {}),
        "taskflow": (transports.TASKFLOW, {}),
        "tilelang": (kernels.TILELANG, {"3rdparty/tvm": kernels.TVM}),
        "tvm-ffi": (kernels.TVM_FFI, {}),
        "ucx": (transports.UCX, {}),
    }
    for name, (files, submodules) in projects.items():
        repo = write(root / name, files)
        for script in repo.glob("*.sh"):
            script.chmod(0o755)
        commit(repo)
        for path, inner_files in submodules.items():
            inner = root / Path(path).name
            commit(inner, inner_files)
            git(repo, "submodule", "add", f"../{inner.name}", path)
        commit(repo)
    return {name: root / name for name in projects}, _aiter_history(root / "aiter")


def _aiter_history(repo):
    """Each commit adds a module, so an image's files tell which of them it has."""
    pinned = git(repo, "rev-parse", "HEAD")
    reverted = [commit(repo, {f"aiter/reverted_{number}.py": ""}) for number in range(4)]
    gfx1250 = commit(repo, {"aiter/bring_up.py": ""})
    picked = commit(repo, {"aiter/picked.py": ""})
    return SimpleNamespace(pinned=pinned, reverted=reverted[::-1], gfx1250=gfx1250, picked=picked)
