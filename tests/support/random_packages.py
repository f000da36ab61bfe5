"""Seeded apt repositories, Python indexes and conda channels, as awkward as real ones get.

Each function serves a case below `root`, and gives the command that installs from it into
/opt/NAME. Every file says which source it is from, so that no two have the same bytes.
"""

import hashlib
import io
import json
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path
from urllib.parse import quote

import zstandard

from support.files import write
from support.package_servers import BACKEND

DEB_VERSIONS = ("1.0", "1.0-1", "1:0.9", "2.0~rc1", "2.0+dfsg-1~22.04", "6.4.0.60400-47", "10")
DEB_FILES = (
    "pool/main/{name}_{plain}_all.deb",
    "pool/{name}-{plain}-all.deb",
    "./{name}_{version}.deb",
    "files/{number}/Package.deb",
    "by name/{name} {plain}.deb",
    "download/{number}",
)
# The words after the URL, the folder of the Release file, and the index below that.
LAYOUTS = (
    ("stable main", "dists/stable/", "main/binary-amd64/"),
    ("stable non-free", "dists/stable/", "non-free/binary-all/"),
    ("jammy/updates main", "dists/jammy/updates/", "main/binary-amd64/"),
    ("flat main", "dists/flat/", "main/binary-amd64/"),
    ("/", "", ""),
    ("./", "", ""),
    ("amd64/", "amd64/", ""),
)
PYTHON_VERSIONS = ("1.0", "1.0+rocm6.4", "1.0+cpu", "1.1.post1", "2.0rc1", "1!0.5", "2024.1.0")
CONDA_VERSIONS = ("1.0", "1.0.1", "1.10", "2.0a1", "2024.1_2")


def _names(random, case, styles):
    return [random.choice(styles).format(f"{case}{letter}") for letter in "abc"]


def _sum(data, kind="sha256"):
    return hashlib.new(kind, data).hexdigest()


def _tar(files, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def apt_case(random, case, root, url, _):
    names = _names(random, case, ("{}", "lib{}-1.2", "{}++", "x{}.y-2"))
    sources, preferences = [], []
    for number in range(random.randint(1, 3)):
        words, home, below = random.choice(LAYOUTS)
        top, kind, entries = root / str(number), random.choice(("sha256", "sha256", "sha512")), []
        for position, name in enumerate(names):
            for version in random.sample(DEB_VERSIONS, random.randint(number == 0, 2)):
                fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
                for later in names[position + 1 :][:1]:
                    fields += f"{random.choice(('Depends', 'Recommends', 'Suggests'))}: {later}\n"
                fields += "Maintainer: tests\nDescription: made up\n"
                data = _deb(random, fields, f"opt/{case}/{name}", f"{version} of {number}")
                path = random.choice(DEB_FILES).format(
                    name=name, version=version, plain=version.split(":")[-1], number=len(entries)
                )
                write(top, {path: data})
                entries.append(f"{fields}Filename: {path}\nSize: {len(data)}\n")
                entries[-1] += f"{kind.upper()}: {_sum(data, kind)}\n"
        index = "\n".join(entries).encode()
        release = f"Origin: o{number}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n"
        release += random.choice(("", "", "NotAutomatic: yes\n"))
        release += f"SHA256:\n {_sum(index)} {len(index)} {below}Packages\n"
        write(top, {f"{home}{below}Packages": index, f"{home}Release": release.encode()})
        sources.append(f"deb [trusted=yes] {url}/{number}{random.choice(('', '/'))} {words}")
        if random.random() < 0.5:
            priority = random.choice((-1, 100, 600, 1001) if number else (100, 600, 1001))
            preferences += [
                "Package: *",
                f"Pin: release o=o{number}",
                f"Pin-Priority: {priority}",
                "",
            ]
    random.shuffle(sources)
    # For a file with no ending, apt would install an earlier case's namesake from its cache.
    return (
        f"printf '%s\\n' {_quoted(sources)} > /etc/apt/sources.list"
        f" && printf '%s\\n' {_quoted(preferences)} > /etc/apt/preferences"
        f" && apt-get clean && apt-get update && apt-get install -y {names[0]}"
    )


def _quoted(lines):
    return " ".join(f"'{line}'" for line in lines)


def _deb(random, fields, path, text):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, {"tree/DEBIAN/control": fields.encode(), f"tree/{path}": text})
        how = f"-Z{random.choice(('gzip', 'xz', 'zstd', 'none'))}"
        argv = ["dpkg-deb", how, "--root-owner-group", "--build", "tree", "made.deb"]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)
        return Path(folder, "made.deb").read_bytes()


