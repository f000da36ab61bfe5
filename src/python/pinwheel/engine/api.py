"""Small calls on an engine's own socket. Starting `docker` for each costs ten times as much."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote, urlencode

from pinwheel import disk
from pinwheel.errors import BuildError
from pinwheel.text import shorten

_TIMEOUT_SECONDS = 600  # An engine that is exporting layers can be slow to answer.
_VERSION = "1.44"  # Docker 26 to 29 all serve it, so no call is spent on negotiating.
_UNVERSIONED = ("/_ping", "/version")  # An engine that is too old must answer these too.


def socket_of(env: Mapping[str, str]) -> str:
    """The path of the engine's socket.

    Empty where only `docker` knows the way: a context, ssh or TLS.
    """
    host = env.get("DOCKER_HOST", "")
    if env.get("DOCKER_CONTEXT") or (host and not host.startswith("unix://")):
        return ""
    if not host:
        config = disk.docker_folder(env) / "config.json"
        if os.access(config, os.R_OK) and b"currentContext" in config.read_bytes():
            return ""
    return host.removeprefix("unix://") or "/var/run/docker.sock"


def ask(
    socket_path: str, method: str, path: str, body: Iterable[bytes] | None = None, **query: str
) -> bytes | None:
    """The engine's answer to one request. None if it has no such thing."""
    target = f"/v{_VERSION}" * (path not in _UNVERSIONED) + quote(path, safe="/:@")
    try:
        with closing(_Connection(socket_path)) as connection:
            connection.request(method, f"{target}?{urlencode(query)}", body)
            answer = connection.getresponse()
            data = answer.read()
    except (OSError, HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise BuildError(f"the engine went away: {cause}.") from None
    if answer.status in (400, 404):
        return None
    if answer.status >= 300:
        raise BuildError(f"the engine failed: {shorten(_message_in(data), 400)}")
    return data


class _Connection(HTTPConnection):
    def __init__(self, socket_path: str) -> None:
        super().__init__("docker")
        self._socket_path = socket_path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_TIMEOUT_SECONDS)
        self.sock.connect(self._socket_path)


def _message_in(data: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(data)["message"])
    return data.decode(errors="replace")
