"""How HTTP redirects are followed, by downloads and by the registry client alike."""

from __future__ import annotations

import urllib.request
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit


class Redirects(urllib.request.HTTPRedirectHandler):
    """Follows those that curl and pip do. A login goes only to the server that it was for."""

    def http_error_308(self, req: urllib.request.Request, fp: Any, _: int, *args: Any) -> Any:
        # Before 3.11, Python knows no 308. It differs from a 307 only in how it may be cached.
        return self.http_error_307(req, fp, HTTPStatus.TEMPORARY_REDIRECT, *args)

    def redirect_request(self, req: urllib.request.Request, *args: Any) -> Any:
        new = super().redirect_request(req, *args)
        # Before 3.13, Python follows a HEAD with a GET, which for a layer is gigabytes.
        if new and req.get_method() == "HEAD":
            new.method = "HEAD"
        login = req.get_header("Authorization")
        if new and login and same_origin(new.full_url, req.full_url):
            new.add_unredirected_header("Authorization", login)
        return new


def same_origin(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]
