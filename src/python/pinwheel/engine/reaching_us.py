"""The address at which the steps of a build reach this machine."""

from __future__ import annotations

import socket
from contextlib import suppress
from urllib.parse import urlsplit

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError

# It is kept for examples and is nobody's, so the way there is this machine's default route.
_ANYWHERE = "192.0.2.1"


def own_address(engine: Engine) -> str:
    """The nearest one: loopback, the gateway of the engine's bridge, or that on a network."""
    template = "--format={{.Endpoints.docker.Host}}"
    if remote := urlsplit(engine.run("context", "inspect", template).strip()).hostname:
        return _source_towards(remote)
    if engine.network == "host":
        return "127.0.0.1"
    template = "--format={{range .IPAM.Config}}{{.Gateway}} {{end}}"
    for gateway in engine.run("network", "inspect", "bridge", template).split():
        # A rootless engine and Docker Desktop have their bridge out of our sight.
        with suppress(OSError), socket.create_server((gateway, 0)):
            return gateway
    return _source_towards(_ANYWHERE)


def _source_towards(host: str) -> str:
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))  # This only looks up a route, and sends nothing.
            return str(probe.getsockname()[0])
    except OSError as error:
        cause = f"the engine's steps have no way to reach this machine: {error.strerror}."
        raise BuildError(cause, "lock with an engine on this machine.") from None
