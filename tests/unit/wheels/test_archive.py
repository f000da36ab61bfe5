"""Both commands refuse a file that is not safely a wheel."""

from __future__ import annotations

import tracemalloc
import zipfile

import pytest

from pinwheel.errors import InputError
from pinwheel.wheels.audit import audit
from pinwheel.wheels.retag import retag
from unit.wheels.wheel_factory import bundle, code_object, compress, library, make_wheel, unpack


def assert_refused(wheel, message, only_by_audit=False):
    out = wheel.parent / "out"
    commands = (lambda: audit(wheel), lambda: retag(wheel, "a", out))
    for command in commands[: 1 if only_by_audit else 2]:
        with pytest.raises(InputError, match=message) as caught:
            command()
        assert caught.value.file == str(wheel)
        assert caught.value.fix
    assert not out.exists()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        *((path, "leaves") for path in ("../a", "a/../../b", "/a", "C:/a", "..\\a", "../")),
        ("demo-1.0.data/scripts/../../../a", "leaves"),
        *((path, "not a plain") for path in ("./a", "a//b", "a\nb")),
        ("demo", "a file and a folder"),
        ("other-1.0.dist-info/METADATA", "one .dist-info folder"),
    ],
)
def test_bad_path(tmp_path, path, message):
    assert_refused(make_wheel(tmp_path, {path: b""}), message, path in ("./a", "a//b"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("path", "attributes", "message"),
    [
        ("demo/__init__.py", {}, "appears twice"),
        ("link", {"external_attr": 0o120777 << 16}, "symbolic link"),
        ("a", {"compress_type": zipfile.ZIP_BZIP2}, "other than deflate"),
    ],
)
def test_bad_entry(tmp_path, path, attributes, message):
    wheel, entry = make_wheel(tmp_path), zipfile.ZipInfo(path)
    for name, value in attributes.items():
        setattr(entry, name, value)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(entry, b"../a")
    assert_refused(wheel, message, only_by_audit="compress_type" not in attributes)


def test_not_a_wheel(tmp_path):
    assert_refused(tmp_path / "absent-1-py3-none-any.whl", "No such file")
    assert_refused(make_wheel(tmp_path, name="demo.zip"), "not a wheel's file name")
    assert_refused(make_wheel(tmp_path, name="demo-x-py3-none-any.whl"), "not a wheel's file name")
    assert_refused(make_wheel(tmp_path, tamper={"demo-1.0.dist-info/WHEEL": None}), "missing")


def test_truncated_anywhere(tmp_path):
    wheel = make_wheel(tmp_path)
    data = wheel.read_bytes()
    for size in range(0, len(data), 7):
        wheel.write_bytes(data[:size])
        assert_refused(wheel, "truncated")


def test_truncated_just_after_a_wheel_that_it_holds(tmp_path):
    wheel = make_wheel(tmp_path)
    inner = wheel.read_bytes()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("demo/inner.whl", inner)
    data = wheel.read_bytes()
    wheel.write_bytes(data[: data.index(inner) + len(inner)])
    assert_refused(wheel, "truncated")


def test_a_damaged_byte_is_refused_or_harmless(tmp_path):
    wheel = make_wheel(tmp_path)
    data, expected = wheel.read_bytes(), unpack(retag(wheel, "a", tmp_path / "out"))
    refused = 0
    for at in range(0, len(data), 3):
        wheel.write_bytes(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        try:
            assert unpack(retag(wheel, "a", tmp_path / "out")) == expected
        except InputError:
            refused += 1
    assert refused > len(data) // 6


def test_large_files_are_never_held_whole(tmp_path):
    size = 96 << 20
    plain = bundle(gfx942=code_object("gfx942", body=bytes(size)), gfx950=code_object("gfx950"))
    wheel = make_wheel(tmp_path, {"demo/a.so": library(compress(plain)) + bytes(size)})
    tracemalloc.start()
    try:
        report = audit(retag(wheel, "a", tmp_path, "auto"), ["gfx942", "gfx950"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert report.problems == ()
    assert peak < size * 0.7
