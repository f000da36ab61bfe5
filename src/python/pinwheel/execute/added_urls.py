"""What `ADD` gets from a URL that can change: asked once in each run, and part of the build key.

BuildKit does the asking, so it has the network, the logins and the secrets of the build itself.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pinwheel.cache.records import DownloadRecord
from pinwheel.dockerfile import words
from pinwheel.dockerfile.remote_sources import is_pinned, is_remote
from pinwheel.dockerfile.scope import StageScope
from pinwheel.dockerfile.stage import Download, Ref
from pinwheel.engine import contents
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError
from pinwheel.execute import bases, image_transfers, secrets
from pinwheel.execute.results import Missing, Result
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.text import shorten

# A base image's own ADD, whose source may be a URL.
_TRIGGER_THAT_DOWNLOADS = re.compile(r"\s*ADD\s.*[:$]", re.IGNORECASE)
# Of a clone's `.git`, only the commit is the same on every machine.
_CLONE_INTERNALS = re.compile(r"\.git/(?!HEAD$)")


@dataclass(frozen=True)
class _Source:
    """One URL of an ADD, with its variables filled in."""

    url: str  # Empty for a base image's ONBUILD ADD, which cannot be asked by itself.
    keeps_git_dir: bool
    line: int

    @property
    def key(self) -> str:
        """A hash, since a URL can hold a token."""
        return digest("download", self.url, self.keeps_git_dir)


def answers(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result], ask: bool
) -> list[str] | Missing:
    """What each of the group's URLs serves. Without `ask`, what it served the last time."""
    sources = _sources(session, group, dependencies)
    if isinstance(sources, Missing):
        return sources
    found = []
    for source in sources:
        if ask:
            found.append(_ask_once(session, group, dependencies, source).answer)
        elif record := session.load(DownloadRecord, source.key):
            found.append(record.answer)
        else:
            return Missing(())
    return found


def ask_if_known(session: Session, group: StageGroup, dependencies: Mapping[Ref, Result]) -> None:
    """Asks for URLs that were asked for before.

    No result can be stored for any other, so the cache query leaves it.
    """
    if isinstance(last := answers(session, group, dependencies, ask=False), list) and last:
        answers(session, group, dependencies, ask=True)


def changed_during_build(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result]
) -> bool:
    """Whether the build, which made its own requests, may have got other files than were keyed.

    Such a URL then counts as having given an answer that no later run can get.
    """
    sources, has_changed = _sources(session, group, dependencies), False
    for source in () if isinstance(sources, Missing) else sources:
        keyed, unrepeatable = (
            _ask_once(session, group, dependencies, source),
            _unrepeatable(session),
        )
        if keyed == unrepeatable or keyed != _ask(session, group, dependencies, source):
            session.save(source.key, unrepeatable)
            has_changed = True
    return has_changed


def _unrepeatable(session: Session) -> DownloadRecord:
    return DownloadRecord(f"as in the run {session.settings.run}")


def _sources(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result]
) -> list[_Source] | Missing:
    found: list[_Source] = []
    for node in group.nodes:
        listed = [(step.line, one) for step in node.stage.steps for one in step.downloads]
        found += [_Source(one.url, one.keeps_git_dir, line) for line, one in listed if one.url]
        if node.stage.reads_anything or any(one.url is None for _, one in listed):
            base, image = base_of(group, node)[0], None
            if base in dependencies and base.kind != "pin":
                image = image_transfers.find(session, [dependencies[base].identity]).get(
                    dependencies[base].identity
                )
                if image is None:
                    return Missing((base,))
            found += _sources_by_base(group, node, image, dependencies[base].args if image else {})
    return found


def _sources_by_base(
    group: StageGroup, node: Node, base: Image | None, inherited_args: Mapping[str, str]
) -> Iterator[_Source]:
    """The downloads that the plan could not know: from the base's ENV and ONBUILD triggers."""
    if base and any(map(_TRIGGER_THAT_DOWNLOADS.match, base.triggers)):
        yield _Source("", False, node.stage.line)
    scope = StageScope(node.stage.escape, base.env if base else {}, complete=True)
    scope.values.update(inherited_args)
    for stage in base_of(group, node)[1]:
        for step in stage.steps:
            for download in step.downloads if stage is node.stage else ():
                if download.url is None and (url := _unpinned_url(download, scope)):
                    yield _Source(url, download.keeps_git_dir, step.line)
            scope.assign(step)
        scope.enter_child()


def _unpinned_url(download: Download, scope: StageScope) -> str:
    source, checksum = scope.expand(download.source) or "", scope.expand(download.checksum) or ""
    return source if is_remote(source) and not is_pinned(source, checksum) else ""


def _ask_once(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result], source: _Source
) -> DownloadRecord:
    with session.store.lock(source.key):
        if record := session.load(DownloadRecord, source.key, refresh=True):
            return record
        before = session.load(DownloadRecord, source.key)
        record = _ask(session, group, dependencies, source)
        session.save(source.key, record)
        # `store --shared` asks no server, and keeps the results that the team's last answers key.
        image_transfers.share(session, "download", source.key, is_new=record != before)
    return record


def _ask(
    session: Session, group: StageGroup, dependencies: Mapping[Ref, Result], source: _Source
) -> DownloadRecord:
    """The hash of the files that an ADD of this source gives now."""
    if not source.url:
        return _unrepeatable(session)
    shown = shorten(source.url, 200)
    if session.settings.offline:
        cause = f"what {shown} serves can change, and this run is offline."
        fix = "give this ADD a --checksum or a commit, or make it a pin."
        raise BuildError(cause, fix, group.dockerfile, source.line)
    lines = []
    if frontend := bases.frontend_of(group):
        image = image_transfers.load(session, dependencies[Ref("image", frontend)].identity)
        lines.append(f"# syntax={image.name if image else frontend}")
    flag = "--keep-git-dir=true " if source.keeps_git_dir else ""
    paths = json.dumps([words.quote(source.url), "/"], ensure_ascii=False)
    lines += ["FROM scratch", f"ADD {flag}{paths}"]
    with session.store.scratch() as scratch:
        try:
            files = contents.files_built(
                session.engine, "\n".join(lines), scratch, secrets.flags(session.settings, group)
            )
            kept = (file for file in files if not _CLONE_INTERNALS.match(file.name))
            return DownloadRecord(contents.hash_of(kept))
        except BuildError as error:
            cause = f"cannot download {shown}: {error.cause.partition(': ')[2]}"
            fix = "check the URL and the network."
            raise BuildError(cause, fix, group.dockerfile, source.line) from None
