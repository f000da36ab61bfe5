"""One look, at the start of a run, for everything that is already built."""

from __future__ import annotations

import os
from collections import ChainMap, Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pinwheel.cache import older_records
from pinwheel.cache.records import BaseRecord, StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import policy
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, InputError
from pinwheel.execute import (
    added_urls,
    bases,
    build_keys,
    buildkit_inputs,
    context_files,
    costs,
    file_times,
    image_transfers,
    locked_stages,
    lost_results,
    pin_trees,
    stage_cache,
)
from pinwheel.execute.results import Result
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup


@dataclass(frozen=True, eq=False)
class CacheQuery:
    engine: Engine
    settings: RunSettings  # Without a shared store that cannot be used.
    cached: Mapping[Ref, Result]
    priorities: Mapping[str, float]
    # The stages on record, whether or not their images still exist. They key linked projects.
    on_record: Mapping[Ref, Result] = field(default_factory=dict)
    # By stage, the image under which the results in `cached` were looked up.
    assumed: Mapping[str, str] = field(default_factory=dict)


def query_cache(
    session: Session,
    groups: Sequence[StageGroup],
    context: str,
    roots: Collection[str] | None = None,
    linked: Mapping[Ref, Result] | None = None,
) -> CacheQuery:
    """Finds what the caches have.

    `groups` are in order, each after its dependencies. Without `roots`, each of them is one.
    `linked` holds what other projects have on record. Behind any other link, nothing is cached.
    """
    indexes = {group.root.name: group.root.dependencies for group in groups if group.root.platforms}
    roots = roots and [name for root in roots for name in indexes.get(root, [root])]
    groups = [group for group in groups if not group.root.platforms]
    _enforce_policy(session, groups)
    locked_stages.check_older_requests(session, groups, context)
    known, pending = recorded(session, groups, context, linked, asks_servers=True)
    if lost_results.mark_unshared(session):
        known, pending = recorded(session, groups, context, linked, asks_servers=True)
    known = {ref: result for ref, result in known.items() if ref.kind != "link"}
    dependencies = {
        Ref("stage", group.root.name): stage_cache.dependencies_of(group) for group in groups
    }
    pins = {ref: pin for group in groups for ref, pin in pin_trees.pins_of(group).items()}
    pending.update(ref for ref, pin in pins.items() if not pin_trees.is_like_git(session, pin))
    for ref, its_dependencies in dependencies.items():
        if pending.intersection(its_dependencies):
            pending.add(ref)
    wanted = {*dependencies} if roots is None else {Ref("stage", name) for name in roots}
    cached: dict[Ref, Result] = {}
    # What a cached result was built from is not asked for, so nobody looks for it.
    seen, wave = set(wanted), wanted
    while wave:
        cached.update(_existing(session, {r: known[r] for r in wave & known.keys() - pending}))
        wave = {
            dependency for ref in wave - cached.keys() for dependency in dependencies.get(ref, ())
        } - seen
        seen |= wave
    is_idle = wanted <= cached.keys()
    if not is_idle:
        _check_sharing(session)
        # These are remembered in the engine's description, which every job is given.
        with suppress(InputError):
            _ = session.engine.has_containerd_store, session.engine.builder
    missing = seen - cached.keys()
    priorities = _priorities(session, [g for g in groups if Ref("stage", g.root.name) in missing])
    on_record = {ref: known[ref] for ref in dependencies.keys() & known.keys() - pending}
    assumed = {ref.name: known[ref].identity for ref in dependencies.keys() & known.keys()}
    settings = session.lasting_settings
    return CacheQuery(session.engine, settings, cached, priorities, on_record, assumed)


def _existing(session: Session, known: Mapping[Ref, Result]) -> dict[Ref, Result]:
    ids = (result.identity for ref, result in known.items() if ref.kind != "pin")
    images = image_transfers.existing(session, ids)
    found = {}
    for ref, result in known.items():
        if ref.kind == "pin" and session.store.folder(result.identity).is_dir():
            found[ref] = result
        elif image := images.get(result.identity):
            found[ref] = stage_cache.located(result, image)
    return found


