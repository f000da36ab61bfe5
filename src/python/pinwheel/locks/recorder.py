"""The job that locks one stage: it records a build with the network, and proves one without."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError, UnavailableError, WrongBytesError
from pinwheel.execute import build_keys, image_transfers, package_lists, stage_cache
from pinwheel.execute.actions import removed
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.package_sources import Finder
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.graph.stage_lock import LockedFile, StageLock
from pinwheel.locks.fetched_files import lock_of, source_of
from pinwheel.locks.recorded_builds import Builds, RecordingFailed
from pinwheel.packages import moves
from pinwheel.packages.addresses import address_hash
from pinwheel.packages.recorded.recording import Recording, StaysOpen
from pinwheel.packages.requests import Request, are_locked
from pinwheel.packages.step_folder import Holds
from pinwheel.sources.context.contexts import Contexts
from pinwheel.text import capped
from pinwheel.workspace import lock_entries
from pinwheel.workspace.lock_file import LOCK_FORMAT

_MOST_RETRIES = 6
_HERE = BuildOptions(local=True)
_TRIED_THE_NETWORK = "pinwheel: this step tried to reach the network."  # See scripts/replay.sh.


@dataclass(frozen=True)
class Outcome:
    lock: StageLock | None
    why_open: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # What it adds to its FROM.


class _Recorded(NamedTuple):
    lock: StageLock
    found: Recording
    image: Image


def lock_stage(
    session: Session,
    group: StageGroup,
    context: str,
    dependencies: Dependencies,
    requests: Sequence[Request],
    update: Collection[str] | None,
) -> Outcome:
    """Locks the packages of a stage.

    `update` names the packages that may move without need. None lets all of them.
    """
    return _Locker(session, group, context, dependencies, requests, update).outcome()


@dataclass
class _Locker:
    session: Session
    group: StageGroup
    context: str
    dependencies: Dependencies
    requests: Sequence[Request]
    update: Collection[str] | None

    def __post_init__(self) -> None:
        session, group = self.session, self.group
        self.node, self.old = group.root, group.root.lock
        self.files = Contexts.of(session.settings.workspace, group.dockerfile, self.context)
        base = self.dependencies.get(base_of(group)[0])
        self.parent = image_transfers.load(session, base.identity) if base else None
        self.finder = Finder(
            session, group.nodes, self.parent, self.files, base.args if base else {}
        )
        self.builds = Builds(session, group, self.dependencies, self.files, self.finder)
        self.recordings = ExitStack()

    def outcome(self) -> Outcome:
        old = self.old
        is_current = old and not old.requests and are_locked(self.requests, old.steps)
        if old and is_current and self.update is not None and self.kept() == list(old.files):
            with suppress(StepError, UnavailableError, WrongBytesError):
                return self.built(old)
        # Flavors that share a stage must share its lock. A stage that stays open is tried once.
        open_key = build_keys.build_key(
            self.session, self.group.with_lock(None), self.dependencies, self.files, compute=True
        )
        hashes = [request.hash for request in self.requests]
        key = digest(LOCK_FORMAT, str(open_key), hashes, old and old.facts)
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
            with self.recordings:
                return self.proven(self.smallest_change())
        except (StaysOpen, RecordingFailed) as failure:
            # If the stage fails by itself, this says so in its own words.
            outcome = self.built(None)
            why = self.why_failed(failure) if isinstance(failure, RecordingFailed) else failure.args
            self.session.warnings.append(f"{self.node.name} stays open: {' '.join(why)}")
            return replace(outcome, why_open=why[0])

    def why_failed(self, failure: RecordingFailed) -> tuple[str, ...]:
        """For a stage that builds without the proxy. What may pass by itself opens no stage."""
        traffic, name, details = failure.traffic, self.node.name, f"\n{failure.error}"
        if traffic.why_unlockable:
            return (traffic.why_unlockable,)
        if traffic.has_distrusted:
            return "a program has its own list of certificates, so it cannot be recorded.", details
        if traffic.failures:
            cause = f"{name} cannot be locked, since this machine must reach all of its servers"
            raise BuildError(f"{cause}: {traffic.failures[0]}.", "check the network and run again.")
        if not traffic.connections:
            cause = f"{name} fails with a proxy, and none of its steps has reached that.{details}"
            raise BuildError(cause, "lock with an engine on this machine, or open its firewall.")
        return "it fails behind the proxy that records its downloads.", details

    def check_lockable(self) -> None:
        if not self.node.stage.can_be_locked:
            raise StaysOpen("it uses the network for more than RUN.")
        if any(node.stage.is_open for node in self.group.nodes[:-1]):
            raise StaysOpen("it is built in one with another stage that uses the network.")
        if self.parent and self.parent.triggers:
            raise StaysOpen("its base has ONBUILD triggers.")

    def kept(self) -> list[LockedFile]:
        files = self.old.files if self.old and self.update is not None else ()
        return [file for file in files if not moves.is_named(file, self.update or ())]

    def smallest_change(self) -> _Recorded:
        """Records what today's sources give, and then takes back each move that is not needed."""
        try:
            free = self.recorded(Holds())
        except RecordingFailed as failure:
            if not (holds := self.holding(self.kept(), ())).held:
                raise
            # It may ask for a release that only the store still has.
            with suppress(RecordingFailed):
                return self.recorded(holds)
            raise failure from None
        displaced = [file for file in self.kept() if self.must_be_held(file, free)]
        return self.with_most_held(free, displaced)

    def with_most_held(self, free: _Recorded, displaced: Sequence[LockedFile]) -> _Recorded:
        """Lets go of what a solver complains of, and then tries to hold each of those again.

        A complaint also names the users of the package that is at fault.
        """
        best, held, released = free, list(displaced), list[LockedFile]()
        for _ in range(_MOST_RETRIES):
            if not held:
                break
            try:
                best = self.recorded(self.holds_against(free, held), free.lock)
                break
            except RecordingFailed as failure:
                blamed = moves.blamed(held, failure.error.cause) or held
                held, released = [f for f in held if f not in blamed], released + blamed
        if best is free:
            held, released = [], released + held
        for file in released[:_MOST_RETRIES]:
            if len(held) + 1 < len(displaced):  # To hold them all has failed.
                with suppress(RecordingFailed):
                    best = self.recorded(self.holds_against(free, [*held, file]), free.lock)
                    held.append(file)
        return best

    def must_be_held(self, file: LockedFile, free: _Recorded) -> bool:
        """Whether an old file has only given way to a newer release from the same sources.

        Cargo.lock alone decides on crates, and go.mod on modules.
        """
        assert self.old
        old = {*self.old.addresses.get(file.kind, ()), *self.old.written_addresses}
        newer = moves.replacements(file, free.lock.files)
        theirs = {address_hash(source_of(one)) for one in free.found.fetched if one.file in newer}
        asked = {*map(address_hash, free.found.sources), *free.lock.addresses.get("url", ())}
        has_same_sources = theirs <= old and {*self.old.addresses.get(file.kind, ())} <= asked
        can_be_held = file.kind not in ("cargo", "go")
        return bool(newer and can_be_held and has_same_sources and self.place_of(file))

    def holds_against(self, free: _Recorded, displaced: Sequence[LockedFile]) -> Holds:
        """pip would go back to any release to please a held one, so its other files are held too.

        They are today's, and those of the old lock that only a held file needs.
        """
        moved, today = (set(map(moves.package_of, fs)) for fs in (displaced, free.lock.files))
        others = [file for file in free.lock.files if moves.package_of(file) not in moved]
        others += [file for file in self.kept() if moves.package_of(file) not in today]
        shunned = [file for file in free.lock.files if moves.package_of(file) in moved]
        return self.holding([*displaced, *(f for f in others if f.kind == "pypi")], shunned)

    def holding(self, files: Sequence[LockedFile], shunned: Sequence[LockedFile]) -> Holds:
        places = {file.sha256: path for file in files if (path := self.place_of(file))}
        return Holds([file for file in files if file.sha256 in places], shunned, places)

    def place_of(self, file: LockedFile) -> Path | None:
        assert self.old
        with suppress(UnavailableError, WrongBytesError):
            return self.finder.obtain(self.old, [file])[file.sha256]
        return None

    def recorded(self, holds: Holds, *earlier: StageLock) -> _Recorded:
        date = int(time.time())
        try:
            found, image = self.recordings.enter_context(self.builds.recorded(date, holds))
        except RecordingFailed as failure:
            may_name_a_secret = self.node.stage.mounts_secrets and not self.builds.extends_secrets
            if not (failure.traffic.has_distrusted and may_name_a_secret):
                raise
            # Not at once: a step that installs such a secret would have other files.
            self.builds.extends_secrets = True
            return self.recorded(holds, *earlier)
        numbered, asking = enumerate(self.requests), found.asking_steps
        steps = [one.hash for number, one in numbered if one.names_a_manager or number in asking]
        blank = StageLock(date, self.node.stage.platform, steps=tuple(steps))
        return _Recorded(lock_of(blank, found, [*filter(None, [self.old]), *earlier]), found, image)

    def proven(self, recorded: _Recorded) -> Outcome:
        """Accepts a lock only if its build has the files of the recorded one."""
        found = recorded.found
        lock = recorded.lock.after(self.old, holds_files=bool(found.held))
        try:
            result = self.build(lock, in_full=True)
            if not (image := image_transfers.load(self.session, result.identity)):
                raise removed(self.node.name)
            if found.asking_steps and (
                paths := self.builds.differences(recorded.lock, recorded.image, image)
            ):
                others = "\n  ".join(["", *capped([f"/{path}" for path in paths[1:]], 10)])
                raise StaysOpen(f"without the network, /{paths[0]} comes out otherwise.", others)
        except KilledStepError:
            raise
        except StepError as error:
            raise StaysOpen(self.why_not_offline(found, error), f"\n{error}") from None
        return self.built(lock)

    def why_not_offline(self, found: Recording, error: StepError) -> str:
        if _TRIED_THE_NETWORK not in error.cause:
            return "a step fails when it is given only the files that it fetched."
        lines = [step.line for step in self.node.stage.networked_steps]
        doubt = found.doubts.get(lines.index(error.line)) if error.line in lines else None
        unseen = "a program ignores Pinwheel's settings, as it does behind sudo or with --isolated."
        return found.traffic.why_unlockable or doubt or unseen

    def build(self, lock: StageLock | None, in_full: bool = False) -> Result:
        group = self.group.with_lock(lock)
        result = stage_cache.build_stage(
            self.session,
            group.in_full() if in_full else group,
            self.context,
            self.dependencies,
            _HERE,
        )
        if isinstance(result, Missing):
            raise removed(result.dependencies[0].name)
        return result

    def built(self, lock: StageLock | None, why_open: str = "") -> Outcome:
        added = package_lists.added_by(
            self.session, self.group, self.dependencies, self.build(lock)
        )
        if isinstance(added, Missing):
            raise removed(added.dependencies[0].name)
        return Outcome(lock, why_open, added)
