"""`plan` and `keys` of the API."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinwheel.commands import impact
from pinwheel.errors import InputError
from pinwheel.project import families, loading, recipe
from pinwheel.project.project import Project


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
    public_args: Sequence[str] = (),
    **options: Any,
) -> Project:
    """Reads a Dockerfile with its pins, flavors and lock. It needs no engine and no network.

    It also reads one target of a bake or compose file, which `targets` then names.

    `sources` gives, by pin, a working checkout in its place.
    `options` are those of `pinwheel.project.options.Options`, such as `flavors` and `arch`.
    """
    folder = None if context is None else os.fspath(context)
    given = loading.Given(
        os.fspath(dockerfile), folder, targets, build_args or {}, contexts or {}, platform
    )
    checkouts = [f"{pin}={folder}" for pin, folder in (sources or {}).items()]
    given = replace(
        given, sources=checkouts, compiler_caches=compiler_caches, public_args=public_args
    )
    project = families.load(given)
    recipe.check_declared(given.build_args, families.known_args([project]), given.dockerfile)
    families.require_known_context(given, project)
    for name in ("flavors", "arch"):
        if options.get(name, "all") != "all" and not project.recipe.flavors:
            raise InputError("it has no flavors.", f"leave out `{name}`.", given.dockerfile)
    if "cache_dir" in options:
        options["cache_dir"] = Path(options["cache_dir"])
    return replace(project, options=replace(project.options, **options))


def keys(project: Project) -> dict[str, str]:
    """The plan key of each node that the targets need, each after its needs."""
    keyed = impact.keyed(project)
    return {name: keyed.key(name) for name in keyed.plan.nodes}
