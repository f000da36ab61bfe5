"""Files as the assets of a GitHub release.

GitHub cannot delete on a condition, and a dead upload looks like one that is under way. So a file
goes up under a name of its own, is verified, and is then renamed, which fails if the name is taken.
"""

from __future__ import annotations

import re
import uuid
from typing import Any
from urllib.parse import quote

from pinwheel.errors import BuildError, InputError
from pinwheel.release.github_api import TRIES, Api, Reply
from pinwheel.wheels.index import urls
from pinwheel.wheels.index.files import File, digest, taken

SIZE_LIMIT = 2 << 30

Asset = dict[str, Any]


class Release:
    def __init__(self, api: Api, repository: str, tag: str) -> None:
        self._api, self._tag = api, tag
        self._url = f"{api.url}/repos/{repository}/releases"
        self._shown = f"release {tag} of {repository}"
        self._release: dict[str, Any] | None = None
        self._hashes: dict[int, str] = {}
        self._urls: dict[str, str] = {}

    def check(self, file: File) -> None:
        if file.size >= SIZE_LIMIT:
            cause = f"{file.name} has {file.size} bytes, and GitHub takes only files under 2 GiB."
            raise InputError(cause, "build for fewer architectures, or upload to a folder.")
        if not re.fullmatch(r"[\w.+-]+", file.name, re.ASCII):
            cause = f"GitHub would rename {file.name}, and installers would then skip it."
            raise InputError(cause, "drop the version's epoch, or upload to a folder.")
        if self._find() and (asset := _named(self._assets(), file)):
            self._verify(asset, file)

    def put(self, file: File) -> bool:
        """False if it was there already."""
        self._create()
        prefix = f"partial-{digest([file.name.encode()])[:16]}-"
        failures: list[Reply] = []
        is_new = False
        while True:
            assets = self._assets()
            partial = [asset for asset in assets if asset["name"].startswith(prefix)]
            if done := _named(assets, file):
                # The name is taken for good, so none of these can become the published file.
                for asset in partial:
                    if asset["id"] != done["id"]:
                        self._delete(asset)
                self._verify(done, file)
                self._urls[file.name] = self._public_url(done)
                return is_new
            if failures:
                last = failures[-1]
                is_race = last.status == 404 or "already_exists" in last.message
                if len(failures) == TRIES or not (last.is_transient or is_race):
                    raise last.failure(f"upload {file.name} to {self._shown}")
            reply = self._attempt(file, prefix, partial, assets)
            is_new = is_new or reply.ok
            # Even a success counts, so that a list which never shows the asset cannot loop.
            failures.append(Reply(0, message="the asset is not listed") if reply.ok else reply)
            if reply.is_transient and len(failures) < TRIES:
                self._api.back_off(reply, len(failures) - 1)

    def url(self, file: File) -> str:
        return self._urls[file.name]

    def _attempt(self, file: File, prefix: str, partial: list[Asset], every: list[Asset]) -> Reply:
        ready = next((asset for asset in partial if self._holds(asset, file)), None)
        if ready is None:
            assert self._release
            url = self._release["upload_url"].partition("{")[0]
            reply = self._api.upload(f"{url}?name={prefix}{uuid.uuid4().hex}", file)
            if not reply.ok:
                return reply
            ready = reply.data
            if not self._holds(ready, file):
                self._delete(ready)
                return Reply(0, message="it holds other bytes than were sent")
        for asset in every:
            # Another tool's upload under the real name. To delete it could lose a finished file.
            if asset["name"] == file.name:
                now = self._api.call("GET", asset["url"])
                if now.ok and now.data["state"] != "uploaded":
                    cause = f"another tool has an unfinished upload of {file.name}."
                    fix = "run again once it has ended; if it was given up, delete that asset."
                    raise BuildError(cause, fix, self._shown)
        reply = self._api.call("PATCH", ready["url"], name=file.name)
        if reply.ok and reply.data["name"] != file.name:
            self._delete(ready)
            cause = f"GitHub renamed {file.name} to {reply.data['name']}, which installers skip."
            raise BuildError(cause, "upload to a folder instead.", self._shown)
        return reply

    def _find(self) -> bool:
        if self._release is None:
            reply = self._api.call("GET", f"{self._url}/tags/{quote(self._tag, safe='')}")
            if not reply.ok and reply.status != 404:
                raise reply.failure(f"read {self._shown}")
            self._release = reply.data
        return self._release is not None

    def _create(self) -> None:
        if self._release:
            return
        names = {"tag_name": self._tag, "name": self._tag}
        reply = self._api.call("POST", self._url, **names, make_latest="false")
        # Whoever won a race to create it, downloads come from the release that the tag gives.
        if not self._find():
            if not reply.ok:
                raise reply.failure(f"create {self._shown}")
            self._release = reply.data

    def _assets(self) -> list[Asset]:
        assert self._release
        return list(self._api.pages(self._release["assets_url"], f"list {self._shown}"))

    def _verify(self, asset: Asset, file: File) -> None:
        if not self._holds(asset, file):
            raise taken(file.name, self._shown)

    def _holds(self, asset: Asset, file: File) -> bool:
        if asset["state"] != "uploaded" or asset["size"] != file.size:
            return False
        algorithm, _, found = (asset.get("digest") or "").partition(":")
        if algorithm == "sha256":
            return found == file.sha256
        if asset["id"] not in self._hashes:  # Older assets and servers have no digest.
            reply = self._api.sha256(asset["url"])
            if reply.status == 404 and asset["name"] != file.name:
                return False  # Swept away by a publisher that finished first.
            if not reply.ok:
                raise reply.failure(f"read {file.name} back from {self._shown}")
            self._hashes[asset["id"]] = reply.data
        return self._hashes[asset["id"]] == file.sha256

    def _delete(self, asset: Asset) -> None:
        reply = self._api.call("DELETE", asset["url"])
        if not reply.ok and reply.status != 404:
            raise reply.failure(f"delete the unfinished {asset['name']} from {self._shown}")

    def _public_url(self, asset: Asset) -> str:
        url = urls.join(asset["browser_download_url"].rpartition("/")[0], asset["name"])
        reply = self._api.probe(url)
        if not reply.ok:
            cause = reply.failure(f"download {url} without a token").cause
            raise BuildError(cause, "check that the repository is public, and run again.")
        return url


def _named(assets: list[Asset], file: File) -> Asset | None:
    return next((x for x in assets if (x["name"], x["state"]) == (file.name, "uploaded")), None)
