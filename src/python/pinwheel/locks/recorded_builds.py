"""Builds of a stage that are looked at and thrown away: recordings, and a second offline one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pinwheel.engine import blob_reader, contents
from pinwheel.engine.buildx import KilledStepError, StepError
from pinwheel.engine.client import Image
from pinwheel.engine.reaching_us import own_address
from pinwheel.execute import cache_miss, context_files
from pinwheel.execute.actions import removed
from pinwheel.execute.build_options import BuildOptions
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.package_sources import Finder
from pinwheel.execute.results import Missing
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.graph.stage_lock import StageLock
from pinwheel.locks import fetched_files, held_answers, same_files
from pinwheel.oci import layers
from pinwheel.packages import proxy
from pinwheel.packages.recorded.recording import Recording
from pinwheel.packages.step_folder import Holds, RecordingSettings
from pinwheel.packages.steps import RECORD_FOLDER
from pinwheel.packages.traffic import Traffic
from pinwheel.sources.context.contexts import Contexts


class RecordingFailed(Exception):
    def __init__(self, error: StepError, traffic: Traffic) -> None:
        self.error, self.traffic = error, traffic


@dataclass
class Builds:
    session: Session
    group: StageGroup
    dependencies: Dependencies
    files: Contexts
    finder: Finder
    extends_secrets: bool = False

    @contextmanager
    def recorded(self, date: int, holds: Holds) -> Iterator[tuple[Recording, Image]]:
        """Builds the stage through the proxy. The files that it fetched are then in the store."""
        session, address = self.session, own_address(self.session.engine)
        no_proxy = "" if address == proxy.LOOPBACK else "localhost,127.0.0.1,::1"
        with session.store.scratch() as scratch:
            held = partial(held_answers.answer, holds, scratch)
            with proxy.running(address, scratch, session.remotes.timeout, held) as server:
                certificate, traffic = server.authority.certificate, server.traffic
                settings = RecordingSettings(
                    date, server.url, no_proxy, certificate, holds, self.extends_secrets
                )
                try:
                    image = self._built(None, settings)
                except KilledStepError:
                    raise
                except StepError as error:
                    raise RecordingFailed(error, traffic) from None
            try:
                found = Recording(traffic, self._notes(image))
                fetched_files.read(self.finder, found)
                yield found, image
            finally:
                session.engine.untag(image.name)

    def differences(self, lock: StageLock, recorded: Image, offline: Image) -> list[str]:
        """The paths at which the lock changes an image."""
        # To read a base of many gigabytes twice is seldom needed.
        ours, theirs = self._added_layers(offline), self._added_layers(recorded)
        if ours and theirs and same_files.are_same_changes(theirs, ours):
            return []
        again = partial(self._offline_again, lock, offline)
        return same_files.differences(self._listing(recorded), self._listing(offline), again)

    def _added_layers(self, image: Image) -> list[contents.File]:
        """What an image's own layers hold. Nothing where the engine does not give them out."""
        engine, parent = self.session.engine, self.finder.parent
        documents = engine.has_containerd_store and blob_reader.documents_of(
            engine, image.engine_id
        )
        if not documents:
            return []
        files: list[contents.File] = []
        for layer in documents[0].blobs[1 + len(parent.layers if parent else ()) :]:
            with self.session.store.scratch() as scratch:
                with (scratch / "layer").open("wb") as file:
                    if not blob_reader.download(engine, layer["digest"], file):
                        return []
                with layers.opened(scratch / "layer", layers.compression_of(layer)) as tar:
                    files += contents.files_in(tar)
        return files

    def _offline_again(self, lock: StageLock, stored: Image) -> same_files.Listing:
        """The files of a build that takes no step from a cache."""
        image = self._built(lock, None)
        try:
            return self._listing(image)
        finally:
            if image.id != stored.id:
                self.session.engine.untag(image.name)

    def _listing(self, image: Image) -> same_files.Listing:
        with self.session.store.scratch() as scratch:
            return same_files.listing(contents.files_of(self.session.engine, image.name, scratch))

    def _built(self, lock: StageLock | None, recording: RecordingSettings | None) -> Image:
        options = BuildOptions(local=True, is_uncached=True, recording=recording)
        given = (self.session, self.group.with_lock(lock).in_full(), self.dependencies)
        with (
            self.session.store.scratch() as scratch,
            context_files.private_copy(*given, self.files, scratch) as copy,
        ):
            built = cache_miss.build(Call(*given, copy, options, scratch))
        if isinstance(built, Missing):
            raise removed(built.dependencies[0].name)
        return built[0]

    def _notes(self, image: Image) -> dict[str, bytes]:
        engine, folder = self.session.engine, f"{RECORD_FOLDER}/steps"
        with (
            self.session.store.scratch() as scratch,
            contents.copied_from(engine, image.name, folder, scratch) as tar,
        ):
            return {one.name: file.read() for one in tar if (file := tar.extractfile(one))}
