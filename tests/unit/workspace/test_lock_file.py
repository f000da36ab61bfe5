"""The lock's formats, and what a lock of files does to a plan."""

import copy
import json

import pytest

from pinwheel.errors import InputError
from pinwheel.graph.explain import own_differences
from pinwheel.graph.keys import plan_facts
from pinwheel.workspace.lock_file import Lock, load_lock
from support.planning import changed, keys_of, plan_of

A, B = "a" * 64, "b" * 64
DOCKERFILE = """
    FROM localhost/bootstrap/debian:trixie AS tools
    RUN apt-get update && apt-get install -y curl
    FROM tools AS app
    RUN pip install six
    FROM scratch AS last
    COPY --from=app /app /
"""
STAGE = {"date": "2026-01-02T03:04:05Z", "platform": "linux/amd64"}
FORMAT_2 = {
    "bases": {},
    "files": {
        "app": {**STAGE, "pypi": {"six-1.17.0-py2.py3-none-any.whl": A}},
        "localhost/bootstrap/debian:trixie": {
            **STAGE,
            "deb": {"trixie main": {"pool/main/a/apt/apt_3.0.3_amd64.deb": A}},
        },
    },
    "format": 2,
    "open": {"tools": "it downloads with curl."},
    "packages": {},
}
FORMAT_1 = b"""{
  "bases": {},
  "format": 1,
  "packages": {
    "app": {
      "pypi/six": "1.17.0"
    }
  }
}
"""


def lock_of(**app):
    whole = copy.deepcopy(FORMAT_2)
    whole["files"]["app"].update(app)
    return load_lock(json.dumps(whole, indent=2).encode(), "Dockerfile.lock")


def test_format_1_is_written_back_unchanged_and_changes_no_key():
    lock = load_lock(FORMAT_1, "Dockerfile.lock")
    assert lock.dump() == FORMAT_1
    assert keys_of(DOCKERFILE, lock=lock) == keys_of(DOCKERFILE)


def test_format_2_is_written_back_whole_with_a_line_for_each_file():
    written = lock_of().dump()
    assert json.loads(written) == {**FORMAT_2, "format": 3}
    assert f'\n        "six-1.17.0-py2.py3-none-any.whl": "{A}"\n'.encode() in written


def test_a_file_is_in_the_keys_of_its_stage_and_of_what_follows():
    newer = lock_of(pypi={"six-1.18.0-py2.py3-none-any.whl": B})
    before, after = (keys_of(DOCKERFILE, lock=lock) for lock in (lock_of(), newer))
    assert sorted(changed(before, after)) == ["app", "last"]


def test_the_files_of_a_base_are_in_every_key_on_it():
    without = Lock(files={"app": lock_of().files["app"]})
    before, after = (keys_of(DOCKERFILE, lock=lock) for lock in (without, lock_of()))
    assert sorted(changed(before, after)) == ["app", "last", "tools"]


def test_where_the_files_came_from_is_in_no_key():
    moved = lock_of(addresses={"pypi": [B]}, requests="other", sources="other")
    assert keys_of(DOCKERFILE, lock=moved) == keys_of(DOCKERFILE, lock=lock_of())


def test_why_names_the_files_that_moved():
    def facts(lock):
        found = plan_facts(plan_of(DOCKERFILE, lock=lock).nodes.values(), lambda _: {})
        return next(one for one in found.values() if one.name == "app")

    newer = lock_of(pypi={"six-1.18.0.tar.gz": B})
    assert own_differences(facts(lock_of()), facts(newer)) == [
        "the lock drops six-1.17.0-py2.py3-none-any.whl",
        "the lock adds six-1.18.0.tar.gz",
    ]


def test_a_lock_is_only_for_its_platform_and_for_a_stage_whose_runs_are_all_that_downloads():
    def is_open(text, lock):
        return plan_of(text, lock=lock).nodes["app"].is_open

    assert not is_open(DOCKERFILE, lock_of())
    assert is_open(DOCKERFILE, lock_of(platform="linux/arm64"))
    assert is_open(DOCKERFILE.replace("six", "six\n    ADD http://localhost/a /a"), lock_of())


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"pypi": {"../six-1.whl": A}}, "is no path of a pypi file"),
        ({"pypi": {"six.whl": A}}, "is no path of a pypi file"),
        ({"pypi": {"six-1.tar.gz": "abc"}}, "is no SHA-256 for six-1.tar.gz"),
        ({"deb": {"trixie main": {"pool/../../a.deb": A}}}, "is no path of a deb file"),
        ({"deb": {".. main": {"a_1_all.deb": A}}}, "is no suite"),
        ({"deb": {"$(id) main": {"a_1_all.deb": A}}}, "is no suite"),
        ({"conda": {"c/noarch/a-1-0.conda": A}}, "'conda_index' is missing"),
        ({"suites": {"trixie": {"Origin": "a\nb"}}}, "is no line"),
        ({"pypi": {"six-1.tar.gz": [A, "six", "$(id)"]}}, "is no name or version"),
        ({"url": {"0123456789abcdef/../a": A}}, "is no path of a url file"),
        ({"cargo": {"six-1.0.0.crate": A}}, "'cargo_registry' is missing"),
        ({"downloaders": ["../sh"]}, "is no downloader"),
        ({"pypi": ["six"]}, "wrong type"),
        ({"date": "yesterday"}, "yesterday"),
    ],
)
def test_a_damaged_entry_is_refused_with_its_line(wrong, said):
    with pytest.raises(InputError) as caught:
        lock_of(**wrong)
    assert str(caught.value).startswith("Dockerfile.lock:4: in the files of app, ")
    assert said in str(caught.value)


def test_format_2_binds_the_flavors_whose_files_it_has():
    every = ["one", "two"]
    lock = Lock(packages={"app/two": {}}, open={"app/one": "why"}, is_binding=True)
    assert [lock.binds(name, every) for name in every] == [True, False]
    assert Lock(open={"app": "why"}, is_binding=True).binds("two", every)
    assert not Lock(packages={"app/two": {}}).binds("two", every)


def test_a_stage_has_its_lock_in_a_build_for_several_platforms_too():
    platform = "linux/amd64,linux/arm64"
    nodes = plan_of(DOCKERFILE, lock=lock_of(), platform=platform).nodes
    assert [name for name, node in nodes.items() if node.lock] == ["app/linux_amd64"]
