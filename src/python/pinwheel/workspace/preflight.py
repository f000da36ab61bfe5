"""What must hold before anything is built, so that a mistake does not wait behind a compile."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.debian import BOOTSTRAP_REPOSITORY
from pinwheel.errors import InputError, suggest
from pinwheel.graph.nodes import Node
from pinwheel.oci.names import is_image_name
from pinwheel.sources.pins.fetch import require_locked
from pinwheel.sources.pins.patches import require_whole
from pinwheel.text import shorten


def check(nodes: Sequence[Node], dockerfile: str, stage_names: Sequence[str]) -> None:
    for node in nodes:
        stage = node.stage
        for pin in (pin for pin in node.pins if not pin.checkout):
            require_locked(pin)
            require_whole(pin)
        if "file" in stage.settings:
            cause = f"Pinwheel cannot see what the frontend {stage.settings['frontend']} reads."
            fix = "build this file with docker itself, or use the docker/dockerfile frontend."
            raise InputError(cause, fix, dockerfile, 1)
        # BuildKit would build from the empty placeholder and report success.
        if stage.name.endswith("-src") and not stage.steps and stage.inputs == (Ref("scratch"),):
            name = stage.name.removesuffix("-src")
            fix = f"add a pin in a folder named {name}, or give it in the target's `contexts`."
            raise InputError(
                f"nothing supplies the source {stage.name}.", fix, dockerfile, stage.line
            )
        for ref, linked in zip(stage.inputs, node.inputs):
            if linked.kind == "image":
                _check_image(ref.name, stage_names, dockerfile, stage.line)


def _check_image(name: str, stage_names: Sequence[str], dockerfile: str, line: int) -> None:
    # `FROM mori-${ENABLE_MORI}` with a wrong value must not go and pull a stranger's mori-2.
    prefix = name.rpartition("-")[0] + "-"
    siblings = [stage for stage in stage_names if stage.startswith(prefix)]
    if not set(name) & set("/:@") and "-" in name and siblings:
        fix = f"{suggest(name, siblings)} For an image of that name, write {name}:latest."
        raise InputError(f"there is no stage named {shorten(name)}.", fix, dockerfile, line)
    if not is_image_name(name):
        fix = "write [registry/]name[:tag][@sha256:...], with the name in lower case."
        raise InputError(f"{shorten(name, 200)!r} is no stage and no image.", fix, dockerfile, line)


def floating_bases(nodes: Iterable[Node]) -> list[str]:
    """The bases that are named by a tag alone. One that is made here has no digest to lock."""
    return sorted({ref.name for node in nodes for ref in node.inputs if is_floating(ref)})


def is_floating(ref: Ref) -> bool:
    is_made_here = ref.name.startswith(f"{BOOTSTRAP_REPOSITORY}:")
    return ref.kind == "image" and "@" not in ref.name and not is_made_here


def unlocked(nodes: Sequence[Node]) -> list[str]:
    pins = {f"pin {pin.name}" for node in nodes for pin in node.pins if not pin.checksum}
    return [*sorted(pins), *(f"base {name}" for name in floating_bases(nodes))]
