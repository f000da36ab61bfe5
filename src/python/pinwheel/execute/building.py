"""One miss: from the results of its needs to its image."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from pinwheel.context.contexts import Contexts
from pinwheel.dockerfile.scope import args_left_in_scope
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.bases import check_triggers
from pinwheel.engine.client import Image
from pinwheel.execute import cache_mounts, sharing
from pinwheel.execute.build_options import BuildOptions as BuildOptions
from pinwheel.execute.build_request import refreshed as refreshed
from pinwheel.execute.builders import OWN_ENGINE as OWN_ENGINE
from pinwheel.execute.builders import UnreadableNeed, on_any_builder
from pinwheel.execute.builders import check_builders as check_builders
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.lock_policy import check_offline
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.units import Unit
from pinwheel.graph.units import base_of as base_of

Needs = Mapping[Ref, Result]

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def not_local(needs: Needs, *gone: Ref) -> Missing:
    return Missing(tuple(ref for ref, need in needs.items() if need.place or ref in gone))


def build(
    session: Session,
    unit: Unit,
    needs: Needs,
    files: Contexts,
    options: BuildOptions,
    scratch: Path,
) -> tuple[Image, dict[str, str]] | Missing:
    """The image, and the ARGs that a stage built FROM it inherits."""
    check_offline(session, unit)
    wanted = {ref: need.identity for ref, need in needs.items() if ref.kind != "pin"}
    found = sharing.find(session, wanted.values())
    if gone := [ref for ref, image_id in wanted.items() if image_id not in found]:
        return not_local(needs, *gone)
    images = {ref: found[image_id] for ref, image_id in wanted.items()}
    for node in unit.nodes:
        base = node.inputs[0]
        if base.is_image and not node.stage.reads_anything:
            check_triggers(
                images[base], node.stage.inputs[0].name, unit.dockerfile, node.stage.line
            )
    mounts = cache_mounts.in_use(session, unit, needs, files)
    try:
        with nullcontext(_trial_ids(unit, options)) if options.is_trial else mounts as cache_ids:
            call = Call(session, unit, needs, files, options, scratch, cache_ids)
            image = on_any_builder(call, images)
    except UnreadableNeed as error:
        return not_local(needs, *error.args)
    # A working name is gone once its image has an id, which is noted next.
    for name, following in zip(call.noted, call.noted[1:]):
        if following == image.id:
            session.store.forget("image", name)
    return image, _args_left(unit, images, needs)


def _trial_ids(unit: Unit, options: BuildOptions) -> dict[str, str]:
    """BuildKit empties the cache mounts of a trial, and locking must not cost a ccache."""
    mounts = unit.root.stage.cache_mounts if options.recording else ()
    return {mount.id: f"pinwheel-recording/{mount.id}" for mount in mounts}


def _args_left(unit: Unit, images: Mapping[Ref, Image], needs: Needs) -> dict[str, str]:
    base, stages = base_of(unit)
    env, inherited = (images[base].env, needs[base].args) if base in images else ({}, {})
    return args_left_in_scope(stages, {"PATH": _DEFAULT_PATH, **env}, inherited)
