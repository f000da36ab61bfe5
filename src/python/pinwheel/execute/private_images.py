"""Images that can hold the value of a private build arg, and so stay out of the shared store.

BuildKit writes each ARG into an image's history, and a step can write it into any file. The
record of such an image is still shared, since it lets other machines key what is made from it.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from pinwheel.cache.records import PrivateImageRecord
from pinwheel.dockerfile.scope import args_left_in_scope
from pinwheel.dockerfile.stage import Ref
from pinwheel.dockerfile.words import WordError
from pinwheel.execute import proxies
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup, base_of

Dependencies = Mapping[Ref, Result]


def args_in(session: Session, image_id: str) -> set[str]:
    """The private build args that an image can hold. Empty if it may be shared."""
    record = session.store.load(PrivateImageRecord, image_id)
    return set(record.args) if record else set()


def args_reaching(session: Session, group: StageGroup, dependencies: Dependencies) -> set[str]:
    """The private build args that any step of the group can see, or find in what it reads."""
    own = {name for node in group.nodes for name in node.private_args}
    of_dependencies = (
        args_in(session, dependencies[ref].identity) for ref in group.dependencies if ref.is_built
    )
    return own.union(*of_dependencies, proxies.given_to_declared_args(group, dependencies))


def args_kept_from_store(
    session: Session, group: StageGroup, dependencies: Dependencies
) -> set[str]:
    """What a final image copies out of another stage is public, as under `docker build --push`."""
    if not group.is_final:
        return args_reaching(session, group, dependencies)
    base, stages = base_of(group)
    chain = (node for node in group.nodes if any(node.stage is stage for stage in stages))
    own = {name for node in chain for name in node.private_args}
    of_base = args_in(session, dependencies[base].identity) if base.is_built else set()
    return own | of_base | proxies.given_to_declared_args(group, dependencies)


def note(session: Session, group: StageGroup, dependencies: Dependencies, image_id: str) -> None:
    """Comes before any sharing of an image, built or reused: the list of public args can change."""
    args = args_kept_from_store(session, group, dependencies)
    if args == args_in(session, image_id):
        return
    if args:
        session.save(image_id, PrivateImageRecord(sorted(args)))
    else:
        session.store.forget(PrivateImageRecord.KIND, image_id)


def inherit(session: Session, old_id: str, new_id: str) -> None:
    """Passes an image's private build args on to the same image in another form."""
    if args := args_in(session, old_id):
        session.save(new_id, PrivateImageRecord(sorted(args)))
    else:
        session.store.forget(PrivateImageRecord.KIND, new_id)


def args_to_record(
    session: Session, group: StageGroup, dependencies: Dependencies, args: Mapping[str, str]
) -> Mapping[str, str | None]:
    """The ARGs that a child inherits. Of a private image, None for each that the plan gives."""
    if not args_kept_from_store(session, group, dependencies):
        return args
    planned = _planned_args(group, dependencies)
    return {name: None if planned.get(name) == value else value for name, value in args.items()}


def args_from_record(
    group: StageGroup, dependencies: Dependencies, recorded: Mapping[str, str | None]
) -> dict[str, str]:
    planned = _planned_args(group, dependencies) if None in recorded.values() else {}
    return {name: planned[name] if value is None else value for name, value in recorded.items()}


def _planned_args(group: StageGroup, dependencies: Dependencies) -> Mapping[str, str]:
    """The build args as they would be if the base image had no ENV."""
    base, stages = base_of(group)
    with suppress(WordError):
        return args_left_in_scope(
            stages, {}, dependencies[base].args if base in dependencies else {}
        )
    return {}


def warning(args: set[str]) -> str:
    names = ", ".join(sorted(args))
    return (
        f"Stages that can hold the value of {names} are not put in the shared store. "
        "If it is no secret, list it with --public-arg or [pinwheel].public_args."
    )
