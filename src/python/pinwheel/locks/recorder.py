"""The job that locks one stage: it records a build with the network, and proves one without."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.engine import contents, installed_packages
from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError, UnavailableError
from pinwheel.execute import (
    build_keys,
    cache_miss,
    context_files,
    image_transfers,
    package_lists,
    stage_cache,
)
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.package_sources import Finder
from pinwheel.execute.package_steps import Holds
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.locks.fetched_files import StaysOpen, lock_of
from pinwheel.packages import fetch_logs, moves
from pinwheel.packages.requirements import other_download, requests_hash
from pinwheel.packages.steps import RECORD_FOLDER
from pinwheel.sources.context.contexts import Contexts
from pinwheel.workspace import lock_entries

_MOST_RETRIES = 6
_HERE = BuildOptions(local=True)


@dataclass(frozen=True)
class Outcome:
    lock: StageLock | None
    why_open: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # What it adds to its FROM.


def lock_stage(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    update: Collection[str] | None,
) -> Outcome:
    """Locks the packages of a stage.

    `update` names the packages that may move without need. None lets all of them.
    """
    return _Locker(session, group, context, dependencies, update).outcome()


@dataclass
class _Locker:
    session: Session
    group: StageGroup
    context: str
    dependencies: Dependencies
    update: Collection[str] | None

    def __post_init__(self) -> None:
        self.node, self.old = self.group.root, self.group.root.lock
        self.open = self.group.with_lock(None)
        self.files = Contexts.of(
            self.session.settings.workspace, self.group.dockerfile, self.context
        )
        self.requests = requests_hash(self.node, self.files)
        base = self.dependencies.get(base_of(self.group)[0])
        self.parent = image_transfers.load(self.session, base.identity) if base else None
        self.finder = Finder(
            self.session, self.group.nodes, self.parent, self.files, base.args if base else {}
        )

    def outcome(self) -> Outcome:
        old = self.old
        is_current = old and (old.requests, old.sources) == (
            self.requests,
            self.finder.sources_hash,
        )
        if old and is_current and self.update is not None and self.kept() == list(old.files):
            with suppress(StepError, UnavailableError):
                return self.built(old)
        # Flavors that share a stage must share its lock. A stage that stays open is tried once.
        open_key = build_keys.build_key(
            self.session, self.open, self.dependencies, self.files, compute=True
        )
        key = digest(str(open_key), old and old.facts)
        is_update = self.update is None or bool(self.update)
        if known := self.session.get("locking", key, refresh=True):
            lock = known["lock"] and lock_entries.from_json(known["lock"])
            return self.built(lock, known["why_open"])
        if (
            not is_update
            and (known := self.session.store.get("locking", key))
            and not known["lock"]
        ):
            return self.built(None, known["why_open"])
        outcome = self.new_outcome()
        listed = outcome.lock and lock_entries.to_json(outcome.lock)
        self.session.record("locking", key, lock=listed, why_open=outcome.why_open)
        return outcome

    def new_outcome(self) -> Outcome:
        try:
            self.check_lockable()
            lock, expected = self.smallest_change()
            return self.proven(lock, expected)
        except StaysOpen as reason:
            # If the stage fails by itself, this says so in its own words.
            outcome = self.built(None, reason.args[0])
            self.session.warnings.append(f"{self.node.name} stays open: {' '.join(reason.args)}")
            return outcome

    def check_lockable(self) -> None:
        if not self.node.stage.can_be_locked:
            raise StaysOpen("it uses the network for more than RUN.")
        if any(node.stage.is_open for node in self.group.nodes[:-1]):
            raise StaysOpen("it is built in one with another stage that uses the network.")
        if self.parent and self.parent.triggers:
            raise StaysOpen("its base has ONBUILD triggers.")
        if program := other_download(self.node):
            raise StaysOpen(f"it downloads with {program}.")

    def kept(self) -> list[LockedFile]:
        files = self.old.files if self.old and self.update is not None else ()
        return [file for file in files if not moves.is_named(file, self.update or ())]

    def smallest_change(self) -> tuple[StageLock, Mapping[str, str]]:
        """Records what today's sources give, and then takes back each move that is not needed."""
        try:
            free = self.recorded(Holds())
        except StepError as error:
            raise self.failed("it fails while its downloads are recorded.", error) from None
        displaced = moves.displaced(self.kept(), free[0].files)
        held = [f for f in displaced if self.has_same_source(f, free[0]) and self.place_of(f)]
        for _ in range(_MOST_RETRIES):
            if not held:
                break
            names = set(map(moves.package_of, held))
            shunned = [f for f in free[0].files if moves.package_of(f) in names]
            places = {file.sha256: path for file in held if (path := self.place_of(file))}
            try:
                return self.recorded(Holds(held, shunned, places))
            except StepError as error:
                if not (blamed := moves.blamed(held, error.cause)):
                    break
                held = [file for file in held if file not in blamed]
        return free

    def has_same_source(self, file: LockedFile, new: StageLock) -> bool:
        """A release of a source that the stage no longer uses must not be kept."""
        assert self.old
        if file.kind == "conda":
            return self.old.conda_address == new.conda_address
        return {*self.old.addresses.get(file.kind, ())} <= {*new.addresses.get(file.kind, ())}

    def place_of(self, file: LockedFile) -> Path | None:
        assert self.old
        with suppress(UnavailableError):
            return self.finder.obtain(self.old, [file])[file.sha256]
        return None

    def recorded(self, holds: Holds) -> tuple[StageLock, Mapping[str, str]]:
        """Records a build: its lock, and the packages that the image then has."""
        session, engine = self.session, self.session.engine
        options = BuildOptions(local=True, is_uncached=True, recording=holds)
        with session.store.scratch() as scratch:
            given = (session, self.open, self.dependencies)
            with context_files.private_copy(*given, self.files, scratch) as copy:
                built = cache_miss.build(Call(*given, copy, options, scratch))
            if isinstance(built, Missing):
                raise _removed(built)
            try:
                found = _read(session, built[0])
                with session.store.scratch() as other:
                    has = installed_packages.installed(engine, built[0], other)
            finally:
                engine.untag(built[0].name)
        blank = StageLock(
            int(time.time()),
            self.node.stage.platform,
            requests=self.requests,
            sources=self.finder.sources_hash,
        )
        return lock_of(self.finder, blank, found, holds.held, self.old), has

    def proven(self, lock: StageLock, expected: Mapping[str, str]) -> Outcome:
        try:
            result = self.build(lock)
        except StepError as error:
            raise self.failed("it needs more than apt, pip, uv and conda fetch.", error) from None
        has = package_lists.packages_in(self.session, result.identity) or {}
        if other := sorted(
            name for name in {*has, *expected} if has.get(name) != expected.get(name)
        ):
            raise StaysOpen(f"without the network it gets another {other[0]}.")
        return self.built(lock)

    def failed(self, why: str, error: StepError) -> Exception:
        return error if isinstance(error, KilledStepError) else StaysOpen(why, f"\n{error}")

    def build(self, lock: StageLock | None) -> Result:
        group = self.group.with_lock(lock)
        result = stage_cache.build_stage(
            self.session, group, self.context, self.dependencies, _HERE
        )
        if isinstance(result, Missing):
            raise _removed(result)
        return result

    def built(self, lock: StageLock | None, why_open: str = "") -> Outcome:
        added = package_lists.added_by(
            self.session, self.group, self.dependencies, self.build(lock)
        )
        if isinstance(added, Missing):
            raise _removed(added)
        return Outcome(lock, why_open, added)


def _read(session: Session, image: Image) -> fetch_logs.Recording:
    text = f"FROM scratch\nCOPY --from={image.name} {RECORD_FOLDER}/steps /\n"
    flags = contents.platform_flags(session.engine, image.name)
    with (
        session.store.scratch() as scratch,
        contents.output_of(session.engine, text, scratch, flags=flags) as tar,
    ):
        logs = {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    return fetch_logs.read(logs)


def _removed(missing: Missing) -> BuildError:
    return BuildError(
        f"the image of {missing.dependencies[0].name} was removed during the run.", "run again."
    )
