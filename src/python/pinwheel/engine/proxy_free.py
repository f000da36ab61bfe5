"""Creates containers that get none of the proxies of Docker's config.json.

The `docker` command adds them to each new container's environment, over the image's own values,
and has no flag against that. So it is given a copy of its configuration that lacks them.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.text import shorten

_CONFIG = "config.json"
# Nothing is pulled, so the logins need not be written to a second place.
_LEFT_OUT = ("proxies", "auths")


def create(engine: Engine, *options: str) -> str:
    """Runs `docker create`, and gives the container's id."""
    created = attempt_create(engine, *options)
    if created.returncode:
        raise BuildError(f"docker create failed: {shorten(created.stderr, 400)}")
    return created.stdout.strip()


def attempt_create(engine: Engine, *options: str) -> subprocess.CompletedProcess[str]:
    """Runs `docker create`, and leaves a failure to the caller."""
    original = Path(engine.env.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")).absolute()
    with tempfile.TemporaryDirectory(prefix="pinwheel-docker-") as copy:
        Path(copy, _CONFIG).write_text(json.dumps(_settings_to_keep(original / _CONFIG)))
        for entry in original.glob("*"):  # Contexts and certificates say how to reach the engine.
            if entry.name != _CONFIG:
                Path(copy, entry.name).symlink_to(entry)
        return engine.attempt(f"--config={copy}", "create", *options)


def _settings_to_keep(file: Path) -> dict[str, Any]:
    """Reads the file as Docker does: only its first value, and its keys in any case."""
    try:
        settings, _ = json.JSONDecoder().raw_decode(file.read_text(errors="replace").lstrip())
        return {key: value for key, value in settings.items() if key.casefold() not in _LEFT_OUT}
    except (OSError, ValueError, AttributeError):  # Docker also goes on without it.
        return {}
