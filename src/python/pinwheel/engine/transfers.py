"""What an engine or a builder does with a registry, tried again while the registry is away."""

from __future__ import annotations

import re
from typing import Callable, TypeVar

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError, RegistryBusyError, RegistryError, RegistryUnavailableError
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.text import shorten

_T = TypeVar("_T")

# Docker and BuildKit give only text.
_AWAY = re.compile(
    r"connection (refused|reset)|broken pipe|\": EOF|i/o timeout|TLS handshake timeout"
    r"|toomanyrequests|\b(429 |50[0234] )[A-Z]|status(?: code)?:? (429|50[0234])\b"
)
_NO_STATUS = re.compile(r"\b(error from registry|unknown|unavailable): ")
# containerd does not say why, and it may be the refusal that `Repository.put_manifest` outlasts.
_MANIFEST_REFUSED = re.compile(r"PUT request to \S+/manifests/\S+: 400 ")
_UNEXPLAINED_RETRIES = 3
_NOT_THE_REGISTRY = r"dial tcp: lookup|error during connect|unix "


def failure(registry: str, said: str, cause: str, fix: str) -> RegistryError:
    """The error for a failed transfer. `said` is the end of Docker's output."""
    if registry == "localhost" or not _AWAY.search(said) or re.search(_NOT_THE_REGISTRY, said):
        return RegistryError(cause, fix)
    error = RegistryUnavailableError(cause, fix)
    error.registry = registry
    return error


def push(engine: Engine, name: str, access: Access) -> None:
    _despite_rivals(lambda: _patiently(engine, access, "push", name))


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

    return _despite_rivals(lambda: access.with_retries(registry, attempt))


def _despite_rivals(push: Callable[[], _T]) -> _T:
    """Pushes again if the manifest is refused, as it can be while another writer sends a layer."""
    for _ in range(_UNEXPLAINED_RETRIES):
        try:
            return push()
        except BuildError as error:
            if not _MANIFEST_REFUSED.search(error.cause.partition("\n")[0]):
                raise
    return push()


def with_retries(name: str, access: Access, transfer: Callable[[], None]) -> None:
    """Runs a push or a pull of this name, which raises a `failure`.

    From Docker 28.1 on, a refusal comes with the registry's words and without its status. So our
    own client asks. If that is served, the registry may just have recovered.
    """
    unexplained = 0

    def attempt() -> None:
        nonlocal unexplained
        try:
            transfer()
        except RegistryError as error:
            if isinstance(error, RegistryUnavailableError) or not _NO_STATUS.search(error.cause):
                raise
            from pinwheel.oci.repository import Repository  # Slow to import.

            busy = RegistryUnavailableError(error.cause, error.fix)
            busy.registry = parsed.registry
            try:
                Repository(parsed, access).with_retry_timeout(0).digest(parsed.reference)
            except RegistryBusyError as answer:
                busy.retry_after = answer.retry_after
                raise busy from None
            except RegistryError:
                raise error from None
            unexplained += 1
            raise (busy if unexplained <= _UNEXPLAINED_RETRIES else error) from None

    parsed = names.parse(name)
    access.with_retries(parsed.registry, attempt)


def _patiently(engine: Engine, access: Access, verb: str, name: str, *flags: str) -> None:
    def transfer() -> None:
        result = engine.attempt(verb, "--quiet", *flags, "--", name)
        if result.returncode:
            cause = f"cannot {verb} {name}: {shorten(result.stderr, 1000)}."
            fix = "check the registry and `docker login`."
            raise failure(names.parse(name).registry, result.stderr, cause, fix)

    with_retries(name, access, transfer)
