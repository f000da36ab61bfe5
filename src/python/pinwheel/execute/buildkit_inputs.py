"""What BuildKit is handed for one group: exactly what was keyed."""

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
    layer_compression,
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
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context.contexts import Contexts

_ADD_HOST = f"{RUN_FLAG}--add-host="


def refreshed(session: Session, group: StageGroup) -> list[str]:
    """The stages in a group that this run was asked to run anew."""
    return [n.stage.name for n in group.nodes if refresh.is_wanted(session, group.dockerfile, n)]


def request(
    session: Session,
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    images: Mapping[Ref, Image],
    files: Contexts,
    scratch: Path,
    options: BuildOptions,
    cache_ids: Mapping[str, str],
    locked_at: int,
) -> buildx.Request:
    is_uncached, recording = options.is_uncached, options.recording
    parents = {
        ref: Parent(one.name, dependencies[ref].args, one.exact_platform)
        for ref, one in images.items()
    }
    frontend = bases.frontend_of(group)
    frontend = frontend and parents[Ref("image", frontend)].name
    # What an uncached build gives must not take the place of the cached steps of real builds.
    marks = {n.name: "trial" for n in group.nodes} if is_uncached else refresh.marks(session, group)
    if options.refilled_ids is not None:
        marks.update((n.name, session.settings.run) for n in group.nodes if n.stage.cache_mounts)
    for node in group.nodes:  # BuildKit's own key has the names of added hosts, and no address.
        if hosts := [name for name in node.stage.settings if name.startswith(_ADD_HOST)]:
            marks[node.name] = " ".join([marks.get(node.name, ""), *hosts])
    travelling = compiler_caches.ids(group, is_uncached)
    ids = {node.name: {**travelling.get(node.name, {}), **cache_ids} for node in group.nodes}
    given = package_steps.after_date(group, locked_at) if locked_at else group
    given, named = package_steps.prepared(
        session, given, dependencies, images, files, scratch, recording, options.latest_time
    )
    rendered = render(given, parents, frontend, _through_links(group, files), marks, ids)
    for name, ref in rendered.contexts.items():
        if ref.kind != "pin":
            named[name] = files.folder(ref.name).root
        elif (pin := pin_trees.pins_of(group)[ref]).checkout:  # See `context_files.private_copy`.
            named[name] = files.folder(None).root.with_name(name)
        else:
            named[name] = scratch / name
            if not named[name].exists():
                pin_trees.copy_pin(session, pin, dependencies[ref], named[name] / "tree")
    flags = _flags(session, group, dependencies, files, options)
    if recording and recording.extends_secrets:
        flags = secrets.with_authority(flags, recording.certificate, scratch)
    return buildx.Request(
        dockerfile=group.dockerfile,
        node=group.root.name,
        rendered=rendered,
        platform=group.root.stage.platform,
        context=files.folder(None).root,
        named_contexts=named,
        flags=flags,
        compression=layer_compression.of_stored_image(session, group),
        clamps_times=file_times.are_clamped(group),
        locked_at=locked_at,
    )


def _flags(
    session: Session,
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    files: Contexts,
    options: BuildOptions,
) -> list[str]:
    # This flag would empty a cache mount in each call, also of what an earlier stage has just put
    # there. Such a stage runs again by its mark, and `cache_mounts` gives it a new mount.
    spared = {node.stage.name for node in group.nodes if node.stage.cache_mounts}
    anew = [] if options.follows_own_run else refreshed(session, group)
    flags = [f"--no-cache-filter={one}" for one in anew if one not in spared]
    settings = (name for node in group.nodes for name in node.stage.settings)
    own = (name.removeprefix(RUN_FLAG) for name in settings if name.startswith(RUN_FLAG))
    flags += dict.fromkeys(own)
    if "--network=host" in flags and session.engine.network != "host":
        entitlements.require_host_network(session.settings.allow, group.dockerfile)
    flags += secrets.flags(session.settings, group)
    flags += entitlements.flags(group, session.settings.allow)
    # Where a stage declares one, Docker's own configuration would else replace the given value.
    if group.is_open or proxies.declared_args(group, dependencies):
        flags += [f"--build-arg={name}={value}" for name, value in group.root.proxy_args.items()]
    compares_times = file_times.can_be_compared(group, dependencies, files)
    if options.is_uncached or (compares_times and session.cached_steps(group).are_old()):
        return ["--no-cache", *(flag for flag in flags if "no-cache" not in flag)]
    with session.sharing() as shared:
        # With one RUN, the result is all there is to share. No member of a wave has more.
        if shared and count_runs(group) > 1 and len(group.members) < 2:
            name = older_records.steps_of(group, compares_times)
            place = f"type=registry,ref={shared.steps_name(group.dockerfile, name)}"
            how = "mode=max,compression=zstd,image-manifest=true,oci-mediatypes=true"
            flags.append(f"--cache-from={place}")
            if shared.trusted:
                theirs = shared.trusted.steps_name(group.dockerfile, name)
                flags.append(f"--cache-from=type=registry,ref={theirs}")
            is_private = private_images.args_reaching(session, group, dependencies)
            if session.settings.shared_store_write and not is_private:
                flags.append(f"--cache-to={place},{how},ignore-error=true")
    return flags


def _through_links(group: StageGroup, files: Contexts) -> list[str | None]:
    """The contexts that are read through a linked folder more than once.

    Of two sources behind one linked folder, BuildKit would fetch only the first.
    """
    crossing: Counter[str | None] = Counter()
    for read in dict.fromkeys(read for node in group.nodes for read in node.stage.files):
        links: set[str] = set()
        files.folder(read.folder).starts(clean(read.path), read.match != "literal", links)
        crossing[read.folder] += bool(links)
    return [folder for folder, reads in crossing.items() if reads > 1]


def count_runs(group: StageGroup) -> int:
    return sum(step.keyword == "RUN" for node in group.nodes for step in node.stage.steps)
