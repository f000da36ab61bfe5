"""Compile probe.hip for the architectures in GPU_ARCHS, such as "gfx90a;gfx942"."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildHip(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        architectures = os.environ.get("GPU_ARCHS", "").replace(";", " ").split()
        if not architectures:
            # hipcc would otherwise compile for whichever GPU the build machine has.
            raise SystemExit('Set GPU_ARCHS to the architectures to build, e.g. "gfx90a;gfx942".')
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        command = ["hipcc", "-std=c++17", "-O2", "-Wall", "-Wextra", "-fPIC", "-shared", "-s"]
        command += [f"--offload-arch={name}" for name in architectures]
        command += [f"-DPROBE_ARCHITECTURES={','.join(architectures)}"]
        self.spawn([*command, *map(str, ext.sources), "-o", str(library)])


class AnyPythonWheel(bdist_wheel):
    """The library is loaded with ctypes, so the wheel is tied to a platform but to no Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("rocm_probe.libprobe", ["probe.hip"])],
    cmdclass={"build_ext": BuildHip, "bdist_wheel": AnyPythonWheel},
)
