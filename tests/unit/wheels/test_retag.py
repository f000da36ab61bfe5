from __future__ import annotations

import errno
import os
import subprocess
import sys
import zipfile

import pytest

from pinwheel.errors import BuildError, InputError
from pinwheel.wheels import _zip_writer
from pinwheel.wheels.audit import audit
from pinwheel.wheels.retag import retag
from unit.wheels.wheel_factory import digest, library, make_wheel, unpack

INFO = "demo-1.0.dist-info"
NEW_INFO = "demo-1.0+rocm1000.dist-info"


@pytest.mark.parametrize(
    ("version", "local", "expected"),
    [
        ("0.4.6.post1", "rocm1000", "0.4.6.post1+rocm1000"),
        ("1.0rc1", "rocm720", "1.0rc1+rocm720"),
        ("1.0.dev20260101", "rocm7.2", "1.0.dev20260101+rocm7.2"),
        ("2!1.0RC1.post2.dev3", "ROCm-7_2", "2!1.0rc1.post2.dev3+rocm.7.2"),
        ("1.0+ROCm700.gitABC", "rocm1000", "1.0+rocm1000"),
    ],
)
def test_everything_changes_together(tmp_path, version, local, expected):
    files = {f"demo-{version}.data/scripts/go": b"#!python\n", "demo.data/a,é.txt": b"x"}
    result = retag(make_wheel(tmp_path, files, version=version), local, tmp_path / "out")
    assert result == tmp_path / "out" / f"demo-{expected}-py3-none-linux_x86_64.whl"
    content, info = unpack(result), f"demo-{expected}.dist-info"
    assert list(content) == [
        f"demo-{expected}.data/scripts/go",
        "demo.data/a,é.txt",
        "demo/__init__.py",
        *(f"{info}/{name}" for name in ("METADATA", "WHEEL", "RECORD")),
    ]
    metadata = content[f"{info}/METADATA"]
    assert metadata.endswith(f"\nVersion: {expected}\n".encode())
    row = f"{info}/METADATA,{digest(metadata)},{len(metadata)}"
    assert row in content[f"{info}/RECORD"].decode().splitlines()
    assert audit(result).problems == ()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_only_the_version_header_changes(tmp_path, newline):
    text = b"Name: demo\nLicense: a\n Version: 9\nVersion: %b\nAuthor: \xff\n\nVersion: 1.0\n"
    text = text.replace(b"\n", newline)
    wheel = make_wheel(tmp_path, {f"{INFO}/METADATA": text % b"1.0"})
    content = unpack(retag(wheel, "rocm1000", tmp_path))
    assert content[f"{NEW_INFO}/METADATA"] == text % b"1.0+rocm1000"


def test_times_order_and_umask_do_not_reach_the_output(tmp_path):
    content = unpack(make_wheel(tmp_path, {"demo/tool": b"#!/bin/sh\n"}))
    results = []
    for year, order, umask in ((2001, 1, 0o022), (2020, -1, 0o077)):
        wheel = tmp_path / "demo-1.0-py3-none-linux_x86_64.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for path in list(content)[::order]:
                entry = zipfile.ZipInfo(path, (year, 1, 1, 0, 0, 0))
                entry.external_attr = ((0o777 if path == "demo/tool" else 0o666) & ~umask) << 16
                archive.writestr(entry, content[path])
        results.append(retag(wheel, "rocm1000", tmp_path / str(year)))
    assert results[0].read_bytes() == results[1].read_bytes()
    with zipfile.ZipFile(results[0]) as archive:
        assert archive.getinfo("demo/tool").external_attr >> 16 == 0o100755
        assert archive.getinfo("demo/__init__.py").external_attr >> 16 == 0o100644


@pytest.mark.parametrize("platform", [None, "auto"])
def test_retagging_again_changes_nothing_even_in_place(tmp_path, platform):
    wheel = make_wheel(tmp_path, {"demo/a.so": library(needs=["GLIBC_2.34"])})
    once = retag(wheel, "rocm1000", tmp_path / "out", platform)
    before = once.read_bytes()
    assert retag(once, "rocm1000", once.parent, platform) == once
    assert once.read_bytes() == before
    assert list(once.parent.iterdir()) == [once]


