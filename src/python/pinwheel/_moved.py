"""Every import path and name of release 5fcd5df that has since changed. Nothing new uses these.

An old path gives the very module that now holds its code, with its old names added.
"""

from __future__ import annotations

import functools
import importlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

_PACKAGES = ("pinwheel.builder", "pinwheel.release", "pinwheel.sources", "pinwheel.store")
# From one package to another, under the same name.
_MOVED = {
    ("pinwheel.builder", "pinwheel.engine"): (
        "api bases buildx containers contents debian discovery in_image log packages pool "
        "private render "
    ),
    ("pinwheel.store", "pinwheel.cache"): ("history local pruning records shared "),
    ("pinwheel.sources", "pinwheel.git"): ("objects "),
    ("pinwheel.sources", "pinwheel.context"): ("folder view tree links revision "),
    ("pinwheel.sources", "pinwheel.pins"): (
        "archive arg_pins bisection bump changes download export fetch history index_page "
        "locking markdown origin package_index patches picks release_bisection release_changes "
        "repository toml_edit versions wheel_tags "
    ),
    ("pinwheel.release", "pinwheel.project"): (
        "adoption flavors lock_file overrides ownership preflight recipe "
    ),
    ("pinwheel.release", "pinwheel.builds"): (
        "bases building image_file image_tests installed refresh results session sharing stages "
        "summary tags wheels "
    ),
    ("pinwheel.release", "pinwheel.builds.processes"): ("worker fork_server fork_client "),
    ("pinwheel.release", "pinwheel.commands"): ("bisecting bumping locking reproduction why "),
}
_MODULES = {
    **{
        f"{old}.{name}": f"{new}.{name}"
        for (old, new), names in _MOVED.items()
        for name in names.split()
    },
    "pinwheel.builder.engine": "pinwheel.engine.client",
    "pinwheel.sources.git": "pinwheel.git.command",
    "pinwheel.sources.context": "pinwheel.context.contexts",
    "pinwheel.sources.pins": "pinwheel.pins.pin_file",
    "pinwheel.release.handover": "pinwheel.builds.build_request",
    "pinwheel.release.inputs": "pinwheel.builds.pin_trees",
    "pinwheel.release.supplies": "pinwheel.builds.made_inputs",
    "pinwheel.release.survey": "pinwheel.builds.cache_query",
    "pinwheel.release.site": "pinwheel.builds.processes.process_settings",
    "pinwheel.release.housekeeping": "pinwheel.commands.prune",
    "pinwheel.publishing.evidence": "pinwheel.provenance.describe",
    "pinwheel_pants.util_rules.supplies": "pinwheel_pants.util_rules.made_inputs",
    "pinwheel_pants.util_rules.evidence": "pinwheel_pants.util_rules.provenance",
}
# By today's module: each old name, and what it is now. A colon follows another module.
_NAMES = {
    "pinwheel.builds.bases": {"recall_base": "recorded_base"},
    "pinwheel.builds.building": {"Order": "BuildOptions"},
    "pinwheel.builds.cache_query": {
        "Survey": "CacheQuery",
        "survey": "query_cache",
        "remembered": "recorded",
    },
    "pinwheel.builds.pin_trees": {"recall_pin": "recorded_pin", "owes_pin": "is_unshared_pin"},
    "pinwheel.builds.stages": {"result_of": f"{__name__}:result_of"},
    "pinwheel.builds.session": {
        "Session.recall": "get",
        "Session.recall_shared": "get_shared",
        "Session.owes": "is_unshared",
    },
    "pinwheel.commands.locking": {
        name: f"pinwheel.commands.bisecting:{name}"
        for name in ("next_to_try", "reaches", "trial_args")
    },
    "pinwheel.cli.planning": {
        "add_format": "pinwheel.cli.flags:add_format",
        "compare": f"{__name__}:compare",
        "read_recipe": f"{__name__}:read_recipe",
    },
    "pinwheel.engine.api": {"opened": f"{__name__}:opened", "call": f"{__name__}:call"},
    "pinwheel.commands.prune": {"tidy": "prune"},
    "pinwheel_pants.requests": {
        "SurveyRequest": "CacheQueryRequest",
        "SupplyRequest": "InputsRequest",
        "Supplied": "ProjectWithInputs",
    },
}
# By today's module: a function or a class, with the old and the new name of one of its arguments.
_ARGUMENTS = {
    "pinwheel.builds.building": ("build", "order", "options"),
    "pinwheel.builds.cache_query": ("CacheQuery", "present", "cached"),
    "pinwheel.builds.installed": ("build_and_compare", "order", "options"),
    "pinwheel.builds.stages": ("build_stage", "order", "options"),
}


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in _MODULES or name in _PACKAGES:
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if new := _MODULES.get(module.__name__):
            sys.modules[module.__name__] = importlib.import_module(new)
            # An old module could hand out a class of any other that it imports.
            for name in [name for name in _NAMES.keys() | _ARGUMENTS if name in sys.modules]:
                add_old_names(name)


def install() -> None:
    sys.meta_path.append(_Finder())


@functools.cache
def add_old_names(name: str) -> None:
    module = sys.modules[name]
    for old, new in _NAMES.get(name, {}).items():
        (parent, _, old), (home, _, new) = old.rpartition("."), new.rpartition(":")
        owner = getattr(module, parent) if parent else module
        setattr(owner, old, getattr(importlib.import_module(home) if home else owner, new))
    if name in _ARGUMENTS:
        function, old, new = _ARGUMENTS[name]
        found = getattr(module, function)
        if isinstance(found, type):
            found.__init__ = _taking(found.__init__, old, new)  # type: ignore[misc]
            setattr(found, old, property(lambda self: getattr(self, new)))
        else:
            setattr(module, function, _taking(found, old, new))


def _taking(function: Callable[..., Any], old: str, new: str) -> Any:
    @functools.wraps(function)
    def call(*args: object, **named: object) -> object:
        return function(*args, **{new if key == old else key: one for key, one in named.items()})

    return call


def read_recipe(args: Any, view: Any = None) -> Any:
    """This and the next were in `pinwheel.cli.planning`."""
    planning = importlib.import_module("pinwheel.cli.planning")
    return planning.loading.load(
        planning.given_by(args), view or planning.loading.DISK, as_typed=True
    ).recipe


def compare(args: Any, changed: list[str], since: str | None) -> Any:
    return importlib.import_module("pinwheel.cli.planning").compared(args, changed, since)[1]


def result_of(record: Any, key: str, image: Any) -> Any:
    stages = importlib.import_module("pinwheel.builds.stages")
    return stages.result_from(stages.StageRecord.of(record), key, image)


@contextmanager
def opened(path: str, method: str, route: str) -> Iterator[tuple[int, Any]]:
    """This and the next were in `pinwheel.builder.api`."""
    session = importlib.import_module("requests").Session()
    session.mount(
        "http+docker://", importlib.import_module("docker.transport").UnixHTTPAdapter(path)
    )
    with session, session.request(method, f"http+docker://localhost{route}", stream=True) as answer:
        yield answer.status_code, answer.raw


def call(path: str, method: str, route: str) -> tuple[int, Any]:
    with opened(path, method, route) as (status, body):
        return status, json.loads(body.read() or "null")