def recorded(
    session: Session,
    groups: Sequence[StageGroup],
    context: str,
    linked: Mapping[Ref, Result] | None = None,
    asks_servers: bool = False,
) -> tuple[dict[Ref, Result], set[Ref]]:
    """The results on record, and those of them that a job has yet to record or share.

    A result that is remembered but gone still keys its dependents, so a pruned toolchain is only
    rebuilt once something must be built from it.

    `linked` can also hold results of these groups, which then stand.

    Without `asks_servers`, a base's tag and the URL of an ADD count as what they last were.
    """
    known = dict(linked or {})
    pending: set[Ref] = set()
    of_bases: dict[bases.Base, Result] = {}
    pairs = {pair for group in groups for pair in bases.bases_of(group).items()}
    uses = Counter(ref for ref, _ in pairs)
    for ref, base in pairs:
        if asks_servers and not bases.is_record_current(session, base):
            continue
        if image_id := bases.recorded_base(session, base):
            of_bases[base], record = Result(image_id), session.store.load(BaseRecord, base.key)
            if uses[ref] == 1:  # A name that is used for two platforms stands for two images.
                known[ref] = of_bases[base]
            if record != BaseRecord(image_id) or session.must_share(BaseRecord, base.key):
                pending.add(ref)
    for ref, pin in {r: p for group in groups for r, p in pin_trees.pins_of(group).items()}.items():
        if result := pin_trees.recorded_pin(session, pin):
            known[ref] = result
            if pin_trees.is_unshared_pin(session, pin):
                pending.add(ref)
    if not groups:
        return known, pending
    files = context_files.in_workspace(session, groups[0].dockerfile, context)
    for group in [group for group in groups if Ref("stage", group.root.name) not in known]:
        own = {
            ref: of_bases[base] for ref, base in bases.bases_of(group).items() if base in of_bases
        }
        dependencies = ChainMap(own, known)
        if group.root.platforms or not all(
            ref in dependencies for ref in stage_cache.dependencies_of(group)
        ):
            continue
        if asks_servers:
            try:
                added_urls.ask_if_known(session, group, dependencies)
            except BuildError:  # If this group is wanted, its own job will report it.
                continue
        with suppress(InputError):  # Likewise.
            key = build_keys.build_key(session, group, dependencies, files, compute=False)
            if not isinstance(key, str):
                continue
            found = session.load(StageRecord, key, bool(buildkit_inputs.refreshed(session, group)))
            ref = Ref("stage", group.root.name)
            compares_times = file_times.can_be_compared(group, dependencies, files)
            is_enough = found and found.has(group.copied_paths)
            if found and is_enough and older_records.is_trusted(found, compares_times):
                result = stage_cache.result_from(session, group, dependencies, found, key)
                plan_keys = build_keys.plan_keys(session, group, dependencies, files)
                known[ref] = stage_cache.with_origins(result, group, dependencies, files, plan_keys)
                # A cached stage asks for none of its dependencies, so their jobs would never run.
                if session.must_share(StageRecord, key) or pending.intersection(
                    stage_cache.dependencies_of(group)
                ):
                    pending.add(ref)
    return known, pending


def _enforce_policy(session: Session, groups: Sequence[StageGroup]) -> None:
    dockerfile = session.settings.workspace / groups[0].dockerfile if groups else None
    if not dockerfile or not os.path.exists(f"{dockerfile}{policy.SUFFIX}"):
        return
    if not policy.can_evaluate(session.engine):
        cause = "buildx before 0.31 cannot evaluate this policy, so a build would ignore it."
        fix = "use an engine with a newer buildx, or rename the file."
        raise InputError(cause, fix, f"{groups[0].dockerfile}{policy.SUFFIX}")
    named = (base for group in groups for base in bases.bases_of(group).values())
    nodes = [node for group in groups for node in group.nodes]
    sources = [(f"docker-image://{one.name}", its) for one in named for its in one.platforms]
    sources += [(url, "") for node in nodes for url in node.stage.downloads]
    sources += [(".", "") for node in nodes if node.stage.files or node.pins]
    policy.enforce(session.engine, dockerfile, sources)


def _check_sharing(session: Session) -> None:
    """Tries the shared store once for the run, so that not every job has to."""
    with session.sharing() as shared:
        if shared:
            shared.repository.ping()


def _priorities(session: Session, groups: Sequence[StageGroup]) -> dict[str, float]:
    """The priority of each group: the longest path from its start to the end, by past times."""
    behind: dict[str, float] = {}
    past = costs.past_seconds(session, groups)
    for group in reversed(groups):
        name = group.root.name
        path = behind[name] = behind.get(name, 0) + (past.get(name) or 1)
        for ref in group.dependencies:
            if ref.kind == "stage":
                behind[ref.name] = max(behind.get(ref.name, 0), path)
    return behind
