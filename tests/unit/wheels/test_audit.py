from __future__ import annotations

import pytest

from pinwheel.wheels.audit import Report, audit
from unit.wheels.wheel_factory import bundle, digest, library, make_wheel, unpack

INFO = "demo-1.0.dist-info"


def test_a_sound_wheel(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/a.so": library(bundle("gfx950", "gfx942"))})
    assert audit(wheel, ["gfx942"]) == Report(problems=(), archs=("gfx942", "gfx950"))


def test_every_problem_is_reported_at_once(tmp_path):
    wheel = make_wheel(
        tmp_path,
        {"demo/a.so": library(bundle("gfx942"), needs=["GLIBC_2.2.5", "GLIBC_2.34"]), "gone": b""},
        name="demo-1.0+rocm1000-1-py3-none-manylinux2014_x86_64.whl",
        tamper={"demo/__init__.py": b"answer = 43\n", "gone": None, "new": b""},
    )
    assert audit(wheel, ["gfx942", "gfx950", "gfx950"]).problems == (
        "the file name says 1.0+rocm1000, but METADATA has Version: 1.0",
        "the file name says demo-1.0+rocm1000, but a folder is demo-1.0.dist-info",
        "the file name says py3-none-manylinux2014_x86_64,"
        " but WHEEL has Tag: py3-none-linux_x86_64",
        "the file name says build 1, but WHEEL has no Build",
        "RECORD lists gone, which is not in the wheel",
        "RECORD has the wrong hash for demo/__init__.py",
        "RECORD does not list new",
        "demo/a.so does not meet manylinux2014_x86_64: it needs GLIBC_2.34 (manylinux_2_34)",
        "there is no code object for gfx950: the wheel has gfx942",
    )


def test_spellings_of_one_name_agree(tmp_path):
    wheel = make_wheel(tmp_path, version="1.0+ROCm", name="Demo-1.0+rocm-py3-none-linux_x86_64.whl")
    assert audit(wheel).problems == ()


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [
        (b"Name: other\nVersion: 1.0\n", "Name: other"),
        (b"Name: demo\n\nVersion: 1.0\n", "no Version"),
        (b"Name: demo\nVersion: one\n", "Version: one"),
        (b"Name: demo\nVersion: 1.0\nversion: 2.0\n", "Version: 1.0, 2.0"),
    ],
)
def test_metadata(tmp_path, metadata, problem):
    [found] = audit(make_wheel(tmp_path, {f"{INFO}/METADATA": metadata})).problems
    assert found.endswith(f"METADATA has {problem}")


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (f"a,{digest(b'x', 'sha512')},1", None),
        (f"a,{digest(b'x')},1\n\ndemo/,,", None),
        (f"a,{digest(b'x')},2", "RECORD gives a 2 bytes, but it has 1"),
        (f"a,{digest(b'x', 'md5')},1", "RECORD has no SHA-256 or stronger hash for a"),
        ("a,,", "RECORD has no SHA-256 or stronger hash for a"),
        (f"a,{digest(b'x')},1\na,,", "RECORD lists a twice"),
        (f"a,{digest(b'x')},1\n../b/,,", "RECORD lists ../b/, which is not in the wheel"),
        (f"a,{digest(b'x')},1\nb", "RECORD line 6 is not path,hash,size"),
    ],
)
def test_record_rows(tmp_path, rows, problem):
    record = unpack(make_wheel(tmp_path))[f"{INFO}/RECORD"] + rows.encode()
    wheel = make_wheel(tmp_path, tamper={"a": b"x", f"{INFO}/RECORD": record})
    assert audit(wheel).problems == ((problem,) if problem else ())


@pytest.mark.parametrize(("record", "problem"), [(None, "missing"), (b"\xff", "not CSV")])
def test_no_usable_record_is_one_problem(tmp_path, record, problem):
    [found] = audit(make_wheel(tmp_path, tamper={f"{INFO}/RECORD": record})).problems
    assert problem in found
