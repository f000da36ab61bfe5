from __future__ import annotations

import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinwheel.errors import InputError
from pinwheel.wheels.audit import Report, audit
from support.properties import seeded
from unit.wheels.wheel_factory import bundle, code_object, compress, library, make_wheel

BOTH = ("gfx942", "gfx950")
PLAIN = bundle(*BOTH)


def audit_library(folder, *bundles, archs=BOTH):
    return audit(make_wheel(folder, {"demo/a.so": library(*bundles)}), archs)


def patch(data, at, layout, value):
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


@pytest.mark.parametrize("method", ["zlib", "zstd"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_compressed_bundles_are_each_found(tmp_path, version, method):
    # Noise is stored as it is, which puts the magic string inside the compressed data.
    noise = random.Random(0).randbytes(300_000)
    body = noise[:150_000] + b"CCOB\3\0\1\0" + noise[150_000:]
    plain = bundle(gfx942=code_object("gfx942", body=body), gfx950=code_object("gfx950"))
    first, last = (compress(data, version, method) for data in (plain, bundle("gfx90a", *BOTH)))
    assert b"CCOB" in first[4:]
    assert audit_library(tmp_path, first + last, PLAIN, last) == Report((), ("gfx90a", *BOTH))


def test_one_source_file_without_the_gpu(tmp_path):
    report = audit_library(tmp_path, PLAIN, compress(bundle("gfx942")), PLAIN)
    assert report.problems == ("demo/a.so has no code object for gfx950 in 1 of 3 bundles",)


def test_one_library_does_not_cover_for_another(tmp_path):
    files = {"a.so": library(PLAIN), "b.so": library(bundle("gfx950")), "cpu.so": library()}
    [problem] = audit(make_wheel(tmp_path, files), BOTH).problems
    assert problem.startswith("b.so has no code object for gfx942")


@pytest.mark.parametrize(
    "files",
    [
        {f"ops_{arch}.so": library(bundle(arch)) for arch in BOTH},
        {"a.hsaco": code_object("gfx942"), "b.co": compress(bundle("gfx950"))},
    ],
)
def test_a_file_for_each_gpu(tmp_path, files):
    assert audit(make_wheel(tmp_path, files), BOTH) == Report((), BOTH)


@pytest.mark.parametrize(
    "payload", [b"", b"BC\xc0\xde" + bytes(99), library()], ids=["empty", "bitcode", "x86"]
)
def test_an_entry_without_a_code_object_does_not_count(tmp_path, payload):
    report = audit_library(tmp_path, bundle("gfx942", gfx950=payload))
    assert report == Report(
        ("there is no code object for gfx950: the wheel has gfx942",), ("gfx942",)
    )


def test_a_mention_does_not_count(tmp_path):
    files = {"a.so": library() + PLAIN, "gfx942.txt": b"CCOB gfx942"}
    assert audit(make_wheel(tmp_path, files), ["gfx942"]).problems == (
        "there is no code object for gfx942: the wheel has no GPU code",
    )


@pytest.mark.parametrize(
    ("built", "flags", "wanted", "runs"),
    [
        ("gfx9-4-generic", 0, "gfx950", True),
        ("gfx9-4-generic", 0, "gfx90a", False),
        ("gfx11-generic", 0, "gfx1154", True),
        ("gfx11-generic", 0, "gfx1170", False),
        ("gfx11-7-generic", 0, "gfx1170", True),
        ("gfx13-generic", 0, "gfx1310", True),
        ("gfx90a", 0x200, "gfx90a", True),
        ("gfx90a", 0x200, "gfx90a:xnack-", True),
        ("gfx90a", 0x200, "gfx90a:xnack+", False),
        ("gfx90a", 0x500, "gfx90a:sramecc-:xnack+", True),
        ("gfx90a", 0xD00, "gfx90a:sramecc-", False),
        ("gfx1400", 0, "GFX1400", True),
    ],
)
def test_which_code_runs_where(tmp_path, built, flags, wanted, runs):
    data = bundle(**{built: code_object(built, flags)})
    report = audit_library(tmp_path, data, archs=[wanted])
    assert (not report.problems, report.archs) == (runs, (built,))


@pytest.mark.parametrize("arch", ["", "942", "mi300x", "gfx942;gfx950"])
def test_a_malformed_architecture_is_bad_input(tmp_path, arch):
    with pytest.raises(InputError, match="not a GPU architecture"):
        audit(make_wheel(tmp_path), [arch])


BROKEN = {
    "holds code for gfx942": bundle(gfx950=code_object("gfx942")),
    "no known magic": b"something else",
    "entries": patch(PLAIN, 24, "<Q", 1 << 60),
    "an ID of": patch(PLAIN, 48, "<Q", 1 << 60),
    "cut short": patch(PLAIN, 40, "<Q", 1 << 60),
    "version 4": patch(compress(PLAIN), 4, "<H", 4),
    "method 2": patch(compress(PLAIN), 6, "<H", 2),
    "declares 40 bytes": patch(compress(PLAIN), 8, "<Q", 40),
    "to the 9999 bytes": patch(compress(PLAIN), 16, "<Q", 9999),
    "does not decompress (": patch(compress(PLAIN), 6, "<H", 0),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_bundle_is_a_problem(tmp_path, message):
    [problem] = audit_library(tmp_path, PLAIN, BROKEN[message], archs=()).problems
    assert problem.startswith("demo/a.so has a broken offload bundle")
    assert message in problem


SAMPLE = library(PLAIN, compress(PLAIN), compress(PLAIN, 1, "zlib"), needs=["GLIBC_2.34"])


@seeded(150)
@given(st.dictionaries(st.integers(0, len(SAMPLE) - 1), st.integers(0, 255), max_size=20))
def test_a_damaged_binary_gets_a_report_and_no_exception(tmp_path_factory, changes):
    data = bytes(changes.get(at, byte) for at, byte in enumerate(SAMPLE))
    report = audit(make_wheel(tmp_path_factory.getbasetemp(), {"a.so": data}), ["gfx942"])
    assert report.problems or {"gfx942", "gfx9-4-generic"} & set(report.archs)
