"""Requests to one registry, with its login. Every failure becomes a kind of `RegistryError`."""

from __future__ import annotations

import json
import math
import socket
import ssl
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Callable, TypeVar, Union
from urllib.parse import urljoin

from requests import Response
from urllib3 import HTTPResponse, Retry

from pinwheel import http
from pinwheel.errors import (
    RegistryBusyError,
    RegistryDeniedError,
    RegistryError,
    RegistryFaultError,
    RegistryRefusedError,
    RegistryUnavailableError,
)
from pinwheel.oci import credentials, endpoints, tokens
from pinwheel.oci.access import Access
from pinwheel.oci.endpoints import Endpoint
from pinwheel.text import shorten

_T = TypeVar("_T")
_Body = Union[bytes, http.Stream, None]

TIMEOUT_SECONDS = 30

_BUSY = (http.SERVER_ERRORS - {501}) | {408, 429}
_UNAVAILABLE_FIX = "check it, or raise --pinwheel-registry-patience, and run again."


class Transport:
    def __init__(
        self, registry: str, access: Access | None = None, scopes: Sequence[str] = ()
    ) -> None:
        """Every token is asked for `scopes`, beside what the registry's challenge names."""
        self.registry, self._access = registry, access or Access()
        self._endpoint: Endpoint | None = None  # The one that has answered.
        self._authorization = self._challenge = ""
        self._scopes, self._lock = list(scopes), threading.Lock()
        self._helper_error: credentials.HelperError | None = None
        uses_proxy = not endpoints.is_loopback(registry)
        self._client = http.Client(lambda _: "", TIMEOUT_SECONDS, uses_proxy=uses_proxy)

    def with_retries(self, action: Callable[[], _T], at_most: float | None = None) -> _T:
        return self._access.with_retries(self.registry, action, at_most)

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] | None = None,
        scopes: Sequence[str] = (),
    ) -> HTTPResponse | None:
        """Sends a request, with retries. A file is read into memory."""
        data = body if body is None or isinstance(body, bytes) else body.read()
        return self.with_retries(partial(self.send_once, method, path, headers, data, scopes))

    def send_once(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: _Body = None,
        scopes: Sequence[str] = (),
        timeout: float = TIMEOUT_SECONDS,
    ) -> HTTPResponse | None:
        """Sends a request once. None for 404. `path` may be a URL that the registry gave."""
        request = partial(self._request, method, path, headers or {}, body, timeout)
        try:
            # To a token that lacks the source of a mount, a registry just starts an upload.
            if new := [scope for scope in scopes if scope not in self._scopes]:
                self._authorize(self._challenge, new)
            endpoint, response = self._on_any_endpoint(request)
            # A host that we were redirected to would name a realm of its own.
            if response.status_code == 401 and http.same_origin(response.url, endpoint.root):
                response.close()
                self._authorize(response.headers.get("WWW-Authenticate", "Basic"), ())
                response = request(endpoint)
        except http.LIBRARY_ERRORS as error:
            raise self.lost_connection(error) from None
        if response.status_code < 300:
            answer: HTTPResponse = response.raw
            answer.url = response.url
            return answer
        refusal = self._refusal(response)
        if response.status_code == 404:
            return None
        raise refusal

    def failure(self, cause: str, is_denied: bool = False) -> RegistryError:
        text = f"the registry {self.registry} failed: {shorten(cause, 300)}."
        if not is_denied:
            return RegistryError(text, "check it, and run again.")
        if self._helper_error:
            return RegistryDeniedError(f"{text} {self._helper_error.cause}", self._helper_error.fix)
        return RegistryDeniedError(text, f"run `docker login {self.registry}`.")

    def unavailable(
        self,
        cause: str,
        kind: type[RegistryUnavailableError] = RegistryUnavailableError,
        retry_after: float = 0,
    ) -> RegistryUnavailableError:
        error = kind(self.failure(cause).cause, _UNAVAILABLE_FIX)
        error.registry, error.retry_after = self.registry, retry_after
        return error

    def lost_connection(self, error: BaseException) -> RegistryError:
        inner = http.innermost(error)
        if isinstance(inner, ssl.SSLError) and inner.errno == ssl.SSL_ERROR_SSL:
            folder = endpoints.CERTIFICATES / self.registry
            fix = (
                f"put its authority in {folder}/ca.crt, or add it to Docker's insecure-registries."
            )
            return RegistryError(self.failure(inner.strerror or "").cause, fix)
        # A machine that is offline should not wait for a name.
        return self.unavailable(
            str(inner), retry_after=math.inf if type(inner) is socket.gaierror else 0
        )

    def _on_any_endpoint(
        self, request: Callable[[Endpoint], Response]
    ) -> tuple[Endpoint, Response]:
        if self._endpoint:
            return self._endpoint, request(self._endpoint)
        errors, refused = [], None
        for endpoint in endpoints.endpoints(self.registry, self._access):
            try:
                response = request(endpoint)
            except http.LIBRARY_ERRORS as error:
                errors.append(error)
                continue
            # Go and nginx answer plain HTTP on a port for TLS with a 400 that is no JSON.
            is_json = "json" in response.headers.get("Content-Type", "")
            if response.status_code != 400 or is_json or endpoint.tls:
                self._endpoint = endpoint
                return endpoint, response
            refused = endpoint, response
        if refused:
            return refused
        raise errors[0]

    def _request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: _Body,
        timeout: float,
        endpoint: Endpoint,
    ) -> Response:
        def login(url: str) -> str:
            return self._authorization if http.same_origin(url, endpoint.root) else ""

        client = replace(self._client, login=login, timeout=timeout, tls=endpoint.tls)
        return client.send(method, urljoin(endpoint.root, path), headers, body)

    def _authorize(self, challenge: str, scopes: Sequence[str]) -> None:
        with self._lock:
            fields = tokens.fields_of(challenge)
            wanted = [*self._scopes, *scopes, *fields.get("scope", "").split()]
            if challenge.lower().startswith("bearer"):
                self._authorization = f"Bearer {self._token(fields, tokens.merged(wanted))}"
            elif challenge and (login := self._login()):
                self._authorization = http.basic(*login)
            self._challenge, self._scopes = challenge, list(dict.fromkeys(wanted))

    def _login(self) -> tuple[str, str] | None:
        try:
            return credentials.login(self.registry)
        except credentials.HelperError as error:
            self._helper_error = error
            return None

    def _token(self, fields: dict[str, str], scopes: list[str]) -> str:
        assert self._endpoint
        allowed = ("https://",) if self._endpoint.tls else ("https://", "http://")
        if not fields.get("realm", "").startswith(allowed):
            raise self.failure("it asks for the login without TLS")
        client = replace(self._client, tls=self._endpoint.tls)
        with tokens.ask(client, fields, scopes, self._login()) as response:
            if response.status_code in _BUSY:
                raise self._refusal(response)
            with suppress(ValueError, KeyError, AttributeError):
                granted = json.loads(response.content) if response.ok else {}
                return str(granted.get("token") or granted["access_token"])
        raise self.failure(f"it gave no token ({response.status_code} {response.reason})", True)

    def _refusal(self, response: Response) -> RegistryError:
        status, codes, wait = response.status_code, tuple[str, ...](), 0.0
        with response, suppress(*http.LIBRARY_ERRORS, ValueError, KeyError, TypeError):
            codes = tuple(one["code"] for one in json.loads(response.raw.read(1 << 16))["errors"])
        cause = f"{status} {response.reason} {', '.join(map(str, codes))}".strip()
        if status in _BUSY:
            with suppress(*http.LIBRARY_ERRORS):
                wait = Retry().get_retry_after(response.raw) or 0
            return self.unavailable(
                cause, RegistryFaultError if status == 500 else RegistryBusyError, wait
            )
        failure = self.failure(cause, is_denied=status in (401, 403))
        if not isinstance(failure, RegistryRefusedError):
            failure = RegistryRefusedError(failure.cause, failure.fix)
        failure.status, failure.codes = status, codes
        return failure
