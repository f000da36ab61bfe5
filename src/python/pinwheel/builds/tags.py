"""The names of a release image. They are put on a finished image, so they are in no key."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Mapping, Sequence
from typing import Callable

from pinwheel.builds.results import Result
from pinwheel.builds.scheduler import Job, Steps, stage_result
from pinwheel.builds.session import Session
from pinwheel.dockerfile.links import familiar
from pinwheel.engine.client import stored_name
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Node, Pin
from pinwheel.oci.names import is_image_name
from pinwheel.project.flavors import Flavor
from pinwheel.text import shorten


def nightly_suffix(date: str) -> str:
    """`date` is YYYYMMDD, `today` or empty."""
    if date == "today":
        return time.strftime("-%Y%m%d", time.gmtime())
    try:
        if date and time.strftime("%Y%m%d", time.strptime(date, "%Y%m%d")) != date:
            raise ValueError(date)
    except ValueError:
        raise InputError(f"{shorten(date)} is no date.", "write YYYYMMDD, or today.") from None
    return date and f"-{date}"


def version_of(pin: Pin) -> str:
    """For a tag, without a leading v. Empty if the pin gives none."""
    # The ref first: a build arg can move it, and the recorded version is then the old one's.
    found = (re.fullmatch(r"v?(\d+\.\d+(\.?(\d+|[a-z]+\d+))*)", t) for t in (pin.ref, pin.version))
    return next((named[1] for named in found if named), "")


def flavor_values(flavors: Sequence[Flavor], name: str, arch: str | None) -> dict[str, str]:
    by_name = {flavor.name: flavor for flavor in flavors}
    if name not in by_name:
        raise InputError(f"there is no flavor {name}.", suggest(name, by_name))
    if arch and arch not in by_name[name].architectures:
        raise InputError(f"{name} has no {arch}.", suggest(arch, by_name[name].architectures))
    return by_name[name].placeholders(arch)


def version_from(name: str, nodes: Sequence[Node]) -> str:
    """Of the pin of that name that these nodes use, with any override of their flavor."""
    pins = {pin.name.split("/")[0]: pin for node in nodes for pin in node.pins}
    if name not in pins:
        raise InputError(f"it has no pin {name}.", suggest(name, pins))
    return version_of(pins[name])


def image_names(
    registries: Sequence[str],
    repositories: Sequence[str],
    tags: Sequence[str],
    values: Mapping[str, str],
) -> tuple[str, ...]:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            fix = suggest(match[0], (f"{{{name}}}" for name in values))
            if match[1] == "version":
                fix = "give --pinwheel-version, or set `version_from` to a pin that has a version."
            raise InputError(f"{shorten(match[0])} has no value for this image.", fix)
        return values[match[1]]

    prefixes = [f"{registry.rstrip('/')}/" for registry in registries] or [""]
    templates = (f"{a}{b}:{c}" for a, b, c in itertools.product(prefixes, repositories, tags))
    names = tuple(dict.fromkeys(re.sub(r"\{([^{}]*)\}", value, text) for text in templates))
    for name in names:
        if not is_image_name(name) or "@" in name:
            fix = "write the repository in lower case, and tags of letters, digits and ._- only."
            raise InputError(f"{shorten(name, 200)!r} cannot name an image.", fix)
    return names


def named_image(node: str, names: Sequence[str], load: bool) -> Steps[Result]:
    """Builds an image and tags it. Without `load`, it may stay in the shared store."""

    def job(function: Callable[..., object], *args: object) -> Job:
        return Job(f"Tagging {node}", function, args, is_shown=False, is_quick=True)

    image = yield from stage_result(node)
    # A tag that the engine has must not stay on an older image.
    if image.place and (load or (yield job(any_in_engine, names))):
        image = yield from stage_result(node, local=True)
    if missing := missing_names(image, names):
        yield job(apply_names, image, missing)
    return image


def missing_names(image: Result, names: Sequence[str]) -> list[str]:
    if image.place:  # It is not in the engine.
        return []
    present = set(map(familiar, image.tags))
    return [name for name in names if familiar(name) not in present]


def any_in_engine(session: Session, names: Sequence[str]) -> bool:
    return bool(session.engine.images(names))


def apply_names(session: Session, image: Result, names: Sequence[str]) -> Result:
    for name in names:
        session.engine.tag(stored_name(image.identity), name)
    return image
