"""The bill of materials and the provenance statement of an image or a wheel."""

from __future__ import annotations

from typing import Literal

from pants.engine.target import Target

from pinwheel.execute.calls import call
from pinwheel.provenance.describe import documents_of
from pinwheel.provenance.documents import Document
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import builds, scheduling


async def documents(
    run: Run, target: Target, kind: Literal["image", "wheel"], name: str, digest: str
) -> list[Document]:
    project, node = await builds.ready_node(run, target)
    return await scheduling.result(run, call(documents_of, project, node, kind, name, digest))
