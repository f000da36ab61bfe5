"""Wheels as careless packers and release scripts leave them."""

import warnings
import zipfile

from unit.wheels.wheel_factory import digest

INFO, NAME = "demo_pkg-1.0.dist-info", "demo_pkg-1.0-py3-none-any.whl"
CODE, METADATA, WHEEL = "demo/__init__.py", f"{INFO}/METADATA", f"{INFO}/WHEEL"


class OddWheel:
    """A sound wheel, until an oddity changes its fields."""

    def __init__(self):
        self.name, self.info, self.prefix = NAME, INFO, b""
        self.files = {
            CODE: b"answer = 42\n",
            METADATA: b"Metadata-Version: 2.1\nName: demo-pkg\nVersion: 1.0\n",
            WHEEL: b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        self.unlisted, self.rows, self.modes, self.algorithm = [], {}, {}, "sha256"

    def edit(self, path, old, new):
        self.files[path] = self.files[path].replace(old, new)

    def write(self, folder):
        files = [(path.replace(INFO, self.info), data) for path, data in self.files.items()]
        rows = {path: f'"{path}",{digest(d, self.algorithm)},{len(d)}' for path, d in files}
        record = "\n".join([*{**rows, **self.rows}.values(), f"{self.info}/RECORD,,\n"])
        folder.mkdir(parents=True)
        (folder / self.name).write_bytes(self.prefix)
        with zipfile.ZipFile(folder / self.name, "a") as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of a name that appears twice.
            for path, data in (*files, *self.unlisted, (f"{self.info}/RECORD", record.encode())):
                entry = zipfile.ZipInfo(path)
                entry.create_system, entry.external_attr = 3, self.modes.get(path, 0o100644) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        return folder / self.name


def _set(**fields):
    return lambda wheel: vars(wheel).update(fields)


def _with(path, data=b"x", mode=0o100644):
    return lambda wheel: (wheel.files.update({path: data}), wheel.modes.update({path: mode}))


# pip and uv both install a wheel with any of these.
ODDITIES = {
    "a path with ./": _with("./demo/dotted.py"),
    "a path with //": _with("demo//doubled.py"),
    "a backslash": _with("demo/back\\slash.txt"),
    "a name beyond ASCII": _with("demo/é ü.txt"),
    "a link": _with("demo/libx.so", b"libx.so.1", 0o120777),
    "a folder entry": _with("demo/empty/", b"", 0o40755),
    "a script": _with("demo_pkg-1.0.data/scripts/tool", b"#!/bin/sh\n", 0o100755),
    "a vendored dist-info": _with("demo/_vendor/six-1.0.dist-info/METADATA"),
    "a file twice": lambda wheel: wheel.unlisted.append((CODE, wheel.files[CODE])),
    "a first line": _set(prefix=b"#!/usr/bin/env python\n"),
    "a dist-info of another spelling": _set(info="Demo.Pkg-1.0.dist-info"),
    "a dist-info of another version": _set(info="demo_pkg-0.0.0.dist-info"),
    "a name with capitals": _set(name="Demo_Pkg-1.0-py3-none-any.whl"),
    "a build tag": _set(name="demo_pkg-1.0-3b-py3-none-any.whl"),
    "a longer version": lambda wheel: wheel.edit(METADATA, b"n: 1.0", b"n: 1.0.0"),
    "a version twice": lambda wheel: wheel.edit(METADATA, b"n: 1.0", b"n: 1.0\nVersion: 1.0"),
    "CRLF": lambda wheel: wheel.edit(METADATA, b"\n", b"\r\n"),
}

# They install these too, but a new RECORD or WHEEL would hide that something is wrong.
FAULTS = {
    "a file twice with other bytes": lambda wheel: wheel.unlisted.append((CODE, b"answer = 43\n")),
    "a file that RECORD lacks": lambda wheel: wheel.unlisted.append(("demo/late.so", b"x")),
    "a row with no file": lambda wheel: wheel.rows.update(gone=f"demo/gone.py,{digest(b'')},0"),
    "a row with no hash": lambda wheel: wheel.rows.update({CODE: f"{CODE},,"}),
    "a row with a stale hash": lambda wheel: wheel.rows.update({CODE: f"{CODE},{digest(b'')},0"}),
    "a row twice": lambda wheel: wheel.rows.update(again=f"{CODE},,"),
    "MD5": _set(algorithm="md5"),
    "a name for another Python": _set(name="demo_pkg-1.0-py2.py3-none-any.whl"),
    "no Tag": lambda wheel: wheel.edit(WHEEL, b"Tag: py3-none-any\n", b""),
    "another ABI in WHEEL": lambda wheel: wheel.edit(WHEEL, b"py3-none", b"cp39-cp39"),
}
