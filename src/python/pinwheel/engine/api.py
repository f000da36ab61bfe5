"""Small calls on an engine's own socket. Starting `docker` for each costs ten times as much."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pinwheel import disk
from pinwheel.errors import BuildError
from pinwheel.text import shorten

_TIMEOUT_SECONDS = 600  # An engine that is exporting layers can be slow to answer.
_VERSION = "1.44"  # Docker 26 to 29 all serve it, so no call is spent on negotiating.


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


def ask(path: str, method: str, *args: object, **named: object) -> Any:
    """Calls a method of the SDK's `APIClient`. None if the engine has no such thing."""
    # These load slowly, and the commands that only plan do not need them.
    from docker.api import APIClient
    from docker.errors import APIError

    from pinwheel.http import cause_of

    class Client(APIClient):  # type: ignore[misc]
        # The SDK fails on logins in config.json that docker takes, and these calls need none.
        _general_configs = property(lambda _: {"auths": {"": {}}}, lambda *_: None)

    try:
        with Client(f"unix://{path}", _VERSION, _TIMEOUT_SECONDS) as client:
            client.trust_env = False
            return getattr(client, method)(*args, **named)
    except APIError as error:
        if error.status_code in (400, 404):
            return None
        raise BuildError(f"the engine failed: {shorten(str(error.explanation), 400)}") from None
    except OSError as error:
        raise BuildError(f"the engine went away: {cause_of(error)}.") from None
