"""A flavor's or an architecture's own version of a pin: reading it, and writing it back."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pinwheel.graph.nodes import Pin
from pinwheel.sources.pins import pin_file
from pinwheel.toml_file import with_text
from pinwheel.workspace.flavors import Flavor, Section


@dataclass(frozen=True)
class Override:
    flavor: Flavor
    section: Section
    parent: Pin  # What the cell would get without this section.
    pin: Pin  # Named like `aiter/rocm1000/gfx1250`.

    @property
    def holds(self) -> bool:
        """Whether it stays where it is when its parent moves. One that adds a patch follows."""
        written = self.section.pins.table(_own_name(self.parent)).values
        by_arg = (key for key, name in self.pin.args.items() if self.section.args.get(name))
        return not self.pin.fields.keys().isdisjoint({*written, *by_arg} - {"repo"})

    def rewritten(self, data: bytes, new: Pin) -> bytes:
        """The flavor's file, changed so that this section gives `new`."""
        file, table = self.flavor.file, self.section.pins.table(_own_name(self.parent))
        for key, value in pin_file.position(new).items():
            # A build arg wins over the table, and can hold a commit in place of a ref.
            arg = new.args.get(key, "")
            if old := self.section.args.get(arg):
                given = new.checksum if _is_commit(old) else value
                data = with_text(data, file, (*self.section.path, "args", arg), given)
            if (
                key == "ref"
                and key not in table.values
                and (value == self.parent.ref or _is_commit(value))
            ):
                continue
            if value and (key in table.values or not old or key == "ref"):
                data = with_text(data, file, (*table.path, key), value)
        return data


def applied(pin: Pin, flavor: Flavor, arch: str | None) -> list[Override]:
    """The overrides that one cell of a flavor has: the flavor's, then its architecture's."""
    found, name = [], pin.name
    for section in flavor.sections(arch):
        if name in section.pins.values or section.args.keys() & set(pin.args.values()):
            own = pin_file.answering(
                pin_file.overridden(pin, section.pins.table(name)), section.args
            )
            own = replace(own, name="/".join(filter(None, (name, flavor.name, section.arch))))
            found.append(Override(flavor, section, pin, own))
            pin = own
    return found


def all_of(pin: Pin, flavors: Sequence[Flavor]) -> list[Override]:
    """A pin's overrides, each once, and a flavor's before those of its architectures."""
    found: dict[tuple[str, str], Override] = {}
    for flavor in flavors:
        for arch in (None, *flavor.architectures):
            found.update(((flavor.file, one.pin.name), one) for one in applied(pin, flavor, arch))
    return list(found.values())


def _own_name(pin: Pin) -> str:
    return pin.name.partition("/")[0]


def _is_commit(value: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{40}", value.strip()))
