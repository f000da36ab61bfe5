"""Requests to one registry, with its login."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any
from urllib.parse import urlencode, urljoin

from urllib3 import HTTPResponse

from pinwheel import http
from pinwheel.errors import RegistryBusyError, RegistryError, RegistryFaultError
from pinwheel.oci import credentials
from pinwheel.oci.names import DOCKER_HUB
from pinwheel.text import shorten

_TIMEOUT_SECONDS = 30
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class Transport:
    def __init__(self, registry: str) -> None:
        self._registry, self._authorization = registry, ""
        is_loopback = _LOOPBACK.fullmatch(registry)
        host = f"registry-1.{registry}" if registry == DOCKER_HUB else registry
        self._root = f"{'http' if is_loopback else 'https'}://{host}/v2/"
        self._client = http.Client(
            self._login, _TIMEOUT_SECONDS, tries=3, pause=0.25, uses_proxy=not is_loopback
        )

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] | None = None,
        scopes: Sequence[str] = (),
    ) -> HTTPResponse | None:
        """None for 404. `path` may be a URL that the registry gave. A stream is sent only once."""
        url, headers, client = urljoin(self._root, path), headers or {}, self._client
        content: Any = body
        if body is not None and not isinstance(body, bytes):
            chunks = iter(partial(body.read, 1 << 20), b"")
            content = http.Stream(lambda: chunks, int(headers["Content-Length"]))
            client = replace(client, tries=1, timeout=client.timeout * client.tries)
        try:
            response = client.send(method, url, headers, content)
            # A host that we were redirected to would name a realm of its own.
            is_own = http.same_origin(response.url, self._root)
            if response.status_code == 401 and is_own and content is body:
                response.close()
                self._authorize(response.headers.get("WWW-Authenticate", ""), scopes)
                response = client.send(method, url, headers, content)
        except http.LIBRARY_ERRORS as error:
            raise self.failure(http.cause_of(error)) from None
        status, answer = response.status_code, response.raw
        if status < 300:
            answer.url = response.url
            return answer
        with response:
            if status == 404:
                return None
            cause = f"{status} {response.reason} {_codes(answer)}".strip()
        failure = self.failure(cause, is_denied=status in (401, 403))
        if status in client.repeated_statuses:
            kind = RegistryFaultError if status == 500 else RegistryBusyError
            raise kind(failure.cause, failure.fix)
        raise failure

    def failure(self, cause: str, is_denied: bool = False) -> RegistryError:
        fix = f"run `docker login {self._registry}`." if is_denied else "check it, and run again."
        return RegistryError(f"the registry {self._registry} failed: {shorten(cause, 300)}.", fix)

    def _login(self, url: str) -> str:
        return self._authorization if http.same_origin(url, self._root) else ""

    def _authorize(self, challenge: str, scopes: Sequence[str]) -> None:
        login = credentials.login(self._registry)
        basic = http.basic(*login) if login else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic
            return
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", self._root.partition("//")[0] + "//")):
            raise self.failure("it asks for the login without TLS")
        wanted = [*fields.get("scope", "").split(), *scopes]
        query = {"service": fields.get("service", ""), "scope": wanted}
        request: tuple[Any, ...]
        if login and login[0] == credentials.TOKEN_USER:
            grant = {"grant_type": "refresh_token", "refresh_token": login[1]}
            form = {**query, **grant, "scope": " ".join(wanted), "client_id": "pinwheel"}
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            request, basic = ("POST", realm, headers, urlencode(form).encode()), ""
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query, doseq=True)}"
            request = ("GET", url, {})
        client = replace(
            self._client, login=lambda to: basic if http.same_origin(to, realm) else ""
        )
        try:
            with client.send(*request) as response:
                if not response.ok:
                    raise ValueError(f"{response.status_code} {response.reason}")
                granted = response.json()
            self._authorization = f"Bearer {granted.get('token') or granted['access_token']}"
        except (*http.LIBRARY_ERRORS, ValueError, KeyError, AttributeError) as error:
            raise self.failure(f"it gave no token ({http.cause_of(error)})", True) from None


def _codes(answer: HTTPResponse) -> str:
    try:
        return ", ".join(item["code"] for item in json.loads(answer.read(1 << 16))["errors"])
    except (*http.LIBRARY_ERRORS, ValueError, KeyError, TypeError):
        return ""
