"""A Dockerfile's lock: the digest of each base, and what each stage fetched and installed."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import debian
from pinwheel.errors import InputError
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node, Plan, platform_word
from pinwheel.graph.stage_lock import StageLock
from pinwheel.text import capped, count, decode, shorten
from pinwheel.workspace import lock_entries

LOCK_FORMAT = 3

_STATES = {True: "locked", False: "open"}
_MOST_DRIFTED = 30
_FIX = "restore it from git, or delete it and run `pants generate-lockfiles`."


@dataclass(frozen=True)
class Lock:
    bases: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # By node.
    # By node, and by the name of a base that is bootstrapped.
    files: Mapping[str, StageLock] = field(default_factory=dict)
    open: Mapping[str, str] = field(default_factory=dict)  # By node, why it could not be locked.
    # Its packages are locked, so no stage may use the network unless `open` lists it.
    is_binding: bool = False
    # By flavor, whether that holds for it. See `binds`.
    flavors: Mapping[str, bool] = field(default_factory=dict)

    def dump(self) -> bytes:
        """The lock's text: in format 1 where that can hold it, for older releases to read."""
        whole = {"format": 1, "bases": self.bases, "packages": self.packages}
        if self.is_binding:
            files = {name: lock_entries.to_json(lock) for name, lock in self.files.items()}
            whole.update(format=LOCK_FORMAT, files=files, open=self.open)
        if self.flavors:
            whole["flavors"] = {name: _STATES[binds] for name, binds in self.flavors.items()}
        return f"{lock_entries.indented(whole)}\n".encode()

    def binds(self, flavor: str, every: Collection[str]) -> bool:
        """Whether a flavor's stages must be in the lock. That holds for a new flavor too."""
        if self.flavors or not self.is_binding:
            return self.flavors.get(flavor, self.is_binding)
        # Format 2 lists no flavors, but a node is named after the first one that has it.
        words = {word for node in (*self.files, *self.open) for word in node.split("/")[1:]}
        named = words.intersection(every)
        return flavor in named or not named

    def lists_as_open(self, node: Node) -> bool:
        return any(name in self.open for name in _names_in_lock(node))

    def applied(self, plan: Plan) -> Plan:
        if not self.bases and not self.files:
            return plan
        nodes: dict[str, Node] = {}
        for name, node in plan.nodes.items():
            parent = nodes[node.inputs[0].name] if node.inputs[0].kind == "stage" else None
            nodes[name] = replace(
                self._with_bases(node),
                lock=self._for(node, _names_in_lock(node)) if node.stage.can_be_locked else None,
                lacks_lists=bool(parent and _hands_on_no_lists(parent)),
            )
        return replace(plan, nodes=nodes)

    def _for(self, node: Node, names: Iterable[str]) -> StageLock | None:
        platform = normal_platform(node.stage.platform)
        locks = (self.files[name] for name in names if name in self.files)
        return next((lock for lock in locks if normal_platform(lock.platform) == platform), None)

    def _with_bases(self, node: Node) -> Node:
        inputs, made = list(node.inputs), {}
        for slot, ref in enumerate(node.inputs):
            if ref.kind == "image" and ref.name in self.bases:
                inputs[slot] = Ref("image", f"{ref.name}@{self.bases[ref.name]}")
            elif ref.kind == "image" and (lock := self._for(node, [ref.name])):
                inputs[slot] = Ref("image", debian.locked_name(ref.name, digest(lock.facts)))
                made[inputs[slot].name] = lock
        return replace(node, inputs=tuple(inputs), base_locks=made)


def _names_in_lock(node: Node) -> tuple[str, str]:
    """Its name has its platform only in a build for several, and the lock serves both kinds."""
    ending = f"/{platform_word(normal_platform(node.stage.platform))}"
    name = node.name
    return name, name.removesuffix(ending) if name.endswith(ending) else name + ending


def _hands_on_no_lists(node: Node) -> bool:
    if node.lock:
        return node.lock.leaves_lists
    return node.lacks_lists and not node.stage.networked_steps


def lock_path(dockerfile: str) -> str:
    return f"{dockerfile}.lock"


def load_lock(data: bytes | None, file: str) -> Lock:
    if data is None:
        return Lock()
    try:
        whole = json.loads(decode(data, file))
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}."
        raise InputError(cause, _FIX, file, getattr(error, "lineno", 1)) from None
    if not isinstance(whole, dict) or whole.get("format") not in range(1, LOCK_FORMAT + 1):
        cause = "this Pinwheel does not know the lock's format."
        raise InputError(cause, f"upgrade Pinwheel, or {_FIX}", file, 1)
    bases, packages = whole.get("bases", {}), whole.get("packages", {})
    files, reasons = whole.get("files", {}), whole.get("open", {})
    flavors = whole.get("flavors", {})
    are_tables = isinstance(packages, dict) and isinstance(files, dict)
    if not (are_tables and all(map(_is_texts, [bases, reasons, flavors, *packages.values()]))):
        raise InputError("the lock holds something other than names and texts.", _FIX, file, 1)
    for name, image in bases.items():
        if "@" in name or not re.fullmatch("sha256:[0-9a-f]{64}", image):
            raise InputError(f"{shorten(name)} is not locked to a digest.", _FIX, file, 1)
    stages = {}
    for name, listed in files.items():
        try:
            stages[name] = lock_entries.from_json(listed)
        except ValueError as error:
            line = data.partition(f"{json.dumps(name)}: {{".encode())[0].count(b"\n") + 1
            cause = f"in the files of {shorten(name)}, {error}."
            raise InputError(cause, _FIX, file, line) from None
    binding = {name: state != _STATES[False] for name, state in flavors.items()}
    return Lock(bases, packages, stages, reasons, whole["format"] > 1, binding)


def drift(node: str, locked: Mapping[str, str], found: Mapping[str, str]) -> str:
    """How a stage's packages differ from its lock. Empty if they do not."""
    names = sorted(name for name in {*locked, *found} if locked.get(name) != found.get(name))
    lines = [f"{n}: {locked.get(n, 'none')} -> {found.get(n, 'none')}" for n in names]
    lines = capped(lines, _MOST_DRIFTED)
    head = f"{node} drifted from its lock in {count(len(names), 'package')}:"
    return "\n  ".join([head, *(shorten(line, 200) for line in lines)]) if names else ""


def _is_texts(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
