"""What each group's last build took, for `impact` and for the order of later builds."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from pinwheel.cache.records import TimeRecord
from pinwheel.engine.client import Image
from pinwheel.errors import ImmutableTagError
from pinwheel.execute.session import Session
from pinwheel.graph.forecast import Cost
from pinwheel.graph.stage_groups import StageGroup

_RETRY_TIMEOUT_SECONDS = 2  # An estimate is not worth a wait.


def time_key(group: StageGroup) -> str:
    return f"{group.dockerfile} {group.root.name}"


def note(session: Session, group: StageGroup, seconds: float, image: Image, base: str) -> None:
    """Records the time and size of a build. `base` is the id of the image that it is built on."""
    is_here = not image.place
    below = session.engine.sizes_on_disk([base]).get(base, 0) if base and is_here else 0
    disk = max(image.size - below, 0) if is_here else None
    session.save(time_key(group), TimeRecord(seconds, disk, images=(image.id, base)))


def share(session: Session, key: str) -> None:
    """Shares a build's cost once its image is in the shared store, which tells its size."""
    record = session.store.load(TimeRecord, key) if session.settings.shared_store_write else None
    if not record or not record.images:
        return
    with session.sharing(write=True) as shared, suppress(ImmutableTagError):
        own, base = (shared.image(one) if shared and one else None for one in record.images)
        if shared and own:
            below = {blob["digest"] for blob in base.blobs} if base else set()
            sizes = (blob["size"] for blob in own.blobs if blob["digest"] not in below)
            session.save(key, record := replace(record, pull_bytes=sum(sizes), images=None))
            shared.put("time", key, record.to_json())


def past_seconds(session: Session, groups: Sequence[StageGroup]) -> dict[str, float]:
    """The time of each group's last build, by root. The shared store is asked for new ones."""
    own = {one.root.name: session.history(one.dockerfile).seconds(one.root.name) for one in groups}
    new = [group for group in groups if own[group.root.name] is None]
    theirs = past_costs(session, new) if new else {}
    known = {name: seconds for name, seconds in own.items() if seconds is not None}
    return known | {name: cost.seconds for name, cost in theirs.items()}


def past_costs_in_haste(session: Session, groups: Sequence[StageGroup]) -> dict[str, Cost]:
    retry_timeout = min(session.settings.registry_patience, _RETRY_TIMEOUT_SECONDS)
    session.settings = replace(session.settings, registry_patience=retry_timeout)
    return past_costs(session, groups)


def past_costs(session: Session, groups: Sequence[StageGroup]) -> dict[str, Cost]:
    """The cost of each group's last build, by root.

    A time is this checkout's if it has one, and the sizes are the team's.
    """
    keys, theirs = [time_key(group) for group in groups], {}
    with session.sharing() as shared, ThreadPoolExecutor(8) as pool:
        if shared and keys:
            shared.repository.ping()
            theirs = dict(zip(keys, pool.map(lambda key: shared.get("time", key), keys)))
    found = {}
    for group, key in zip(groups, keys):
        own = session.history(group.dockerfile).seconds(group.root.name)
        record = TimeRecord.of(theirs.get(key)) or (own and session.store.load(TimeRecord, key))
        if record:
            found[group.root.name] = Cost(
                own or record.seconds, record.disk_bytes, record.pull_bytes
            )
        elif own is not None:
            found[group.root.name] = Cost(own)
    return found
