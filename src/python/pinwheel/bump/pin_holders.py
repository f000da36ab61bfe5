"""The jobs behind `bump`: which files hold a pin for the selected flavors, and moving those."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinwheel import disk
from pinwheel.bump import pin_move
from pinwheel.bump.candidates import arg_of
from pinwheel.bump.markdown import code
from pinwheel.errors import InputError, suggest
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.locks import pins_and_bases
from pinwheel.sources.pins import fetch
from pinwheel.sources.pins import resolution as pin_locking
from pinwheel.workspace import flavors, pin_overrides
from pinwheel.workspace.flavors import Flavor
from pinwheel.workspace.pin_overrides import Override
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class Scope:
    """Whose pin is meant."""

    flavors: Sequence[Flavor]  # All of the repository's.
    named: Collection[str] | None = None  # Those that were selected by name. None for `all`.
    arch: str = ""

    @property
    def selected(self) -> list[Flavor]:
        return [one for one in self.flavors if self.named is None or one.name in self.named]


@dataclass(frozen=True)
class Moves:
    bumps: Sequence[pin_move.Bump]
    files: Mapping[str, bytes]  # The new text of each file that changes.

    def markdown(self) -> str:
        return "\n".join(one.markdown() for one in self.bumps)

    def write(self, workspace: Path) -> None:
        for one in self.bumps:
            one.require_ok()
        for file, data in self.files.items():
            disk.replace_content(workspace / file, data)


def scope_of(pin: Pin, projects: Sequence[Project], selected: str, arch: str = "") -> Scope:
    """The flavors and architecture that a bump applies to. `selected` is the option `flavors`."""
    every = list({one.file: one for project in projects for one in project.spec.flavors}.values())
    if flavors.selects_all(selected):
        return Scope(every, None, arch)
    # A flavor that never reads the pin must not take the pin's own file along.
    nodes = ((project, node) for project in projects for node in project.plan.nodes.values())
    readers = (p.flavors[n.name] for p, n in nodes if any(own.file == pin.file for own in n.pins))
    return Scope(every, flavors.select(every, selected) & set().union(*readers), arch)


def holders(pin: Pin, scope: Scope) -> list[Override | None]:
    """What a bump moves. None stands for the pin's own file."""
    if scope.arch:
        return _holders_for_arch(pin, scope.selected, scope.arch)
    if scope.named is None:
        return [None]
    found: dict[str, Override | None] = {}
    for flavor in scope.selected:
        cells = {arch: _holder(pin, flavor, arch) for arch in flavor.architectures}
        # Where each architecture has its own, the flavor's would move no image.
        is_split = bool(cells) and all(one and one.section.arch for one in cells.values())
        for one in cells.values() if is_split else [_holder(pin, flavor, None)]:
            found[one.pin.name if one else ""] = one
    return list(found.values()) or [None]


def standings(session: Session, pins: Sequence[tuple[Pin, Scope]]) -> list[pin_move.Standing]:
    """How far each pin is behind: what a bump would move, and the flavors' other overrides."""
    checked: dict[tuple[str, str], Pin] = {}
    for pin, scope in pins:
        found: list[Override | None] = [None]  # A pin that is an ARG has no overrides.
        if pin.context:
            held = [one for one in pin_overrides.all_of(pin, scope.selected) if one.holds]
            found = [one for one in held if scope.arch in ("", one.section.arch)]
            if not scope.arch:
                found[:0] = holders(pin, scope)
        for own in (one.pin if one else pin for one in found):
            checked[own.file, own.name] = own
    return [pin_move.check(one, session.remotes, session.indexes) for one in checked.values()]


def prepare(session: Session, pin: Pin, scope: Scope, files: Mapping[str, bytes], to: str) -> Moves:
    """Works out a bump. `files` holds the pin's file and the flavors'. Nothing is written."""
    if not pin.context:  # An ARG, whose file is the Dockerfile.
        data, remotes = files[pin.file], session.remotes
        moved = pin_move.prepare_arg(data, pin.file, arg_of(pin), to, remotes, pin.location)
        return Moves([moved], {pin.file: moved.data})
    edited, bumps, trees, own = dict(files), [], dict(pin.trees), pin
    with session.store.scratch() as scratch:
        for holder in holders(pin, scope):
            old = holder.pin if holder else pin
            moved = pin_move.examine(old, to, session.remotes, session.indexes, scratch)
            bumps.append(moved)
            trees.update(moved.pin.trees)
            if holder:
                file = holder.flavor.file
                edited[file] = holder.rewritten(edited[file], moved.pin)
            else:
                own = moved.pin
        after = pin_overrides.all_of(own, pins_and_bases.reloaded_flavors(scope.flavors, edited))
        bumps = [_with_overrides(session, moved, after, scratch) for moved in bumps]
    gone = {one.old.checksum for one in bumps} - {own.checksum, *(o.pin.checksum for o in after)}
    own = replace(own, trees={key: tree for key, tree in trees.items() if key not in gone})
    edited[pin.file] = pin_locking.rewritten(files[pin.file], pin, own)
    return Moves(bumps, {file: data for file, data in edited.items() if data != files[file]})


def _holder(pin: Pin, flavor: Flavor, arch: str | None) -> Override | None:
    """The innermost override that says which commit or version a cell gets."""
    return next((one for one in pin_overrides.applied(pin, flavor, arch)[::-1] if one.holds), None)


def _holders_for_arch(pin: Pin, flavors: Sequence[Flavor], arch: str) -> list[Override | None]:
    held = [one for one in pin_overrides.all_of(pin, flavors) if one.holds and one.section.arch]
    if found := [one for one in held if one.section.arch == arch]:
        return [*found]
    fix = f"select the flavor, or add [architectures.{arch}.pins.{pin.name}]."
    if held:
        fix = suggest(arch, (one.section.arch for one in held))
    raise InputError(f"no selected flavor has its own {pin.name} for {arch}.", fix, pin.file)


def _with_overrides(
    session: Session, moved: pin_move.Bump, every: Sequence[Override], scratch: Path
) -> pin_move.Bump:
    """Names the overrides that stay behind, and checks the patches of those that move along."""
    warnings, problems, moving = [*moved.warnings], [*moved.problems], {moved.pin.name}
    for one in every:
        if one.parent.name not in moving:
            continue
        if one.holds:
            where = code(
                one.pin.ref if one.pin.kind == "python" else one.pin.checksum[:12] or one.pin.ref
            )
            warnings.append(f"{code(one.pin.name)} stays at its own {where}.")
            continue
        moving.add(one.pin.name)
        with disk.scratch_folder(scratch) as folder:
            root, _ = fetch.unpatched(one.pin, session.remotes, session.indexes, folder)
            failed, _ = pin_move.check_fit(one.pin, root, session.remotes, folder)
        problems += [f"For {one.pin.name}: {text}" for text in failed if text not in moved.problems]
    return replace(moved, warnings=tuple(warnings), problems=tuple(problems))
