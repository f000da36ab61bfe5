"""What a refresh names, and keeping BuildKit from serving the steps that it replaced.

A refreshed RUN is marked with an empty mount below `/dev`, which changes BuildKit's cache key for
all that follows. With a secret in its place, BuildKit before 0.16 hashes the whole root.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping

from pinwheel.cache.records import RefreshRecord
from pinwheel.dockerfile.references import familiar
from pinwheel.engine.debian import plain_name
from pinwheel.errors import InputError, suggest
from pinwheel.execute import image_transfers
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node, Plan
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import shorten
from pinwheel.workspace.preflight import floating_bases
from pinwheel.workspace.project import Project

_OPTION = "--pinwheel-refresh"


def resolved(given: Iterable[str], plans: Mapping[str, Plan]) -> tuple[str, ...]:
    """What users typed, as `Settings.refresh` needs it. `plans` are by their target's address."""
    words = [word.strip() for text in given for word in text.split(",") if word.strip()]
    found = (name for word in words for name in ([word] if word == "all" else _find(word, plans)))
    return tuple(dict.fromkeys(found))


def asked_by_bake(nodes: Iterable[tuple[Project, Node]]) -> list[str]:
    """What `no-cache`, `no-cache-filter` and `pull` come to."""
    found = []
    for project, node in nodes:
        if bake := project.spec.bake:
            if bake.no_cache or node.stage.name in bake.no_cache_stages:
                found.append(f"{project.plan.dockerfile}#{node.name}")
            found += pullable_bases([node]) if bake.pull else ()
    return found


def pullable_bases(nodes: Iterable[Node]) -> list[str]:
    """The floating bases that can be pulled.

    Nothing serves an image that is named localhost/ with no port.
    """
    return [name for name in floating_bases(nodes) if not name.startswith("localhost/")]


def _find(word: str, plans: Mapping[str, Plan]) -> list[str]:
    target, _, name = word.rpartition("#")
    wanted = _full_address(target)
    nodes = [(address, plan, n) for address, plan in plans.items() for n in plan.nodes.values()]
    stages = [
        (plan, node)
        for address, plan, node in nodes
        if (not target or wanted == _full_address(address))
        and name.lower() in (node.name.lower(), node.stage.name)
    ]
    images = {image for _, _, node in nodes for image in _images_of(node)}
    found = [f"{plan.dockerfile}#{node.name}" for plan, node in stages]
    found += sorted(i.partition("@")[0] for i in images if _names_image(word, i))
    if found:
        return found
    known = {"all", *(node.stage.name for _, _, node in nodes)}
    fix = suggest(word, known | {image.partition("@")[0] for image in images})
    raise InputError(f"there is no stage and no base {shorten(word, 200)}.", fix, _OPTION)


def _full_address(address: str) -> str:
    folder, _, name = address.removeprefix("//").removeprefix("./").partition(":")
    return f"{folder}:{name or folder.rpartition('/')[2]}"


def _images_of(node: Node) -> Iterator[str]:
    yield from (ref.name for ref in node.inputs if ref.kind == "image")
    if node.stage.needs_frontend and "frontend" in node.stage.settings:
        yield node.stage.settings["frontend"]


def _names_image(word: str, image: str) -> bool:
    return familiar(word) in map(familiar, (image, plain_name(image.partition("@")[0])))


def is_wanted(session: Session, dockerfile: str, node: Node) -> bool:
    """Whether a stage is to be refreshed.

    `all` takes each stage that reads what no key holds: the network, a secret or an agent.
    """
    settings, stage = session.settings, node.stage
    if not settings.cache or {stage.name, f"{dockerfile}#{node.name}"} & set(settings.refresh):
        return True
    return "all" in settings.refresh and (stage.is_open or stage.mounts_secrets)


def record_keys(group: StageGroup) -> dict[str, str]:
    """The key of each node's refresh record.

    BuildKit knows a step by its text and not by its stage's name, and so do these.
    """
    keys = {}
    for node in group.nodes:
        first = next((step for step in node.stage.steps if step.keyword == "RUN"), None)
        if first:
            keys[node.name] = digest("first step", first.text)
    return keys


def marks(session: Session, group: StageGroup) -> dict[str, str]:
    """A name for the last refresh of each node that was ever refreshed, here or by the team.

    BuildKit takes the longest chain of cached steps that fits, which can be one from before a
    refresh. With a new mark on its first step, no such chain fits.
    """
    found, keys = {}, record_keys(group)
    for node in (node for node in group.nodes if node.name in keys):
        key = keys[node.name]
        if is_wanted(session, group.dockerfile, node):
            session.save(key, RefreshRecord(digest(session.settings.run)[:16], time.time()))
            image_transfers.share(session, "refresh", key)
        known = [session.store.load(RefreshRecord, key)]
        with session.sharing() as shared:
            known.append(RefreshRecord.of(shared.get("refresh", key)) if shared else None)
        if records := [record for record in known if record]:
            found[node.name] = max(records, key=lambda record: record.at).mark
    return found
