# Every ROCm image and kernel wheel. docker/flavors/ holds the build args, docs/flavors.md the map.
#
# - An ARG splits its stage, and all that follow from it, into one build per value: declare it late.
# - Only package installation uses the network. Every compile runs with --network=none.
# - A component is `<x>-build` plus a scratch stage `<x>` with just its files. The same files stop a
#   rebuild, hence SOURCE_DATE_EPOCH (1980, the earliest a wheel can hold) and no commit in versions.
# - `<name>-src` is replaced by the tree pinned in 3rdparty/<name>/pin.toml. It has no .git,
#   so a project that takes its version from git tags gets the pin's in a build arg.
#   A pin of a wheel gives a folder that holds that one file.
# - C, C++ and HIP go through ccache, whose mount BUILD names as one that travels.
# - Each compile declares its memory, and runs the jobs that it is allowed. The sizes are estimates.
# - The secret `ca-certificates` is optional. It lets a download pass a proxy that re-signs TLS.

ARG BASE_IMAGE=localhost/bootstrap/debian:trixie
# Only their compilers are taken. Ubuntu's own are too old for SGLang and Mooncake.
ARG GO_IMAGE=golang:1.25
ARG RUST_IMAGE=rust:1
# These name stages. ROCM_SETUP is the end of a name that starts with `rocm-`.
ARG PROBE_TOOLCHAIN=debian-toolchain
ARG ROCM_SETUP=vendor
ARG SGLANG_REQUIREMENTS=sglang-requirements-build
# These are 0 or 1, and select stages too.
ARG DEVICE_PACKAGES=0
ARG ENABLE_MOONCAKE=1
ARG ENABLE_MORI=0
ARG ENABLE_NIXL=1
ARG ENABLE_RUST=1
ARG REPLACE_TRITON=0
# Each of these is read by two stages.
ARG RADEON_URL=https://repo.radeon.com
ARG Z3_VERSION=4.15.4.0

FROM scratch AS aiter-src
FROM scratch AS fht-src
FROM scratch AS mooncake-src
FROM scratch AS mooncake-wheel-src
FROM scratch AS mori-src
FROM scratch AS mori-wheel-src
FROM scratch AS mpi4py-src
FROM scratch AS nixl-src
FROM scratch AS nixl-wheel-src
FROM scratch AS py-rattler-src
FROM scratch AS sglang-src
FROM scratch AS sglang-wheel-src
FROM scratch AS taskflow-src
FROM scratch AS tilelang-src
FROM scratch AS tvm-ffi-src
FROM scratch AS ucx-src

FROM ${BASE_IMAGE} AS base
COPY --chmod=755 <<'EOF' /usr/local/sbin/apt-install
#!/bin/sh
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get -o Acquire::Retries=5 update --error-on=any
apt-get -o Acquire::Retries=5 -o Dpkg::Options::=--force-unsafe-io \
    install -y --no-install-recommends "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*
EOF


# ---- ROCm 7 from Debian's next suites, with conda-forge's Python and CPU torch ----

FROM base AS debian-rocm7
RUN <<'EOF'
set -eu
mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/trixie/InRelease'.*|\1|p")
# A mirror's index of a suite that moves daily can be past its date. Its signature is still checked.
options="signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no"
for suite in bookworm forky experimental; do
    echo "deb [$options] ${mirror:?the base has no Debian 13 source} $suite main"
done > /etc/apt/sources.list.d/rocm7.list

# ROCm is chosen by its version, since packages leave experimental for forky. The first match wins.
cat > /etc/apt/preferences.d/rocm7 <<'PINS'
Package: src:rocm-* src:rocr-runtime
Pin: version 7.2.*
Pin-Priority: 995

Package: src:rocm-* src:rocr-runtime
Pin: version 7.*
Pin-Priority: 990

Package: *
Pin: release n=bookworm
Pin-Priority: 100
PINS
# MoRI's wheel links to the packages of the last line, which only Debian 12 has.
apt-install ca-certificates ccache g++ hipcc libamdhip64-dev libcares2 libhsa-runtime-dev \
    libibverbs-dev libnuma-dev libpci3 librocm-smi-dev make ninja-build python3 \
    libabsl20220623 libgrpc++1.51 libgrpc29 libprotobuf32 libre2-9
hipconfig --version | grep '^7\.'
# It also names Ubuntu's re2, of which it uses no symbol.
ln -s libre2.so.9 /usr/lib/x86_64-linux-gnu/libre2.so.10

