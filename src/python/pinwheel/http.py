"""Every request to a registry, a package index or GitHub.

It is `requests` on top of urllib3's `Retry`, for proxies, cookies and `.netrc` as pip has them.
"""

from __future__ import annotations

import base64
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from requests import PreparedRequest, Response
from urllib3.exceptions import InsecureRequestWarning, ProtocolError, ReadTimeoutError

T = TypeVar("T")

LIBRARY_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
SERVER_ERRORS = frozenset(range(500, 600))

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}

# Only a registry that Docker's own settings call insecure goes unverified.
urllib3.disable_warnings(InsecureRequestWarning)


@dataclass(frozen=True)
class Stream:
    """A body that is too large for memory."""

    chunks: Callable[[], Iterator[bytes]]
    size: int

    def __iter__(self) -> Iterator[bytes]:
        return self.chunks()

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True)
class Client:
    # Gives the Authorization header for a URL, or "". It is asked again after each redirect.
    login: Callable[[str], str]
    timeout: float
    tries: int = 1
    pause: float = 0  # The second try follows at once; then twice this, doubling.
    repeated_statuses: frozenset[int] = SERVER_ERRORS | {408, 429}
    uses_proxy: bool = True
    follows_redirects: bool = True
    tls: ssl.SSLContext | None = None  # By default, this machine's authorities.
    # A copy of the client shares them, so that not every request costs a handshake.
    connections: urllib3.PoolManager = field(default_factory=lambda: urllib3.PoolManager(maxsize=8))

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Stream | None = None
    ) -> Response:
        """Any status is an answer. The body is unread, and in `raw` as the server stores it."""
        return self._send(method, url, headers, body, self._retry())

    def get(self, url: str, headers: Mapping[str, str], read: Callable[[Response], T]) -> T:
        """A body that is cut short uses up a try too. urllib3 stops watching at the headers."""
        retry = self._retry()
        while True:
            with self._send("GET", url, headers, None, retry) as response:
                try:
                    return read(response)
                except (ProtocolError, ReadTimeoutError) as error:
                    retry = (response.raw.retries or retry).increment("GET", url, error=error)
            retry.sleep()

    def _retry(self) -> urllib3.Retry:
        return urllib3.Retry(
            self.tries - 1,
            allowed_methods=None,
            status_forcelist=self.repeated_statuses,
            backoff_factor=self.pause,
            raise_on_status=False,
            respect_retry_after_header=False,  # A registry's quota can ask for hours.
        )

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: Any, retry: urllib3.Retry
    ) -> Response:
        session, adapter = _Session(self.login), _SystemTrust(max_retries=retry)
        adapter.poolmanager, adapter.tls = self.connections, self.tls
        session.trust_env = self.uses_proxy
        session.headers.update({"User-Agent": "pinwheel", "Accept-Encoding": "identity"})
        session.adapters = dict.fromkeys(("http://", "https://"), adapter)
        verify = not self.tls or self.tls.verify_mode != ssl.CERT_NONE
        return session.request(
            method,
            url,
            data=body,
            headers=headers,
            timeout=self.timeout,
            stream=True,
            allow_redirects=self.follows_redirects,
            verify=verify,
        )


class _Session(requests.Session):
    def __init__(self, login: Callable[[str], str]) -> None:
        super().__init__()
        self._login, self.auth = login, self.rebuild_auth

    def rebuild_auth(self, request: PreparedRequest, _: object = None) -> PreparedRequest:
        request.headers.pop("Authorization", None)
        if login := self._login(request.url or ""):
            request.headers["Authorization"] = login
        return request

    def get_redirect_target(self, response: Response) -> str | None:
        """A write that a redirect turned into a GET would seem to have succeeded."""
        keeps_method = response.request.method in ("GET", "HEAD") or response.status_code >= 307
        return super().get_redirect_target(response) if keeps_method else None


class _SystemTrust(requests.adapters.HTTPAdapter):
    tls: ssl.SSLContext | None = None

    def build_connection_pool_key_attributes(self, *args: Any, **named: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **named)
        return host, {**pool, "ssl_context": self.tls}

    def cert_verify(self, connection: Any, url: str, verify: Any, cert: Any) -> None:
        """Trusts this machine's authorities and not certifi's, as git and docker do."""
        if verify is not True:
            super().cert_verify(connection, url, verify, cert)  # type: ignore[no-untyped-call]


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def same_origin(one: str, other: str) -> bool:
    return _origin(one) == _origin(other)


def _origin(url: str) -> tuple[str, str]:
    scheme, host = urlsplit(url.lower())[:2]
    return scheme, host.removesuffix(_DEFAULT_PORTS.get(scheme, ""))


def innermost(error: BaseException) -> BaseException:
    """The libraries wrap an error several times, and quote URLs that can hold a signature."""
    while isinstance(error, LIBRARY_ERRORS) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def cause_of(error: BaseException) -> str:
    return str(innermost(error))
