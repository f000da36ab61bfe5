"""Stand-ins for the vendors' images and apt repositories, made from Debian's packages."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

from rehearsal import packages
from support.files import write

TOOLCHAIN = "localhost/pinwheel-test/rocm-debian:1"

_DOCKERFILE = rf"""
# For ubuntu:24.04. It has no /opt/rocm.
FROM {TOOLCHAIN} AS plain
COPY host/ /etc/
COPY wheels/everywhere/*/*.whl /wheels/
COPY --chmod=755 lay-out-rocm /usr/local/bin/
ENV CARGO_HTTP_CAINFO=/etc/host-ca.crt HIPCXX=/usr/local/bin/hip-clang++ \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
RUN --network=none <<'EOF'
set -eu
echo '# deb http://archive.ubuntu.com/ubuntu noble main' > /etc/apt/sources.list.d/ubuntu.list
ln -s "$(hipconfig --hipclangpath)/clang++" "$HIPCXX"
# Ubuntu's rdma-core is too old to have AMD's NIC.
rm -r /opt/rocm /usr/lib/x86_64-linux-gnu/libionic.so
ldconfig
printf '#!/bin/sh\nexec /opt/python/bin/python3.12 "$@"\n' > /usr/bin/python3.12
chmod +x /usr/bin/python3.12
# As the real one would with no network.
ln -s /usr/bin/false /usr/local/bin/uv
EOF

# For rocm/pytorch, with an old AITER and an sccache in it.
FROM plain AS vendor
ENV PATH=/opt/venv/bin:/opt/rocm/bin:$PATH
RUN --network=none --mount=source=wheels/vendor,target=/in <<'EOF'
set -eu
lay-out-rocm /opt/rocm
python3.12 -m venv /opt/venv
pip install --no-index /in/*/*.whl
ln -s /usr/bin/false /usr/local/bin/sccache
EOF

FROM {TOOLCHAIN} AS repositories-build
RUN --mount=source=make-repositories,target=/script apt-install apt-utils gpg gpg-agent && sh -eu /script
FROM scratch AS repositories
COPY --from=repositories-build /out/ /

FROM {TOOLCHAIN} AS go-build
RUN <<'EOF'
set -eu
apt-install golang-go zip
cp -RL "$(go env GOROOT)" /go
printf 'GOPROXY=file:///usr/local/go/proxy\nGOSUMDB=off\n' > /go/go.env
module=example.com/etcd
mkdir -p $module@v1.0.0 /go/proxy/$module/@v
echo "module $module" | tee /go/proxy/$module/@v/v1.0.0.mod > $module@v1.0.0/go.mod
printf 'package etcd\nconst Port = 2379\n' > $module@v1.0.0/etcd.go
zip -rD /go/proxy/$module/@v/v1.0.0.zip example.com
EOF
FROM scratch AS go
COPY --from=go-build /go/ /usr/local/go/

