"""The passes of image tests, in this machine's store and the team's.

A test in which no case ran is kept as a pass is. A failure takes the place of an earlier pass.
"""

from __future__ import annotations

from dataclasses import replace

from pinwheel.cache.records import TestRecord
from pinwheel.execute import private_images
from pinwheel.execute.session import Session


def find(session: Session, key: str) -> TestRecord | None:
    record = session.load(TestRecord, key)
    if record is None or record.outcome == "failed":
        return None
    _share(session, key, record, is_new=False)  # The store may have lost it, or never had it.
    return record


def save(session: Session, key: str, record: TestRecord) -> None:
    session.save(key, record)
    _share(session, key, record, is_new=True)


def _share(session: Session, key: str, record: TestRecord, is_new: bool) -> None:
    """An old pass does not replace the team's record, which may be of a later failure."""
    if private_images.args_in(session, record.tested):
        return
    with session.sharing(write=True) as shared:
        if shared and (is_new or not shared.get(record.KIND, key)):
            shared.put(record.KIND, key, replace(record, output=None, junit=None).to_json())
