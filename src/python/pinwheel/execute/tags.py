"""Giving a finished image its names in the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

from pinwheel.dockerfile.references import familiar
from pinwheel.engine.client import stored_name
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler


def named_image(
    scheduler: Scheduler, get: Callable[[bool], Result], names: Sequence[str], load: bool
) -> Result:
    """Gets an image and tags it. Without `load`, it may stay in the shared store.

    `get` is told whether the image must be in the engine.
    """
    image = get(False)
    if image.place:
        with scheduler.session("Looking for tags") as session:
            # A tag that the engine has must not stay on an older image.
            is_wanted_here = load or session.engine.images(names)
        image = get(True) if is_wanted_here else image
    if missing := _missing_names(image, names):
        with scheduler.session(f"Tagging {', '.join(missing)}") as session:
            for name in missing:
                session.engine.tag(stored_name(image.identity), name)
    return image


def _missing_names(image: Result, names: Sequence[str]) -> list[str]:
    if image.place:  # It is not in the engine.
        return []
    present = set(map(familiar, image.tags))
    return [name for name in names if familiar(name) not in present]
