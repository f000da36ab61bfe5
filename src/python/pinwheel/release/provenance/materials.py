"""An image or a wheel, and what it was made from, as both documents list it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pinwheel.dockerfile import words
from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.nodes import Node
from pinwheel.graph.private_values import WITHHELD, shown
from pinwheel.release.provenance import listing, privacy, purls


@dataclass(frozen=True)
class Subject:
    kind: Literal["image", "wheel"]
    name: str  # An image's repository, or a wheel's file name.
    digest: str
    dockerfile: str
    nodes: Sequence[
        Node
    ]  # The closure, each after its dependencies. The last is the subject's stage.
    plan_key: str
    trees: Mapping[str, str]  # By pin, the hash of the files that were built from.
    bases: Mapping[str, str]  # By an image's name in `Node.inputs`, its digest.
    contents: Mapping[str, str]  # Like `deb/libc6` or `pypi/numpy`, to versions joined by spaces.
    tools: Mapping[str, Mapping[str, str]]  # By open node, its packages in the same form.


@dataclass(frozen=True)
class Material:
    role: Literal["pin", "base", "package"]
    name: str
    version: str
    purl: str
    sha256: str = ""
    build_only: bool = False
    stages: tuple[str, ...] = ()  # Those that read it, or had it installed.
    pin: listing.Record = field(default_factory=dict)
    tree: str = ""


def materials(subject: Subject) -> list[Material]:
    return [*_pins(subject), *_bases(subject), *_packages(subject)]


def build_args(subject: Subject) -> dict[str, dict[str, str]]:
    """The build args of each node.

    A default that is made from other variables is in the Dockerfile.
    """
    pins = (pin for node in subject.nodes for pin in node.pins)
    folders = {pin.location for pin in pins if privacy.is_on_disk(pin.location)}
    found = {}
    for node in subject.nodes:
        stage = node.shown_stage
        given = (item for item in stage.settings.items() if item[0].startswith("build arg "))
        args = {name.removeprefix("build arg "): value for name, value in given}
        for step in stage.steps:
            for name, word in step.assigns if step.keyword == "ARG" else ():
                if not words.names_in(word, stage.escape):
                    args[name] = words.expand(word, lambda _: None, stage.escape)
        found[node.name] = {
            name: WITHHELD if value in folders else privacy.without_credentials(shown(value))
            for name, value in args.items()
            if not is_proxy_arg(name)
        }
    return {name: args for name, args in found.items() if args}


def _pins(subject: Subject) -> list[Material]:
    found = []
    for name, pin in sorted({p.name: p for node in subject.nodes for p in node.pins}.items()):
        is_private = privacy.is_on_disk(pin.location)
        pin = replace(pin, checkout="a working checkout") if pin.checkout else pin
        record = listing.record(replace(pin, location="") if is_private else pin)
        version = pin.checksum or pin.ref if pin.kind == "git" else pin.ref
        stages = tuple(node.name for node in subject.nodes if name in {p.name for p in node.pins})
        known = Material("pin", name, version, purls.of_pin(record), record.get("sha256", ""))
        found.append(replace(known, stages=stages, pin=record, tree=subject.trees.get(name, "")))
    return found


def _bases(subject: Subject) -> list[Material]:
    shipped = _shipped(subject.nodes) if subject.kind == "image" else set()
    read = {ref.name for node in subject.nodes for ref in node.inputs if ref.kind == "image"}
    found = []
    for name in sorted({*read, *subject.bases}):
        ref, digest = Ref("image", name), subject.bases.get(name, name.partition("@")[2])
        stages = tuple(node.name for node in subject.nodes if ref in node.inputs)
        purl, sha256 = purls.of_image(name, digest), digest.removeprefix("sha256:")
        found.append(Material("base", name, digest, purl, sha256, ref not in shipped, stages))
    return found


def _shipped(nodes: Sequence[Node]) -> set[Ref]:
    """What the last stage starts from, or reads with no RUN in between."""
    runs = {Ref("stage", n.name) for n in nodes if any(s.keyword == "RUN" for s in n.stage.steps)}
    found = {Ref("stage", nodes[-1].name)}
    for node in reversed(nodes):
        if Ref("stage", node.name) in found:
            found.update(node.inputs[:1], set(node.inputs) - runs)
    return found


def _packages(subject: Subject) -> list[Material]:
    places: dict[tuple[str, str, str], list[str]] = {}
    for stage, packages in [("", subject.contents), *sorted(subject.tools.items())]:
        vendors = purls.vendors_of(packages)
        for package, versions in packages.items():
            for version in dict.fromkeys(versions.split() or [""]):
                purl = purls.of_package(package, version, vendors)
                places.setdefault((package, version, purl), []).append(stage)
    return [
        Material("package", *key, build_only="" not in stages, stages=tuple(filter(None, stages)))
        for key, stages in sorted(places.items())
    ]