# MoRI's kernels include hsakmt's headers. Their package would bring ROCm 6's library along.
cd /tmp
apt-get -o Acquire::Retries=5 -o Acquire::Languages=none -o Dir::Etc::Preferences=/dev/null update
apt-get -o APT::Sandbox::User=root download libhsakmt-dev/trixie
dpkg-deb --fsys-tarfile libhsakmt-dev_*.deb | tar --extract --directory=/ ./usr/include/hsakmt
rm -rf libhsakmt-dev_*.deb /var/lib/apt/lists/* /var/cache/apt/*.bin

# MoRI and AITER look for these here. ROCM_PATH stays unset: any value breaks Debian's hipcc.
mkdir -p /opt/rocm/bin /opt/rocm/lib
ln -s /usr/bin/hipcc /usr/bin/hipconfig /opt/rocm/bin/
ln -s "$(dirname "$(hipconfig --hipclangpath)")" /opt/rocm/lib/llvm
EOF

# MoRI's wheels are for Python 3.10 and 3.12, and Debian has neither.
FROM debian-rocm7 AS rocm-debian
RUN --mount=type=secret,id=ca-certificates --mount=from=py-rattler-src,target=/in \
    --mount=source=docker/scripts/install_conda.py,target=/script \
    /usr/bin/python3 -m zipfile --extract /in/*.whl /tmp/rattler \
    && PYTHONPATH=/tmp/rattler /usr/bin/python3 -B /script \
        'python 3.12.*' 'pytorch 2.9.1.* cpu_generic*' numpy pip 'setuptools >=70.1' \
    && rm -r /tmp/rattler
ENV PATH=/opt/python/bin:${PATH}
COPY --chmod=755 docker/scripts/install-component /usr/local/sbin/

FROM rocm-debian AS rocm-debian-vision
RUN --mount=type=secret,id=ca-certificates --mount=from=py-rattler-src,target=/in \
    --mount=source=docker/scripts/install_conda.py,target=/script \
    /usr/bin/python3 -m zipfile --extract /in/*.whl /tmp/rattler \
    && PYTHONPATH=/tmp/rattler /usr/bin/python3 -B /script torchvision \
    && rm -r /tmp/rattler


# ---- Debian 13's own ROCm 5.7: the probe image. The probe's wheel builds on either ROCm ----

FROM base AS debian-runtime
# Debian builds MPICH on UCX, and UCX with ROCm support.
RUN apt-install libamdhip64-5 mpich python3 ucx-utils

FROM debian-runtime AS debian-toolchain
RUN apt-install ccache cython3 hipcc libmpich-dev python3-dev python3-pip python3-setuptools

FROM ${PROBE_TOOLCHAIN} AS rocm-probe-build
COPY src/hip/rocm_probe /src
ARG GPU_ARCHS
# pinwheel: memory-per-job=500MB max-jobs=1
RUN --network=none --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
export SOURCE_DATE_EPOCH=315532800
python3 -m pip wheel --verbose --no-index --no-deps --no-build-isolation --wheel-dir /wheel /src
EOF

FROM scratch AS rocm-probe
COPY --from=rocm-probe-build /wheel/ /

# The image gets the very wheel that is released.
FROM ${PROBE_TOOLCHAIN} AS rocm-probe-files-build
RUN --network=none --mount=from=rocm-probe,target=/wheel \
    SOURCE_DATE_EPOCH=315532800 python3 -m pip install --no-index --no-deps --root /out /wheel/*.whl

FROM scratch AS rocm-probe-files
COPY --from=rocm-probe-files-build /out/ /

FROM debian-toolchain AS mpi4py-build
# pinwheel: memory-per-job=1GB max-jobs=1
RUN --network=none --mount=from=mpi4py-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
export SOURCE_DATE_EPOCH=315532800
# The bindings are one huge generated C file, which is slow to optimise further.
export CFLAGS="-O1 -g0"
python3 -m pip install --verbose --no-index --no-deps --no-build-isolation --root /out /src
EOF

FROM scratch AS mpi4py
COPY --from=mpi4py-build /out/ /

FROM debian-runtime AS probe
COPY --link --from=mpi4py / /
COPY --link --from=rocm-probe-files / /
ARG GPU_ARCH
ENV GPU_ARCH=${GPU_ARCH}
CMD ["rocm-probe"]


# ---- MoRI and NIXL from their makers' wheels: the transfer image ----

FROM rocm-debian AS mori-wheel-build
RUN --network=none --mount=from=mori-wheel-src,target=/in <<'EOF'
set -eu
cd /in
set -- *.whl
# With --pinwheel-source, the folder can be that of an unpacked wheel, in which kernels are edited.
if [ ! -e "$1" ]; then
    set -- "/tmp/$(basename *.dist-info .dist-info)-py3-none-any.whl"
    python3 -c 'import pathlib, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w", strict_timestamps=False) as wheel:
    for path in sorted(pathlib.Path().rglob("*")):
        wheel.write(path)' "$1"
fi
install-component "$1"
EOF

FROM scratch AS mori-wheel
COPY --from=mori-wheel-build /out/ /

# The kernels' sources and the code that calls the compiler. A release that leaves these alone
# compiles nothing. They keep their installed paths, which end up in the kernels.
FROM scratch AS mori-kernel-tree
ARG MORI=/opt/python/lib/python3.12/site-packages/mori
COPY --from=mori-wheel ${MORI}/_jit-sources/ ${MORI}/_jit-sources/
COPY --from=mori-wheel ${MORI}/jit/*.py ${MORI}/jit/

FROM rocm-debian AS mori-kernel-toolchain
COPY --from=mori-kernel-tree / /
COPY --chmod=644 docker/scripts/compile_mori_kernels.py /
ARG GPU_ARCH
# Left to itself, MoRI would compile for the GPU and the NIC of the build machine.
ENV MORI_GPU_ARCHS=${GPU_ARCH} \
    MORI_DEVICE_NIC=mlx5 \
    MORI_JIT_CACHE_DIR=/opt/mori/jit

FROM mori-kernel-toolchain AS mori-kernels-build
# pinwheel: memory-per-job=1GB max-jobs=8
RUN --network=none --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh \
    . /use-ccache.sh && . /use-jobs.sh && python3 /compile_mori_kernels.py \
    ep_internode ccl_kernels bitcode shmem_kernels cast_kernel ep_local_expert_count \
    fabric_copy scatter_gather

FROM scratch AS mori-kernels
COPY --from=mori-kernels-build /opt/mori/ /opt/mori/

# These take minutes. An image without them compiles each when it is first used.
FROM mori-kernel-toolchain AS mori-large-kernels-build
# pinwheel: memory-per-job=2GB max-jobs=4
RUN --network=none --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh \
    . /use-ccache.sh && . /use-jobs.sh && python3 /compile_mori_kernels.py \
    ep_intranode ep_internode_v1 ep_internode_v1ll ep_async_ll

FROM scratch AS mori-large-kernels
COPY --from=mori-large-kernels-build /opt/mori/ /opt/mori/

FROM rocm-debian AS nixl-wheel-build
RUN --network=none --mount=from=nixl-wheel-src,target=/in <<'EOF'
set -eu
install-component /in/*.whl
cd /out/opt/python/lib/python3.12/site-packages
# This part is CUDA kernels alone.
rm -rf nixl_ep_cu12
sed -i '/^nixl_ep_cu12\//d' nixl_cu12-*.dist-info/RECORD
# Its own libibverbs loads the system's drivers and so a second libnl, which crashes at exit.
for library in libibverbs.so.1 libmlx5.so.1 libnl-3.so.200 libnl-route-3.so.200; do
    set -- nixl_cu12.libs/"${library%%.*}"-????????.so.*
    test -f "$1"
    ln -sf "/usr/lib/x86_64-linux-gnu/$library" "$1"
done
# SGLang imports it as `nixl`.
ln -sT nixl_cu12 nixl
EOF

FROM scratch AS nixl-wheel
COPY --from=nixl-wheel-build /out/ /

FROM rocm-debian AS transfer
COPY --link --from=nixl-wheel / /
COPY --link --from=rocm-probe-files / /
COPY --link --from=mori-wheel / /
COPY --link --from=mori-kernels / /
ARG GPU_ARCH
ENV GPU_ARCH=${GPU_ARCH} \
    MORI_GPU_ARCHS=${GPU_ARCH} \
    MORI_JIT_CACHE_DIR=/opt/mori/jit
CMD ["rocm-probe"]


# ---- AMD's ROCm: each rocm-<setup> stage yields /opt/rocm and a python3 with torch ----

FROM base AS vendor-base
# Arguments: a name, the URL of the signing key, the repository's URL and its suite.
COPY --chmod=755 <<'EOF' /usr/local/sbin/apt-repository
#!/bin/sh
set -eu
mkdir -p /etc/apt/keyrings
curl -fsSL --retry 5 -o "/etc/apt/keyrings/$1.asc" "$2"
echo "deb [arch=amd64 signed-by=/etc/apt/keyrings/$1.asc] $3 $4 main" \
    > "/etc/apt/sources.list.d/$1.list"
EOF
ARG UBUNTU_MIRROR=""
RUN <<'EOF'
set -eu
[ -n "$UBUNTU_MIRROR" ] || exit 0
# Plain Ubuntu cannot verify an https mirror.
[ -e /etc/ssl/certs/ca-certificates.crt ] || apt-install ca-certificates
find /etc/apt -type f \( -name '*.list' -o -name '*.sources' \) -exec sed -i -E \
    "s#http://([a-z0-9.-]+\.)?(archive|security)\.ubuntu\.com#$UBUNTU_MIRROR#g" {} +
EOF

FROM vendor-base AS rocm-vendor
# Without AMD's libdrm and its list of devices, some releases give every GPU a generic name.
ARG LIBDRM_RELEASE=""
ARG INSTALL_AMD_SMI=1
ARG RADEON_URL
# A signing key can be renewed at its URL, so it has no lasting checksum.
# pinwheel: ignore=download-without-checksum
RUN <<'EOF'
set -eu
if [ -n "$LIBDRM_RELEASE" ]; then
    . /etc/os-release
    apt-install ca-certificates curl
    apt-repository amdgpu-graphics "$RADEON_URL/rocm/rocm.gpg.key" \
        "$RADEON_URL/graphics/$LIBDRM_RELEASE/ubuntu" "$VERSION_CODENAME"
    apt-install libdrm-amdgpu-amdgpu1 libdrm-amdgpu-common libdrm2-amdgpu
    install -D -m 644 /opt/amdgpu/share/libdrm/amdgpu.ids /usr/share/libdrm/amdgpu.ids
fi
if [ "$INSTALL_AMD_SMI" = 1 ]; then
    python3 -m pip install --no-cache-dir /opt/rocm/share/amd_smi
fi
EOF

# A vendor image whose torch is replaced.
FROM rocm-vendor AS rocm-vendor-torch
ARG TORCH_INDEX_URL
ARG TORCH_PACKAGES
RUN python3 -m pip install --no-cache-dir --index-url "$TORCH_INDEX_URL" $TORCH_PACKAGES
ENV HSA_ENABLE_IPC_MODE_LEGACY=1

# ROCm as Python packages on plain Ubuntu 24.04, without any architecture's device code.
FROM vendor-base AS rocm-pip-sdk
ARG PYTHON_VERSION=3.12
ENV VIRTUAL_ENV=/opt/venv \
    ROCM_HOME=/opt/venv/lib/python${PYTHON_VERSION}/site-packages/_rocm_sdk_devel
ENV ROCM_PATH=${ROCM_HOME} \
    CPATH=${ROCM_HOME}/include \
    LIBRARY_PATH=${ROCM_HOME}/lib \
    LD_LIBRARY_PATH=${ROCM_HOME}/lib \
    PATH=/opt/venv/bin:${ROCM_HOME}/bin:${ROCM_HOME}/llvm/bin:${PATH}
ARG ROCM_INDEX_URL
ARG ROCM_SDK_VERSION
ARG TORCH_PACKAGES
# One RUN: `rocm-sdk init` makes hard links, which turn into second copies across layers.
RUN <<'EOF'
set -eu
apt-install build-essential ca-certificates libstdc++-12-dev python-is-python3 python3-dev \
    python3-venv
"/usr/bin/python$PYTHON_VERSION" -m venv "$VIRTUAL_ENV"
python3 -m pip install --no-cache-dir --index-url "$ROCM_INDEX_URL" $TORCH_PACKAGES \
    "rocm-sdk-core==$ROCM_SDK_VERSION" "rocm-sdk-devel==$ROCM_SDK_VERSION" \
    "rocm-sdk-libraries==$ROCM_SDK_VERSION"
rocm-sdk init
ln -sT "$ROCM_HOME" /opt/rocm

# With two copies of this library loaded, torch counts no GPU.
set -- "${ROCM_HOME%/*}"/_rocm_sdk_core/lib/libamd_smi.so.*
test -f "$1"
ln -sf "$1" "$ROCM_HOME/lib/libamd_smi.so"
python3 -m pip install --no-cache-dir /opt/rocm/share/amd_smi

# The SDK's CMake files for hsakmt name this path.
mkdir -p /usr/lib64
ln -s /lib/x86_64-linux-gnu/libc.so /usr/lib64/libc.so
EOF

# The image inherits this too, since AITER and MoRI compile kernels at run time.
FROM rocm-${ROCM_SETUP} AS toolchain
# Left free, pip would swap ROCm's torch for a CUDA build.
COPY --chmod=755 <<'EOF' /usr/local/sbin/freeze-torch
#!/bin/sh
mkdir -p /etc/sglang/constraints
python3 -m pip list --format=freeze \
    | grep -iE '^(torch|torchaudio|torchvision|(pytorch.)?triton(.rocm)?)==' \
    > /etc/sglang/constraints/torch-rocm.txt
EOF
COPY --chmod=755 docker/scripts/pip-install /usr/local/sbin/
RUN --mount=type=secret,id=ca-certificates <<'EOF'
set -eu
apt-install autoconf automake build-essential ca-certificates ccache curl git libdrm-dev \
    libibverbs-dev libnuma-dev libopenmpi-dev libpci-dev librdmacm-dev libtool pkg-config rdma-core

# Components are laid over the image as files, so nothing may remain of a base's own copies.
python3 -m pip uninstall -y aiter amd-aiter amd-mori sgl-kernel sglang sglang-kernel
freeze-torch

# Builds use a base's sccache unasked, and its remote cache is out of a sealed stage's reach.
python3 -m pip uninstall -y sccache
while sccache=$(command -v sccache); do rm "$sccache"; hash -r; done

# MoRI does not build with CMake 4.4. An older pip drops a repeated --config-settings.
pip-install --constraint /etc/sglang/constraints/torch-rocm.txt \
    cmake==4.3.4 'cython>=3' ninja numpy packaging 'pip>=23.1' pybind11 scikit-build-core \
    'setuptools>=77.0.3,<80' 'setuptools-scm>=8' tomli wheel
EOF
ENV PIP_CONSTRAINT=/etc/sglang/constraints/torch-rocm.txt
COPY --chmod=755 docker/scripts/install-component /usr/local/sbin/


# ---- AITER ----

FROM scratch AS aiter-requirements
COPY --from=aiter-src /requirements.txt /

# setup.py asks for vcs-versioning, and would download it in the middle of the compile.
FROM toolchain AS aiter-toolchain
RUN --mount=type=secret,id=ca-certificates --mount=from=aiter-requirements,target=/in \
    pip-install --requirement /in/requirements.txt vcs-versioning
ENV AITER_USE_SYSTEM_TRITON=1

FROM aiter-toolchain AS aiter-build
ARG AITER_VERSION=""
ARG AITER_PREBUILD_KERNELS=1
# With 0, AITER leaves out what needs Composable Kernel.
ARG ENABLE_CK=1
ARG GPU_ARCH
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=aiter-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export SOURCE_DATE_EPOCH=315532800 SETUPTOOLS_SCM_PRETEND_VERSION="$AITER_VERSION"
cd /src
# The source release has these folders where the wheel does, and setup.py moves them there itself.
[ -d csrc ] || mv aiter_meta/* .
# Not through pip, which runs setup.py twice: the prebuild starts as soon as that file is loaded.
GPU_ARCHS="$GPU_ARCH" PREBUILD_KERNELS="$AITER_PREBUILD_KERNELS" \
    python3 setup.py bdist_wheel --dist-dir /tmp/wheel
install-component /tmp/wheel/*.whl
EOF

FROM scratch AS aiter
COPY --from=aiter-build /out/ /


# ---- fast-hadamard-transform ----

FROM toolchain AS fht-build
ARG GPU_ARCH
# Unless forced, its setup.py looks for a CUDA wheel to download.
# pinwheel: memory-per-job=2GB max-jobs=2
RUN --network=none --mount=from=fht-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh \
    . /use-ccache.sh && . /use-jobs.sh && \
    FAST_HADAMARD_TRANSFORM_FORCE_BUILD=TRUE PYTORCH_ROCM_ARCH="$GPU_ARCH" install-component /src

FROM scratch AS fht
COPY --from=fht-build /out/ /


# ---- TileLang, and the tvm-ffi that goes with it ----

FROM toolchain AS tvm-ffi-build
ARG TVM_FFI_VERSION
# pinwheel: memory-per-job=1GB max-jobs=32
RUN --network=none --mount=from=tvm-ffi-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh \
    . /use-ccache.sh && . /use-jobs.sh && \
    SETUPTOOLS_SCM_PRETEND_VERSION="$TVM_FFI_VERSION" install-component /src

FROM scratch AS tvm-ffi
COPY --from=tvm-ffi-build /out/ /

# TileLang links to the libz3 in this package, so the image must get the same version.
FROM toolchain AS tilelang-toolchain
ARG Z3_VERSION
RUN python3 -m pip install --no-cache-dir patchelf "z3-solver==$Z3_VERSION"

FROM tilelang-toolchain AS tilelang-build
COPY --from=tvm-ffi / /
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=tilelang-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
# Its wheel asks for Python's stable ABI, which an image with one Python does not need.
export CMAKE_ARGS="-DUSE_CUDA=OFF -DUSE_ROCM=ON -DROCM_PATH=/opt/rocm -DSKBUILD_SABI_VERSION="
# The label would say "cuda", and needs git.
NO_VERSION_LABEL=ON ROCM_PATH=/opt/rocm install-component /src
EOF

FROM scratch AS tilelang
COPY --from=tilelang-build /out/ /


# ---- Mooncake ----

FROM ${GO_IMAGE} AS go

# Kept out of the toolchain: the Abseil that comes with gRPC would stop NIXL's build.
FROM toolchain AS mooncake-headers
RUN apt-install libasio-dev libboost-dev libcurl4-openssl-dev libgoogle-glog-dev libgrpc++-dev \
    libgtest-dev libhiredis-dev libjemalloc-dev libjsoncpp-dev libmsgpack-dev libprotobuf-dev \
    libssl-dev libunwind-dev liburing-dev libxxhash-dev libyaml-cpp-dev libzmq3-dev libzstd-dev \
    patchelf protobuf-compiler-grpc
# Here, below the stage that fetches modules, Pinwheel can ask Go for the address of its proxy.
COPY --from=go /usr/local/go/ /usr/local/go/
ENV PATH=/usr/local/go/bin:${PATH} \
    GOTOOLCHAIN=local

FROM scratch AS mooncake-etcd
COPY --from=mooncake-src /mooncake-common/etcd/ /

# The build runs `go mod tidy`, which needs more modules than `go mod download` gets.
FROM mooncake-headers AS mooncake-toolchain
RUN --mount=from=mooncake-etcd,target=/in cp -R /in /etcd && cd /etcd && go mod tidy

FROM mooncake-toolchain AS mooncake-build
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=mooncake-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export SOURCE_DATE_EPOCH=315532800 GOPROXY=off GOSUMDB=off
# CMake 4 refuses a submodule that was written for a CMake older than 3.5.
export CMAKE_POLICY_VERSION_MINIMUM=3.5
cp /etcd/go.* /src/mooncake-common/etcd/

cmake -S /src/extern/yalantinglibs -B /tmp/yalantinglibs \
    -DBUILD_BENCHMARK=OFF -DBUILD_EXAMPLES=OFF -DBUILD_UNIT_TESTS=OFF
cmake --build /tmp/yalantinglibs --parallel "$JOBS" --target install

python=$(command -v python3)
cmake -S /src -B /src/build -DCMAKE_INSTALL_PREFIX=/opt/mooncake -DCMAKE_PREFIX_PATH=/opt/rocm \
    -DPYTHON_EXECUTABLE="$python" -DPython3_EXECUTABLE="$python" -DBUILD_UNIT_TESTS=OFF \
    -DENABLE_MULTI_PROTOCOL=ON -DUSE_ETCD=ON -DUSE_HIP=ON -DWITH_STORE=ON -DWITH_STORE_RUST=OFF
cmake --build /src/build --parallel "$JOBS"
DESTDIR=/out cmake --install /src/build

# The packages that it links to, whose names differ between Ubuntu releases.
find /out -type f -exec readelf --dynamic {} + 2> /dev/null \
    | sed -n 's|.*(NEEDED).*\[\(.*\)\]|*-linux-gnu/\1|p' \
    | xargs dpkg-query --search 2> /dev/null | grep -v 'diversion ' | cut -d: -f1 \
    | sort -u > /tmp/packages.txt
grep -qx libc6 /tmp/packages.txt
cp /tmp/packages.txt /out/opt/mooncake/
EOF

FROM scratch AS mooncake
COPY --from=mooncake-build /out/ /

FROM scratch AS mooncake-packages
COPY --from=mooncake /opt/mooncake/packages.txt /

FROM scratch AS mooncake-0
FROM mooncake AS mooncake-1
FROM mooncake-${ENABLE_MOONCAKE} AS mooncake-layer


# ---- MoRI ----

FROM toolchain AS mori-build
ARG GPU_ARCH
ARG MORI_GIT_VERSION=""
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=mori-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export SETUPTOOLS_SCM_PRETEND_VERSION="$MORI_GIT_VERSION"
# The pip SDK brings its own NUMA and libdrm.
sysdeps=/opt/rocm/lib/rocm_sysdeps
if [ -d "$sysdeps" ]; then
    prefixes="$sysdeps:$sysdeps/lib/cmake:/opt/rocm/lib/cmake:/opt/rocm"
    export CMAKE_PREFIX_PATH="$prefixes${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}"
    export CPATH="$sysdeps/include${CPATH:+:$CPATH}"
    export LIBRARY_PATH="$sysdeps/lib${LIBRARY_PATH:+:$LIBRARY_PATH}"
    export LD_LIBRARY_PATH="$sysdeps/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
# It gives CMake the number of cores.
sed -i "s/os\.cpu_count()/$JOBS/" /src/setup.py
# UMBP needs Ubuntu's gRPC, whose Abseil is too old for NIXL.
BUILD_UMBP=OFF MORI_GPU_ARCHS="$GPU_ARCH" install-component /src
EOF

FROM scratch AS mori
COPY --from=mori-build /out/ /

FROM scratch AS mori-0
FROM mori AS mori-1
FROM mori-${ENABLE_MORI} AS mori-layer


# ---- UCX, taskflow and NIXL ----

FROM toolchain AS ucx-build
# pinwheel: memory-per-job=500MB
RUN --network=none --mount=from=ucx-src,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export SOURCE_DATE_EPOCH=315532800
cd /src
./autogen.sh
mkdir -p build
cd build
../configure --prefix=/opt/ucx --with-rocm=/opt/rocm --with-verbs --with-dm \
    --enable-devel-headers --enable-mt --enable-optimizations --enable-shared \
    --disable-doxygen-doc --disable-static
make -j"$JOBS"
make install DESTDIR=/out
# configure only warns when it cannot use ROCm.
test -e /out/opt/ucx/lib/ucx/libuct_rocm.so
EOF

FROM scratch AS ucx
COPY --from=ucx-build /out/ /

# Headers, and the pkg-config file by which NIXL finds them.
FROM base AS taskflow-build
RUN --network=none --mount=from=taskflow-src,target=/src <<'EOF'
set -eu
version=$(sed -n 's/^project(Taskflow VERSION \([0-9.]*\).*/\1/p' /src/CMakeLists.txt)
mkdir -p /out/include /out/lib/pkgconfig
cp -R /src/taskflow /out/include/
cat > /out/lib/pkgconfig/taskflow.pc <<PC
Name: taskflow
Description: Task-parallel programming in C++
Version: ${version:?not found in CMakeLists.txt}
Cflags: -I\${pcfiledir}/../../include
PC
EOF

