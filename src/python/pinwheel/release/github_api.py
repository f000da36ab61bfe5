"""Requests to GitHub's REST API: credentials, paging and rate limits."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from time import sleep, time
from typing import Any
from urllib.parse import urlsplit

from requests import Response

from pinwheel import http
from pinwheel.errors import BuildError, InputError
from pinwheel.text import duration, shorten
from pinwheel.wheels.index import urls
from pinwheel.wheels.index.files import File, digest

TRIES = 6
LONGEST_WAIT_SECONDS = 15 * 60
_TIMEOUT_SECONDS = 300
_BYTES = "application/octet-stream"
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_FIXES = {
    401: "set GITHUB_TOKEN to a token that is still valid.",
    403: "give the token write access to the repository's contents.",
    404: "check the repository's name, and that the token may write to its contents.",
    422: "check that the repository has a commit, and that its releases are not immutable.",
}


def token_for(url: str) -> str:
    """The token, if `url` is on the GitHub that GITHUB_API_URL names."""
    api, asked = urlsplit(os.environ.get("GITHUB_API_URL", "").lower()), urlsplit(url.lower())
    site = api.netloc.removeprefix("api.")
    hosts = (api.netloc, site, f"uploads.{site}")
    if not site or asked.scheme != api.scheme or asked.netloc not in hosts:
        return ""
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if not re.fullmatch("[!-~]*", token):  # http.client would quote it in its complaint.
        raise InputError("the GitHub token holds a space or a stray character.", "set it again.")
    return token


@dataclass(frozen=True)
class Reply:
    status: int  # 0 if the connection failed.
    headers: Mapping[str, str] = field(default_factory=dict)
    data: Any = None
    message: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_transient(self) -> bool:
        return not self.status or self.status >= 500

    def failure(self, doing: str) -> BuildError:
        answer = f"HTTP {self.status} {self.message}" if self.status else self.message
        fix = _FIXES.get(self.status, "run again; what is already published is kept.")
        return BuildError(f"cannot {doing}: {answer.rstrip('. ')}.", fix)


def _parse(response: Response) -> Any:
    return json.loads(response.raw.read() or b"null")


class Api:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.url, self._say = os.environ.get("GITHUB_API_URL", "").rstrip("/"), say
        parts = urls.split(self.url, "GITHUB_API_URL")
        is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if "@" in parts.netloc or not (parts.scheme == "https" or is_local):
            fix = "set it to the API's address, such as https://api.github.com, with no login."
            raise InputError("GITHUB_API_URL is not set to an https URL.", fix)
        self._token = token_for(self.url)
        if not self._token:
            raise InputError("there is no GitHub token.", "set GITHUB_TOKEN or GH_TOKEN.")
        self._client = http.Client(
            lambda url: f"Bearer {self._token}" if token_for(url) else "",
            _TIMEOUT_SECONDS,
            tries=TRIES,
            pause=1,
            repeated_statuses=http.SERVER_ERRORS,
        )

    def call(self, method: str, url: str, **fields: str) -> Reply:
        body = json.dumps(fields).encode() if fields else None
        return self._send(self._client, method, url, {"Content-Type": "application/json"}, body)

    def pages(self, url: str, doing: str) -> Iterator[Any]:
        url += "?per_page=100"
        while url:
            reply = self.call("GET", url)
            if not reply.ok:
                raise reply.failure(doing)
            yield from reply.data
            following = re.search(r'<([^>]+)>;\s*rel="next"', reply.headers.get("Link", ""))
            url = following[1] if following else ""

    def upload(self, url: str, file: File) -> Reply:
        """Uploads an asset.

        It is not repeated after a failure, which may have left an asset of that name.
        """
        headers, body = {"Content-Type": _BYTES}, http.Stream(file.chunks, file.size)
        return self._send(replace(self._client, tries=1), "POST", url, headers, body)

    def sha256(self, url: str) -> Reply:
        def read(response: Response) -> str:
            return digest(response.raw.stream(1 << 20))

        return self._send(self._client, "GET", url, {"Accept": _BYTES}, read=read)

    def probe(self, url: str) -> Reply:
        """Start a download as an installer would, with no token. A new one may lag."""
        statuses = http.SERVER_ERRORS | {404}
        client = replace(self._client, login=lambda _: "", repeated_statuses=statuses)
        return self._send(client, "GET", url, {"Accept": "*/*"}, read=lambda _: None)

    def back_off(self, reply: Reply, failures: int) -> None:
        self._wait(2**failures, f"GitHub failed ({reply.message or reply.status})")

    def _wait(self, seconds: float, why: str) -> None:
        self._say(f"{why}; trying again in {duration(seconds)}")
        sleep(seconds)

    def _send(
        self,
        client: http.Client,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | http.Stream | None = None,
        read: Callable[[Response], Any] = _parse,
    ) -> Reply:
        """Waits out a rate limit, which GitHub may state only in the answer's body."""

        def reply_of(response: Response) -> Reply:
            if response.status_code < 300:
                return Reply(response.status_code, response.headers, read(response))
            message = _complaint(response.raw.read(1 << 16)) or response.reason
            return Reply(response.status_code, response.headers, None, self._clean(message))

        headers, limits, waited = {**_HEADERS, **headers}, 0, 0.0
        while True:
            try:
                if method == "GET":
                    reply = client.get(url, headers, reply_of)
                else:
                    with client.send(method, url, headers, body) as response:
                        reply = reply_of(response)
            except (*http.LIBRARY_ERRORS, ValueError) as error:
                return Reply(0, message=self._clean(http.cause_of(error)))
            if not (seconds := _rate_limit(reply, limits)):
                return reply
            limits, waited = limits + 1, waited + seconds
            if waited > LONGEST_WAIT_SECONDS or limits > 2 * TRIES:
                raise BuildError(
                    f"GitHub's rate limit holds for another {duration(seconds)}. Pinwheel"
                    f" waits at most {LONGEST_WAIT_SECONDS // 60} min for one request.",
                    "run again later; what is already published is kept.",
                )
            self._wait(seconds, "GitHub's rate limit is reached")

    def _clean(self, message: str) -> str:
        return shorten(message.replace(self._token, "***"), 300)


def _complaint(body: bytes) -> str:
    try:
        data = json.loads(body)
        details = (error.get("message") or error["code"] for error in data.get("errors", ()))
        return ": ".join([data["message"], *details])
    except (ValueError, LookupError, TypeError, AttributeError):  # A gateway answers in HTML.
        return ""


def _rate_limit(reply: Reply, earlier: int) -> float:
    """The seconds that a reply asks us to wait, or 0."""
    if reply.status not in (403, 429, 503):
        return 0
    after, reset = (reply.headers.get(name, "") for name in ("Retry-After", "x-ratelimit-reset"))
    if after.isdecimal():
        return max(int(after), 1)
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time(), 0) + 1
    return 60 << earlier if reply.status == 429 or "rate limit" in reply.message.lower() else 0
