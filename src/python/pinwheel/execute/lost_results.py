"""Finding what the shared store has lost, of the results that this machine has shared."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from pinwheel.cache.records import Kind
from pinwheel.execute import image_transfers, private_images
from pinwheel.execute.session import Session

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore

_REQUESTS_AT_ONCE = 8


def mark_unshared(session: Session) -> bool:
    """Among the records that the session has read. Says whether a job must share any again."""
    records = {
        entry: record
        for entry, record in session.shared_records.items()
        if not private_images.args_in(session, record.get("image", ""))
    }
    lost = set[tuple[Kind, str]]()
    with session.sharing(write=True) as shared:
        if shared and records:
            lost = _lost(session, shared, list(records))
    images = {entry: records[entry]["image"] for entry in lost if "image" in records[entry]}
    here = {*session.engine.stored(images.values())}
    here.update(filter(session.store.blobs.image, images.values()))
    for entry in lost:
        if entry not in images or images[entry] in here:
            session.store.put(*entry, {**records[entry], "shared": ""})
        if entry not in images:  # It is small, and no job may come for it.
            image_transfers.share(session, *entry, is_new=False)
    return bool(here)


def _lost(
    session: Session, shared: SharedStore, entries: list[tuple[Kind, str]]
) -> set[tuple[Kind, str]]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        # The team's record may name another image than ours does, and is then the one that counts.
        theirs = dict(zip(entries, pool.map(lambda entry: shared.get(*entry), entries)))
        named = {value["image"] for value in theirs.values() if value and "image" in value}
        # A base that its own registry serves is not in the store.
        ids = [one for one in named if not session.store.has("origin", one)]
        manifests = dict(zip(ids, pool.map(shared.image, ids)))
        blobs = list({blob["digest"] for one in manifests.values() if one for blob in one.blobs})
        present = dict(zip(blobs, pool.map(shared.repository.has_blob, blobs)))
    gone = {
        image_id
        for image_id, manifest in manifests.items()
        if not manifest or not all(present[blob["digest"]] for blob in manifest.blobs)
    }
    return {entry for entry, value in theirs.items() if not value or value.get("image") in gone}
