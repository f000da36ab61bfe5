"""The name under which BuildKit keeps its copy of a unit's contexts."""

from __future__ import annotations

import uuid

from pinwheel.builds.session import Session
from pinwheel.cache.records import ContextRecord
from pinwheel.context.contexts import Contexts
from pinwheel.graph.units import Unit

# Past this many stamps of files that have since changed, starting anew is cheaper than the record.
_MOST_OLD_STAMPS = 20_000


def context_name(session: Session, unit: Unit, snapshot: Contexts) -> str:
    """The last build's, so that BuildKit takes only what changed, unless it could miss a change.

    BuildKit takes a file with a known name, size and time for the one that it has, even with
    --no-cache. So each name has a record of all that was ever sent under it.
    """
    key = f"{session.settings.workspace / unit.dockerfile} {unit.root.name}"
    stamps = snapshot.snapshot_stamps()
    with session.store.lock(f"context {key}"):
        record = session.store.load(ContextRecord, key)
        if (
            record is None
            or len(record.sent) > len(stamps) + _MOST_OLD_STAMPS
            or any(record.sent.get(stamp, held) != held for stamp, held in stamps.items())
        ):
            record = ContextRecord(f"context-{uuid.uuid4().hex}", {})
        session.save(key, ContextRecord(record.name, {**record.sent, **stamps}))
    return record.name