FROM scratch AS taskflow
COPY --from=taskflow-build /out/ /

FROM scratch AS nixl-wraps
COPY --from=nixl-src /subprojects/ /

# Meson would download Abseil and NIXL's other wraps in the middle of the compile.
FROM toolchain AS nixl-toolchain
RUN --mount=from=nixl-wraps,target=/in <<'EOF'
set -eu
python3 -m pip install --no-cache-dir meson meson-python patchelf pyyaml
mkdir /wraps
cd /wraps
cp -R /in subprojects
rm -f subprojects/taskflow.wrap
echo "project('wraps')" > meson.build
meson subprojects download
EOF

FROM nixl-toolchain AS nixl-build
# pinwheel: memory-per-job=1GB
RUN --network=none --mount=from=nixl-src,target=/src,rw \
    --mount=from=ucx,source=/opt/ucx,target=/opt/ucx \
    --mount=from=taskflow,target=/opt/taskflow \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
cd /src
rm -rf subprojects
cp -a /wraps/subprojects .
# If Meson finds uv, it runs `uv build` for a package that we do not ship, and that needs an index.
while uv=$(command -v uv); do rm "$uv"; hash -r; done
export CXXFLAGS=-Wno-error PKG_CONFIG_PATH=/opt/taskflow/lib/pkgconfig
export LD_LIBRARY_PATH="/opt/ucx/lib:/opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# The default build folder has a random name, which would end up in the libraries.
install-component . \
    --config-settings=build-dir=/tmp/build \
    --config-settings=compile-args=-j"$JOBS" \
    --config-settings=setup-args=--wrap-mode=nodownload \
    --config-settings=setup-args=-Denable_plugins=UCX,POSIX \
    --config-settings=setup-args=-Ducx_path=/opt/ucx \
    --config-settings=setup-args=-Dwheel_variant=rocm
