"""What an engine or a builder does with a registry, tried again while the registry is away."""

from __future__ import annotations

import re
from typing import Callable, TypeVar

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, RegistryError, RegistryUnavailableError
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.text import shorten

_T = TypeVar("_T")

# Docker and BuildKit give only text.
_AWAY = re.compile(
    r"connection (refused|reset)|broken pipe|\": EOF|i/o timeout|TLS handshake timeout"
    r"|toomanyrequests|\b(429 |50[0234] )[A-Z]|status(?: code)?:? (429|50[0234])\b"
)
_NOT_THE_REGISTRY = r"dial tcp: lookup|error during connect|unix "


def failure(registry: str, said: str, cause: str, fix: str) -> RegistryError:
    """The error for a failed transfer. `said` is the end of Docker's output."""
    if registry == "localhost" or not _AWAY.search(said) or re.search(_NOT_THE_REGISTRY, said):
        return RegistryError(cause, fix)
    error = RegistryUnavailableError(cause, fix)
    error.registry = registry
    return error


def push(engine: Engine, name: str, access: Access) -> None:
    _patiently(engine, access, "push", name)


def pull(engine: Engine, name: str, platform: str, access: Access) -> None:
    _patiently(engine, access, "pull", name, f"--platform={platform}")


def building(registry: str, access: Access, build: Callable[[], _T]) -> _T:
    """Runs a build that reads or writes the registry, with retries.

    Its builder keeps the steps that have run.
    """

    def attempt() -> _T:
        try:
            return build()
        except BuildError as error:
            # A builder that is lost fails in the same words, but they name no registry.
            said = error.cause.partition("\n")[0]
            found = failure(registry, said, error.cause, error.fix)
            if (
                type(error) is BuildError
                and registry in said
                and type(found) is RegistryUnavailableError
            ):
                raise found from None
            raise

    return access.with_retries(registry, attempt)


def _patiently(engine: Engine, access: Access, verb: str, name: str, *flags: str) -> None:
    registry = names.parse(name).registry

    def attempt() -> None:
        result = engine.attempt(verb, "--quiet", *flags, "--", name)
        if result.returncode:
            cause = f"cannot {verb} {name}: {shorten(result.stderr, 400)}."
            raise failure(registry, result.stderr, cause, "check the registry and `docker login`.")

    access.with_retries(registry, attempt)