def python_case(random, case, root, url, installer):
    names = _names(random, case, ("{}", "My.{}", "py_{}-2", "{}-cu12"))
    indexes = [f"{url}/{number}" for number in range(random.randint(1, 3))]
    for number in range(len(indexes)):
        for position, name in enumerate(names):
            versions = random.sample(PYTHON_VERSIONS, random.randint(0, 2))
            needs = names[position + 1 :][:1]
            files = [
                _python_file(random, case, name, version, needs, number)
                for version in dict.fromkeys([*versions, *["1.0"] * (number == 0 or position == 1)])
            ]
            _serve_project(random, root / str(number), indexes[number], name, files)
    maker = _wheel(f"{case}maker", "1.0", [], BACKEND)
    _serve_project(random, root / "0", indexes[0], f"{case}maker", [maker], may_yank=False)
    random.shuffle(indexes)
    extra = "".join(f" --extra-index-url {index}" for index in indexes[1:])
    wanted = names[0] + random.choice(("", "", "==1.0", "<2"))
    return f"{installer} --target /opt/{case} --index-url {indexes[0]}{extra} '{wanted}'"


def _metadata(name, version, needs):
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return head + "".join(f"Requires-Dist: {need}\n" for need in needs)


def _escaped(name):
    return name.replace("-", "_").replace(".", "_")


def _wheel(name, version, needs, code, build=""):
    info = f"{_escaped(name)}-{version}.dist-info"
    files = {
        f"{_escaped(name)}.py": code,
        f"{info}/METADATA": _metadata(name, version, needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    return f"{_escaped(name)}-{version}{build}-py3-none-any.whl", _zip(files)


def _python_file(random, case, name, version, needs, index):
    if random.random() < 0.9:
        return _wheel(name, version, needs, f"INDEX = {index}", random.choice(("", "", "-1a")))
    files = {
        "pyproject.toml": f'[build-system]\nrequires = ["{case}maker"]\nbuild-backend = "{case}maker"',
        "PKG-INFO": _metadata(name, version, needs),
        "NAME": f"{_escaped(name)} {version}",
        "INDEX": str(index),
    }
    files = {f"{name}-{version}/{path}": text for path, text in files.items()}
    if random.random() < 0.5:
        return f"{name}-{version}.zip", _zip(files)
    return f"{name}-{version}.tar.gz", _tar(files, "w:gz")


def _serve_project(random, top, url, name, files, may_yank=True):
    links = []
    for file, data in files:
        write(top, {f"files/{file}": data})
        link = random.choice(("../files", f"{url}/files")) + f"/{random.choice((quote, str))(file)}"
        link += random.choice(("", f"#sha256={_sum(data)}", f"#md5={_sum(data, 'md5')}"))
        yanked = ' data-yanked=""' if may_yank and random.random() < 0.15 else ""
        links.append(f'<a href="{link}"{yanked}>{file}</a>')
    project = name.lower().replace("_", "-").replace(".", "-")
    if links:
        write(top, {f"{project}/index.html": "\n".join(["<!DOCTYPE html>", *links])})


def conda_case(random, case, root, _, installer):
    """Its channels lie beside `root`, since a stage has one server for all."""
    names = _names(random, case, ("{}", "lib{}-1-2", "_{}_x", "{}.y"))
    channels = [f"{case}-{number}" for number in range(random.randint(1, 3))]
    for number, channel in enumerate(channels):
        listed = {one: {"packages": {}, "packages.conda": {}} for one in ("linux-64", "noarch")}
        for position, name in enumerate(names):
            for version in random.sample(CONDA_VERSIONS, random.randint(number == 0, 2)):
                subdir, count = random.choice(sorted(listed)), random.randint(0, 1)
                about = {"name": name, "version": version, "build": f"h1_{count}", "subdir": subdir}
                about.update(build_number=count, depends=[])
                about.update({"noarch": "generic"} if subdir == "noarch" else {})
                section, file, data = _conda_file(random, about, f"{version} of {number}")
                write(root.parent / channel, {f"{subdir}/{file}": data})
                # Only the channel knows what the package needs, as after a patch of its index.
                entry = {**about, "depends": names[position + 1 :][:1], "size": len(data)}
                listed[subdir][section][file] = {**entry, "md5": _sum(data, "md5")}
        for subdir, sections in listed.items():
            index = json.dumps({"info": {"subdir": subdir}, **sections})
            write(root.parent / channel, {f"{subdir}/repodata.json": index})
    random.shuffle(channels)
    priority = random.choice(("", " --strict-channel-priority", " --no-channel-priority"))
    given = "".join(f" -c {channel}" for channel in channels)
    return f"{installer} create -qy -p /opt/{case} --override-channels{given}{priority} {names[0]}"


def _conda_file(random, about, text):
    path, stem = f"share/{about['name']}", "{name}-{version}-{build}".format(**about)
    paths = [{"_path": path, "path_type": "hardlink", "size_in_bytes": len(text)}]
    paths[0]["sha256"] = _sum(text.encode())
    info = {
        "info/index.json": json.dumps(about),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
    }
    if random.random() < 0.5:
        return "packages", f"{stem}.tar.bz2", _tar({**info, path: text}, "w:bz2")
    parts = {
        "metadata.json": '{"conda_pkg_format_version": 2}',
        f"pkg-{stem}.tar.zst": zstandard.compress(_tar({path: text})),
        f"info-{stem}.tar.zst": zstandard.compress(_tar(info)),
    }
    return "packages.conda", f"{stem}.conda", _zip(parts)
