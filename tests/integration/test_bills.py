"""An image's bill of materials lists what syft finds in it, with a shell and without."""

import json
import os
import re
import shutil
import subprocess
from importlib.metadata import distribution

import pytest

from support.conda import conda_program
from support.engines import PYTHON
from support.files import write
from support.registry import Registry
from support.slow import full

pytestmark = full

CATALOGERS = ("dpkg-db", "apk-db", "rpm-db", "python-installed-package", "conda-meta")
SYFTS_TYPES = {"python": "pypi"}
SPEC = "Name: made\nVersion: 1.2\nRelease: 3.el9\nSummary: x\nLicense: MIT\n%description\n%files\n"
DOCKERFILE = f"""
FROM {PYTHON} AS with-a-shell
RUN apt-get update && apt-get install -y --no-install-recommends python3-setuptools rpm
RUN --mount=source=made.spec,target=/made.spec rpmbuild -bb /made.spec \\
    && rpm --dbpath /var/lib/rpm -i /root/rpmbuild/RPMS/*/*.rpm
COPY root/ /
RUN cp -al /opt/target /opt/linked && dpkg --remove --force-depends python3-setuptools

FROM with-a-shell AS without
RUN rm /usr/bin/sh
"""
FILES = {
    "usr/lib/apk/db/installed": "P:libtiny\nV:1.0-r0\nA:x86_64\n\nP:other\nV:2_p1-r3\nA:x86_64\n\n",
    "var/lib/dpkg/status.d/distroless": "Package: distroless\nVersion: 1:2~3\nArchitecture: all\n",
    "src/My.Project.egg-info/PKG-INFO": "Metadata-Version: 1.0\nName: My.Project\nVersion: 0.1\n",
    "usr/lib/python3/old-1.0-py3.9.egg-info": "Metadata-Version: 1.0\nName: old\nVersion: 1.0\n",
    "a b/torch-2.9.1_rocm.dist-info/METADATA": "Name: torch\r\nVersion: 2.9.1+rocm\r\n\r\nName: no",
}


def plain(kind, name, version):
    return kind, re.sub("[-_.]+", "-", name).lower() if kind == "pypi" else name, version


@pytest.mark.parametrize("stage", ["with-a-shell", "without"])
def test_the_bill_has_syfts_packages(machine, tmp_path, stage):
    syft = conda_program("syft", "1")
    write(machine.folder, {"Dockerfile": DOCKERFILE, "made.spec": SPEC})
    root = write(machine.folder / "root", {path: text.encode() for path, text in FILES.items()})
    shutil.copytree(syft.parents[1] / "conda-meta", root / "opt/env/conda-meta")
    for one in map(distribution, ("pytest", "tomlkit", "zstandard")):
        path = f"opt/target/{one.metadata['Name']}-{one.version}.dist-info/METADATA"
        write(root, {path: one.read_text("METADATA").encode()})

    with Registry(tmp_path / "registry") as registry:
        image = f"{registry.host}/app:1"
        machine.pinwheel(
            "build", f"--target={stage}", "--provenance=true", "--push", "-t", image, "."
        )
        bill = json.loads(machine.pinwheel("inspect", "--sbom", image).stdout)
        chosen = ",".join(f"{name}-cataloger" for name in CATALOGERS)
        argv = [syft, f"registry:{image}", f"--override-default-catalogers={chosen}", "-qo", "json"]
        env = {"SYFT_CHECK_FOR_APP_UPDATE": "false", "SYFT_REGISTRY_INSECURE_USE_HTTP": "true"}
        scanned = json.loads(subprocess.check_output(argv, env={**os.environ, **env}))

    theirs = {
        plain(SYFTS_TYPES.get(one["type"], one["type"]), one["name"], one["version"])
        for one in scanned["artifacts"]
    }
    ours = {
        plain(kind[1], one["name"], one["version"])
        for one in bill["components"]
        if one["scope"] == "required" and (kind := re.match(r"package (\w+)/", one["bom-ref"]))
    }
    assert {kind for kind, _, _ in theirs} == {"apk", "conda", "deb", "pypi", "rpm"}
    assert ours == theirs
