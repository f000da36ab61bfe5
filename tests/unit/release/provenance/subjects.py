"""An image with one of each kind of input."""

from dataclasses import replace

from pinwheel.graph.nodes import Pin
from pinwheel.release.provenance.attached_files import Subject
from support.planning import plan_of

COMMIT, SHA = "7c" * 20, "ab" * 32

MORI = Pin(
    *("mori", "3rdparty/mori/pin.toml", "git", "https://github.com/ROCm/mori.git", "main"),
    *(COMMIT, "mori-src"),
    patches=(("patches/fix build.patch", b"diff"),),
    args={"commit": "MORI_COMMIT", "repo": "MORI_REPO"},
)
MPI4PY = Pin("mpi4py", "mpi4py/pin.toml", "python", "mpi4py", "4.1.2", SHA, "mpi4py-src")
ZLIB = Pin("zlib", "zlib/pin.toml", "archive", "https://example.com/z.tgz", "", SHA, "zlib-src")

DOCKERFILE = """
    FROM example.com/tools/gcc:14 AS build
    ARG MORI_REPO INDEX API_TOKEN HTTPS_PROXY ARCH=gfx942
    ARG FLAGS="-O2 $ARCH"
    RUN --mount=from=mori-src,target=/a --mount=from=mpi4py-src,target=/b \\
        --mount=from=zlib-src,target=/c make
    FROM golang:1.25 AS go
    FROM debian:trixie AS app
    COPY --from=build /out /
    COPY --from=go /usr/local/go /go
"""


def subject(args=None, mori=MORI, **fields):
    plan = plan_of(DOCKERFILE, args, pins=(mori, MPI4PY, ZLIB), targets=("app",))
    bases = ("example.com/tools/gcc:14", "golang:1.25", "debian:trixie")
    found = Subject(
        kind="image",
        name="example.com/team/app",
        digest=f"sha256:{'0' * 64}",
        dockerfile="Dockerfile",
        nodes=plan.closure(["app"]),
        plan_key="f" * 64,
        trees={"mori": "e" * 64},
        bases={name: f"sha256:{str(number) * 64}" for number, name in enumerate(bases, 1)},
        contents={"deb/libc6": "2.41-12", "pypi/typing_extensions": "4.3.0 4.16.0"},
        tools={"build": {"deb/libc6": "2.41-12", "deb/g++": "4:14.2.0-1"}},
    )
    return replace(found, **fields)
