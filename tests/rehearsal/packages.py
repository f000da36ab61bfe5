"""Stand-ins for torch, Triton and the pip SDK: tiny wheels, at the versions that the flavors name."""

import re
import textwrap
import zipfile

_CPP_EXTENSION = """
    import os, shutil, subprocess, sysconfig
    from setuptools import Extension
    from setuptools.command.build_ext import build_ext

    def CUDAExtension(name, sources):
        hipified = [os.path.splitext(source)[0] + ".hip" for source in sources]
        for source in set(sources) - set(hipified):
            shutil.copy(source, os.path.splitext(source)[0] + ".hip")
        return Extension(name, hipified)

    class BuildExtension(build_ext):
        def build_extension(self, extension):
            out = self.get_ext_fullpath(extension.name)
            os.makedirs(os.path.dirname(out), exist_ok=True)
            archs = [f"--offload-arch={arch}" for arch in os.environ["PYTORCH_ROCM_ARCH"].split(";")]
            flags = ["-shared", "-fPIC", "-I" + sysconfig.get_path("include"), *archs]
            subprocess.check_call(["/opt/rocm/bin/hipcc", *flags, *extension.sources, "-o", out])
"""

_ROCM_SDK = """
    import os, subprocess, sysconfig

    def main():
        home = sysconfig.get_path("platlib") + "/_rocm_sdk_devel"
        if not os.path.exists(home):
            subprocess.check_call(["lay-out-rocm", home, "with-sysdeps"])
"""


def wheel(folder, requirement, files=None, requires=(), scripts=""):
    """Adds a wheel to a folder that, served, is a package index."""
    name, version = requirement.split("==")
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    content = {
        **{path: textwrap.dedent(text) for path, text in (files or {}).items()},
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    content[record] = "".join(f"{path},,\n" for path in (*content, record))
    (folder / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / name / f"{stem}-py3-none-any.whl", "w") as archive:
        for path, text in content.items():
            archive.writestr(zipfile.ZipInfo(path), text)


def torch_stack(folder, requirements, triton=None):
    """As the real one does, torch asks for one exact Triton."""
    triton = triton or next(r for r in requirements if r.startswith("triton=="))
    triton_stack(folder, [triton])
    for requirement in requirements:
        name, version = requirement.split("==")
        if name == "torch":
            files = {
                "torch/__init__.py": f"from torch import version\n__version__ = {version!r}\n",
                "torch/version.py": "hip = '5.7'\n",
                "torch/utils/cpp_extension.py": _CPP_EXTENSION,
            }
            wheel(folder, requirement, files, [f'{triton}; platform_system == "Linux"'])
        elif name != "triton":
            wheel(folder, requirement, requires=["torch"])


def triton_stack(folder, requirements):
    for requirement in requirements:
        name, version = requirement.split("==")
        package = re.sub("-rocm$", "", name).replace("-", "_")
        wheel(folder, requirement, {f"{package}/__init__.py": f"__version__ = {version!r}\n"})


def pip_sdk(folder, version, torch_requirements, archs):
    core = {"rocm_sdk.py": _ROCM_SDK, "_rocm_sdk_core/lib/libamd_smi.so.26": "core\n"}
    wheel(folder, f"rocm-sdk-core=={version}", core, scripts="rocm-sdk = rocm_sdk:main")
    versions = dict(requirement.split("==") for requirement in torch_requirements)
    for name in ("devel", "libraries", *(f"device-{arch}" for arch in archs)):
        wheel(folder, f"rocm-sdk-{name}=={version}")
    for arch in archs:
        for name in ("torch", "torchvision"):
            wheel(folder, f"amd-{name}-device-{arch}=={versions[name]}")
    torch_stack(folder, torch_requirements)


def in_every_base(folder):
    """Small copies of what SGLang's dependencies would bring from the Python index."""
    wheel(folder, "xgrammar==99", requires=["apache-tvm-ffi"])
    wheel(folder, "apache-tvm-ffi==99", {"tvm_ffi/published.py": ""})
