from __future__ import annotations

import platform
import shutil
import subprocess

import pytest

from pinwheel.wheels.audit import audit
from pinwheel.wheels.retag import retag
from unit.wheels.wheel_factory import bundle, code_object, library, make_wheel


def problems(folder, files, tag):
    return audit(make_wheel(folder, files, tag=f"py3-none-{tag}")).problems


def auto(folder, files, tag="linux_x86_64"):
    wheel = make_wheel(folder, files, tag=f"py3-none-{tag}")
    return retag(wheel, "a", folder, "auto").stem.rpartition("-")[2]


@pytest.mark.parametrize(
    ("needs", "minor"),
    [
        (["GLIBC_2.9", "GLIBC_2.17", "GLIBC_2.2.5"], 17),
        (["GLIBC_2.17", "GLIBCXX_3.4.21"], 24),
        (["GLIBC_2.34", "GLIBCXX_3.4.30"], 35),
        (["GLIBC_2.38", "CXXABI_1.3.15"], 39),
        (["GCC_7.0.0", "hip_6.0"], 27),
        (["GLIBC_2.4", "GLIBC_ABI_DT_RELR"], 36),
    ],
)
def test_auto_picks_the_lowest_tag_that_passes_the_audit(tmp_path, needs, minor):
    files = {"a.so": library(), "tool": library(needs=needs), "k.co": code_object("gfx942")}
    assert auto(tmp_path, files) == f"manylinux_2_{minor}_x86_64"
    assert problems(tmp_path, files, f"manylinux_2_{minor}_x86_64") == ()
    [problem] = problems(tmp_path, files, f"manylinux_2_{minor - 1}_x86_64")
    assert problem.startswith("tool does not meet")


def test_auto_without_needs(tmp_path):
    assert auto(tmp_path, {}, "any") == "any"
    assert auto(tmp_path, {}) == "manylinux_2_5_x86_64"
    assert auto(tmp_path, {"a.so": library(machine=183)}, "any") == "manylinux_2_17_aarch64"


@pytest.mark.parametrize(
    ("binary", "tag", "message"),
    [
        ({}, "any", "built for Linux on x86_64"),
        ({"machine": 183}, "linux_x86_64", "built for Linux on aarch64"),
        ({}, "musllinux_1_2_x86_64", "linked to glibc"),
        ({"of": "libc.musl-x86_64.so.1"}, "manylinux_2_39_x86_64", "libc.musl"),
        ({"needs": ["GLIBCXX_3.4.99"]}, "manylinux_2_39_x86_64", "no known manylinux tag"),
        ({"needs": ["GLIBC_2.18"]}, "manylinux2014_x86_64.manylinux_2_28_x86_64", "manylinux2014"),
    ],
)
def test_unmet_tags(tmp_path, binary, tag, message):
    [problem] = problems(tmp_path, {"a.so": library(**binary)}, tag)
    assert message in problem


def test_a_library_in_the_wheel_answers_for_its_own_versions(tmp_path):
    name = "libstdc++-1a2b.so.6"
    files = {"a.so": library(needs=["GLIBCXX_3.4.33"], of=name), f"demo.libs/{name}": library()}
    assert problems(tmp_path, files, "manylinux2014_x86_64") == ()


@pytest.mark.skipif(
    not shutil.which("gcc") or (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"),
    reason="needs gcc for x86_64 glibc",
)
def test_a_library_from_a_real_linker(tmp_path):
    (tmp_path / "fat").write_bytes(bundle("gfx942"))
    # getrandom came with glibc 2.25.
    (tmp_path / "a.c").write_text(
        "#include <sys/random.h>\n"
        "long fill(char *p) { return getrandom(p, 1, 0); }\n"
        r'__asm__(".pushsection .hip_fatbin,\"a\"\n.incbin \"fat\"\n.popsection");'
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "a.so", "a.c"], cwd=tmp_path, check=True)
    files = {"a.so": (tmp_path / "a.so").read_bytes()}
    assert auto(tmp_path, files) == "manylinux_2_26_x86_64"
    assert audit(make_wheel(tmp_path, files)).archs == ("gfx942",)


def compiled(folder, source, *flags):
    if platform.machine() != "x86_64" or not shutil.which("gcc"):
        pytest.skip("needs gcc for x86-64")
    argv = ["gcc", "-shared", "-fPIC", "-xc", *flags, "-o", folder / "x.so", "-"]
    subprocess.run(argv, input=source, text=True, check=True)
    return {"x.so": (folder / "x.so").read_bytes()}


def test_a_binary_that_needs_a_newer_cpu_meets_no_manylinux_tag(tmp_path):
    tag = "manylinux_2_39_x86_64"
    assert problems(tmp_path, compiled(tmp_path, "int f;", "-fcf-protection"), tag) == ()
    files = compiled(tmp_path, "int f;", "-fcf-protection", "-Wl,-z,x86-64-v3")
    assert problems(tmp_path, files, tag) == (
        f"x.so does not meet {tag}: it needs an x86-64-v3 CPU (no known manylinux tag)",
    )
    assert problems(tmp_path, files, "linux_x86_64") == ()


def test_gpu_code_that_kpack_moved_out_is_named(tmp_path):
    files = compiled(tmp_path, '__attribute__((section(".rocm_kpack_ref"))) char ref[] = "k";')
    first, _ = audit(make_wheel(tmp_path, files), ["gfx942"]).problems
    assert first == "x.so has its GPU code in .kpack files, which the audit cannot read"