# SGLang imports it as `nixl`.
cd "/out$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"
test -d nixl_rocm
ln -sT nixl_rocm nixl
EOF

FROM scratch AS nixl
COPY --from=nixl-build /out/ /

FROM scratch AS ucx-0
FROM ucx AS ucx-1
FROM ucx-${ENABLE_NIXL} AS ucx-layer

FROM scratch AS nixl-0
FROM nixl AS nixl-1
FROM nixl-${ENABLE_NIXL} AS nixl-layer


# ---- SGLang's kernels ----

# Most SGLang commits leave these folders alone, and then no kernel is compiled.
FROM scratch AS sglang-kernel-tree
COPY --from=sglang-src /python/sglang/kernels/aot/ /
COPY --from=sglang-src /3rdparty/amd/wheel/sgl-kernel/ /

# The released wheel: all architectures in one, built with CMake.
FROM toolchain AS sglang-kernel-build
ARG GPU_ARCHS
# pinwheel: memory-per-job=3GB
RUN --network=none --mount=from=sglang-kernel-tree,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export SOURCE_DATE_EPOCH=315532800 AMDGPU_TARGET="$GPU_ARCHS" PYTORCH_ROCM_ARCH="$GPU_ARCHS"
cd /src
cp CMakeLists_rocm.txt CMakeLists.txt
# The pin is the CUDA wheel's, and would make pip replace a user's ROCm torch.
sed -i 's/"torch==[^"]*"/"torch"/' pyproject.toml
python3 rocm_hipify.py
python3 -m pip wheel --verbose --no-cache-dir --no-index --no-deps --no-build-isolation \
    --config-settings=build-dir=/tmp/build --wheel-dir /wheel .
