"""The login that `docker` would use for a registry."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pinwheel import disk
from pinwheel.errors import InputError
from pinwheel.oci.names import DOCKER_HUB
from pinwheel.text import redact, shorten

# In place of a user's name, this marks the secret as an OAuth refresh token.
TOKEN_USER = "<token>"


class HelperError(InputError):
    """A credential helper that failed. A public repository can still be read without it."""


def login(registry: str) -> tuple[str, str] | None:
    """$DOCKER_AUTH_CONFIG comes first, then a credential helper, and then config.json itself."""
    server = f"https://index.{DOCKER_HUB}/v1/" if registry == DOCKER_HUB else registry
    with _reading(registry, "$DOCKER_AUTH_CONFIG"):
        if found := _from_auths(json.loads(os.environ.get("DOCKER_AUTH_CONFIG") or "{}"), server):
            return found
    with _reading(registry, str(file := disk.docker_folder() / "config.json")):
        config = json.loads(file.read_bytes().strip() or "{}") if file.is_file() else {}
        # An empty name takes a registry away from the store that all others use.
        helper = (config.get("credHelpers") or {}).get(server, config.get("credsStore"))
        return _from_helper(helper, server) if helper else _from_auths(config, server)


@contextmanager
def _reading(registry: str, place: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, AttributeError, KeyError) as error:
        # The error's text could quote a secret.
        cause = f"cannot read the login for {registry} ({type(error).__name__})."
        raise InputError(cause, f"run `docker login {registry}`.", place) from None


def _from_auths(config: Mapping[str, Any], server: str) -> tuple[str, str] | None:
    auths = config.get("auths") or {}
    by_host = (
        entry for name, entry in auths.items() if name.split("://")[-1].split("/")[0] == server
    )
    entry = auths.get(server) or next(by_host, None) or {}
    if entry.get("identitytoken"):
        return TOKEN_USER, entry["identitytoken"]
    user, _, secret = base64.b64decode(entry.get("auth") or "").decode().partition(":")
    if not user:
        user, secret = entry.get("username") or "", entry.get("password") or ""
    return (user, secret) if user else None


def _from_helper(helper: str, server: str) -> tuple[str, str] | None:
    command = [f"docker-credential-{helper}", "get"]
    try:
        result = subprocess.run(command, input=server, capture_output=True, text=True)
    except FileNotFoundError:
        fix = "install it, or remove it from Docker's config.json."
        raise InputError(f"the credential helper {command[0]} is not on the PATH.", fix) from None
    if result.returncode:
        said = " ".join(f"{result.stdout} {result.stderr}".split())
        # The protocol's own words for a server that the helper has no login for.
        if not said or said.startswith("credentials not found"):
            return None
        fix = "under Pants, add the variables that it needs to [pinwheel].env_vars."
        raise HelperError(f"{command[0]} failed: {shorten(redact(said), 200)}", fix)
    found = json.loads(result.stdout)
    return found["Username"], found["Secret"]
