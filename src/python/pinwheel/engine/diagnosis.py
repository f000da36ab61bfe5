"""Why the user's engine cannot be used. Each function gives a cause and a fix."""

from __future__ import annotations

import grp
import os
import shutil
from contextlib import suppress

from pinwheel.engine import api
from pinwheel.engine.client import Engine
from pinwheel.text import redact, shorten

_NO_PODMAN = "Pinwheel builds with Docker's BuildKit, which Podman lacks."


def chosen_engine() -> str:
    """The variable that names one, if any."""
    return next(filter(os.environ.get, ("DOCKER_HOST", "DOCKER_CONTEXT")), "")


def of_version(engine: Engine, version: str, oldest: int) -> tuple[str, str]:
    if _is_podman(engine):
        return f"this engine is Podman {version}. {_NO_PODMAN}", f"use Docker {oldest} or later"
    return f"Docker Engine {version} is too old: Pinwheel needs {oldest} or later.", "upgrade it"


def of_silence(engine: Engine, install: str) -> tuple[str, str]:
    socket = api.socket_of(engine.env)
    if os.path.exists(socket) and not os.access(socket, os.W_OK):
        group = str(gid := os.stat(socket).st_gid)
        with suppress(KeyError):
            group = grp.getgrgid(gid).gr_name
        fix = f"join its group with `sudo usermod -aG {group} $USER`, and log in again"
        fix = f"{fix}; a container needs --group-add={gid}" if gid else "ask for access to it"
        return f"this user may not use the engine's socket, {socket}.", fix
    if not shutil.which(engine.docker):
        if engine.is_listening():
            return (
                "an engine answers, but there is no `docker` on the PATH.",
                "install it and buildx",
            )
    elif _is_podman(engine):
        return f"`docker` is Podman here. {_NO_PODMAN}", install
    elif not socket:  # Only docker knows what went wrong with ssh, TLS or a context.
        said = shorten(redact(engine.attempt("version").stderr.strip()), 300)
        return f"no engine answers{_where()}: {said}", _fix(install)
    return f"no {'engine' if _where() else 'Docker engine'} answers{_where()}.", _fix(install)


def _where() -> str:
    return f" at {name}={os.environ[name]}" if (name := chosen_engine()) else ""


def _fix(install: str) -> str:
    name = chosen_engine()
    return (
        f"start it or unset {name}"
        if name
        else f"{install}; `docker version` must work for this user"
    )


def _is_podman(engine: Engine) -> bool:
    """Whether Podman answers, as the server or as a script named docker."""
    return "Podman" in engine.attempt("version").stdout
