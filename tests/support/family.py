"""Three Dockerfiles for two platforms, described only by a bake file."""

import io
import json
import os
import subprocess
import sys
import tarfile
from unittest.mock import patch

from pinwheel import disk
from pinwheel.engine import debian
from support.cli import Output
from support.crane import crane
from support.files import GIT_ENV, write

# An x86-64 machine runs both, and their programs differ.
PLATFORMS = ("linux/amd64", "linux/386")
_DEBIAN_NAMES = {"linux/amd64": "amd64", "linux/386": "i386", "linux/arm64": "arm64"}

FILES = {
    "docker-bake.hcl": """
        variable "TAG" { default = "1" }
        variable "GREETING" { default = "hello" }
        group "default" { targets = ["base", "lib", "apps"] }
        target "_common" {
          platforms = ["linux/amd64", "linux/386"]
          args = { GREETING = GREETING, BUSYBOX = "@registry/busybox:1", UNUSED = "$${x}" }
        }
        target "base" {
          inherits = ["_common"]
          context = "base"
          tags = ["@registry/base:${TAG}"]
          labels = { "org.example.team" = "kernels" }
        }
        target "lib" {
          inherits = ["_common"]
          context = "lib"
          contexts = { base = "target:base" }
          tags = ["@registry/lib:${TAG}"]
        }
        target "apps" {
          inherits = ["_common"]
          name = "app-${kind}"
          matrix = { kind = ["fast"] }
          dockerfile = "app/app.Dockerfile"
          contexts = { base = "target:base", lib = "target:lib" }
          args = { KIND = kind }
          secret = ["id=word,src=word"]
          tags = ["@registry/app:${TAG}"]
          annotations = ["index:org.example.tag=${TAG}"]
        }
    """,
    "base/Dockerfile": """
        ARG BUSYBOX
        FROM --platform=$BUILDPLATFORM $BUSYBOX AS notes
        COPY notes /
        RUN --network=none head -n 1 /notes > /first-note
        FROM $BUSYBOX AS base
        ARG GREETING
        COPY --from=notes /first-note /
        RUN --network=none echo $GREETING $(od -An -tu1 -j4 -N1 /bin/busybox) > /greeting
    """,
    "base/notes": "@nonce\n",
    "lib/Dockerfile": """
        FROM base AS build
        ARG TARGETARCH
        RUN --network=none echo $TARGETARCH $(cat /greeting) > /lib.so
        FROM scratch AS lib
        COPY --from=build /lib.so /
    """,
    "app/app.Dockerfile": """
        FROM base AS app
        ARG KIND
        COPY --from=lib /lib.so /
        COPY app/main /
        RUN --network=none --mount=type=secret,id=word echo $KIND $(cat /run/secrets/word) > /kind
    """,
    "app/main": "main\n",
    "word": "secret\n",
}


def family_files(registry, nonce):
    return {
        name: text.replace("@registry", registry).replace("@nonce", nonce)
        for name, text in FILES.items()
    }


def debian_package(name, platform, scratch):
    arch = _DEBIAN_NAMES[platform]
    settings = f'APT::Architecture "{arch}"; APT::Architectures {{ "{arch}"; }};'
    with patch.dict(
        os.environ, APT_CONFIG=str(write(scratch, {"apt.conf": settings}) / "apt.conf")
    ):
        return debian.unpack({"trixie": [name]}, disk.default_cache() / f"tools/{name}-{arch}")


def push_busybox(name, scratch, platforms=PLATFORMS):
    """Debian's own for each platform, put together by crane."""
    parts = []
    for platform in platforms:
        program = debian_package("busybox-static", platform, scratch) / "usr/bin/busybox"
        with tarfile.open(layer := scratch / "layer.tar", "w") as tar:
            tar.add(program.parent, "bin", recursive=False)
            tar.add(program, "bin/busybox")
            for applet in ("sh", "cat", "echo", "grep", "head", "od", "sleep", "test", "uname"):
                link = tarfile.TarInfo(f"bin/{applet}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(link)
        parts.append(f"{name}-{platform.partition('/')[2]}")
        crane("append", "--oci-empty-base", f"--new_layer={layer}", f"--new_tag={parts[-1]}")
        crane("mutate", f"--set-platform={platform}", "--env=PATH=/bin", parts[-1])
    crane("index", "append", f"--tag={name}", *(f"--manifest={part}" for part in parts))


def files_in(image, platform):
    with tarfile.open(fileobj=io.BytesIO(crane("export", f"--platform={platform}", image))) as tar:
        return {
            one.name: (
                one.type,
                one.mode,
                one.linkname,
                one.isreg() and tar.extractfile(one).read(),
            )
            for one in tar
        }


def config_of(image, platform):
    return json.loads(crane("config", f"--platform={platform}", image))


def command_in(root, cache, env):
    """`pinwheel` as a process."""
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "PINWHEEL_CACHE": str(cache)}

    def run(*args, status=0, **more):
        argv = [sys.executable, "-m", "pinwheel", *map(str, args)]
        whole = {**GIT_ENV, **os.environ, **env, **own, **more}
        done = subprocess.run(argv, cwd=root, env=whole, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback (most" not in done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    return run
