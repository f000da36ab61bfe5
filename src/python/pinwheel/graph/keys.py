"""Keys, and the facts that each was made from."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

from pinwheel.dockerfile.stage import FileRead, Ref
from pinwheel.graph.nodes import Node, Pin
from pinwheel.graph.private_values import fingerprint

# Raise this whenever the same facts could build something else than before.
KEY_FORMAT = 1

# Gives the type, mode and content hash of each path that a read selects.
Files = Callable[[FileRead], Mapping[str, str]]


@dataclass(frozen=True)
class Facts:
    """Everything in a key, with a fingerprint in place of each private value.

    `name`, `lines` and `inputs` only serve to explain it.
    """

    key: str
    name: str
    settings: Mapping[str, str]
    steps: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    identities: Sequence[str] = ()
    lines: Sequence[int] = ()
    inputs: Sequence[Ref] = ()
    may_hold_private_values: bool = False  # Those on record from before values were withheld.

    def known_path(self, file: str) -> str:
        """A path of `files` as the user knows it: a named context's starts with its folder."""
        named = re.fullmatch(r"/context-(\d+)/(.*)", file, re.DOTALL)
        refs = self.inputs[int(named[1]) :] if named else ()
        if not (named and refs and refs[0].kind == "folder"):
            return file
        # A context that another tool has yet to make has only a name.
        return posixpath.normpath(f"{refs[0].name.removeprefix(f'{os.devnull}/')}/{named[2]}")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "inputs": [[ref.kind, ref.name] for ref in self.inputs]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Facts:
        inputs = [Ref(*pair) for pair in data["inputs"]]
        return cls(**{"may_hold_private_values": True, **data, "inputs": inputs})


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps([KEY_FORMAT, *parts], sort_keys=True).encode()).hexdigest()


def pin_facts(pin: Pin) -> Facts:
    """A checksum names the content, so where it is fetched from is no part of a locked key."""
    if pin.checkout:  # Its files count in build keys alone, since only a run reads them.
        standing = {"source": "a working checkout"}
        return Facts(digest("pin", standing, pin.name), f"pin {pin.name}", standing)
    name = "commit" if pin.kind == "git" else "sha256"
    settings = {name: pin.checksum or f"{pin.ref} of {pin.location} (unlocked)"}
    if pin.kind == "git":
        settings["submodules"] = str(pin.submodules).lower()
    for field_name, commits in (("cherry_picks", pin.cherry_picks), ("reverts", pin.reverts)):
        if commits:
            settings[field_name] = ", ".join(commits)
    if pin.wheel:  # The file's name reaches the build too, and the checksum does not hold it.
        settings["wheel"] = pin.wheel
        settings["release"] = pin.release
    patches = {path: hashlib.sha256(data).hexdigest() for path, data in pin.patches}
    if patches:
        settings["patches"] = ", ".join(path for path, _ in pin.patches)
    key = digest("pin", settings, patches)
    if pin.kind == "python":
        settings["release"] = pin.release
    if pin.has_private_location and not pin.checksum:
        settings[name] = fingerprint(settings[name])
    return Facts(key, f"pin {pin.name}", settings, files=patches)


def stage_facts(node: Node, identities: Sequence[str], files: Files) -> Facts:
    """A plan key, where the identities are the inputs' keys; a build key, where results."""
    stage = node.stage
    found: dict[str, str] = {}
    for read in stage.files:
        # A named context counts by its slot: where it lies on disk is no part of a key.
        slot = 0 if read.folder is None else node.inputs.index(Ref("folder", read.folder))
        prefix = "" if read.folder is None else f"/context-{slot}/"
        found.update((prefix + path, entry) for path, entry in files(read).items())
    settings = {**stage.settings, "platform": stage.platform}
    settings.update(node.lock.facts if node.lock else {})
    if node.lacks_lists and node.is_open:
        settings["apt lists"] = "fetched first"
    steps = [step.text for step in stage.steps]
    key = digest("stage", settings, steps, found, list(identities))
    lines = [step.line for step in stage.steps]
    if node.private_args:
        shown = node.shown_stage
        settings, steps = {**settings, **shown.settings}, [step.text for step in shown.steps]
    return Facts(key, node.name, settings, steps, found, list(identities), lines, node.inputs)


def outside_identity(ref: Ref) -> str:
    """The identity of an input that has no key of its own."""
    if ref.is_built or ref.kind == "pin":  # Its name alone would give a stale hit.
        raise KeyError(ref)
    return f"image {ref.name}" if ref.kind == "image" else ref.kind


def chained_facts(
    nodes: Iterable[Node], files: Files, known: Mapping[Ref, str]
) -> dict[Ref, Facts]:
    """Facts for nodes in order. `known` holds the identity of what lies outside them."""
    facts: dict[Ref, Facts] = {}

    def identity(ref: Ref) -> str:
        if ref in known:
            return known[ref]
        return facts[ref].key if ref.kind in ("stage", "pin") else outside_identity(ref)

    for node in nodes:
        for pin in node.pins:
            if Ref("pin", pin.name) not in facts:
                facts[Ref("pin", pin.name)] = pin_facts(pin)
        identities = [identity(ref) for ref in node.inputs]
        facts[Ref("stage", node.name)] = stage_facts(node, identities, files)
    return facts


def plan_facts(nodes: Iterable[Node], files: Files) -> dict[Ref, Facts]:
    return chained_facts(nodes, files, {})
