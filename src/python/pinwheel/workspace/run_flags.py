"""The flags of buildx that change what each RUN sees, and so are part of its key."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable

from pinwheel.errors import InputError
from pinwheel.text import shorten

_SIZE = re.compile(r"(\d{1,18}(?:\.\d*)?) ?([kmgtp]?)(?:i?b)?", re.IGNORECASE)
_ULIMIT = re.compile(r"([a-z]+)=(-?\d+)(?::(-?\d+))?")


def normal_flags(
    hosts: Iterable[str] = (),
    ulimits: Iterable[str] = (),
    network: str = "",
    shm_size: str = "",
    cgroup_parent: str = "",
) -> tuple[str, ...]:
    """Checks the values, and gives flags that are the same for each spelling."""
    if network not in ("", "default", "host", "none"):
        fix = "give host, none or default. A builder can be made with a network of its own."
        raise InputError(f"BuildKit has no network mode {shorten(network)}.", fix)
    values = {
        # One flag, since their order decides between two addresses of a name.
        "add-host": ",".join(_host(one) for text in hosts for one in text.split(",") if one),
        "network": "" if network == "default" else network,
        "shm-size": _bytes(shm_size) if shm_size else "",
        "cgroup-parent": cgroup_parent,
    }
    limits = dict(map(_ulimit, ulimits))
    return (
        *(f"--{name}={value}" for name, value in values.items() if value),
        *(f"--ulimit={name}={value}" for name, value in limits.items()),
    )


def overridden(flags: Iterable[str], others: Iterable[str]) -> list[str]:
    """Both lists as one. Hosts add up, and of any other flag the later value counts."""

    def subject(flag: str) -> str:
        if flag.startswith("--add-host="):
            return flag
        return flag.rpartition("=")[0] if flag.startswith("--ulimit=") else flag.partition("=")[0]

    return list({subject(flag): flag for flag in (*flags, *others)}.values())


def _host(text: str) -> str:
    name, _, address = text.partition("=" if "=" in text else ":")
    address = address.removeprefix("[").removesuffix("]")
    try:
        if name and (address == "host-gateway" or ipaddress.ip_address(address)):
            return f"{name}:{address}"
    except ValueError:
        pass
    raise InputError(f"{shorten(text)} is no host with its address.", "write NAME=ADDRESS.")


def _bytes(text: str) -> str:
    if not (size := _SIZE.fullmatch(text)):
        raise InputError(f"{shorten(text)} is no size.", "write it as 512m or 2g.")
    unit = 1024 ** " kmgtp".index(size[2].lower() or " ")
    return str(int(float(size[1]) * unit) or "")


def _ulimit(text: str) -> tuple[str, str]:
    if not (limit := _ULIMIT.fullmatch(text)):
        raise InputError(f"{shorten(text)} is no ulimit.", "write NAME=SOFT:HARD, or NAME=BOTH.")
    return limit[1], f"{limit[2]}:{limit[3] or limit[2]}"
