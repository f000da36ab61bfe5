"""A Dockerfile's lock: the digest of each base, and what each open stage installed."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.nodes import Plan
from pinwheel.text import capped, count, decode, shorten

LOCK_FORMAT = 1

_MOST_DRIFTED = 30
_FIX = "restore it from git, or delete it and run `pants generate-lockfiles`."


@dataclass(frozen=True)
class Lock:
    bases: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # By node.

    def dump(self) -> bytes:
        whole = {"format": LOCK_FORMAT, "bases": self.bases, "packages": self.packages}
        return (json.dumps(whole, indent=2, sort_keys=True) + "\n").encode()

    def applied(self, plan: Plan) -> Plan:
        def locked(ref: Ref) -> Ref:
            digest = self.bases.get(ref.name) if ref.kind == "image" else None
            return Ref("image", f"{ref.name}@{digest}") if digest else ref

        if not self.bases:
            return plan
        nodes = {
            name: replace(node, inputs=tuple(map(locked, node.inputs)))
            for name, node in plan.nodes.items()
        }
        return replace(plan, nodes=nodes)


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
    if not isinstance(whole, dict) or whole.get("format") != LOCK_FORMAT:
        cause = "this Pinwheel does not know the lock's format."
        raise InputError(cause, f"upgrade Pinwheel, or {_FIX}", file, 1)
    bases, packages = whole.get("bases", {}), whole.get("packages", {})
    if not (isinstance(packages, dict) and all(map(_is_texts, [bases, *packages.values()]))):
        raise InputError("the lock holds something other than names and texts.", _FIX, file, 1)
    for name, digest in bases.items():
        if "@" in name or not re.fullmatch("sha256:[0-9a-f]{64}", digest):
            raise InputError(f"{shorten(name)} is not locked to a digest.", _FIX, file, 1)
    return Lock(bases, packages)


def drift(node: str, locked: Mapping[str, str], found: Mapping[str, str]) -> str:
    """Empty if the stage installed what the lock says."""
    names = sorted(name for name in {*locked, *found} if locked.get(name) != found.get(name))
    lines = [f"{n}: {locked.get(n, 'none')} -> {found.get(n, 'none')}" for n in names]
    lines = capped(lines, _MOST_DRIFTED)
    head = f"{node} drifted from its lock in {count(len(names), 'package')}:"
    return "\n  ".join([head, *(shorten(line, 200) for line in lines)]) if names else ""


def _is_texts(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
