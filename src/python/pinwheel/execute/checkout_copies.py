"""Working checkouts that stand in for pins. Each is copied once a run, so all stages see one.

Their files never have a pin's hash, so no later run can find, and share, what was built from them.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from pinwheel import disk
from pinwheel.cache.records import hashed
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.render import checkout_context
from pinwheel.errors import BuildError, InputError
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest, pin_facts
from pinwheel.graph.nodes import Pin
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.sources.context import working_tree
from pinwheel.sources.context.hashes import Hashes
from pinwheel.sources.context.kept_copy import KeptCopy, Part
from pinwheel.sources.pins.export import submodule_urls

_TREE = "tree"


def of(group: StageGroup) -> dict[Ref, Pin]:
    pins = {Ref("pin", pin.name): pin for node in group.nodes for pin in node.pins if pin.checkout}
    return {ref: pin for ref, pin in sorted(pins.items(), key=_order) if ref in group.dependencies}


def snapshot(session: Session, pin: Pin) -> Result:
    key = pin_facts(pin).key
    with _place(session, pin) as place:
        record = session.get("checkout", _name(pin), refresh=True)
        identity = record["tree"] if record else _copy(session, pin, KeptCopy(place))
        session.record("checkout", _name(pin), tree=identity)
    return Result(identity, key, key)


def _copy(session: Session, pin: Pin, copy: KeptCopy) -> str:
    if not (root := Path(pin.checkout)).is_dir():
        cause = f"it is no folder, so it cannot stand in for {pin.name}."
        raise InputError(cause, "check the path.", pin.checkout)
    part = working_tree.read(root, pin.submodules, Hashes(root, session.store.hashes))
    if not part.entries:
        raise InputError(f"it has no files to stand in for {pin.name}.", "check it.", pin.checkout)
    if pin.submodules and (empty := _unfilled_submodules(pin, part)):
        cause = f"it lacks the files of a submodule that {pin.name} has: {', '.join(empty)}."
        fix = "run `git submodule update --init --recursive` there."
        raise InputError(cause, fix, pin.checkout)
    if pin.unapplied:
        session.warnings.append(
            f"{pin.checkout} is built without the {pin.unapplied} of {pin.file}."
        )
    copy.update({_TREE: part})
    copy.release()
    return _identity(copy.entries(_TREE))


def _unfilled_submodules(pin: Pin, part: Part) -> list[str]:
    """The submodules that are empty in the checkout, though a fetch of the pin would fill them."""
    empty = set(working_tree.empty_submodules(part))
    filled_by_a_fetch: set[str] = set()
    for path, entry in part.entries.items() if empty else ():
        folder, name = posixpath.split(path)
        if name == ".gitmodules" and entry.startswith("file "):
            text = (part.source / path).read_bytes()
            urls = submodule_urls(text, owner=pin.checkout, pin_file=pin.file)
            filled_by_a_fetch.update(posixpath.join(folder, inner) for inner in urls)
    return sorted(empty & filled_by_a_fetch)


@contextmanager
def files(session: Session, pin: Pin, result: Result) -> Iterator[Part]:
    with _place(session, pin) as place:
        part = KeptCopy(place).as_part(_TREE)
        if _identity(part.entries) != result.identity:
            raise _changed(pin)
        yield part


@contextmanager
def parts(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result]
) -> Iterator[dict[str, Part]]:
    """The parts of checkouts for the group's own copy, by the folder that each gets there."""
    with ExitStack() as stack:
        found: dict[str, Part] = {}  # Two pins can have one checkout, which has one lock.
        for ref, pin in of(group).items():
            if _name(pin) not in found:
                found[_name(pin)] = stack.enter_context(files(session, pin, dependencies[ref]))
        yield {_folder(pin): found[_name(pin)] for pin in of(group).values()}


def check_copied(group: StageGroup, copy: KeptCopy, given: Mapping[str, Part]) -> None:
    for pin in of(group).values():
        if copy.entries(_folder(pin)) != given[_folder(pin)].entries:
            raise _changed(pin)


def _folder(pin: Pin) -> str:
    return f"{checkout_context(pin.name)}/{_TREE}"


def _identity(entries: Mapping[str, str]) -> str:
    """The identity of a checkout.

    It is never that of a pin with the same files, so that no result of a checkout gets shared.
    """
    return digest("checkout", entries)


def _name(pin: Pin) -> str:
    return hashed(f"checkout {pin.checkout} {pin.submodules}")


def _order(item: tuple[Ref, Pin]) -> str:
    """Two jobs must take their locks in one order."""
    return _name(item[1])


def _place(session: Session, pin: Pin) -> AbstractContextManager[Path]:
    return disk.lasting_folder(session.store.copies, _name(pin), waits=True)


def _changed(pin: Pin) -> BuildError:
    cause = f"another run has changed the copy of {pin.checkout}."
    return BuildError(cause, "run again. What was built is kept.")