EOF
# The CMake file has its own list of sources. An operation that the extension registers and the
# list lacks is an undefined symbol, which only loading shows.
RUN --network=none --mount=source=docker/scripts/load_extensions.py,target=/script \
    python3 /script /wheel/*.whl

FROM scratch AS sglang-kernel
COPY --from=sglang-kernel-build /wheel/ /

# The image's copy: setup_rocm.py picks the FP8 type and shared memory for one architecture.
FROM toolchain AS sglang-ops-build
ARG GPU_ARCH
# pinwheel: memory-per-job=3GB
RUN --network=none --mount=from=sglang-kernel-tree,target=/src,rw \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
cd /src
cp pyproject_rocm.toml pyproject.toml
cp setup_rocm.py setup.py
AMDGPU_TARGET="$GPU_ARCH" PYTORCH_ROCM_ARCH="$GPU_ARCH" install-component .
EOF

FROM scratch AS sglang-ops
COPY --from=sglang-ops-build /out/ /


# ---- Rust, and SGLang's model gateway ----

FROM ${RUST_IMAGE} AS rust

FROM toolchain AS rust-toolchain
# Without rustup, which would try to download what a rust-toolchain.toml names.
COPY --from=rust /usr/local/rustup/toolchains/*/ /opt/rust/
ENV PATH=/opt/rust/bin:${PATH} \
    CARGO_HOME=/opt/cargo \
    CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
