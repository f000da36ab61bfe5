"""The releases of a Python package that a pin can name, as the configured indexes list them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins import wheel_tags
from pinwheel.sources.pins.download import (
    NotFoundError,
    download_answer,
    download_mirrored,
    wrong_checksum,
)
from pinwheel.sources.pins.index_page import ACCEPT, Link, links_in
from pinwheel.sources.pins.logins import with_encoded_login
from pinwheel.text import shorten

LATEST = "latest"


@dataclass(frozen=True)
class ReleaseFile:
    name: str
    version: Version
    url: str
    sha256: str  # Empty where the index does not say.
    is_yanked: bool


class Releases:
    """The releases that have the kind of file that the pin takes: a wheel, or the source."""

    def __init__(self, pin: Pin, remotes: Remotes, indexes: Sequence[str], scratch: Path) -> None:
        self._pin, self._remotes, self._scratch = pin, remotes, scratch
        self._failure: BuildError | None = None
        links = []
        for index in indexes:
            try:
                links += self._links_of(f"{index.rstrip('/')}/{canonicalize_name(pin.location)}/")
            except NotFoundError:
                continue
            except BuildError as error:
                self._failure = error
        self._files = _usable_files(pin, links)

    def versions(self) -> list[Version]:
        """Oldest first, without the yanked ones."""
        self._require_every_index()
        return sorted({file.version for file in self._files if not file.is_yanked})

    def newer(self) -> list[Version]:
        """Than the pin's. Pre-releases count if the pin is on one, or there is nothing else."""
        found = self.versions()
        own = parse_version(self._pin.ref)
        if own is None or not own.is_prerelease:
            found = [version for version in found if not version.is_prerelease] or found
        return [version for version in found if own is None or version > own]

    def is_yanked(self, version: str) -> bool:
        files = self._files_of(version)
        return bool(files) and all(file.is_yanked for file in files)

    def choose(self, version: str) -> ReleaseFile:
        """The file that pip would take of a version, or of the latest. Never a yanked one."""
        if version == LATEST:
            version = str(max(self.newer(), default=self._pin.ref))
        self._require_every_index()
        for file in self._files_of(version):
            if not file.is_yanked:
                return file
        raise self._no_release(version)

    def checksum_of(self, file: ReleaseFile) -> str:
        path = self._scratch / "unlisted-checksum"
        return file.sha256 or download_mirrored(file.url, path, self._pin, self._remotes)

    def download_locked(self, into: Path) -> ReleaseFile:
        """The file with the pin's checksum, even if it was yanked or a better one came later."""
        pin, files = self._pin, self._files_of(self._pin.ref)
        listed = [file for file in files if file.sha256 == pin.checksum]
        unknown = [file for file in files if not file.sha256]
        error = self._failure or self._no_release(pin.ref)
        for file in listed[:1] or unknown or files[:1]:
            found = download_mirrored(file.url, into, pin, self._remotes)
            if found == pin.checksum:
                return file
            error = self._failure or wrong_checksum(file.url, found, pin)
        raise error

    def _files_of(self, version: str) -> list[ReleaseFile]:
        return [file for file in self._files if file.version == parse_version(version)]

    def _require_every_index(self) -> None:
        """A checksum proves a file, but only every index can tell which files there are."""
        if self._failure:
            raise self._failure

    def _no_release(self, version: str) -> InputError:
        pin = self._pin
        release = shorten(f"{pin.location} {version}", 200)
        kind = f"a wheel for {pin.wheel}" if pin.wheel else "a source release"
        cause = f"no Python index has {kind} of {release}."
        if self.is_yanked(version):
            cause = f"{release} was yanked by its makers."
        fix = "check the package's name, `wheel`, and [python-repos].indexes."
        if known := sorted({file.version for file in self._files if not file.is_yanked}):
            fix = f"choose another version; the newest are {', '.join(map(str, known[-5:]))}."
        return InputError(cause, fix, pin.file, pin.lines.get("version", 0))

    def _links_of(self, url: str) -> list[Link]:
        path = self._scratch / "index-page"
        url = with_encoded_login(url, self._pin.file)
        url = Path(url).as_uri() + "/" if url.startswith("/") else url
        page = f"{url}index.html" if url.startswith("file:") else url
        answer = download_answer(page, path, self._pin, self._remotes, ACCEPT)
        try:
            return links_in(path.read_bytes(), answer, url)
        except (ValueError, LookupError, TypeError, OSError, EOFError) as error:
            cause = f"{shorten(url, 300)} is no page of a Python index: {shorten(str(error))}."
            raise BuildError(cause, "check [python-repos].indexes.", self._pin.file) from None


def _usable_files(pin: Pin, links: Sequence[Link]) -> list[ReleaseFile]:
    """The best first."""
    ranked = list(_ranked_files(pin, links))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return [file for _, file in ranked]


def _ranked_files(
    pin: Pin, links: Sequence[Link]
) -> Iterator[tuple[tuple[object, ...], ReleaseFile]]:
    for link in links:
        url, _, fragment = link.url.partition("#")
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        try:
            project, version, rank = _described(name, pin.wheel)
        except ValueError:  # Another kind of file, or a version from before PEP 440.
            continue
        if project == canonicalize_name(pin.location) and _suits_python(link, pin.wheel):
            sha256 = re.fullmatch("sha256=([0-9a-fA-F]{64})", fragment)
            yield (
                rank,
                ReleaseFile(
                    name, version, url, sha256[1].lower() if sha256 else "", link.is_yanked
                ),
            )


def _described(name: str, wheel: str) -> tuple[str, Version, tuple[object, ...]]:
    """The project, the version and the rank of a file. Raises ValueError if it is of no use."""
    if "/" in name:
        raise ValueError(f"{name} is no file's name")
    if not wheel:
        return *parse_sdist_filename(re.sub(r"\.(tgz|tar(\.bz2|\.xz)?)$", ".tar.gz", name)), ()
    project, version, build, tags = parse_wheel_filename(name)
    ranks = wheel_tags.ranks(wheel)
    return project, version, (max(-ranks[tag] for tag in tags if tag in ranks), build)


def _suits_python(link: Link, wheel: str) -> bool:
    try:
        wanted = SpecifierSet(link.requires_python)
    except InvalidSpecifier:  # pip ignores it too.
        return True
    # A tag does not tell the patch release, so a late one is assumed.
    return not wheel or f"{wheel_tags.python_version(wheel)}.99" in wanted


def parse_version(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
