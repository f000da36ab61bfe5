"""What counts as a difference between a recorded image and the one from its lock."""

import pytest

from pinwheel.engine.contents import File
from pinwheel.locks import same_files

BASE = {"opt": None, "opt/lib.so": "rocm", "opt/a.pyc": "1", "tmp": None}


def files(**changes):
    """A content of None is a folder's, and one of ... removes the path."""
    whole = {**BASE, **changes}
    return [
        File(
            path,
            "5" if value is None else "0",
            0o644,
            0,
            0,
            "",
            0,
            0,
            [],
            value or "",
            len(changes),
        )
        for path, value in whole.items()
        if value is not ...
    ]


def differences(recorded, offline, again):
    listed = map(same_files.listing, (recorded, offline))
    return same_files.differences(*listed, lambda: same_files.listing(again))


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"opt/lib.so": "cpu"}, "opt/lib.so"),
        ({"opt/lib.so": ...}, "opt/lib.so"),
        ({"opt/a.pyc": ...}, "opt/a.pyc"),
        ({"opt/more": "1"}, "opt/more"),
        ({"opt/empty": None}, "opt/empty"),
        ({"tmp/left": "1"}, "tmp/left"),
    ],
)
def test_a_change_that_every_offline_build_has_is_the_locks(change, path):
    for recorded, offline in ((files(), files(**change)), (files(**change), files())):
        assert not same_files.are_same_changes(recorded, offline)
        assert differences(recorded, offline, offline) == [path]


def test_an_owner_counts_even_for_a_folder():
    theirs = [file._replace(uid=7) if file.name == "opt" else file for file in files()]
    assert not same_files.are_same_changes(theirs, files())
    assert differences(theirs, files(), files()) == ["opt"]


def test_times_logs_and_bytecode_need_no_second_build():
    offline = files(**{"var/log/dpkg.log": "", "opt/a.pyc": "2"})
    assert same_files.are_same_changes(files(), offline)
    assert same_files.differences(*map(same_files.listing, (files(), offline)), pytest.fail) == []


def test_what_no_two_builds_share_hides_no_other_change():
    recorded, offline, again = (
        files(**{"opt/key": n, f"tmp/{n}": None, f"tmp/{n}/file": "1", "opt/lib.so": library})
        for n, library in (("1", "rocm"), ("2", "cpu"), ("3", "cpu"))
    )
    assert differences(recorded, offline, again) == ["opt/lib.so"]
