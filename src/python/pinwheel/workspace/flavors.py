"""Flavors: one file each, giving the spellings, base, architectures and what is built."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import ARCH, FLAVOR
from pinwheel.text import shorten
from pinwheel.toml_file import Table

FLAVOR_FORMAT = 1

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_WORD = "a name of letters, digits, dots, hyphens and underscores"
_KEYS = (
    *("aliases", "architectures", "args", "base", "default_args", "images"),
    *("local", "no_wheel", "pins", "tag", "wheels"),
)
_ARCH_KEYS = ("args", "default_args", "pins", "tag", "wheels")


class Cell(NamedTuple):
    """A flavor with one of its architectures."""

    flavor: str
    arch: str  # Empty for what the flavor builds once for all of them, such as a wheel.


def cell_of(labels: Mapping[str, str]) -> Cell | None:
    """The cell of a root with these labels. None if it belongs to no flavor."""
    return Cell(labels[FLAVOR], labels.get(ARCH, "")) if FLAVOR in labels else None


@dataclass(frozen=True)
class Section:
    """The build args and pins of a flavor, or of one of its architectures."""

    arch: str  # Empty for the flavor's own.
    args: Mapping[str, str]  # Those of [args] and of [default_args].
    table: Table = field(compare=False)

    @property
    def overridable(self) -> set[str]:
        """The args that a build may give another value."""
        return set(self.table.table("default_args").values)

    def table_of(self, arg: str) -> Table:
        return self.table.table("default_args" if arg in self.overridable else "args")

    @property
    def pins(self) -> Table:
        return self.table.table("pins")

    @property
    def path(self) -> tuple[str, ...]:
        return self.table.path


@dataclass(frozen=True)
class Flavor:
    name: str
    tag: str
    local: str
    aliases: tuple[str, ...]
    base: str
    architectures: Mapping[str, str]  # Name to its spelling in tags.
    images: tuple[str, ...]
    wheels: tuple[str, ...]
    args: Mapping[str, str]
    no_wheel: str  # Why it has none.
    table: Table = field(compare=False)
    arch_sections: Mapping[str, Section] = field(default_factory=dict)
    not_in_wheels: frozenset[str] = frozenset()  # Architectures that get only images.

    @property
    def wheel_architectures(self) -> tuple[str, ...]:
        return tuple(arch for arch in self.architectures if arch not in self.not_in_wheels)

    def sections(self, arch: str | None) -> list[Section]:
        """The sections that apply to an image, or with no architecture to a wheel.

        The last wins.
        """
        own = Section("", self.args, self.table)
        return [own, self.arch_sections[arch]] if arch and arch in self.arch_sections else [own]

    @property
    def file(self) -> str:
        return self.table.file

    @property
    def spellings(self) -> set[str]:
        return {self.name, self.tag, self.local, *self.aliases}

    def placeholders(self, arch: str | None = None) -> dict[str, str]:
        values = {"flavor": self.name, "flavor_tag": self.tag, "local": self.local}
        values.update({"base": self.base} if self.base else {})
        archs = [arch] if arch in self.not_in_wheels else self.wheel_architectures
        values["archs"] = ";".join(archs)
        if arch:
            values.update(arch=arch, arch_tag=self.architectures[arch])
        return values


def load_flavor(file: str, data: bytes) -> Flavor:
    table = Table.load(data, file, FLAVOR_FORMAT)
    table.allow(_KEYS)
    name = posixpath.splitext(posixpath.basename(file))[0]
    if not re.fullmatch(_NAME, name) or name == "all":
        raise InputError(f"{name} cannot name a flavor.", f"give the file {_WORD}.", file)
    archs = table.table("architectures")
    for arch in archs.values:
        if not re.fullmatch(_NAME, arch):
            raise archs.error(
                arch, f"{shorten(arch)} cannot name an architecture.", f"give {_WORD}."
            )
    tables = {
        arch: archs.table(arch) for arch in archs.values if isinstance(archs.values[arch], dict)
    }
    for own in tables.values():
        own.allow(_ARCH_KEYS)
    not_in_wheels = frozenset(arch for arch, own in tables.items() if not own.flag("wheels", True))
    if table.texts("wheels") and not_in_wheels and not_in_wheels == archs.values.keys():
        cause = "every architecture has wheels = false, so a wheel would hold no GPU code."
        raise table.error("wheels", cause, "write wheels = [] for the flavor.")
    if not table.texts("images") and not table.texts("wheels"):
        fix = 'name a stage, as in images = ["final"]; or delete the file to retire the flavor.'
        raise table.error("images", "the flavor builds nothing.", fix)
    local = "letters, digits and dots, which is all that a wheel's local version can hold"
    return Flavor(
        name=name,
        tag=table.text("tag", name, _NAME, _WORD),
        local=table.text(
            "local", re.sub("[._-]+", ".", name), r"[A-Za-z0-9]+(\.[A-Za-z0-9]+)*", local
        ),
        aliases=table.texts("aliases"),
        base=table.text("base").strip(),
        architectures={arch: _arch_tag(archs, arch) for arch in archs.values},
        images=tuple(stage.lower() for stage in table.texts("images")),
        wheels=tuple(stage.lower() for stage in table.texts("wheels")),
        args=_args_of(table),
        no_wheel=table.text("no_wheel").strip(),
        table=table,
        arch_sections={arch: Section(arch, _args_of(own), own) for arch, own in tables.items()},
        not_in_wheels=not_in_wheels,
    )


def check_distinct(flavors: Sequence[Flavor]) -> None:
    """A spelling selects one flavor, and a name in an address means one thing."""
    owners: dict[str, Flavor] = {}
    archs = {arch for flavor in flavors for arch in flavor.architectures}
    for flavor in flavors:
        if flavor.name in archs:
            raise InputError(
                f"{flavor.name} also names an architecture.", "rename it.", flavor.file
            )
        for spelling in sorted({flavor.name, flavor.tag, *flavor.aliases}):
            other = owners.setdefault(spelling, flavor)
            if other is not flavor:
                cause = f"{spelling} is also a spelling of {other.file}."
                raise flavor.table.error("tag", cause, "give each flavor its own tag and aliases.")


def select(flavors: Sequence[Flavor], wanted: str) -> frozenset[str]:
    """The names of the flavors that any of their spellings, or `all`, asks for."""
    known = {"all", *(spelling for flavor in flavors for spelling in flavor.spellings)}
    words = {word.strip() for word in wanted.split(",")} - {""}
    for word in sorted(words - known):
        raise InputError(f"there is no flavor {shorten(word)}.", suggest(word, known))
    return frozenset(flavor.name for flavor in flavors if words & {"all", *flavor.spellings})


def other_cells(flavors: Sequence[Flavor], wanted: str) -> frozenset[Cell]:
    """The cells that `wanted` leaves out: architectures by name or tag, or `all`.

    A wheel stays if it has code for one of them, and so does a flavor with no architectures.
    """
    words = {word.strip() for word in wanted.split(",")} - {""}
    known = {word for flavor in flavors for pair in flavor.architectures.items() for word in pair}
    for word in sorted(words - known - {"all"}):
        cause = f"no selected flavor has the architecture {shorten(word)}."
        raise InputError(cause, suggest(word, known))
    left_out: set[Cell] = set()
    for flavor in flavors if words and "all" not in words else ():
        others = {arch for arch, tag in flavor.architectures.items() if not words & {arch, tag}}
        left_out.update(Cell(flavor.name, arch) for arch in others)
        if others and others.issuperset(flavor.wheel_architectures or flavor.architectures):
            left_out.add(Cell(flavor.name, ""))
    return frozenset(left_out)


def selects_all(wanted: str) -> bool:
    return "all" in (word.strip() for word in wanted.split(","))


def _arch_tag(archs: Table, arch: str) -> str:
    if isinstance(archs.values[arch], dict):
        return archs.table(arch).text("tag", arch, _NAME, _WORD)
    return archs.text(arch, "", _NAME, _WORD)


def _args_of(table: Table) -> dict[str, str]:
    bound, defaults = table.table("args"), table.table("default_args")
    for key in sorted(bound.values.keys() & defaults.values.keys()):
        raise defaults.error(key, f"{shorten(key)} is in [args] too.", "keep one of them.")
    return {key: _arg_value(args, key) for args in (bound, defaults) for key in args.values}


def _arg_value(args: Table, key: str) -> str:
    # A float or a switch has no one spelling (7.20, True), but a whole number has.
    return str(args.values[key]) if type(args.values[key]) is int else args.text(key)