# Debian's programs with their libraries, so that they run from any folder as rustup's do.
FROM {TOOLCHAIN} AS rust-build
RUN <<'EOF'
set -eu
apt-install cargo patchelf rustc
mkdir -p /rust/bin /rust/lib
cp -RL "$(rustc --print sysroot)/lib/rustlib" /rust/lib/
cp /usr/bin/cargo /rust/bin/
cp /usr/bin/rustc /rust/bin/rustc.real
ldd /rust/bin/* | awk '$3 ~ /^\// && $1 !~ /^lib[cm]\.so/ {{print $3}}' | sort -u | xargs cp -Lt /rust/lib
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' /rust/bin/*
printf '#!/bin/sh\nexec "$0.real" --sysroot="${{0%%/bin/*}}" "$@"\n' > /rust/bin/rustc
chmod +x /rust/bin/rustc
EOF
FROM scratch AS rust
COPY --from=rust-build /rust/ /usr/local/rustup/toolchains/debian/
"""

_LAY_OUT_ROCM = r"""
    #!/bin/sh
    # Makes a folder in ROCm's layout from Debian's ROCm.
    set -eu
    unset ROCM_HOME ROCM_PATH
    mkdir -p "$1"
    cd "$1"
    mkdir -p bin include lib/cmake/hip-lang share/amd_smi
    printf '#!/bin/sh\nunset ROCM_HOME ROCM_PATH\nexec /usr/bin/hipcc "$@"\n' > bin/hipcc
    chmod +x bin/hipcc
    config=cmake/hip-lang/hip-lang-config.cmake
    echo "include(/usr/lib/x86_64-linux-gnu/$config)" > lib/$config
    ln -s /usr/include/hip /usr/include/hsa include/
    ln -s /usr/lib/x86_64-linux-gnu/libamdhip64.so /usr/lib/x86_64-linux-gnu/libhsa-runtime64.so lib/
    ln -s "$(hipconfig --hipclangpath)"/../lib/clang/*/amdgcn .
    echo "a second copy" > lib/libamd_smi.so
    printf '[project]\nname = "amdsmi"\nversion = "1"\n' > share/amd_smi/pyproject.toml
    touch share/amd_smi/amdsmi.py
    if [ $# = 2 ]; then
        mkdir -p lib/rocm_sysdeps/include lib/rocm_sysdeps/lib/cmake/NUMA
        touch lib/rocm_sysdeps/include/sysdeps.h lib/rocm_sysdeps/lib/cmake/NUMA/NUMAConfig.cmake
    fi
"""

_MAKE_REPOSITORIES = r"""
    gpg --batch --passphrase '' --quick-generate-key rehearsal ed25519 sign never
    mkdir -p /out/radeon/rocm /out/broadcom/api/security/keypair/PackagesKey
    gpg --armor --export | tee /out/radeon/rocm/rocm.gpg.key > /out/broadcom/api/security/keypair/PackagesKey/public

    # Arguments: the repository, the package, its version, and a file for it to hold.
    package() {
        mkdir -p "/tmp/$2/DEBIAN" "/tmp/$2/${4%/*}" "/out/$1"
        echo 'int present;' | gcc -shared -xc -o "/tmp/$2/$4" -
        printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: test\nDescription: stand-in\n' \
            "$2" "$3" > "/tmp/$2/DEBIAN/control"
        echo 'Replaces: libibverbs-dev' >> "/tmp/$2/DEBIAN/control"
        dpkg-deb --build "/tmp/$2" "/out/$1"
    }
    # Arguments: the repository and its suite.
    sign() {
        cd "/out/$1"
        mkdir -p "dists/$2/main/binary-amd64"
        apt-ftparchive packages . > "dists/$2/main/binary-amd64/Packages"
        apt-ftparchive -o "APT::FTPArchive::Release::Codename=$2" release "dists/$2" | gpg --clearsign > /tmp/signed
        mv /tmp/signed "dists/$2/InRelease"
    }

    . /etc/os-release
    for graphics in radeon/graphics/7.0/ubuntu radeon/graphics/7.2.4/ubuntu; do
        package $graphics libdrm-amdgpu-common 1 opt/amdgpu/share/libdrm/amdgpu.ids
        package $graphics libdrm-amdgpu-amdgpu1 1 opt/amdgpu/lib/libdrm_amdgpu.so.1
        package $graphics libdrm2-amdgpu 1 opt/amdgpu/lib/libdrm.so.2
        sign $graphics "$VERSION_CODENAME"
    done

    ainic=radeon/amdainic/pensando/ubuntu/1.117.5-a-38
    package $ainic ionic-common 1 usr/share/ionic/common
    package $ainic libionic-dev 1 usr/lib/x86_64-linux-gnu/libionic.so
    sign $ainic jammy

    broadcom=broadcom/ethernet-nic-debian-public
    package $broadcom bnxt-rocelib 235.2.86.0 usr/local/lib/x86_64-linux-gnu/libbnxt_re.so
    sign $broadcom jammy
"""


def write_context(root):
    write(root, {"Dockerfile": _DOCKERFILE, "lay-out-rocm": _LAY_OUT_ROCM})
    write(root, {"BUILD": 'dockerfile_stages(name="s")'})
    write(root, {"make-repositories": _MAKE_REPOSITORIES, **_host_settings()})
    packages.in_every_base(root / "wheels/everywhere")
    packages.torch_stack(
        root / "wheels/vendor", ["torch==2.9.1+rocm", "torchvision==0.24.0+rocm", "triton==3.5.1"]
    )
    packages.wheel(root / "wheels/vendor", "aiter==0.0.1", {"aiter/stale.py": ""})


def _host_settings():
    """What lets pip, in an image, reach the index that this machine uses."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    configured = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    index = os.environ.get("PIP_INDEX_URL") or configured
    ca = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    ca = Path(ca or "/etc/ssl/certs/ca-certificates.crt")
    lines = ["[global]", "cert = /etc/host-ca.crt", "disable-pip-version-check = true"]
    lines += ["find-links = /wheels", *[f"index-url = {index}"] * bool(index)]
    return {"host/pip.conf": "\n".join(lines) + "\n", "host/host-ca.crt": ca.read_bytes()}
