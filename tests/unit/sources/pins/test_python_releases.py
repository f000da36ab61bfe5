"""Pins of Python releases, against an index on loopback. pip is the oracle for what is chosen."""

import io
import os
import platform
import random
import subprocess
import sys
import tarfile

import pytest
from packaging.tags import sys_tags

from pinwheel.bump import pin_move
from pinwheel.bump.release_bisection import ReleaseBisection
from pinwheel.errors import BuildError, InputError
from pinwheel.sources.pins import resolution
from pinwheel.sources.pins.package_index import Releases
from support.python_index import add_release
from support.servers import serve_folder
from unit.sources.pins.pinning import workspace  # noqa: F401
from unit.wheels.wheel_factory import library, make_wheel

TAG = "cp312-cp312-manylinux_2_39_x86_64"


class Index:
    def __init__(self, ws, url):
        self.ws, self.folder, self.urls = ws, ws.root / "index", (url,)

    def wheel(self, version, tag=TAG, files=None, name=None, **marks):
        wheel = make_wheel(self.folder / "demo", files, version=version, tag=tag, name=name)
        return add_release(self.folder, wheel, **marks)

    def source(self, version, metadata=""):
        path = self.folder / "demo" / f"demo-{version}.tar.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz") as tar:
            data = f"Name: demo\nVersion: {version}\n{metadata}".encode()
            member = tarfile.TarInfo(f"demo-{version}/PKG-INFO")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        return add_release(self.folder, path)

    def lock(self, version="", tag=TAG):
        text = f'package = "Demo"  # Ours.\nwheel = "{tag}"\n'
        text += f'version = "{version}"\n' if version else ""
        ws = self.ws
        data = resolution.locked(ws.pin(text), text.encode(), ws.remotes, self.urls, ws.scratch())
        return data.decode()

    def files(self, text):
        return self.ws.files(text, self.urls)

    def bump(self, text, to):
        return self.ws.bump(text, to, self.urls)

    def check(self, text):
        return pin_move.check(self.ws.pin(text), self.ws.remotes, self.urls)


@pytest.fixture
def index(ws):
    with serve_folder(ws.root / "index") as url:
        yield Index(ws, url)


@pytest.mark.parametrize("seed", range(6))
def test_the_latest_wheel_is_the_one_that_pip_takes(index, tmp_path, seed):
    dice, cpu, here = random.Random(seed), platform.machine(), f"cp3{sys.version_info.minor}"
    pythons = [f"{here}-{here}", f"{here}-{here}", "cp37-abi3", "py3-none", "cp399-cp399"]
    systems = ["manylinux2014", "manylinux_2_28", "manylinux_2_99", "musllinux_1_2", "linux"]
    index.wheel("0.1", "py3-none-any")
    names = {
        (
            dice.choice(["1.9", "1.10", "1.10.post1", "1.11rc1", "1!0.1.dev1"]),
            dice.choice(["", "-2", "-10"]),
            f"{dice.choice(pythons)}-{dice.choice(systems)}_{cpu}",
        )
        for _ in range(25)
    }
    for version, build, tag in sorted(names):
        marks = {"yanked": dice.random() < 0.3, "requires_python": dice.choice(["", ">=3", "<3"])}
        index.wheel(version, tag, name=f"demo-{version}{build}-{tag}.whl", **marks)
    pip = [sys.executable, "-m", "pip", "--isolated", "download", "--no-cache-dir", "--no-deps"]
    pip += ["--disable-pip-version-check", f"--index-url={index.urls[0]}", "demo"]
    subprocess.run([*pip, f"--dest={tmp_path / 'pip'}"], check=True, capture_output=True)
    best = next(tag for tag in sys_tags() if tag.platform.startswith("manylinux"))
    assert [*index.files(index.lock(tag=str(best)))] == os.listdir(tmp_path / "pip")


@pytest.mark.parametrize("with_hash", [True, False])
def test_a_locked_wheel_outlasts_a_better_one_and_being_yanked(index, with_hash):
    old = index.wheel("1.0", "py3-none-any", with_hash=with_hash)
    locked = index.lock("1.0")
    assert "# Ours." in locked
    page = index.folder / "demo/index.html"
    page.write_text(page.read_text().replace("<a ", "<a data-yanked "))
    assert str(index.check(locked)) == "p is at 1.0, which was yanked"
    index.wheel("1.0", with_hash=with_hash)
    assert index.files(locked) == {old.name: old.read_bytes()}


def test_a_wheel_is_checked_against_its_pin_and_against_its_index(index):
    wheel = index.wheel("1.0")
    locked = index.lock("1.0")
    wheel.write_bytes(b"other")
    for attempt in (lambda: index.files(locked), lambda: index.lock("1.0")):
        with pytest.raises(InputError, match="has the checksum"):
            attempt()


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("1.1", "Demo 1.1 was yanked"),
        ("1.2", f"no Python index has a wheel for {TAG} of Demo 1.2.\nFix: .* the newest are 1.0"),
    ],
)
def test_neither_a_lock_nor_a_bump_takes_what_is_yanked_or_does_not_fit(index, version, message):
    index.wheel("1.0")
    index.wheel("1.1", yanked=True)
    index.wheel("1.2", "cp310-cp310-manylinux_2_35_x86_64")
    with pytest.raises(InputError, match=f"pin.toml:3: {message}"):
        index.lock(version)
    with pytest.raises(InputError, match=message):
        index.bump(index.lock("1.0"), version)


