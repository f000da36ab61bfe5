"""The job at the centre: key a unit by what its needs really gave, and build it on a miss."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pinwheel.builder import bases, buildx
from pinwheel.builder.engine import Image, stored_name
from pinwheel.builder.render import Parent, render
from pinwheel.dockerfile.scope import args_left_in_scope
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError
from pinwheel.graph.keys import Files, chained_facts, digest
from pinwheel.graph.units import Unit
from pinwheel.release import inputs
from pinwheel.release.results import Result
from pinwheel.release.session import Session
from pinwheel.sources.context import Contexts
from pinwheel.store.history import PastBuild

Needs = Mapping[Ref, Result]

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def needs_of(unit: Unit) -> list[Ref]:
    return list({**unit.needs, **inputs.bases_of(unit)})


def files_hash(session: Session, image_id: str, compute: bool) -> str | None:
    record = session.store.get("files", image_id)
    if record or not compute:
        return record["hash"] if record else None
    with session.store.lock(f"files {image_id}"), session.store.scratch() as scratch:
        found = files_hash(session, image_id, False)
        found = found or buildx.files_hash(session.engine, image_id, scratch)
        session.store.put("files", image_id, {"hash": found})
    return found


def build_key(
    session: Session, unit: Unit, needs: Needs, files: Files, compute: bool
) -> str | None:
    """None if it would have to `compute` the hash of a need's files, and may not."""
    known = {}
    for ref, by_files in unit.needs.items():
        result = needs[ref]
        if ref.kind == "stage" and by_files:
            content = files_hash(session, result.identity, compute)
            if content is None:
                return None
            known[ref] = f"files {content}"
        else:
            known[ref] = f"{result.identity} {json.dumps(result.args, sort_keys=True)}"
    facts = chained_facts(unit.nodes, files, known)
    frontend = inputs.frontend_of(unit)
    built_by = frontend and needs[Ref("image", frontend)].identity
    return digest("build", facts[Ref("stage", unit.root.name)].key, built_by)


def plan_keys(session: Session, unit: Unit, needs: Needs, files: Files) -> dict[str, str]:
    """By node. Also stores what the keys were made from, for `why`."""
    known = {ref: needs[ref].plan_key for ref in unit.needs if ref.kind == "stage"}
    facts = chained_facts(unit.nodes, files, known)
    session.history(unit.dockerfile).remember(facts.values())
    return {node.name: facts[Ref("stage", node.name)].key for node in unit.nodes}


def refreshed(session: Session, unit: Unit) -> list[str]:
    """The open stages in a unit that this run was asked to run anew."""
    opened = (node for node in unit.nodes if node.stage.is_open)
    return [node.stage.name for node in opened if session.refreshes(node.name, node.stage.name)]


def recall_stage(session: Session, unit: Unit, key: str) -> Result | None:
    record = session.recall("stage", key, bool(refreshed(session, unit)))
    return Result(record["image"], build_key=key, args=record["args"]) if record else None


def build_stage(session: Session, unit: Unit, context: str, needs: Needs) -> Result:
    files = Contexts.of(session.settings.workspace, unit.dockerfile, context)
    key = build_key(session, unit, needs, files, compute=True)
    assert key
    with session.store.lock(key), session.store.scratch() as scratch:
        result = recall_stage(session, unit, key)
        image = session.engine.image(stored_name(result.identity)) if result else None
        if result and image and image.id == result.identity:
            result = replace(result, tags=image.tags)
        else:
            reads = [read for node in unit.nodes for read in node.stage.files]
            folders = {
                ref.name for node in unit.nodes for ref in node.inputs if ref.kind == "folder"
            }
            files = files.snapshot(reads, sorted(folders), scratch)
            result = _build(session, unit, needs, files, scratch)
        keys = plan_keys(session, unit, needs, files)
    started_from = {f"{ref.kind} {ref.name}": need.identity for ref, need in needs.items()}
    past = PastBuild("", time.time(), result.seconds, started_from, bool(refreshed(session, unit)))
    for name, planned in keys.items():
        part_of = "" if name == unit.root.name else unit.root.name
        history = session.history(unit.dockerfile)
        history.record(name, replace(past, plan_key=planned, part_of=part_of))
    return replace(result, plan_key=keys[unit.root.name])


def _build(session: Session, unit: Unit, needs: Needs, snapshot: Contexts, scratch: Path) -> Result:
    started = time.monotonic()
    # The workspace may have been edited since it was keyed. The snapshot is what gets built.
    key = build_key(session, unit, needs, snapshot, compute=True)
    assert key
    images = _present(session, needs)
    for node in unit.nodes:
        base = node.inputs[0]
        if base.kind == "image" and not node.stage.reads_anything:
            bases.check_triggers(images[base], base.name, unit.dockerfile, node.stage.line)
    parents = {ref: Parent(stored_name(image.id), needs[ref].args) for ref, image in images.items()}
    frontend = inputs.frontend_of(unit)
    rendered = render(unit, parents, frontend and parents[Ref("image", frontend)].name)

    named = {}
    for name, ref in rendered.contexts.items():
        if ref.kind == "pin":
            named[name] = scratch / name
            inputs.copy_pin(session, inputs.pins_of(unit)[ref], needs[ref], scratch / name / "tree")
        else:
            named[name] = snapshot.folder(ref.name).root
    root = unit.root
    request = buildx.Request(
        dockerfile=unit.dockerfile,
        node=root.name,
        rendered=rendered,
        platform=root.stage.platform,
        context=snapshot.folder(None).root,
        named_contexts=named,
        flags=_flags(session, unit),
    )
    with session.log(root.name) as log:
        image = buildx.build(session.engine, request, scratch, log)
    args = _args_left(unit, images, needs)
    session.record("stage", key, image=image.id, args=args)
    return Result(image.id, "", key, time.monotonic() - started, (stored_name(image.id),), args)


def _present(session: Session, needs: Needs) -> dict[Ref, Image]:
    wanted = {ref: result.identity for ref, result in needs.items() if ref.kind != "pin"}
    found = session.engine.images(map(stored_name, wanted.values()))
    # A stored name is a tag like any other, so check that nobody has moved it.
    images = {image.id: image for image in found if image.is_stored}
    for ref, image_id in wanted.items():
        if image_id not in images:
            raise BuildError(f"the image of {ref.name} was removed during the run.", "run again.")
    return {ref: images[image_id] for ref, image_id in wanted.items()}


def _flags(session: Session, unit: Unit) -> list[str]:
    flags = [f"--no-cache-filter={name}" for name in refreshed(session, unit)]
    flags += [f"--secret={secret}" for secret in session.settings.secrets]
    flags += [f"--ssh={agent}" for agent in session.settings.ssh]
    if any(node.stage.is_open for node in unit.nodes):
        flags += [f"--build-arg={name}={value}" for name, value in unit.root.proxy_args.items()]
    return flags


def _args_left(unit: Unit, images: Mapping[Ref, Image], needs: Needs) -> dict[str, str]:
    nodes = {Ref("stage", node.name): node for node in unit.nodes}
    chain = [unit.root]
    while chain[-1].inputs[0] in nodes:
        chain.append(nodes[chain[-1].inputs[0]])
    base = chain[-1].inputs[0]
    env, inherited = (images[base].env, needs[base].args) if base in images else ({}, {})
    stages = (node.stage for node in reversed(chain))
    return args_left_in_scope(stages, {"PATH": _DEFAULT_PATH, **env}, inherited)
