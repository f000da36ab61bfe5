"""`bump` without Pants: finding the pin and the Dockerfiles that use it, and the report."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinwheel.commands import bumping, impact, locking
from pinwheel.dockerfile import document
from pinwheel.errors import InputError, suggest
from pinwheel.execute.calls import job
from pinwheel.execute.results import Settings
from pinwheel.execute.scheduler import Scheduler
from pinwheel.graph.comparison import Comparison
from pinwheel.graph.nodes import Pin
from pinwheel.graph.report import as_markdown
from pinwheel.pins import arg_pins
from pinwheel.pins.bump import Standing
from pinwheel.project import families, links, loading
from pinwheel.project.build_files import all_declarations
from pinwheel.project.loading import Given
from pinwheel.project.options import PANTS_FILE, Options
from pinwheel.project.project import Project
from pinwheel.text import read_bytes


@dataclass(frozen=True)
class Checkout:
    root: Path
    options: Options
    projects: Sequence[Project]

    def scheduler(self) -> Scheduler:
        options, cache = self.options, self.options.cache_dir.absolute()
        settings = Settings(
            workspace=self.root,
            cache=cache,
            logs=cache,
            run=uuid.uuid4().hex,
            indexes=tuple(options.indexes),
            asks_pip=True,
            mirrors=tuple(options.mirrors.items()),
        )
        return Scheduler(settings)


def projects_in(root: Path, dockerfiles: Sequence[str]) -> list[Project]:
    """Those named; else those that BUILD files declare; else the root's own Dockerfile."""
    if not dockerfiles and (root / PANTS_FILE).is_file():
        return [families.load(families.given_for(root, one)) for one in all_declarations(root)]
    own = [str(root / "Dockerfile")] if (root / "Dockerfile").is_file() else []
    return [project for path in dockerfiles or own for project in families.load_all(Given(path))]


def find_pins(checkout: Checkout, word: str, arg: str = "", repo: str = "") -> list[Pin]:
    """`word` is a pin's name, folder or file; or a Dockerfile, for the ARGs that are pins."""
    path = os.path.relpath(word, checkout.root) if word else ""
    every = loading.read_pins(checkout.root, checkout.options.pins, checkout.root)
    named = [
        pin for pin in every if word == pin.name or path in (pin.file, os.path.dirname(pin.file))
    ]
    if not word or (named and not arg):
        return named or list(every)
    if not os.path.isfile(word):
        raise InputError(f"there is no pin {word}.", suggest(word, (pin.name for pin in every)))
    dockerfile = document.load(read_bytes(Path(word), word), path)
    return [arg_pins.find(dockerfile, arg, repo)] if arg else arg_pins.all_in(dockerfile)


def behind(checkout: Checkout, pins: Sequence[Pin], arch: str = "") -> list[Standing]:
    selected = checkout.options.flavors
    scoped = [(pin, bumping.scope_of(pin, checkout.projects, selected, arch)) for pin in pins]
    standings = checkout.scheduler().result(job("", bumping.standings, scoped))
    return [standing for standing in standings if standing.needs_bump]


def prepare(checkout: Checkout, pin: Pin, to: str, arch: str = "") -> tuple[bumping.Moves, str]:
    """The moves, which are not yet written, and their report in Markdown."""
    scope = bumping.scope_of(pin, checkout.projects, checkout.options.flavors, arch)
    names = [pin.file, *(flavor.file for flavor in scope.flavors)]
    files = {name: (checkout.root / name).read_bytes() for name in names}
    moves = checkout.scheduler().result(job("", bumping.prepare, pin, scope, files, to))
    parts = [moves.markdown()]

    def moved(old: Project) -> Project:
        recipe = locking.with_files(old.recipe, moves.files, old.recipe.lock)
        if (path := old.plan.dockerfile) in moves.files:
            recipe = replace(recipe, dockerfile=document.load(moves.files[path], path))
        return old.replanned(recipe, {})

    for old in checkout.projects:
        compared = Comparison(impact.keyed(old), impact.keyed(links.changed(old, moved)))
        title = (
            f"Impact on {old.name or old.plan.dockerfile}"
            if len(checkout.projects) > 1
            else "Impact"
        )
        parts.append(f"### {title}\n\n{as_markdown(impact.report(old, compared))}")
    return moves, "\n".join(parts)