def test_a_check_counts_pre_releases_only_for_a_pin_that_is_on_one(index):
    for version in ("1.9", "1.10rc1", "1.10", "2.0.dev1"):
        index.wheel(version)
    index.wheel("1.11", yanked=True)
    assert str(index.check(index.lock("1.9"))) == "p is at 1.9, 1 release behind 1.10"
    assert str(index.check(index.lock("1.10rc1"))) == "p is at 1.10rc1, 2 releases behind 2.0.dev1"
    assert not index.check(index.lock("1.10")).needs_bump
    assert index.bump(index.lock("1.9"), "latest").pin.ref == "1.10"


def test_an_index_that_fails_hides_no_release_and_stops_no_locked_fetch(index, ws):
    wheel = index.wheel("1.0")
    locked = index.lock()
    (good,) = index.urls
    index.urls = (f"{good}/has-nothing", good)
    assert not index.check(locked).needs_bump
    with serve_folder(ws.root) as closed:
        index.urls = (closed, good)
    assert [*index.files(locked)] == [wheel.name]
    with pytest.raises(BuildError, match="cannot download"):
        index.check(locked)


def test_a_bump_lists_the_releases_the_requirements_and_the_libraries(index):
    def release(version, requires, *linked):
        metadata = f"Name: demo\nVersion: {version}\nRequires-Dist: {requires}\n".encode()
        files = {
            f"demo-{version}.dist-info/METADATA": metadata,
            **{f"demo/{number}.so": library(of=name) for number, name in enumerate(linked)},
            "demo/libown.so": library(),
        }
        index.wheel(version, files=files)

    release("1.9", "numpy", "libold.so.1")
    release("1.10", "numpy")
    index.wheel("1.10.1", yanked=True)
    release("1.11", "numpy>=2", "libhipfile.so.0", "libown.so")
    before = index.lock("1.9")
    moved = index.bump(before, "1.11")
    assert moved.markdown() == (
        "## Bump `p` from `1.9` to `1.11`\n\nFrom `Demo`.\n\n"
        "### Requirements\n\n- Added `numpy>=2`\n- Removed `numpy`\n\n"
        "### Linked libraries\n\n- Added `libhipfile.so.0`\n- Removed `libold.so.1`\n\n"
        "### Added: 2 releases\n\n- `1.10`\n- `1.11`\n"
    )
    assert moved.data.decode() == index.lock("1.11")
    back = index.bump(moved.data.decode(), "1.9")
    assert back.data.decode() == before
    assert "this is a downgrade" in back.markdown() and "Removed: 2 releases" in back.markdown()


def test_a_source_release_locks_and_bumps_too(index):
    index.source("1.0")
    index.source("1.1", "Requires-Python: >=3.12\n")
    index.wheel("1.2")
    moved = index.bump(index.lock("1.0", tag=""), "latest")
    assert "- Added `Python >=3.12`" in moved.markdown()
    assert b"Version: 1.1" in index.files(moved.data.decode())["PKG-INFO"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('wheel = "cp312"', "pin.toml:2: wheel is 'cp312'.\nFix: give the tag"),
        ("wheel = true", "pin.toml:2: wheel is not text"),
        (f'sha256 = "{"0" * 64}"', "version is missing"),
        (f'wheel = "{TAG}"\npatches = ["patches/a"]', "pin.toml:2: a wheel is handed over whole"),
    ],
)
def test_a_mistake_in_a_python_pin_is_named(ws, more, message):
    ws.patches["a"] = b""
    with pytest.raises(InputError, match=message):
        ws.pin(f'package = "demo"\n{more}')


def bisection(index, count, judge):
    for number in range(count):
        index.wheel(f"1.{number}", yanked=number == 7)
    pin = index.ws.pin(index.lock("1.0"))
    releases = Releases(pin, index.ws.remotes, index.urls, index.ws.scratch())
    found = ReleaseBisection(pin, "1.0", f"1.{count - 1}", releases)
    while version := found.next():
        found.mark(judge(int(version[2:])))
    return found


@pytest.mark.parametrize("first_bad", [1, 8, 10, 31])
def test_a_bisection_tries_both_sides_of_its_answer(index, first_bad):
    found = bisection(index, 32, lambda number: "bad" if number >= first_bad else "good")
    before = 6 if first_bad == 8 else first_bad - 1
    assert f"The first bad release is `1.{first_bad}`, after `1.{before}`." in found.result()
    assert {f"1.{first_bad}", f"1.{before}"} <= found.tried.keys()
    assert len(found.tried) <= 6 and "1.7" not in found.tried


def test_skipped_releases_leave_candidates(index):
    found = bisection(index, 6, lambda n: "skip" if n in (2, 3) else "bad" if n > 3 else "good")
    assert found.candidates() == ["1.2", "1.3", "1.4"]


@pytest.mark.parametrize(
    ("always", "message"), [("good", "1.5 was given as bad"), ("bad", "1.0 was")]
)
def test_tests_that_never_change_their_verdict_blame_no_release(index, always, message):
    with pytest.raises(BuildError, match=message):
        bisection(index, 6, lambda _: always)
