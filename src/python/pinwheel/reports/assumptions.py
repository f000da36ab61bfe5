"""What `impact --since` cannot see, where changed files hint that it matters."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pinwheel.sources.git.command import run_git
from pinwheel.text import capped
from pinwheel.workspace import adoption, preflight
from pinwheel.workspace.project import Project

_LARGEST_SCRIPT = 1 << 20
_MOST_NOTES = 10
_PROSE = (".adoc", ".md", ".rst")


def about(projects: Sequence[Project], changed: Collection[str]) -> list[str]:
    """What a report had to assume. `changed` holds absolute paths."""
    related = list({one.name: one for one in (*projects[0].others.values(), *projects)}.values())
    return capped([*_unread_args(related, changed), *_unlinked_bases(related)], _MOST_NOTES)


def _unread_args(related: Sequence[Project], changed: Collection[str]) -> Iterator[str]:
    """A script or a workflow that sets an ARG could be how the real build gets its value."""
    declared = {name for project in related for name in project.spec.dockerfile.declared_args()}
    names = declared - {name for project in related for name in project.overrides}
    read = {os.path.realpath(one.workspace / file) for one in related for file in _files_of(one)}
    for path in sorted(set(changed) - read) if names else ():
        if path.endswith(_PROSE) or any(map(PurePosixPath(path).match, adoption.GLOBS)):
            continue
        with suppress(OSError), open(path, "rb") as file:
            text = file.read(_LARGEST_SCRIPT).decode(errors="replace")
            passed = re.findall(r"--build-arg[= ]+[\"']?(\w+)", text)
            assigned = re.findall(r"\b(\w+)[\"']?\s*[:?]?[:=]", text)
            if found := sorted(names & {*passed, *(name for name in assigned if name.isupper())}):
                yield (
                    f"{os.path.relpath(path)} changed, and sets {', '.join(capped(found, 5))}. "
                    "No build is taken to get a build arg from there; give --build-arg if one does."
                )


def _files_of(project: Project) -> list[str]:
    spec = project.spec
    files = [*(pin.file for pin in spec.pins), *(flavor.file for flavor in spec.flavors)]
    return [spec.dockerfile.path, *files, *(spec.bake.sources if spec.bake else ())]


def _unlinked_bases(related: Sequence[Project]) -> Iterator[str]:
    bases = {
        base: project.plan.dockerfile
        for project in related
        for base in preflight.floating_bases(project.plan.nodes.values())
    }
    # A folder's own notes say what its Dockerfiles are taken to build.
    bases = {
        b: r for b, r in bases.items() if not any(b in note for note in related[-1].assumptions)
    }
    if not bases:
        return
    folder = (related[0].workspace / related[0].plan.dockerfile).absolute().parent
    top = run_git("-C", folder, "rev-parse", "--show-toplevel").stdout.decode().removesuffix("\n")
    listed = run_git("-C", top, "ls-files", "-z", "--", *(f":(glob)**/{g}" for g in adoption.GLOBS))
    paths = [os.path.join(top, os.fsdecode(name)) for name in listed.stdout.split(b"\0")[:-1]]
    for base, reader in bases.items():
        for path in filter(adoption.is_dockerfile, paths):
            is_reader = Path(path) == (related[0].workspace / reader).resolve()
            is_named_alike = adoption.short_name(base) in adoption.short_names(path)
            if (is_named_alike or adoption.is_tagged_like(base, path)) and not is_reader:
                yield (
                    f"{reader}: {base} is taken to come from a registry. If "
                    f"{os.path.relpath(path)} builds it, ask about a folder that holds both."
                )
