"""What BuildKit is handed for one unit: exactly what was keyed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pinwheel.cache import older_records
from pinwheel.dockerfile.patterns import clean
from pinwheel.dockerfile.stage import RUN_FLAG, Ref
from pinwheel.engine import buildx, entitlements
from pinwheel.engine.client import Image
from pinwheel.engine.render import Parent, render
from pinwheel.execute import (
    bases,
    compiler_caches,
    file_times,
    package_steps,
    pin_trees,
    private_images,
    proxies,
    refresh,
    secrets,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.units import Unit
from pinwheel.sources.context.contexts import Contexts


def refreshed(session: Session, unit: Unit) -> list[str]:
    """The stages in a unit that this run was asked to run anew."""
    return [n.stage.name for n in unit.nodes if refresh.is_wanted(session, unit.dockerfile, n)]


def request(
    session: Session,
    unit: Unit,
    needs: Mapping[Ref, Result],
    images: Mapping[Ref, Image],
    files: Contexts,
    scratch: Path,
    options: BuildOptions,
    cache_ids: Mapping[str, str],
) -> buildx.Request:
    is_trial, recording = options.is_trial, options.recording
    parents = {
        ref: Parent(one.name, needs[ref].args, one.exact_platform) for ref, one in images.items()
    }
    frontend = bases.frontend_of(unit)
    frontend = frontend and parents[Ref("image", frontend)].name
    # What a trial gives must not take the place of the cached steps of real builds.
    marks = {n.name: "trial" for n in unit.nodes} if is_trial else refresh.marks(session, unit)
    if options.refilled_ids is not None:
        marks.update((n.name, session.settings.run) for n in unit.nodes if n.stage.cache_mounts)
    travelling = compiler_caches.ids(unit, is_trial)
    ids = {node.name: {**travelling.get(node.name, {}), **cache_ids} for node in unit.nodes}
    given, named = package_steps.prepared(session, unit, needs, images, files, scratch, recording)
    rendered = render(given, parents, frontend, _through_links(unit, files), marks, ids)
    for name, ref in rendered.contexts.items():
        if ref.kind != "pin":
            named[name] = files.folder(ref.name).root
        elif (pin := pin_trees.pins_of(unit)[ref]).checkout:  # See `context_files.private_copy`.
            named[name] = files.folder(None).root.with_name(name)
        else:
            named[name] = scratch / name
            if not named[name].exists():
                pin_trees.copy_pin(session, pin, needs[ref], named[name] / "tree")
    return buildx.Request(
        dockerfile=unit.dockerfile,
        node=unit.root.name,
        rendered=rendered,
        platform=unit.root.stage.platform,
        context=files.folder(None).root,
        named_contexts=named,
        flags=_flags(session, unit, needs, files, options),
        clamps_times=file_times.are_clamped(unit),
        locked_at=file_times.locked_at(unit, needs, files),
    )


def _flags(
    session: Session,
    unit: Unit,
    needs: Mapping[Ref, Result],
    files: Contexts,
    options: BuildOptions,
) -> list[str]:
    # This flag would empty a cache mount in each call, also of what an earlier stage has just put
    # there. Such a stage runs again by its mark, and `cache_mounts` gives it a new mount.
    spared = {node.stage.name for node in unit.nodes if node.stage.cache_mounts}
    anew = [] if options.follows_own_run else refreshed(session, unit)
    flags = [f"--no-cache-filter={one}" for one in anew if one not in spared]
    settings = (name for node in unit.nodes for name in node.stage.settings)
    own = (name.removeprefix(RUN_FLAG) for name in settings if name.startswith(RUN_FLAG))
    flags += dict.fromkeys(own)
    if "--network=host" in flags and session.engine.network != "host":
        entitlements.require_host_network(session.settings.allow, unit.dockerfile)
    flags += secrets.flags(session.settings, unit)
    flags += entitlements.flags(unit, session.settings.allow)
    # Where a stage declares one, Docker's own configuration would else replace the given value.
    if unit.is_open or proxies.declared_args(unit, needs):
        flags += [f"--build-arg={name}={value}" for name, value in unit.root.proxy_args.items()]
    compares_times = file_times.can_be_compared(unit, needs, files)
    if options.is_trial or (compares_times and session.cached_steps(unit).are_old()):
        return ["--no-cache", *(flag for flag in flags if "no-cache" not in flag)]
    with session.sharing() as shared:
        # With one RUN, the result is all there is to share. No member of a wave has more.
        if shared and count_runs(unit) > 1 and len(unit.members) < 2:
            name = older_records.steps_of(unit, compares_times)
            place = f"type=registry,ref={shared.steps_name(unit.dockerfile, name)}"
            how = "mode=max,compression=zstd,image-manifest=true,oci-mediatypes=true"
            flags.append(f"--cache-from={place}")
            is_private = private_images.args_reaching(session, unit, needs)
            if session.settings.shared_store_write and not is_private:
                flags.append(f"--cache-to={place},{how},ignore-error=true")
    return flags


def _through_links(unit: Unit, files: Contexts) -> list[str | None]:
    """Of two sources behind one linked folder, BuildKit would fetch only the first."""
    crossing: Counter[str | None] = Counter()
    for read in dict.fromkeys(read for node in unit.nodes for read in node.stage.files):
        links: set[str] = set()
        files.folder(read.folder).starts(clean(read.path), read.match != "literal", links)
        crossing[read.folder] += bool(links)
    return [folder for folder, reads in crossing.items() if reads > 1]


def count_runs(unit: Unit) -> int:
    return sum(step.keyword == "RUN" for node in unit.nodes for step in node.stage.steps)
