"""What the proxy answers in place of a server, so that a recording keeps to the held files."""

from __future__ import annotations

import html
import uuid
from pathlib import Path
from urllib.parse import quote

from pinwheel.graph.stage_lock import download_id, plain_name
from pinwheel.packages.proxy import HeldAnswer
from pinwheel.packages.step_folder import Holds
from pinwheel.packages.traffic import Request

_FOLDER, _BYTES = "/.pinwheel-held", "application/octet-stream"


def answer(holds: Holds, scratch: Path, request: Request) -> HeldAnswer | None:
    """A project's page lists only its held files. Unlike a constraint, no pip can ignore that."""
    if request.program in ("curl", "wget"):
        wanted = download_id(request.url)
        held = (f for f in holds.held if f.kind == "url" and f.path.partition("/")[0] == wanted)
        return next((HeldAnswer(_BYTES, holds.places[file.sha256]) for file in held), None)
    if request.program not in ("pip", "uv"):
        return None
    files = {f"{_FOLDER}/{f.sha256}/{f.name}": f for f in holds.held if f.kind == "pypi"}
    if file := files.get(request.path):
        return HeldAnswer(_BYTES, holds.places[file.sha256])
    links = [
        f'<a href="{quote(path)}#sha256={file.sha256}">{html.escape(file.name)}</a>'
        for path, file in files.items()
        if request.path.endswith("/") and file.release[0] == plain_name(request.name)
    ]
    if not links:
        return None
    (page := scratch / uuid.uuid4().hex).write_text("\n".join(["<!DOCTYPE html>", *links]))
    return HeldAnswer("text/html", page)