# The gateway compiles .proto files, and OpenSSL with Perl.
RUN <<'EOF'
set -eu
apt-install libprotobuf-dev perl protobuf-compiler
python3 -m pip install --no-cache-dir 'maturin<1.14' patchelf setuptools-rust
EOF

# All that cargo reads to choose crates, so that an edit of Rust code fetches none anew.
FROM base AS cargo-manifests-build
RUN --network=none --mount=from=sglang-src,target=/src <<'EOF'
set -eu
cd /src
find rust sgl-model-gateway \( -name Cargo.toml -o -name Cargo.lock \) \
    -exec install -D -m 644 {} /out/{} \;
find rust sgl-model-gateway -name '*.rs' \
    \( -name lib.rs -o -name main.rs -o -path '*/src/bin/*' -o ! -path '*/src/*' \) \
    -exec install -D -m 644 /dev/null /out/{} \;
# The gateway has no lock file, and SGLang's own image holds these crates at 1.0.0.
sed -i -E '/^smg-/s/"~1\.0\.0"/"=1.0.0"/' /out/sgl-model-gateway/Cargo.toml
EOF

FROM scratch AS gateway-manifests
COPY --from=cargo-manifests-build /out/sgl-model-gateway/ /

FROM scratch AS gateway-tree
COPY --from=sglang-src /sgl-model-gateway/ /

FROM rust-toolchain AS gateway-toolchain
RUN --mount=from=gateway-manifests,target=/in \
    cp -R /in /manifests && cd /manifests/bindings/python && cargo fetch

FROM gateway-toolchain AS gateway-build
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=gateway-tree,target=/src,rw \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh <<'EOF'
set -eu
. /use-jobs.sh
export SOURCE_DATE_EPOCH=315532800 CARGO_NET_OFFLINE=true
cd /manifests
find . -name 'Cargo.*' -exec cp --parents --target-directory=/src {} +
# Its build script writes the time into the library, which would then differ in every build.
sed -i "s/chrono::Utc::now()/chrono::DateTime::from_timestamp($SOURCE_DATE_EPOCH, 0).unwrap()/" \
    /src/build.rs
if grep '::now()' /src/build.rs; then
    echo "The gateway's build.rs reads the clock in a way that this recipe does not know." >&2
    exit 1
