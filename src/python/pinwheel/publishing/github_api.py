"""Requests to GitHub's REST API: credentials, redirects, paging, rate limits and retries."""

from __future__ import annotations

import http.client
import json
import os
import re
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from time import sleep, time
from typing import Any
from urllib.parse import urljoin, urlsplit

from pinwheel.errors import BuildError, InputError
from pinwheel.text import duration, shorten
from pinwheel.wheels.index import urls
from pinwheel.wheels.index.files import File, chunks_of, digest

TRIES = 6
LONGEST_WAIT_SECONDS = 15 * 60
_TIMEOUT_SECONDS = 300
_MOST_REDIRECTS = 5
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
    headers: Message = field(default_factory=Message)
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


def _parse(response: http.client.HTTPResponse) -> Any:
    return json.loads(response.read() or b"null")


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
        # With no handler for errors or redirects, every status comes back as a response.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler())
        self._opener.add_handler(urllib.request.UnknownHandler())

    def call(self, method: str, url: str, **fields: str) -> Reply:
        body = File.of("", json.dumps(fields).encode()) if fields else None
        return self._retry(lambda: self._send(method, url, body))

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
        """Not repeated after a failure, which may have left an asset of that name."""
        headers = {"Content-Type": "application/octet-stream"}
        return self._retry(lambda: self._send("POST", url, file, headers), lambda _: False)

    def sha256(self, url: str) -> Reply:
        def read(response: http.client.HTTPResponse) -> str:
            found = digest(chunks_of(response))
            if response.length:  # A sized read does not complain of an early end.
                raise http.client.IncompleteRead(b"", response.length)
            return found

        headers = {"Accept": "application/octet-stream"}
        return self._retry(lambda: self._send("GET", url, None, headers, read))

    def probe(self, url: str) -> Reply:
        """Start a download as an installer would, with no token. A new one may lag."""
        return self._retry(
            lambda: self._send("GET", url, None, {"Accept": "*/*"}, lambda _: None, public=True),
            lambda reply: reply.is_transient or reply.status == 404,
        )

    def back_off(self, reply: Reply, failures: int) -> None:
        self._wait(2**failures, f"GitHub failed ({reply.message or reply.status})")

    def _wait(self, seconds: float, why: str) -> None:
        self._say(f"{why}; trying again in {duration(seconds)}")
        sleep(seconds)

    def _retry(
        self,
        send: Callable[[], Reply],
        may_pass: Callable[[Reply], bool] = lambda reply: reply.is_transient,
    ) -> Reply:
        failures, limits, waited = 0, 0, 0.0
        while True:
            reply = send()
            if seconds := _rate_limit(reply, limits):
                limits, waited = limits + 1, waited + seconds
                if waited > LONGEST_WAIT_SECONDS or limits > 2 * TRIES:
                    raise BuildError(
                        f"GitHub's rate limit holds for another {duration(seconds)}. Pinwheel"
                        f" waits at most {LONGEST_WAIT_SECONDS // 60} min for one request.",
                        "run again later; what is already published is kept.",
                    )
                self._wait(seconds, "GitHub's rate limit is reached")
            elif may_pass(reply) and failures < TRIES - 1:
                self.back_off(reply, failures)
                failures += 1
            else:
                return reply

    def _send(
        self,
        method: str,
        url: str,
        body: File | None,
        extra: dict[str, str] | None = None,
        read: Callable[[http.client.HTTPResponse], Any] = _parse,
        public: bool = False,
    ) -> Reply:
        headers = {
            "Accept": "application/vnd.github+json",
            "User-Agent": "pinwheel",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        if body:
            headers.update({"Content-Type": "application/json", "Content-Length": str(body.size)})
        headers.update(extra or {})
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                data = body.chunks() if body else None
                request = urllib.request.Request(url, data, headers, method=method)
                if not public and token_for(url):
                    request.add_header("Authorization", f"Bearer {self._token}")
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    status, location = response.status, response.headers.get("Location")
                    if status < 300:
                        return Reply(status, response.headers, read(response))
                    if status >= 400 or not location:
                        message = _complaint(response.read(1 << 16)) or response.reason
                        return Reply(status, response.headers, None, self._clean(message))
                url = urljoin(url, location)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return Reply(0, message=self._clean(str(getattr(error, "reason", error))))
        return Reply(status, message="too many redirects")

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
