"""The `.image.json` that stands for an image in `dist/`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from pinwheel.builds.results import Result

FORMAT = 1
SUFFIX = ".image.json"


def dump(image: Result, names: Sequence[str]) -> bytes:
    whole = {
        "format": FORMAT,
        "digest": image.place.partition("@")[2] or image.identity,
        "names": names,
        "place": image.place or "engine",
        "plan_key": image.plan_key,
        "build_key": image.build_key,
    }
    return f"{json.dumps(whole, indent=2)}\n".encode()
