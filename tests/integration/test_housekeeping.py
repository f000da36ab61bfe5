"""A machine that builds and tests for months does not fill up, and a full one says so."""

import os
import time
import xml.etree.ElementTree as xml

import pytest

from pinwheel import disk
from pinwheel.engine.client import stored_name
from pinwheel.engine.images import WORKING_PREFIX
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from support.disks import own_disk
from support.engines import BUSYBOX, PYTHON
from support.files import commit, write

HOUR, DAY = 3600, 86400


def let_pass(machine, seconds):
    for path in machine.cache.rglob("*"):
        then = path.lstat().st_mtime - seconds
        os.utime(path, (then, then), follow_symlinks=False)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def test_the_store_prunes_the_least_recently_used_and_spares_the_checkout(machine, engine, nonce):
    def build(folder, version, *flags):
        data = os.urandom(1_000_000) if version else None
        write(machine.folder, {f"{folder}/data": data} if data else {})
        return machine.pinwheel("build", "--quiet", folder, *flags).stdout.strip()

    def exists(digest):
        return engine.image(stored_name(digest)) is not None

    declared = {"Dockerfile": "FROM scratch\nCOPY data /", "BUILD": "dockerfile_stages()"}
    files = {f"{name}/{file}": text for name in "ab" for file, text in declared.items()}
    commit(machine.folder, files)
    images = {}
    for name in ("b", "oldest", "older", "old"):
        images[name] = build("b" if name == "b" else "a", name)
        let_pass(machine, DAY)
    images["recent"] = build("a", "recent")
    assert all(map(exists, images.values()))

    images["current"] = build("a", "current", "--store-size=0")
    assert all(map(exists, images.values())), "it was pruned twice within an hour"
    os.utime(machine.cache / "store/v1/tidied", (0, 0))
    assert "over its `store_size`" in machine.pinwheel("build", "a", "--store-size=0").stderr
    assert [name for name in images if exists(images[name])] == ["b", "recent", "current"]
    assert machine.pinwheel("build", "b", "--format=json").json["built"] == []


def test_logs_locks_notes_and_working_tags_expire(machine, engine, nonce):
    def litter():
        patterns = ("logs/*/*", "store/v1/locks/*", "store/v1/facts/*", "store/v1/test/*")
        patterns += ("shell-caches/*",)
        is_old = [
            [path.stat().st_mtime < time.time() - DAY for path in machine.cache.glob(pattern)]
            for pattern in patterns
        ]
        return [sum(flags) for flags in is_old]

    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}\nRUN --network=none echo {nonce}"})
    machine.pinwheel("test", "Dockerfile", "--command=true")
    engine.run("tag", BUSYBOX, working := WORKING_PREFIX + nonce)
    Session(RunSettings(cache_dir=machine.cache)).note_image(working)
    write(machine.cache, {"shell-caches/old/entry": ""})
    os.utime(machine.cache / "shell-caches/old", (0, 0))
    let_pass(machine, 100 * DAY)
    assert all(litter())
    with disk.locked(held := machine.cache / "store/v1/locks/held"):
        assert machine.built() == []
        assert (litter(), held.exists(), engine.image(working)) == ([0] * 5, True, None)
    assert len([*machine.cache.glob("store/v1/facts/*")]) == 1  # The one that this build used.


def test_a_test_leaves_no_volume_and_little_of_its_output(team_machine, whole_team, nonce):
    machine, volumes = team_machine, lambda: whole_team.one.run("volume", "ls", "--quiet")
    write(machine.folder, {"Dockerfile": f"FROM {whole_team.busybox}\nVOLUME /{nonce}"})
    loud = "--command=echo first; yes | head -c 20000000; echo last"
    for is_cached in (False, True):
        (result,) = machine.pinwheel("test", "Dockerfile", loud, "--format=json").json["tests"]
        lines = result["output"].splitlines()
        assert (result["cached"], lines[0], lines[-1]) == (is_cached, "first", "last")
    assert sum(path.stat().st_size for path in machine.cache.glob("store/v1/test/*")) < 1_000_000
    assert eventually(lambda: volumes() == "")


@pytest.mark.parametrize("test", ["--command=sleep $SECONDS_", "tests"])
def test_a_time_limit_ends_a_test_and_holds_for_a_cached_pass(
    machine, engine, nonce, test, tmp_path
):
    script = "import os, time\ndef test(): time.sleep(int(os.environ['SECONDS_']))"
    files = {"Dockerfile": f"FROM {PYTHON}\nLABEL nonce={nonce}", "tests/test_a.py": script}
    write(machine.folder, files)

    def result(seconds, *flags, status):
        own = (f"--env=SECONDS_={seconds}", f"--junit={tmp_path}/junit", "--format=json")
        output = machine.pinwheel("test", "Dockerfile", test, *own, *flags, status=status)
        return output.json["tests"][0]

    assert "ran out of time" in result(600, "--timeout=2", status=1)["output"]
    (report,) = tmp_path.glob("junit/*.xml")
    assert xml.parse(report).find(".//failure") is not None
    running = ("ps", "--quiet", f"--filter=label=nonce={nonce}")
    assert eventually(lambda: engine.run(*running) == "")
    assert not result(1, status=0)["cached"]
    assert result(1, "--timeout=600", status=0)["cached"]
    assert not result(1, "--timeout=0.5", status=1)["cached"]


def test_a_full_disk_is_named_as_such(machine, tmp_path, monkeypatch, nonce):
    monkeypatch.setattr("pinwheel.sources.context.hashes._SETTLED_NS", 0)
    write(machine.folder, {"Dockerfile": "FROM scratch\nCOPY f /", "f": nonce})
    with own_disk(tmp_path / "small", "64k") as folder:
        (folder / "fill").write_bytes(bytes(64 << 10))
        machine.env["PINWHEEL_CACHE"] = str(folder)
        said = machine.pinwheel("build", ".", status=1).stderr
    assert "the disk is full" in said and "pinwheel store" in said
