"""A *partial image* has only some paths of a stage, and stands in for it in a `COPY --from`."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel.dockerfile.patterns import has_wildcard, wildcard
from pinwheel.engine import buildx, contents, installed_packages
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.render import OWN_LINE, SMALL_FOLDER
from pinwheel.graph.copied_paths import place_of

_STAGE = "pinwheel-partial"
_REGULAR_FILE, _HARD_LINK = "0", "1"  # As tar calls them.


def request_for(
    whole: buildx.Request, stage: str, paths: Sequence[str], lists_packages: bool
) -> buildx.Request:
    """A request for only some paths of a stage.

    `stage` is the name of the request's last. If a path is missing, it raises `OwnStepError`.
    """
    lines = installed_packages.probe_stage(stage) if lists_packages else []
    sources = [f"{_STAGE}-{number}" for number in range(len(paths))]
    copies = [*installed_packages.KEEPING_LISTS] if lists_packages else []
    for source, path in zip(sources, paths):
        place = f"/{place_of(path)}/" if has_wildcard(path) else f"/{path}"
        lines += [f"FROM {stage} AS {source}", f"COPY --from={stage} /{path} {SMALL_FOLDER}{place}"]
        copies.append(f"COPY --from={source} {SMALL_FOLDER}{place} {place}")
    lines += [f"FROM scratch AS {_STAGE}", *copies]
    # BuildKit finds an image's files by its layers, which hold no `user.*` attribute. A random last
    # layer keeps it from giving an earlier image's files instead. An image with clamped times gets
    # none, since it must have the same digest each time.
    lines += [] if whole.is_clamped else [f"WORKDIR /.pinwheel-{uuid.uuid4().hex}"]
    rendered = replace(
        whole.rendered,
        lines=[*whole.rendered.lines, *lines],
        origins=[*whole.rendered.origins, *[(whole.node, OWN_LINE)] * len(lines)],
    )
    # BuildKit would give an earlier copy of the same bytes, with other times or hard links.
    anew = [] if "--no-cache" in whole.flags else [_STAGE, *sources]
    flags = [*whole.flags, *(f"--no-cache-filter={name}" for name in anew)]
    return replace(whole, rendered=rendered, flags=flags, base_layers=0)


def stands_in(engine: Engine, image: Image, paths: Sequence[str], scratch: Path) -> bool:
    """Whether each pattern finds in it what it found in the stage.

    Of a folder that a pattern matches, COPY takes only what is inside, which may not match.
    """
    patterns = {place_of(path): wildcard(path) for path in paths if has_wildcard(path)}
    matched = set()
    for file in contents.files_of(engine, image.name, scratch) if patterns else ():
        for folder, pattern in patterns.items():
            if file.name.startswith(f"{folder}/"):
                if file.kind not in (_REGULAR_FILE, _HARD_LINK) or not pattern.fullmatch(file.name):
                    return False
                matched.add(folder)
    return matched == patterns.keys()
