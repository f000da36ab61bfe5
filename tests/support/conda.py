"""Programs that Debian lacks, or has only in an older version."""

import shutil
import subprocess

import pytest

from pinwheel import disk


def conda_program(name, version, program=None):
    folder = disk.default_cache() / f"tools/conda-{name}-{version}"
    if not (folder / "bin" / (program or name)).exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"needs micromamba, to install {name}")
        argv = ["micromamba", "create", "-qyp", folder, "-c", "conda-forge", f"{name}={version}"]
        subprocess.run(argv, check=True)
    return folder / "bin" / (program or name)


_ENVIRONMENTS = {
    "installers": ("python=3.12", "pip>=25.3", "uv", "micromamba", "conda"),
    "old-pip": ("python=3.10", "pip=22.0"),
    "rust": ("rust",),
    "go": ("go-nocgo",),
    "curl": ("curl>=8.17",),
}


def conda_image(engine, name):
    """The name of an image that holds one of those environments, for a step to mount."""
    folder = disk.default_cache() / f"tools/conda-{name}"
    if not (folder / "Dockerfile").exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"needs micromamba, to install {name}")
        argv = ["micromamba", "create", "-qyp", folder, "-c", "conda-forge", *_ENVIRONMENTS[name]]
        subprocess.run(argv, check=True)
        unused = ("conda-meta", "include", "share", "lib/rustlib", "*-conda-linux-gnu", "libexec")
        (folder / ".dockerignore").write_text("\n".join(unused))
        (folder / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")
    image = f"localhost/pinwheel-test/{name}"
    argv = [*engine.buildx, "build", f"--builder={engine.builder}", "--quiet", "--provenance=false"]
    argv += [f"--output=type=image,name={image},compression=uncompressed", folder]
    subprocess.run(argv, env=engine.env, check=True, stdout=subprocess.DEVNULL)
    return image
