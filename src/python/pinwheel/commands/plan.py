"""`plan` and `keys` of the API."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pinwheel.errors import InputError
from pinwheel.workspace import build_spec, loading, plan_keys
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments


def plan(
    dockerfile: str | Path,
    *,
    context: str | Path | None = None,
    targets: Sequence[str] = (),
    build_args: Mapping[str, str] | None = None,
    contexts: Mapping[str, str] | None = None,
    platform: str = "",
    sources: Mapping[str, str | Path] | None = None,
    compiler_caches: Sequence[str] = (),
    no_cache: bool = False,
    **settings: Any,
) -> Project:
    """Reads a Dockerfile with its pins, flavors and lock. It needs no engine and no network.

    It also reads one target of a bake or compose file, which `targets` then names.

    `sources` gives, by pin, a working checkout in its place.
    `settings` are options of `[pinwheel]`, such as `flavors` and `arch`.
    """
    folders = (sources or {}).items()
    settings["source"] = [
        f"{pin}={Path(folder).expanduser().absolute()}" for pin, folder in folders
    ]
    if no_cache:
        settings["cache"] = False
    if "cache_dir" in settings:
        settings["cache_dir"] = Path(settings["cache_dir"])
    given = BuildArguments(
        os.fspath(dockerfile),
        context=None if context is None else os.fspath(context),
        targets=targets,
        build_args=build_args or {},
        contexts=contexts or {},
        platform=platform,
        compiler_caches=compiler_caches,
        settings=settings,
    )
    project = loading.load(given)
    build_spec.check_declared(given.build_args, loading.known_args([project]), given.dockerfile)
    loading.require_known_context(given, project)
    for name in ("flavors", "arch"):
        if settings.get(name, "all") != "all" and not project.spec.flavors:
            raise InputError("it has no flavors.", f"leave out `{name}`.", given.dockerfile)
    return project


def keys(project: Project) -> dict[str, str]:
    """The plan key of each node that the targets need, each after its dependencies."""
    keyed = plan_keys.keyed({project: project.roots()})
    return {name: keyed.key(name) for name in keyed.plan.nodes}
