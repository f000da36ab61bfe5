"""The ways to connect to a registry that Docker's own settings allow, the safest first."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinwheel import disk
from pinwheel.errors import InputError
from pinwheel.oci.access import Access
from pinwheel.oci.names import DOCKER_HUB

CERTIFICATES = Path("/etc/docker/certs.d")

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Endpoint:
    root: str  # The URL that ends in /v2/.
    tls: ssl.SSLContext | None = None


def is_loopback(registry: str) -> bool:
    return bool(_LOOPBACK.fullmatch(registry))


def endpoints(registry: str, access: Access) -> Iterator[Endpoint]:
    """The ways to reach a registry. Each is worked out only once the one before it has failed."""
    host = f"registry-1.{registry}" if registry == DOCKER_HUB else registry
    plain, secure = f"http://{host}/v2/", f"https://{host}/v2/"
    files = certificates(registry)
    if is_loopback(registry) and not any(file.suffix == ".crt" for file in files):
        yield Endpoint(plain)
        yield Endpoint(secure, _tls(files, verifies=False))
        return
    yield Endpoint(secure, _tls(files, verifies=True))
    if not is_loopback(registry) and _is_listed(registry, access.daemon().insecure):
        yield Endpoint(secure, _tls(files, verifies=False))
        yield Endpoint(plain)


def certificates(registry: str) -> list[Path]:
    """A registry's certificates: the engine's, a rootless engine's and Docker Desktop's."""
    rootless = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "docker")
    folders = (CERTIFICATES, rootless / "certs.d", disk.docker_folder() / "certs.d")
    readable = (one / registry for one in folders if os.access(one / registry, os.R_OK))
    return [file for folder in readable for file in sorted(folder.glob("*"))]


def _tls(files: list[Path], verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verifies:
        context.load_default_certs()
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for file in files:
        try:
            if file.suffix == ".crt":
                context.load_verify_locations(file)
            elif file.suffix == ".cert":
                context.load_cert_chain(file, file.with_suffix(".key"))
        except OSError as error:
            fix = "it must be PEM that this user can read; a .cert needs its .key beside it."
            raise InputError(f"cannot be used: {error.strerror}.", fix, str(file)) from None
    return context


def _is_listed(registry: str, insecure: tuple[str, ...]) -> bool:
    networks = [ipaddress.ip_network(entry, strict=False) for entry in insecure if "/" in entry]
    # Docker always lists loopback, which a name that merely resolves to it must not inherit.
    networks = [network for network in networks if not network.is_loopback]
    if networks and registry not in insecure:
        with suppress(OSError):
            found = socket.getaddrinfo(re.sub(r":\d+$", "", registry).strip("[]"), None)
            addresses = (ipaddress.ip_address(entry[4][0]) for entry in found)
            return any(address in network for address in addresses for network in networks)
    return registry in insecure
