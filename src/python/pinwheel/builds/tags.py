"""Giving a finished image its names in the engine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Callable

from pinwheel.builds.results import Result
from pinwheel.builds.scheduler import Job, Steps, stage_result
from pinwheel.builds.session import Session
from pinwheel.dockerfile.links import familiar
from pinwheel.engine.client import stored_name
from pinwheel.project.image_names import flavor_values as flavor_values
from pinwheel.project.image_names import image_names as image_names
from pinwheel.project.image_names import nightly_suffix as nightly_suffix
from pinwheel.project.image_names import version_from as version_from
from pinwheel.project.image_names import version_of as version_of


def named_image(
    node: str, names: Sequence[str], load: bool, get: Callable[[bool], Steps[Result]] | None = None
) -> Steps[Result]:
    """Builds an image and tags it. Without `load`, it may stay in the shared store.

    `get` gives another image in place of the node's own, and is told whether it must be local.
    """
    get = get or partial(stage_result, node)

    def job(function: Callable[..., object], *args: object) -> Job:
        return Job(f"Tagging {node}", function, args, is_shown=False, is_quick=True)

    image = yield from get(False)
    # A tag that the engine has must not stay on an older image.
    if image.place and (load or (yield job(any_in_engine, names))):
        image = yield from get(True)
    if missing := missing_names(image, names):
        yield job(apply_names, image, missing)
    return image


def missing_names(image: Result, names: Sequence[str]) -> list[str]:
    if image.place:  # It is not in the engine.
        return []
    present = set(map(familiar, image.tags))
    return [name for name in names if familiar(name) not in present]


def any_in_engine(session: Session, names: Sequence[str]) -> bool:
    return bool(session.engine.images(names))


def apply_names(session: Session, image: Result, names: Sequence[str]) -> Result:
    for name in names:
        session.engine.tag(stored_name(image.identity), name)
    return image
