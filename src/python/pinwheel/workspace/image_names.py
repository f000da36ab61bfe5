"""The names of a release image. They are put on a finished image, so they are in no key."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Node, Pin
from pinwheel.oci.names import is_image_name, parse
from pinwheel.text import shorten
from pinwheel.workspace.flavors import Flavor


def nightly_date(text: str) -> str:
    """The date, as YYYYMMDD, that the setting `nightly` stands for. Empty if it is."""
    if text == "today":
        return time.strftime("%Y%m%d", time.gmtime())
    try:
        if text and time.strftime("%Y%m%d", time.strptime(text, "%Y%m%d")) != text:
            raise ValueError(text)
    except ValueError:
        raise InputError(f"{shorten(text)} is no date.", "write YYYYMMDD, or today.") from None
    return text


def version_of(pin: Pin) -> str:
    """A pin's version for a tag, without a leading v. Empty if the pin gives none."""
    # The ref first: a build arg can move it, and the recorded version is then the old one's.
    texts = (pin.ref, re.sub(r"\.dev\d{8}\+g\w+$", "", pin.version))
    found = (re.fullmatch(r"v?(\d+\.\d+(\.?(\d+|[a-z]+\d+))*)", text) for text in texts)
    return next((named[1] for named in found if named), "")


def as_nightly(pin: Pin, date: str) -> Pin:
    """The pin with the package version `<release>.dev<date>+g<commit>`."""
    release = re.sub(r"\.dev\d+$", "", version_of(pin))
    is_known = pin.kind == "git" and release and pin.checksum
    return replace(pin, version=f"{release}.dev{date}+g{pin.checksum[:7]}") if is_known else pin


def flavor_values(flavors: Sequence[Flavor], name: str, arch: str | None) -> dict[str, str]:
    by_name = {flavor.name: flavor for flavor in flavors}
    if name not in by_name:
        raise InputError(f"there is no flavor {name}.", suggest(name, by_name))
    if arch and arch not in by_name[name].architectures:
        raise InputError(f"{name} has no {arch}.", suggest(arch, by_name[name].architectures))
    return by_name[name].placeholders(arch)


def version_from(name: str, nodes: Sequence[Node], is_release: bool = False) -> str:
    """The version of the pin of that name that these nodes use, with any override of their flavor.

    For a release, a commit that its ref does not name as that version also gets `-g<commit>`.
    """
    pins = {pin.name.split("/")[0]: pin for node in nodes for pin in node.pins}
    if name not in pins:
        raise InputError(f"it has no pin {name}.", suggest(name, pins))
    pin, version = pins[name], version_of(pins[name])
    is_untagged = pin.kind == "git" and version and pin.checksum and not pin.ref.endswith(version)
    return f"{version}-g{pin.checksum[:7]}" if is_release and is_untagged else version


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
                fix = (
                    "give --version (in Pants, --pinwheel-version), or set `version_from` to a pin."
                )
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


def split_tag(name: str) -> tuple[str, str]:
    """The repository and the tag, either of which may hold placeholders."""
    repository, _, tag = name.rpartition(":")
    return (repository, tag) if ":" in name.rpartition("/")[2] else (name, "latest")


def moved_names(
    names: Sequence[str], registries: Sequence[str], repositories: Sequence[str], suffix: str
) -> tuple[str, ...]:
    """Whole names, in other registries or repositories if given, and with a tag's suffix."""
    found: list[str] = []
    for repository, tag in map(split_tag, names):
        own = parse(repository).path.removeprefix("library/") if registries else repository
        found += image_names(registries, repositories or [own], [tag + suffix], {})
    return tuple(dict.fromkeys(found))


def names_below(names: Sequence[str], starts: Sequence[str]) -> tuple[str, ...]:
    """The names below one of `starts`, or all if there is none.

    Docker Hub's may be written with or without `docker.io/`.
    """

    def is_below(name: str, start: str) -> bool:
        whole = f"{parse(name).repository}/"
        return whole.startswith((f"{start.rstrip('/')}/", f"docker.io/{start.rstrip('/')}/"))

    return tuple(name for name in names if not starts or any(is_below(name, s) for s in starts))
