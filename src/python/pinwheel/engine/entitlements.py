"""What a RUN may do beyond its sandbox, once the user has allowed it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pinwheel.errors import InputError, suggest
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.text import shorten

# Each with the flag of a RUN that asks for it.
_FLAGS = {"network.host": "--network=", "security.insecure": "--security=", "device": "--device="}
_NO_DEVICE_SETTING = (
    " Docker 28 lacks that setting: there, give the device the CDI annotation"
    " org.mobyproject.buildkit.device.autoallow, and leave out --allow."
)


def checked(allowed: Sequence[str]) -> tuple[str, ...]:
    for name in allowed:
        if name == "buildx.local.delete":
            cause = "Pinwheel deletes nothing from the folder of an output."
            raise InputError(cause, "empty the folder first, and leave out mode=delete.")
        if name not in _FLAGS and not name.startswith("device="):
            raise InputError(f"{shorten(name)} is no entitlement.", suggest(name, _FLAGS))
    return tuple(allowed)


def flags(group: StageGroup, allowed: Sequence[str]) -> list[str]:
    """The --allow flags that a group may need.

    An engine fails a build that is granted one it forbids.
    """
    text = " ".join(step.text for node in group.nodes for step in node.stage.steps)
    text = re.sub(r"--network=(none|default)|--security=sandbox", "", text)
    is_unknown = any(node.stage.reads_anything for node in group.nodes)
    needed = (name for name in allowed if is_unknown or _FLAGS[name.partition("=")[0]] in text)
    return [f"--allow={name}" for name in needed]


def require_host_network(allowed: Sequence[str], dockerfile: str) -> None:
    """Refuses the host's network unless it is allowed.

    `buildx build --network=host` would grant it unasked, where bake does not.
    """
    if "network.host" not in allowed:
        cause = "its target asks for the host's network."
        raise InputError(cause, fix_for("network.host is not allowed"), dockerfile)


def fix_for(cause: str) -> str:
    """The fix for BuildKit's refusal of an entitlement. Empty for any other cause."""
    found = re.search(r"(network\.host|security\.insecure|\bdevice)\b.* not allowed(.*)", cause)
    if not found:
        return ""
    if "daemon configuration" in found[2]:
        setting = f"builder.entitlements.{found[1].replace('.', '-')}"
        fix = f"set {setting} in Docker's daemon.json, or use a builder that allows {found[1]}."
        return fix + _NO_DEVICE_SETTING * (found[1] == "device")
    return f"if you trust this step, give --allow={found[1]}, or under Pants --pinwheel-allow."