def test_a_wheel_that_was_only_renamed_is_repaired(tmp_path):
    wheel = make_wheel(tmp_path, name="demo-1.0+rocm720-7-py3-none-manylinux2014_x86_64.whl")
    result = retag(wheel, "rocm1000", tmp_path)
    assert result.name == "demo-1.0+rocm1000-7-py3-none-manylinux2014_x86_64.whl"
    assert audit(result).problems == ()


def test_a_tag_edited_without_record_is_repaired(tmp_path):
    tag = "py3-none-manylinux_2_39_x86_64"
    edited = {f"{INFO}/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}".encode()}
    wheel = make_wheel(tmp_path, name=f"demo-1.0-{tag}.whl", tamper=edited)
    assert audit(wheel).problems == (f"RECORD has the wrong hash for {INFO}/WHEEL",)
    assert audit(retag(wheel, "rocm1000", tmp_path)).problems == ()


def test_tag_sets_are_expanded_in_wheel(tmp_path):
    wheel = make_wheel(tmp_path, tag="py2.py3-none-linux_x86_64")
    result = retag(wheel, "rocm1000", tmp_path, "manylinux_2_17_x86_64.manylinux2014_x86_64")
    assert result.name.endswith("-py2.py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl")
    assert unpack(result)[f"{NEW_INFO}/WHEEL"].count(b"Tag: ") == 4
    assert audit(result).problems == ()


def test_signatures_of_the_old_record_are_dropped(tmp_path):
    wheel = make_wheel(tmp_path, tamper={f"{INFO}/RECORD.jws": b"{}"})
    assert not [path for path in unpack(retag(wheel, "a", tmp_path)) if path.endswith(".jws")]


@pytest.mark.parametrize(
    ("wheel", "local", "platform", "message"),
    [
        ({}, "", None, "not a local version"),
        ({}, "+rocm1000", None, "not a local version"),
        ({}, "../x", None, "not a local version"),
        ({}, "rocm*", None, "not a local version"),
        ({}, "a", "manylinux2014", "not a Linux platform tag"),
        ({}, "a", "linux_x86_64/..", "not a Linux platform tag"),
        ({}, "a", "", "not a Linux platform tag"),
        ({"name": "demo-2.0-py3-none-linux_x86_64.whl"}, "a", None, "Version: 1.0"),
        ({"name": "other-1.0-py3-none-linux_x86_64.whl"}, "a", None, "Name: demo"),
        ({"files": {"demo-1.0.data/a": b"", "demo-1.0+a.data/a": b""}}, "a", None, "several"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, wheel, local, platform, message):
    with pytest.raises(InputError, match=message):
        retag(make_wheel(tmp_path, **wheel), local, tmp_path / "out", platform)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("binary", "platform"),
    [
        (library(needs=["GLIBC_2.34"]), "manylinux2014_x86_64"),
        (library(needs=["GLIBC_PRIVATE"]), "auto"),
        (library()[:-9], "auto"),
    ],
    ids=["too new", "private", "unreadable"],
)
def test_a_platform_that_is_not_met_is_never_claimed(tmp_path, binary, platform):
    wheel = make_wheel(tmp_path, {"demo/a.so": library(), "demo/b.so": binary})
    with pytest.raises(BuildError, match=r"demo/b\.so"):
        retag(wheel, "a", tmp_path / "out", platform)
    assert not (tmp_path / "out").exists()


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    old = retag(make_wheel(tmp_path), "a", tmp_path / "out")
    before = old.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        retag(make_wheel(tmp_path, {"demo/new": b""}), "a", old.parent)
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == before


def test_zip64_holds_the_same_files(tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path)
    small = retag(wheel, "a", tmp_path / "small")
    monkeypatch.setattr(_zip_writer, "_ZIP64_FROM", 20)
    large = retag(wheel, "a", tmp_path / "large")
    assert b"PK\6\6" in large.read_bytes()
    assert unpack(large) == unpack(small)
    assert retag(large, "a", tmp_path / "again").read_bytes() == large.read_bytes()


def test_pip_installs_the_result_by_its_local_version(tmp_path):
    files = {"demo-1.0.data/purelib/extra.py": b""}
    retag(make_wheel(tmp_path, files, tag="py3-none-any"), "rocm1000", tmp_path / "out")
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install"]
    subprocess.run(
        [*pip, "--no-index", "--find-links=out", "--target=site", "demo==1.0+rocm1000"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    assert {NEW_INFO, "demo", "extra.py"} <= set(os.listdir(tmp_path / "site"))
