"""An apt repository, a Python index and a conda channel on loopback, with made-up packages."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from support.files import write
from support.python_index import add_release

# A build backend of one function, so that an sdist has a build requirement.
BACKEND = """
import pathlib, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name, version = pathlib.Path("NAME").read_text().split()
    file, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(f"{wheel_directory}/{file}", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
        wheel.writestr(f"{info}/METADATA", pathlib.Path("PKG-INFO").read_text())
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr(f"{info}/RECORD", "")
    return file
"""


def _run(*argv, cwd=None):
    return subprocess.run(argv, cwd=cwd, check=True, capture_output=True).stdout


def _tar(path, mode, files):
    with tarfile.open(path, mode) as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))


def _metadata(name, version, needs=()):
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return head + "".join(f"Requires-Dist: {need}\n" for need in needs)


class Packages:
    """`root` is served at `url`: apt at /apt, flat apt at /flat, pip at /simple, conda at /conda."""

    def __init__(self, root, url):
        self.root, self.url = Path(root), url

    def deb(self, name, version, *, flat=False, **fields):
        """It installs /usr/share/NAME, which holds its version."""
        fields = {"Package": name, "Version": version, "Architecture": "all", **fields}
        control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        file = self.root / ("flat" if flat else "apt/pool") / f"{name}_{version}_all.deb"
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            control += "Maintainer: tests\nDescription: made up\n"
            write(folder, {"tree/DEBIAN/control": control, f"tree/usr/share/{name}": version})
            _run("dpkg-deb", "--root-owner-group", "--build", f"{folder}/tree", file)
        self.index()
        return file

    def wheel(self, name, version, needs=(), code=""):
        file = self._python_file(name, f"{name}-{version}-py3-none-any.whl")
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(file, "w") as wheel:
            wheel.writestr(f"{name}.py", code or f"VERSION = {version!r}")
            wheel.writestr(f"{info}/METADATA", _metadata(name, version, needs))
            tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            wheel.writestr(f"{info}/WHEEL", tags)
            wheel.writestr(f"{info}/RECORD", "")
        self.index()
        return file

    def sdist(self, name, version):
        self.wheel("maker", "1.0", code=BACKEND)
        files = {
            "pyproject.toml": '[build-system]\nrequires = ["maker"]\nbuild-backend = "maker"\n',
            "PKG-INFO": _metadata(name, version),
            "NAME": f"{name} {version}",
        }
        file = self._python_file(name, f"{name}-{version}.tar.gz")
        _tar(file, "w:gz", {f"{name}-{version}/{path}": text for path, text in files.items()})
        self.index()

    def conda(self, name, version, needs=()):
        folder = self.root / "conda/made-up/linux-64"
        folder.mkdir(parents=True, exist_ok=True)
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about.update(subdir="linux-64", depends=list(needs))
        paths = {"paths": [{"_path": f"share/{name}", "path_type": "hardlink"}], "paths_version": 1}
        paths["paths"][0].update(sha256=_sha256(version.encode()), size_in_bytes=len(version))
        files = {"info/index.json": json.dumps(about), "info/paths.json": json.dumps(paths)}
        file = folder / f"{name}-{version}-0.tar.bz2"
        _tar(file, "w:bz2", {**files, f"share/{name}": version})
        index = folder / "repodata.json"
        listed = json.loads(index.read_text())["packages"] if index.exists() else {}
        data = file.read_bytes()
        listed[file.name] = {**about, "sha256": _sha256(data), "size": len(data)}
        index.write_text(json.dumps({"info": {"subdir": "linux-64"}, "packages": listed}))
        write(folder.parent, {"noarch/repodata.json": '{"packages": {}}'})

    def module(self, path, version, needs=()):
        """A Go module that imports those it needs, which are given as in a go.mod."""
        listing = f"module {path}\ngo 1.21\n" + "".join(f"require {need}\n" for need in needs)
        code = "package made\n" + "".join(f'import _ "{need.split()[0]}"\n' for need in needs)
        folder = self.root / "go" / path.replace("Upper", "!upper") / "@v"
        about = json.dumps({"Version": version, "Time": "2020-01-01T00:00:00Z"})
        write(folder, {f"{version}.mod": listing, f"{version}.info": about})
        with zipfile.ZipFile(folder / f"{version}.zip", "w") as archive:
            archive.writestr(f"{path}@{version}/go.mod", listing)
            archive.writestr(f"{path}@{version}/made.go", code)
        write(folder, {"list": "".join(f"{one.stem}\n" for one in folder.glob("*.zip"))})

    def crate(self, name, version, needs=(), only_on_windows=()):
        """Serves it in a sparse registry at /cargo. Its name must have four letters or more."""
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n'
        for table, names in (("", needs), ("target.'cfg(windows)'.", only_on_windows)):
            manifest += f"[{table}dependencies]\n" + "".join(f'{one} = "1"\n' for one in names)
        files = {"Cargo.toml": manifest, "src/lib.rs": f"// {version}"}
        file = self.root / "crates" / f"{name}-{version}.crate"
        file.parent.mkdir(exist_ok=True)
        _tar(file, "w:gz", {f"{name}-{version}/{path}": text for path, text in files.items()})
        usual = {"req": "^1", "features": [], "optional": False, "default_features": True}
        deps = [{**usual, "name": one, "target": None, "kind": "normal"} for one in needs]
        deps += [{**usual, "name": one, "target": "cfg(windows)"} for one in only_on_windows]
        line = {"name": name, "vers": version, "deps": deps, "features": {}, "yanked": False}
        page = self.root / "cargo" / f"{name[:2]}/{name[2:4]}/{name}".lower()
        earlier = page.read_text() if page.exists() else ""
        line = json.dumps({**line, "cksum": _sha256(file.read_bytes())})
        config = json.dumps({"dl": f"{self.url}/crates/{{crate}}-{{version}}.crate"})
        write(self.root, {page: f"{earlier}{line}\n", "cargo/config.json": config})

    def remove(self, *files):
        for file in files:
            file.unlink()
        self.index()

    def index(self):
        for folder, pool, index in (("apt", "pool", "main/binary-amd64/"), ("flat", ".", "")):
            if (top := self.root / folder).exists():
                listed = _run("dpkg-scanpackages", "--multiversion", pool, cwd=top)
                release = (
                    "Origin: Made Up\nSuite: stable\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n"
                    f"SHA256:\n {_sha256(listed)} {len(listed)} {index}Packages\n"
                )
                home = top / "dists/stable" if index else top
                write(home, {f"{index}Packages": listed, "Release": release.encode()})
        for project in self.root.glob("simple/*"):
            (project / "index.html").write_text("<!DOCTYPE html>\n")
            for file in sorted(project.glob("*-*")):
                add_release(project.parent, file)

    def sign(self):
        """Signs /apt as it is now, and gives the public key."""
        home, release = tempfile.mkdtemp(), self.root / "apt/dists/stable/Release"
        gpg = ("gpg", "--homedir", home, "--batch", "--yes", "--passphrase=")
        try:
            _run(*gpg, "--quick-generate-key", "tests", "ed25519")
            _run(*gpg, "--clearsign", "--output", release.with_name("InRelease"), release)
            return _run(*gpg, "--export")
        finally:
            _run("gpgconf", "--homedir", home, "--kill", "all")
            shutil.rmtree(home, ignore_errors=True)

    def _python_file(self, name, file):
        (self.root / "simple" / name).mkdir(parents=True, exist_ok=True)
        return self.root / "simple" / name / file


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
