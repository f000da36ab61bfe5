"""`retag` against pip, uv and auditwheel."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from importlib.resources import files
from random import Random

import pytest
import uv
from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.wheel_abi import analyze_wheel_abi

import pinwheel
from pinwheel.errors import BuildError, InputError
from pinwheel.wheels.audit import audit
from pinwheel.wheels.retag import retag
from support.cli import attempt
from unit.wheels.odd_wheels import FAULTS, ODDITIES, OddWheel
from unit.wheels.wheel_factory import library, make_wheel, unpack

SEEDS = int(os.environ.get("PINWHEEL_WHEEL_SEEDS", "2"))
PIP = [sys.executable, "-m", "pip", "--isolated", "install", "--no-compile"]
UV = [uv.find_uv_bin(), "--no-config", "--no-cache", "pip", "install", "--python", sys.executable]


def installed(installer, wheel, target):
    """The files that it unpacks, less the metadata. None if it refuses the wheel."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    argv = [*installer, "--no-index", "--target", target, wheel]
    if subprocess.run(argv, env=env, capture_output=True).returncode:
        return None
    paths = {str(path.relative_to(target)): path for path in target.rglob("*") if path.is_file()}
    own = (name for name in paths if not name.split("/")[0].endswith((".dist-info", ".lock")))
    # Both unpack a link as a file that holds its target, and only uv makes that executable.
    runs = {name for name, path in paths.items() if os.access(path, os.X_OK)} - {"demo/libx.so"}
    return {name: (paths[name].read_bytes(), name in runs) for name in own}


def odd_wheel(folder, names):
    wheel = OddWheel()
    for name in names:
        {**ODDITIES, **FAULTS}[name](wheel)
    return wheel.write(folder / "in")


def check_retag(wheel, folder, installers):
    # uv unpacks members in parallel, so of two with one name it keeps either. pip keeps the last.
    with zipfile.ZipFile(wheel) as archive:
        has_twins = len(set(archive.namelist())) < len(archive.namelist())
    judges = [PIP] if has_twins else installers
    before = [installed(command, wheel, folder / f"a{i}") for i, command in enumerate(judges)]
    assert None not in before
    result = retag(wheel, "rocm1", folder / "out")
    assert audit(result).problems == ()
    for index, command in enumerate(installers):
        assert installed(command, result, folder / f"b{index}") == before[0]


@pytest.mark.parametrize("name", ODDITIES)
def test_what_uv_installs_it_installs_alike_after_a_retag(tmp_path, name):
    check_retag(odd_wheel(tmp_path, [name]), tmp_path, [UV])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_so_does_pip_with_several_oddities(tmp_path, seed):
    names = sorted(ODDITIES)
    check_retag(odd_wheel(tmp_path, Random(seed).sample(names, 8)), tmp_path, [PIP, UV])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_the_new_wheel_would_hide_is_refused(tmp_path, name):
    wheel, out = odd_wheel(tmp_path, [name]), tmp_path / "out"
    output = attempt("wheel", "retag", wheel, "--local=rocm1", "--out", out)
    assert (output.status, output.stdout) == (2, "")
    with pytest.raises(InputError, match=r"RECORD|WHEEL has"):
        pinwheel.retag(wheel, "rocm1", out)
    assert not out.exists()


def test_an_edit_of_any_file_after_the_build_is_refused(tmp_path):
    files = {"demo/a.so": library(), "demo-1.0.data/scripts/tool": b"#!/bin/sh\n"}
    members = unpack(make_wheel(tmp_path / "sound", files))
    hashed = [name for name in members if not name.endswith(("/RECORD", "/WHEEL"))]
    assert len(hashed) == 4
    for number, name in enumerate(hashed):
        wheel = make_wheel(tmp_path / str(number), files, tamper={name: members[name] + b"\n"})
        output = attempt("wheel", "retag", wheel, "--local=rocm1", "--out", tmp_path / "out")
        assert (output.status, f"wrong hash for {name}" in output.stderr) == (2, True)


