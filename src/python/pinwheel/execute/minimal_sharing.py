"""`--cache-to` with `mode=min`: the shared store gets an image, and no file of its other stages.

It gets their records, which hold only hashes. With those, a reader can work out the image's key.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pinwheel.cache.records import Kind
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute import bases, cache_query, image_transfers
from pinwheel.execute.actions import stage_result
from pinwheel.execute.results import as_base
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.workspace.project import Project

_WITHOUT_FILES: tuple[Kind, ...] = ("base", "download", "files", "stage")


class _NotingSession(Session):
    """Notes each record that is read."""

    read: list[tuple[Kind, str]]

    def get(self, kind: Kind, key: str, refresh: bool = False) -> Mapping[str, Any] | None:
        self.read.append((kind, key))
        return super().get(kind, key, refresh)


def share_image(scheduler: Scheduler, project: Project, node: str) -> None:
    result, groups = stage_result(scheduler, project, node), project.groups.closure([node])
    links = {ref for group in groups for ref in group.dependencies if ref.kind == "link"}
    linked = {ref: as_base(stage_result(scheduler, *project.follow(ref))) for ref in links}
    label = project.label(Ref("stage", node))
    with scheduler.job(f"Sharing {label}", is_shown=False, kind="upload") as session:
        reader = _NotingSession(session.settings, session.engine)
        reader.read = [("base", one.key) for its in groups for one in bases.bases_of(its).values()]
        cache_query.recorded(reader, groups, project.context, linked)
        session.settings = replace(session.settings, shared_store_write=True)
        image_transfers.share(session, "stage", result.build_key, is_new=result.seconds is not None)
        for kind, key in dict.fromkeys(reader.read):
            if kind in _WITHOUT_FILES:
                image_transfers.share_without_image(session, kind, key)
