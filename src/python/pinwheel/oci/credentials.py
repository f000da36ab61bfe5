"""The login that `docker` would use for a registry."""

from __future__ import annotations

import base64
import json
import subprocess

from pinwheel import disk
from pinwheel.errors import InputError
from pinwheel.oci.names import DOCKER_HUB
from pinwheel.text import redact, shorten

# In place of a user's name, this marks the secret as an OAuth refresh token.
TOKEN_USER = "<token>"


class HelperError(InputError):
    """A credential helper that failed. A public repository can still be read without it."""


def login(registry: str) -> tuple[str, str] | None:
    file = disk.docker_folder() / "config.json"
    server = f"https://index.{DOCKER_HUB}/v1/" if registry == DOCKER_HUB else registry
    try:
        config = json.loads(file.read_bytes().strip() or "{}") if file.is_file() else {}
        if helper := config.get("credHelpers", {}).get(server) or config.get("credsStore"):
            return _from_helper(helper, server)
        for name, entry in config.get("auths", {}).items():
            if server in (name, name.split("://")[-1].split("/")[0]):
                if entry.get("identitytoken"):
                    return TOKEN_USER, entry["identitytoken"]
                user, _, secret = base64.b64decode(entry.get("auth", "")).decode().partition(":")
                return (user, secret) if user else None
    except (OSError, ValueError, AttributeError, KeyError) as error:
        # The error's text could quote a secret.
        cause = f"cannot read the login for {registry} ({type(error).__name__})."
        raise InputError(cause, f"run `docker login {registry}`.", str(file)) from None
    return None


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
