"""Small calls on an engine's own socket. Starting `docker` for each costs ten times as much."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

from pinwheel import disk

_TIMEOUT_SECONDS = 600  # An engine that is exporting layers can be slow to answer.
_CUT = "the answer was cut short"


def socket_of(env: Mapping[str, str]) -> str:
    """Empty where only `docker` knows the way: a context, ssh or TLS."""
    host = env.get("DOCKER_HOST", "")
    if env.get("DOCKER_CONTEXT") or (host and not host.startswith("unix://")):
        return ""
    if not host:
        config = disk.docker_folder(env) / "config.json"
        if os.access(config, os.R_OK) and b"currentContext" in config.read_bytes():
            return ""
    return host.removeprefix("unix://") or "/var/run/docker.sock"


@contextmanager
def opened(path: str, method: str, route: str) -> Iterator[tuple[int, IO[bytes]]]:
    """The status and the body. Raises OSError if no engine answers."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(path)
        # HTTP/1.0 has no chunks, and the answer ends with the connection.
        connection.sendall(f"{method} {route} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            status = answer.readline()[9:12]
            while (line := answer.readline()).strip():
                pass
            if not (line and status.isdigit()):
                raise ConnectionError(_CUT)
            yield int(status), answer


def call(path: str, method: str, route: str) -> tuple[int, Any]:
    """The status and the JSON. Raises OSError if no engine answers."""
    with opened(path, method, route) as (status, body):
        try:
            return status, json.loads(body.read() or "null")
        except ValueError:
            raise ConnectionError(_CUT) from None