fi
cd /src/bindings/python
# SGLang's own builds raise the limit on open files for this.
ulimit -n 65536 2> /dev/null || ulimit -n "$(ulimit -Hn)"
maturin build --release --features vendored-openssl --out /tmp/wheel
install-component /tmp/wheel/*.whl
EOF

FROM scratch AS gateway
COPY --from=gateway-build /out/ /

FROM scratch AS gateway-0
FROM gateway AS gateway-1
FROM gateway-${ENABLE_RUST} AS gateway-layer


# ---- SGLang ----

FROM scratch AS sglang-manifests
COPY --from=cargo-manifests-build /out/rust/ /

FROM toolchain AS sglang-toolchain-0
ENV SGLANG_BUILD_RUST_EXTS=none

FROM rust-toolchain AS sglang-toolchain-1
RUN --mount=from=sglang-manifests,target=/in cp -R /in /manifests && cd /manifests && cargo fetch
ENV CARGO_NET_OFFLINE=true

FROM sglang-toolchain-${ENABLE_RUST} AS sglang-python-build
ARG SETUPTOOLS_SCM_PRETEND_VERSION=""
# pinwheel: memory-per-job=2GB
RUN --network=none --mount=from=sglang-src,target=/src,rw \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh <<'EOF'
set -eu
. /use-jobs.sh
cd /src/python
cp pyproject_other.toml pyproject.toml
# Without git, setuptools would leave out the data files.
printf '\ngraft sglang\n' >> MANIFEST.in
# Tuning files are looked up by device name, and a virtual function has its own.
find sglang -type f -name '*MI300X*' ! -name '*MI300X_VF*' | while read -r file; do
    copy="${file%MI300X*}MI300X_VF${file##*MI300X}"
    [ -e "$copy" ] || cp "$file" "$copy"
done
# Its version comes from git tags, and some releases have no fallback.
SETUPTOOLS_SCM_PRETEND_VERSION="${SETUPTOOLS_SCM_PRETEND_VERSION:-0.0.0.dev0}" install-component .
EOF

FROM scratch AS sglang-python
COPY --from=sglang-python-build /out/ /


# ---- The image ----

FROM aiter-toolchain AS nic-0

# What MoRI loads at run time. It detects the NIC then, so its build does not depend on this.
FROM aiter-toolchain AS nic-1
ARG NIC_BACKEND=none
ARG AINIC_VERSION=1.117.5-a-38
ARG BNXT_VERSION=235.2.86.0
ARG BROADCOM_URL=https://packages.broadcom.com/artifactory
ARG RADEON_URL
# A signing key can be renewed at its URL, so it has no lasting checksum.
# pinwheel: ignore=download-without-checksum
RUN <<'EOF'
set -eu
case "$NIC_BACKEND" in
    ainic | bnxt | none) ;;
    *)
        echo "NIC_BACKEND is '$NIC_BACKEND'; use ainic, bnxt, or none for both." >&2
        exit 2
        ;;
esac

# The jammy suites serve Ubuntu 24.04 too.
set -- ibverbs-utils initramfs-tools jq
if [ "$NIC_BACKEND" != bnxt ]; then
    apt-repository amdainic "$RADEON_URL/rocm/rocm.gpg.key" \
        "$RADEON_URL/amdainic/pensando/ubuntu/$AINIC_VERSION" jammy
    set -- "$@" ionic-common libionic-dev
fi
if [ "$NIC_BACKEND" != ainic ]; then
    apt-repository broadcom "$BROADCOM_URL/api/security/keypair/PackagesKey/public" \
        "$BROADCOM_URL/ethernet-nic-debian-public" jammy
    set -- "$@" "bnxt-rocelib=$BNXT_VERSION"
fi
apt-install "$@"
[ "$NIC_BACKEND" = ainic ] || cp /usr/local/lib/x86_64-linux-gnu/libbnxt_re* /usr/local/lib/

site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
echo "$site/torch/lib" > /etc/ld.so.conf.d/torch.conf
if [ -d /opt/rocm/lib/rocm_sysdeps ]; then
    echo /opt/rocm/lib/rocm_sysdeps/lib > /etc/ld.so.conf.d/rocm-sysdeps.conf
fi
ldconfig
EOF

# A flat list, so that only a change of the components' dependencies installs them again.
FROM toolchain AS sglang-requirements-build
ARG ENABLE_RUST
ARG SGLANG_EXTRAS=all_hip
RUN --network=none --mount=from=sglang-src,target=/sglang \
    --mount=from=tilelang-src,target=/tilelang python3 - > /requirements.txt <<'EOF'
import os
import sys

import tomli
from packaging.requirements import Requirement


def project(path):
    with open(path, "rb") as file:
        return tomli.load(file)["project"]


sglang = project("/sglang/python/pyproject_other.toml")
pending = [
    *sglang["dependencies"],
    f"sglang[{os.environ['SGLANG_EXTRAS']}]",
    *project("/tilelang/pyproject.toml")["dependencies"],
]
if os.environ["ENABLE_RUST"] == "1":
    pending += project("/sglang/sgl-model-gateway/bindings/python/pyproject.toml")["dependencies"]
seen, wanted = set(), set()
while pending:
    requirement = Requirement(pending.pop())
    if requirement.name == "sglang":
        for extra in requirement.extras - seen:
            seen.add(extra)
            pending += sglang["optional-dependencies"][extra]
    elif requirement.url:
        print(f"left out, as a source build needs a pin: {requirement}", file=sys.stderr)
    # The first is a component, and the second is built for CUDA.
    elif requirement.name not in ("apache-tvm-ffi", "torch-c-dlpack-ext"):
        wanted.add(str(requirement))
print(*sorted(wanted), sep="\n")
EOF

FROM toolchain AS sglang-wheel-requirements
RUN --network=none --mount=from=sglang-wheel-src,target=/in \
    --mount=source=docker/scripts/sglang_wheel_requirements.py,target=/script \
    python3 /script /in/*.whl > /requirements.txt

FROM ${SGLANG_REQUIREMENTS} AS sglang-requirements-source

FROM scratch AS sglang-requirements
COPY --from=sglang-requirements-source /requirements.txt /

# Installed after AITER's requirements, not with them: where the two disagree, SGLang's win.
FROM nic-${ENABLE_MORI} AS sglang-runtime
ARG IMAGE_TOOLS="pre-commit py-spy tabulate"
ARG SGLANG_CONSTRAINTS=""
ARG Z3_VERSION
RUN --mount=type=secret,id=ca-certificates --mount=from=sglang-requirements,target=/in <<'EOF'
set -eu
printf '%s\n' $SGLANG_CONSTRAINTS "z3-solver==$Z3_VERSION" > /tmp/constraints.txt
pip-install --requirement /in/requirements.txt $IMAGE_TOOLS \
    --constraint "$PIP_CONSTRAINT" --constraint /tmp/constraints.txt
rm /tmp/constraints.txt

# A dependency can bring in a published copy of a component.
python3 -m pip uninstall -y apache-tvm-ffi fast-hadamard-transform mooncake-transfer-engine nixl \
    sglang-router tilelang

# This release wrongly follows the model cache's links when it hashes a model's own code.
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
if [ -d "$site/transformers-5.12.1.dist-info" ]; then
    sed -i -E 's/(Path\((resolved_module|source)_file\))\.resolve\(\)/\1/g' \
        "$site/transformers/dynamic_module_utils.py"
fi
EOF

FROM sglang-runtime AS triton-0

# After every pip call that resolves dependencies: torch asks for the Triton that it came with.
FROM sglang-runtime AS triton-1
ARG TRITON_INDEX_URL
ARG TRITON_PACKAGES
RUN <<'EOF'
set -eu
python3 -m pip uninstall -y pytorch-triton-rocm triton triton-rocm
freeze-torch
python3 -m pip install --no-cache-dir --no-deps --index-url "$TRITON_INDEX_URL" $TRITON_PACKAGES
freeze-torch

# Or the user's next pip call would bring the old one back.
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
triton=$(grep '^triton==' "$PIP_CONSTRAINT")
sed -i -E "s/^(Requires-Dist: )(pytorch.)?triton(.rocm)? ?[(<=>~][^;]*/\1$triton/" \
    "$site"/torch-*.dist-info/METADATA
EOF

FROM triton-${REPLACE_TRITON} AS mooncake-runtime-0

FROM mooncake-runtime-0 AS mooncake-runtime-1
RUN --mount=from=mooncake-packages,target=/in apt-install --no-upgrade $(cat /in/packages.txt) \
    ethtool ibverbs-utils infiniband-diags perftest rdmacm-utils

FROM mooncake-runtime-${ENABLE_MOONCAKE} AS devices-0

# The pip SDK's device code comes last, so that all architectures share the layers below.
FROM devices-0 AS devices-1
ARG ROCM_INDEX_URL
ARG GPU_ARCH
RUN <<'EOF'
set -eu
set --
for package in rocm-sdk-core:rocm-sdk torch:amd-torch torchvision:amd-torchvision; do
    version=$(python3 -c "from importlib.metadata import version; print(version('${package%:*}'))")
    set -- "$@" "${package#*:}-device-$GPU_ARCH==$version"
