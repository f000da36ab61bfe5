"""What users stored with an earlier release still opens, whole."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from pinwheel.cache.history import History, PastBuild
from pinwheel.cache.local import Store
from pinwheel.dockerfile import document
from pinwheel.errors import BuildError
from pinwheel.execute import build_keys, cache_query, pin_trees
from pinwheel.execute.results import Result
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroups
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.pins.fetch import record_key
from pinwheel.sources.pins.pin_file import load_pin
from pinwheel.workspace import build_spec
from pinwheel.workspace.flavors import load_flavor
from pinwheel.workspace.lock_file import load_lock
from support.cli import pinwheel
from support.files import commit, write
from unit.execute.format_1 import CHECKOUT, INDEX, STORE
from unit.wheels.indexes import anchors, wheel


def test_a_checkout_finds_its_results_in_the_store(tmp_path):
    files = {name: text.encode() for name, text in CHECKOUT.items()}
    lock = load_lock(files["Dockerfile.lock"], "Dockerfile.lock")
    assert lock.dump() == files["Dockerfile.lock"]
    planned = build_spec.BuildSpec(
        document.load(files["Dockerfile"], "Dockerfile"),
        {"ARCH": "{arch}"},
        flavors=(load_flavor("new.toml", files["new.toml"]),),
        pins=(load_pin("lib/pin.toml", files),),
        platform="linux/amd64",
        lock=lock,
    )
    groups = StageGroups(build_spec.plan(planned, {})).closure(["app/new/gfx942"])
    session = Session(
        RunSettings(
            workspace=write(tmp_path, STORE), cache_dir=tmp_path / "cache", logs=tmp_path / "logs"
        )
    )
    session.engine = SimpleNamespace(images=lambda _: [])
    known, pending = cache_query.recorded(session, groups, ".")
    found = {ref.name: result.identity for ref, result in known.items() if ref.kind == "stage"}
    assert found == {
        "lib/new/gfx942": "sha256:" + "c" * 64,
        "app/new/gfx942": "sha256:" + "a" * 64,
    }
    assert pending == set()


def test_an_index_keeps_its_links_when_it_grows(tmp_path):
    page, site = "rocm1000/demo/index.html", write(tmp_path / "site", INDEX)
    (old,) = anchors(INDEX[page])
    assert old["data-yanked"] == "hangs"
    new = wheel(tmp_path, "2.0+rocm1000")
    pinwheel("index", "add", site, new, "--base-url=https://files.invalid")
    found = anchors((site / page).read_text())
    assert old in found and len(found) == 2


def build_key_of(text, folder):
    planned = build_spec.BuildSpec(
        document.load(text.encode(), "Dockerfile"), platform="linux/amd64"
    )
    group = StageGroups(build_spec.plan(planned, {})).of("app")
    dependencies = dict.fromkeys(group.dependencies, Result("sha256:" + "b" * 64))
    session = Session(
        RunSettings(workspace=folder, cache_dir=folder / "cache", logs=folder / "logs")
    )
    return build_keys.build_key(
        session, group, dependencies, Contexts.of(folder, "Dockerfile", "."), False
    )


def test_a_result_with_files_of_the_wrong_platform_is_no_hit(tmp_path):
    """The keys are those of commit 3e578cb, which took `tool` for the stage's platform."""
    text = "FROM --platform=linux/{} base AS app\nCOPY --from=tool /tool /"
    right = "147fc2e6a4c40245b16b05d5d8b01d31559fbf28b9671603c22639e603acc58a"
    wrong = "5e38fd8fbddc70aea2c1592a48f16e0b29ddc7311b0e5a5f4fad81b2b6e4d125"
    assert build_key_of(text.format("amd64"), tmp_path) == right
    assert build_key_of(text.format("s390x"), tmp_path) != wrong


@pytest.mark.parametrize("source_is_gone", [False, True])
def test_an_old_record_of_a_pin_with_submodules_is_checked(tmp_path, source_is_gone):
    head = commit(tmp_path / "lib", {".gitmodules": ""})
    pin = load_pin("p/pin.toml", {"p/pin.toml": f'repo = "../lib"\ncommit = "{head}"'.encode()})
    session = Session(
        RunSettings(workspace=tmp_path, cache_dir=tmp_path / "cache", logs=tmp_path / "logs")
    )
    session.record("pin", record_key(pin), tree="old")
    if source_is_gone:
        (tmp_path / "lib").rename(tmp_path / "copy")
        with pytest.raises(BuildError, match="must be fetched again"):
            pin_trees.fetch_pin(session, pin)
        mirrors = ((str(tmp_path / "lib"), str(tmp_path / "copy")),)
        session = Session(replace(session.settings, mirrors=mirrors))
    fetched = session.store.folder(pin_trees.fetch_pin(session, pin).identity)
    assert [path.name for path in fetched.iterdir()] == [".gitmodules"]


def test_a_stage_history_of_a_release_opens(tmp_path):
    store, file = Store(tmp_path / "cache"), (tmp_path / "Dockerfile").resolve()
    build = {"plan_key": "k", "at": 1.0, "seconds": 2.0, "needs": {"lib": "sha256:1"}}
    stored = {"builds": [{**build, "refreshed": True, "part_of": "image"}], "seconds": 2.0}
    store.put("history", f"{file} app", stored)
    assert History(store, file).builds("app") == [PastBuild(*build.values(), True, "image")]
