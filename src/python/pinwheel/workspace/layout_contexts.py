"""Named contexts of the form `oci-layout://FOLDER[:TAG][@DIGEST]`. Each is keyed by its digest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from pinwheel.errors import InputError, suggest
from pinwheel.oci import layouts
from pinwheel.sources.context.view import View

SCHEME = "oci-layout://"
# No registry serves it, so such a base can only come from its folder.
_REPOSITORY = "localhost/oci-layout"
_PLACE = re.compile(r"(.*?)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?", re.DOTALL)


def as_images(contexts: Mapping[str, str], view: View) -> tuple[dict[str, str], dict[str, str]]:
    """The contexts with an image's name for each layout, and by that name its folder."""
    renamed, folders = dict(contexts), {}
    for context, text in contexts.items():
        if text.startswith(SCHEME) and (place := _PLACE.fullmatch(text.removeprefix(SCHEME))):
            folder = Path(place[1]).absolute()
            name = f"{_REPOSITORY}@{place[3] or _digest_of(folder, place[2] or 'latest', view)}"
            renamed[context], folders[name] = f"docker-image://{name}", str(folder)
    return renamed, folders


def _digest_of(folder: Path, tag: str, view: View) -> str:
    """As in buildx, the only entry of a layout is taken whatever its tag."""
    file = folder / "index.json"
    entries = layouts.entries_in(view.read(file, str(file)), folder)
    tagged = {(one.get("annotations") or {}).get(layouts.TAG): one["digest"] for one in entries}
    if tag in tagged or len(entries) == 1:
        return str(tagged.get(tag) or entries[0]["digest"])
    raise InputError(f"it has no tag {tag}.", suggest(tag, filter(None, tagged)), str(file))
