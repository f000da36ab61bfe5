"""What the other stages of a plan do with each stage."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pinwheel.dockerfile.stage import slot
from pinwheel.graph.copied_paths import copied_paths
from pinwheel.graph.nodes import Plan
from pinwheel.graph.uses import is_alias, shared_by_groups

# A command that can set a folder's mode or owner, with an argument that can be the root.
_SETS_ROOT = re.compile(
    r"""(?:\b(?:chmod|chown|chgrp|install\s+-\w*d|rsync|setfacl|tar)\b|\bcp\s[^;&|\n]*/\.(?=\s))"""
    r"""[^;&|\n]{0,500}?[\s"'=(](?:/\.?|\.\.?/?)(?![^\s"';&|),])"""
)
# A command or a call that sets an extended attribute.
_SETS_ATTRIBUTE = re.compile(
    r"\b(?:setfattr|[lf]?[Ss]etxattr|attr +-\w*s|xattr +-\w*w|xattr\.set)\b"
)
_COPY_LINK = re.compile(r"COPY(?: --\S+)*? --link\b")


@dataclass(frozen=True)
class StageRoles:
    """The names of a plan's nodes, by role. To find them takes a walk of the whole plan."""

    # For each node, the nodes that are made from it and that no stage needs.
    images: Mapping[str, frozenset[str]]
    final: Collection[str]  # No stage needs them, or such a node is built FROM them.
    bases: Collection[str]  # Another's image has their layers.
    linked: Collection[str]  # A COPY --link reads them.
    copied: Collection[str]  # A COPY or a mount reads them.
    copied_paths: Mapping[str, tuple[str, ...]]
    read_later: Collection[str]  # Their files reach another's RUN.
    timed: Collection[str]  # Those of them that are sealed, and can be stored for a consumer.
    shared_by_groups: Collection[str]
    with_sources: Collection[str]
    with_own_root: Collection[str]
    with_attributes: Collection[str]


def stage_roles(plan: Plan) -> StageRoles:
    images, final = _images(plan), _final(plan)
    linked, bases = _linked_and_bases(plan, images)
    read_later, copied = _read_later_and_copied(plan)
    shared = shared_by_groups(plan, images, final)
    stored = copied | shared
    sealed = (plan.nodes[name] for name in read_later if not plan.nodes[name].stage.is_open)
    return StageRoles(
        images=images,
        final=final,
        bases=bases,
        linked=linked,
        copied=copied,
        copied_paths=copied_paths(plan),
        read_later=read_later,
        timed={node.name for node in sealed if node.files_only or node.name in stored},
        shared_by_groups=shared,
        with_sources=_with_sources(plan),
        with_own_root=_with_own_root(plan),
        with_attributes=_with_attributes(plan),
    )


def _images(plan: Plan) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = {}
    for node in reversed([node for node in plan.nodes.values() if not node.platforms]):
        own = found.setdefault(node.name, frozenset([node.name]))
        for dependency in node.dependencies:
            found[dependency] = found[dependency] | own if dependency in found else own
    return found


def _final(plan: Plan) -> set[str]:
    stages = [node for node in plan.nodes.values() if not node.platforms]
    found = {node.name for node in stages} - {
        dependency for node in stages for dependency in node.dependencies
    }
    for node in reversed(stages):
        if node.name in found and node.inputs[0].kind == "stage":
            found.add(node.inputs[0].name)
    return found


def _linked_and_bases(
    plan: Plan, images: Mapping[str, frozenset[str]]
) -> tuple[set[str], set[str]]:
    linked, bases = set[str](), set[str]()
    for node in reversed([node for node in plan.nodes.values() if not node.platforms]):
        links = (one for one in node.stage.steps if _COPY_LINK.match(one.text))
        linked.update(node.inputs[index].name for one in links for index in one.slots)
        base, is_image = node.inputs[0].name, images[node.name] == {node.name}
        if not is_alias(node) or node.name in bases or is_image:
            bases.add(base)
        if is_alias(node) and node.name in linked:
            linked.add(base)
    return linked, bases


def _read_later_and_copied(plan: Plan) -> tuple[set[str], set[str]]:
    seen, copied = set[str](), set[str]()
    for node in reversed(list(plan.nodes.values())):
        steps = node.stage.steps
        runs = [index for index, step in enumerate(steps) if step.keyword == "RUN"]
        early = "".join(step.text for step in steps[: max(runs, default=-1) + 1])
        for index, ref in enumerate(node.inputs):
            if ref.kind != "stage":
                continue
            if node.name in seen or (runs and (not index or slot(index) in early)):
                seen.add(ref.name)
            if index in node.stage.source_slots or (is_alias(node) and node.name in copied):
                copied.add(ref.name)
    return seen, copied


def _with_sources(plan: Plan) -> set[str]:
    """The nodes that COPY context files, and those made from them. Toolchains do not count."""
    found: set[str] = set()
    for node in plan.nodes.values():
        copies = {step.line for step in node.stage.steps if step.keyword in ("ADD", "COPY")}
        base, *others = node.inputs
        if base.kind == "stage" and not plan.nodes[base.name].stage.is_open:
            others.append(base)
        if any(read.line in copies for read in node.stage.files) or any(
            ref.kind == "stage" and ref.name in found for ref in others
        ):
            found.add(node.name)
    return found


def _with_own_root(plan: Plan) -> set[str]:
    """The nodes in or below which a RUN appears to change the mode or owner of `/`."""
    found: set[str] = set()
    for node in plan.nodes.values():
        runs = (step.text for step in node.stage.steps if step.keyword == "RUN")
        base = node.inputs[0]
        if (base.kind == "stage" and base.name in found) or any(map(_SETS_ROOT.search, runs)):
            found.add(node.name)
    return found


def _with_attributes(plan: Plan) -> set[str]:
    """The nodes in which a step appears to set an extended attribute, and all made from them."""
    found: set[str] = set()
    for node in plan.nodes.values():
        # A COPY can hold a script.
        texts = (step.text for step in node.stage.steps if step.keyword in ("COPY", "RUN"))
        if found.intersection(node.dependencies) or any(map(_SETS_ATTRIBUTE.search, texts)):
            found.add(node.name)
    return found
