"""What a registry's challenge asks for: a password, or a token for some repositories."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import urlencode

from requests import Response

from pinwheel import http
from pinwheel.oci import credentials


def fields_of(challenge: str) -> dict[str, str]:
    return dict(re.findall(r'(\w+)="([^"]*)"', challenge))


def merged(scopes: Iterable[str]) -> list[str]:
    """One for each repository, since some token services keep only the last."""
    actions: dict[str, set[str]] = {}
    for scope in scopes:
        resource, _, listed = scope.rpartition(":")
        actions.setdefault(resource, set()).update(listed.split(","))
    return [f"{name}:{','.join(sorted(its))}".lstrip(":") for name, its in actions.items()]


def ask(
    client: http.Client, fields: dict[str, str], scopes: list[str], login: tuple[str, str] | None
) -> Response:
    """The login goes to the realm that the challenge names, and follows no redirect from it."""
    realm, query = fields["realm"], {"service": fields.get("service", ""), "scope": scopes}
    if login and login[0] == credentials.TOKEN_USER:
        grant = {"grant_type": "refresh_token", "refresh_token": login[1]}
        form = {**query, **grant, "scope": " ".join(scopes), "client_id": "pinwheel"}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        anonymous = replace(client, login=lambda _: "")
        return anonymous.send("POST", realm, headers, urlencode(form).encode())
    basic = http.basic(*login) if login else ""
    client = replace(client, login=lambda url: basic if http.same_origin(url, realm) else "")
    mark = "&" if "?" in realm else "?"
    return client.send("GET", f"{realm}{mark}{urlencode(query, doseq=True)}", {})