def compiled(folder, source="int f;", *flags, name="x.so"):
    argv = ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-xnone", *flags, "-o", folder / name]
    subprocess.run(argv, input=source, text=True, check=True, cwd=folder)
    return (folder / name).read_bytes()


def needing(folder, symbol, soname, version=""):
    """A Python extension that takes a symbol from a library, as a real linker records that."""
    (folder / "map").write_text(f"{version} {{ global: {symbol}; }};")
    flags = (f"-Wl,-soname,{soname}", "-Wl,--version-script=map", "-nostdlib")
    compiled(folder, f"int {symbol}() {{}}", *flags, name="stub.so")
    return compiled(folder, f"int PyInit_x() {{ return {symbol}() + getpid(); }}", "./stub.so")


def assert_as_auditwheel(folder, binaries, excluded=()):
    wheel = make_wheel(folder / "in", binaries)
    options = {"exclude": frozenset(excluded), "disable_isa_ext_check": False, "allow_graft": False}
    theirs = analyze_wheel_abi(Libc.GLIBC, Architecture.x86_64, wheel, **options).overall_policy
    try:
        result = retag(wheel, "a", folder / "out", "auto")
    except BuildError:
        assert theirs.name == "linux_x86_64"
    else:
        assert (result.stem.rpartition("-")[2], audit(result).problems) == (theirs.name, ())


needs_gcc = pytest.mark.skipif(
    not shutil.which("gcc") or platform.machine() != "x86_64", reason="needs gcc for x86-64"
)
POLICY = json.loads(files("auditwheel").joinpath("policy/manylinux-policy.json").read_text())
VERSIONS = sorted(
    f"{family}_{number}"
    for family, numbers in POLICY[-1]["symbol_versions"]["x86_64"].items()
    for number in numbers
)


@needs_gcc
@pytest.mark.parametrize("version", Random(0).sample(VERSIONS, min(3 * SEEDS, len(VERSIONS))))
def test_auto_gives_auditwheels_tag_for_a_symbol_version(tmp_path, version):
    assert_as_auditwheel(tmp_path, {"x.so": needing(tmp_path, "f", "libgcc_s.so.1", version)})


@needs_gcc
@pytest.mark.parametrize(
    "binaries",
    [
        lambda at: {"x.so": needing(at, "f", "libm.so.6", "GLIBC_2.25")},
        lambda at: {"x.so": needing(at, "f", "libm.so.6", "GLIBC_PRIVATE")},
        lambda at: {"x.so": needing(at, "f", "ld-linux-x86-64.so.2", "GLIBC_PRIVATE")},
        lambda at: {"x.so": needing(at, "PyFPE_jbuf", "libm.so.6")},
        lambda at: {"x.so": needing(at, "uncompress2", "libz.so.1")},
        lambda at: {"x.so": needing(at, "zcalloc", "libz.so.1")},
        lambda at: {"x.so": needing(at, "f", "libexpat.so.1")},
        lambda at: {"x.so": compiled(at, "int f;", "-Wl,-z,x86-64-v2")},
        lambda at: {"a/arm.so": library(machine=183), "x.so": compiled(at)},
        lambda at: {"x.so": compiled(at), "notes": b"\x7fELF is how such a file starts" * 9},
    ],
    ids=[
        "between",
        "private",
        "loader",
        "fpe",
        "zlib-2.34",
        "zlib-never",
        "expat",
        "isa",
        "other-cpu",
        "text",
    ],
)
def test_auto_gives_auditwheels_tag_for_an_odd_binary(tmp_path, binaries):
    assert_as_auditwheel(tmp_path, binaries(tmp_path))


@needs_gcc
def test_a_binary_without_section_headers_needs_what_it_did_with_them(tmp_path):
    whole = needing(tmp_path, "f", "libm.so.6", "GLIBC_2.28")
    stripped = whole[:0x28] + bytes(8) + whole[0x30:0x3C] + bytes(4) + whole[0x40:]
    result = retag(make_wheel(tmp_path, {"x.so": stripped}), "a", tmp_path / "out", "auto")
    assert result.stem.endswith("manylinux_2_28_x86_64")