done
python3 -m pip install --no-cache-dir --index-url "$ROCM_INDEX_URL" "$@"
# Links the new files into ROCM_HOME.
rocm-sdk init
EOF

FROM devices-${DEVICE_PACKAGES} AS sglang
WORKDIR /sgl-workspace
COPY --link --from=aiter / /
COPY --link --from=fht / /
COPY --link --from=tvm-ffi / /
COPY --link --from=tilelang / /
COPY --link --from=mooncake-layer / /
COPY --link --from=ucx-layer / /
COPY --link --from=nixl-layer / /
COPY --link --from=mori-layer / /
COPY --link --from=gateway-layer / /
COPY --link --from=sglang-ops / /
COPY --link --from=sglang-python / /
ARG GPU_ARCH
ARG ENABLE_MOONCAKE
ARG ENABLE_MORI
ARG ENABLE_NIXL
ARG ENABLE_RUST
# No ldconfig runs after the components are added, so their libraries are on LD_LIBRARY_PATH.
ENV GPU_ARCH=${GPU_ARCH} \
    GPU_ARCH_LIST=${GPU_ARCH} \
    PYTORCH_ROCM_ARCH=${GPU_ARCH} \
    ENABLE_MOONCAKE=${ENABLE_MOONCAKE} \
    ENABLE_MORI=${ENABLE_MORI} \
    ENABLE_NIXL=${ENABLE_NIXL} \
    ENABLE_RUST=${ENABLE_RUST} \
    PATH=${PATH}:/opt/mooncake/bin:/opt/ucx/bin \
    LD_LIBRARY_PATH=/opt/ucx/lib:/opt/mooncake/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    HIP_FORCE_DEV_KERNARG=1 \
    HSA_NO_SCRATCH_RECLAIM=1 \
    NCCL_MIN_NCHANNELS=112 \
    ROCM_QUICK_REDUCE_QUANTIZATION=INT8 \
    SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 \
    SGLANG_DISABLE_CUDNN_CHECK=1 \
    SGLANG_INT4_WEIGHT=0 \
    SGLANG_MOE_PADDING=1 \
    SGLANG_ROCM_DISABLE_LINEARQUANT=0 \
    SGLANG_ROCM_FUSED_DECODE_MLA=1 \
    SGLANG_SET_CPU_AFFINITY=1 \
    SGLANG_USE_AITER=1 \
    SGLANG_USE_ROCM700A=1 \
    TORCHINDUCTOR_MAX_AUTOTUNE=1 \
    TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE=1
CMD ["/bin/bash"]


# ---- SGLang on CPU torch: the vendor stages above, on what the package registries have ----

FROM aiter-toolchain AS aiter-kernels-build
COPY --from=aiter / /
ARG GPU_ARCH
# pinwheel: memory-per-job=2GB max-jobs=1
RUN --network=none --mount=source=docker/scripts/compile_paged_attention.py,target=/script \
    --mount=type=cache,id=ccache,target=/ccache \
    --mount=source=docker/scripts/use-jobs.sh,target=/use-jobs.sh \
    --mount=source=docker/scripts/use-ccache.sh,target=/use-ccache.sh <<'EOF'
set -eu
. /use-ccache.sh
. /use-jobs.sh
export AITER_ROOT_DIR=/opt/aiter GPU_ARCHS="$GPU_ARCH" PYTHONHASHSEED=0
python3 /script
mkdir /out
cp --parents --target-directory=/out /opt/aiter/build/*/lib.so \
    /opt/python/lib/python3.12/site-packages/aiter/jit/module_*.so
EOF

FROM scratch AS aiter-kernels
COPY --from=aiter-kernels-build /out/ /

FROM rocm-debian AS mooncake-wheel-build
RUN --network=none --mount=from=mooncake-wheel-src,target=/in install-component /in/*.whl

FROM scratch AS mooncake-wheel
COPY --from=mooncake-wheel-build /out/ /

FROM rocm-debian AS sglang-wheel-build
RUN --network=none --mount=from=sglang-wheel-src,target=/in install-component /in/*.whl

FROM scratch AS sglang-wheel
COPY --from=sglang-wheel-build /out/ /

# A model that a CPU can run, so that the image can show that it serves with no network.
# It comes by curl, since a lock and an archive hold that, and not what ADD downloads.
FROM toolchain AS distilgpt2-build
ARG FILES=https://huggingface.co/distilbert/distilgpt2/resolve/main
RUN --mount=type=secret,id=ca-certificates <<'EOF'
set -eu
[ ! -s /run/secrets/ca-certificates ] || export CURL_CA_BUNDLE=/run/secrets/ca-certificates
mkdir /out
cd /out
curl -fsSL --retry 5 --remote-name-all "$FILES/config.json" "$FILES/generation_config.json" \
    "$FILES/model.safetensors" "$FILES/tokenizer.json" "$FILES/tokenizer_config.json"
sha256sum -c <<'SUMS'
4ec5947c1d59fee6212cdf3b0ec1a53eac02092554c5ff0a733488cbd2c64f3a  config.json
b90eadacf585a743a30ea51e8b5c88b8d282a2a34dc0c7e556d0987cdbd68805  generation_config.json
e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b  model.safetensors
8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6  tokenizer.json
5e04eb606e3a1583530a42e36c2a6b6615c86f34fe77e44d9ddeb43ff940931f  tokenizer_config.json
SUMS
EOF

FROM scratch AS distilgpt2
COPY --from=distilgpt2-build /out/ /

FROM sglang-runtime AS sglang-cpu
COPY --link --from=distilgpt2 / /opt/models/distilgpt2/
COPY --link --from=aiter / /
COPY --link --from=aiter-kernels / /
COPY --link --from=tvm-ffi / /
COPY --link --from=mooncake-wheel / /
COPY --link --from=nixl-wheel / /
COPY --link --from=rocm-probe-files / /
COPY --link --from=mori-wheel / /
COPY --link --from=mori-kernels / /
COPY --link --from=mori-large-kernels / /
COPY --link --from=sglang-wheel / /
ARG GPU_ARCH
# Without a GPU to ask, MoRI and AITER must be told the architecture.
ENV GPU_ARCH=${GPU_ARCH} \
    GPU_ARCHS=${GPU_ARCH} \
    AITER_ROOT_DIR=/opt/aiter \
    MORI_GPU_ARCHS=${GPU_ARCH} \
    MORI_JIT_CACHE_DIR=/opt/mori/jit \
    TORCHDYNAMO_DISABLE=1
CMD ["/bin/bash"]
