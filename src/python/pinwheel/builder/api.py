"""Small calls on an engine's own socket. Starting `docker` for each costs ten times as much."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_TIMEOUT_SECONDS = 600  # An engine that is exporting layers can be slow to answer.


def socket_of(env: Mapping[str, str]) -> str:
    """Empty where only `docker` knows the way: a context, ssh or TLS."""
    host = env.get("DOCKER_HOST", "")
    if env.get("DOCKER_CONTEXT") or (host and not host.startswith("unix://")):
        return ""
    if not host:
        config = Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
        if os.access(config, os.R_OK) and b"currentContext" in config.read_bytes():
            return ""
    return host.removeprefix("unix://") or "/var/run/docker.sock"


def call(path: str, method: str, route: str) -> tuple[int, Any]:
    """The status and the JSON. Raises OSError if no engine answers."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(path)
        # HTTP/1.0 has no chunks, and the answer ends with the connection.
        connection.sendall(f"{method} {route} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, _, body = answer.read().partition(b"\r\n\r\n")
    try:
        return int(head.split()[1]), json.loads(body or "null")
    except (IndexError, ValueError):
        raise ConnectionError("the answer was cut short") from None
