"""Marks the cache mounts that the user named as compiler caches. No key depends on that."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from pinwheel.dockerfile.document import Dockerfile
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Node, Plan
from pinwheel.text import shorten


def marked(plan: Plan, dockerfile: Dockerfile, names: Collection[str]) -> Plan:
    if not names:
        return plan
    known = {mount.id for node in plan.nodes.values() for mount in node.stage.cache_mounts}
    for name in names:
        # A stage that is not planned this time may be the one that has it.
        if name not in known and not re.search(
            f"(id|target|dst)={re.escape(name)}", dockerfile.text
        ):
            cause = f"no cache mount has the id {shorten(name)}."
            raise InputError(cause, suggest(name, known), dockerfile.path)
    nodes = {name: _marked(node, names, dockerfile.path) for name, node in plan.nodes.items()}
    return replace(plan, nodes=nodes)


def _marked(node: Node, names: Collection[str], file: str) -> Node:
    mounts = {mount.id: mount for mount in node.stage.cache_mounts if mount.id in names}
    for mount in mounts.values():
        line = next((s.line for s in node.stage.steps if mount.flag in s.text), node.stage.line)
        if "\0" in mount.flag:
            cause = f"the compiler cache {shorten(mount.id)} starts from another stage's files."
            raise InputError(cause, "drop its from=.", file, line)
    return replace(node, compiler_caches=tuple(mounts.values())) if mounts else node
