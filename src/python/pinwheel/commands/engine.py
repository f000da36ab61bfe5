"""`engine`: managing the private engine."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from pinwheel.engine import discovery
from pinwheel.engine.private import PrivateEngine


def manage(action: str, cache: Path) -> str:
    """Gives the engine's state afterwards; or for `env`, the lines that point a shell at it."""
    private = PrivateEngine(cache)
    if action in ("start", "env"):
        discovery.connect("private", cache)
    elif action == "stop":
        private.stop()
    elif action == "remove":
        private.remove()
    if action == "env":
        host, folder = map(shlex.quote, (private.host, str(private.command_folder())))
        return f'export DOCKER_HOST={host}\nexport PATH={folder}{os.pathsep}"$PATH"'
    state = "stopped" if private.home.exists() else "not installed"
    state = f"running at {private.host}" if private.is_running() else state
    return f"The private engine is {state}."
