"""Requests to one registry, with its login, time-outs and retries."""

from __future__ import annotations

import base64
import json
import re
import socket
import time
import urllib.request
from collections.abc import Mapping, Sequence
from http.client import HTTPException, HTTPResponse
from typing import IO
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin

from pinwheel.errors import RegistryBusyError, RegistryError, RegistryFaultError
from pinwheel.http import Redirects, same_origin
from pinwheel.oci import credentials
from pinwheel.oci.names import DOCKER_HUB
from pinwheel.text import shorten

_TIMEOUT_SECONDS = 60
_PAUSES = (0.1, 0.5, None)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class Transport:
    def __init__(self, registry: str) -> None:
        self._registry, self._authorization = registry, ""
        is_loopback = _LOOPBACK.fullmatch(registry)
        host = f"registry-1.{registry}" if registry == DOCKER_HUB else registry
        self._root = f"{'http' if is_loopback else 'https'}://{host}/v2/"
        proxies = urllib.request.ProxyHandler({} if is_loopback else None)
        self._opener = urllib.request.build_opener(proxies, Redirects())

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] | None = None,
        scopes: Sequence[str] = (),
    ) -> HTTPResponse | None:
        """None for 404. `path` may be a URL that the registry gave. A stream is sent only once."""
        url = urljoin(self._root, path)
        can_repeat = body is None or isinstance(body, bytes)
        pauses, challenged = iter(_PAUSES), False
        while True:
            kind, has_timed_out = RegistryError, False
            request = urllib.request.Request(url, body, dict(headers or {}), method=method)
            if self._authorization and same_origin(url, self._root):
                request.add_unredirected_header("Authorization", self._authorization)
            try:
                response: HTTPResponse = self._opener.open(request, timeout=_TIMEOUT_SECONDS)
                return response
            except HTTPError as error:
                with error:
                    if error.code == 404:
                        return None
                    # A host that we were redirected to would name a realm of its own.
                    is_own = same_origin(error.url, self._root)
                    if error.code == 401 and is_own and can_repeat and not challenged:
                        self._authorize(error.headers.get("WWW-Authenticate", ""), scopes)
                        challenged = True
                        continue
                    cause = f"{error.code} {error.reason} {_codes(error)}".strip()
                if error.code < 500 and error.code != 429:
                    raise self.failure(cause, error.code in (401, 403)) from None
                kind = RegistryFaultError if error.code == 500 else RegistryBusyError
            except (OSError, HTTPException) as error:
                reason = getattr(error, "reason", error)
                cause, has_timed_out = str(reason), isinstance(reason, socket.timeout)
            pause = next(pauses)
            if pause is None or not can_repeat or has_timed_out:
                failure = self.failure(cause)
                raise kind(failure.cause, failure.fix)
            time.sleep(pause)

    def failure(self, cause: str, is_denied: bool = False) -> RegistryError:
        fix = f"run `docker login {self._registry}`." if is_denied else "check it, and run again."
        return RegistryError(f"the registry {self._registry} failed: {shorten(cause, 300)}.", fix)

    def _authorize(self, challenge: str, scopes: Sequence[str]) -> None:
        login = credentials.login(self._registry)
        basic = login and "Basic " + base64.b64encode(":".join(login).encode()).decode()
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic or ""
            return
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", self._root.partition("//")[0] + "//")):
            raise self.failure("it asks for the login without TLS")
        wanted = [*fields.get("scope", "").split(), *scopes]
        query = {"service": fields.get("service", ""), "scope": wanted}
        if login and login[0] == credentials.TOKEN_USER:
            grant = {"grant_type": "refresh_token", "refresh_token": login[1]}
            form = {**query, **grant, "scope": " ".join(wanted), "client_id": "pinwheel"}
            request = urllib.request.Request(realm, urlencode(form).encode())
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query, doseq=True)}"
            request = urllib.request.Request(url)
            if basic:
                request.add_unredirected_header("Authorization", basic)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                granted = json.load(response)
            self._authorization = f"Bearer {granted.get('token') or granted['access_token']}"
        except (OSError, HTTPException, ValueError, KeyError, AttributeError) as error:
            raise self.failure(f"it gave no token ({error})", is_denied=True) from None


def _codes(error: HTTPError) -> str:
    try:
        return ", ".join(item["code"] for item in json.loads(error.read(1 << 16))["errors"])
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return ""
