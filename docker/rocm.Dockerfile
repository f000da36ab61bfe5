# Every ROCm image and kernel wheel. docker/flavors/ holds the build args, docs/flavors.md the map.
#
# - An ARG splits its stage, and all that follow from it, into one build per value: declare it late.
# - Only package installation uses the network. Every compile runs with --network=none.
# - A component is `<x>-build` plus a scratch stage `<x>` with just its files. The same files stop a
#   rebuild, hence SOURCE_DATE_EPOCH (1980, the earliest a wheel can hold) and no commit in versions.
# - `<name>-src` is replaced by the tree pinned in 3rdparty/<name>/pin.toml. It has no .git.

ARG BASE_IMAGE=localhost/bootstrap/debian:trixie

FROM scratch AS mpi4py-src


# ---- Debian's ROCm: the probe image and wheel ----

FROM ${BASE_IMAGE} AS debian-runtime
# Debian builds MPICH on UCX, and UCX with ROCm support.
RUN <<EOF
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update --error-on=any
apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    libamdhip64-5 mpich python3 ucx-utils
apt-get clean
rm -rf /var/lib/apt/lists/*
EOF

FROM debian-runtime AS debian-toolchain
RUN <<EOF
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update --error-on=any
apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    cython3 hipcc libmpich-dev python3-dev python3-pip python3-setuptools
apt-get clean
rm -rf /var/lib/apt/lists/*
EOF

FROM debian-toolchain AS rocm-probe-build
COPY src/hip/rocm_probe /src
ARG GPU_ARCHS
RUN --network=none <<EOF
set -eu
export SOURCE_DATE_EPOCH=315532800
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --wheel-dir /wheel /src
EOF

FROM scratch AS rocm-probe
COPY --from=rocm-probe-build /wheel/ /

# The image gets the very wheel that is released.
FROM debian-toolchain AS rocm-probe-files-build
RUN --network=none --mount=from=rocm-probe,target=/wheel \
    python3 -m pip install --no-index --no-deps --no-compile --root /out /wheel/*.whl

FROM scratch AS rocm-probe-files
COPY --from=rocm-probe-files-build /out/ /

FROM debian-toolchain AS mpi4py-build
RUN --network=none --mount=from=mpi4py-src,target=/src,rw <<EOF
set -eu
export SOURCE_DATE_EPOCH=315532800
# The bindings are one huge generated C file, which is slow to optimise further.
export CFLAGS="-O1 -g0"
python3 -m pip install --verbose --no-index --no-deps --no-build-isolation --no-compile \
    --root /out /src
EOF

FROM scratch AS mpi4py
COPY --from=mpi4py-build /out/ /

FROM debian-runtime AS probe
COPY --link --from=mpi4py / /
COPY --link --from=rocm-probe-files / /
ARG GPU_ARCH
ENV GPU_ARCH=${GPU_ARCH}
CMD ["rocm-probe"]
