"""Upload wheels, verify them, and only then list them in an index."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from pinwheel.disk import scratch_folder
from pinwheel.errors import InputError
from pinwheel.release.git_index import GitIndex, split_login
from pinwheel.release.github_api import Api
from pinwheel.release.github_release import Release
from pinwheel.text import shorten
from pinwheel.wheels.index import folder_index, pages, urls
from pinwheel.wheels.index.files import File, Wheel, read_wheels

# What is safe as a git ref, as a folder inside another and in a URL.
_PART = r"(?![.-])(?:[\w+!-]|\.(?!\.))+(?<!\.)(?<!\.lock)"
_NAMES = re.compile(rf"{_PART}(/{_PART})*", re.ASCII)


@dataclass(frozen=True)
class Destination:
    upload_to: str
    """`github:OWNER/REPO`, or a folder."""
    index: str = field(repr=False)
    """`git+URL`, which may hold credentials, or a folder."""
    release_tag: str = "v{version}"
    """The release or sub-folder. {version} has no local part; {name} is the normalised project."""
    base_url: str = ""
    """Where a folder is served. By default, links are relative if the index is a folder too."""
    branch: str = ""
    """By default, the repository's own."""
    path: str = ""
    """The index's root inside the repository or folder."""


def check(destination: Destination) -> None:
    """Raises InputError for a destination that cannot work. Uses no network."""
    upload_to, index = destination.upload_to, destination.index
    is_github, is_git = upload_to.startswith("github:"), index.startswith("git+")
    if not (re.fullmatch(r"github:[\w-]+/(?!\.+$)[\w.-]+", upload_to, re.A) or _is_path(upload_to)):
        raise InputError(
            "upload_to is no repository or folder.", "write github:OWNER/REPO or a path."
        )
    if not (split_login(index[4:])[0] if is_git else _is_path(index)):
        raise InputError("index is no repository or folder.", "write git+URL or a path.")
    if destination.branch and not is_git:
        raise InputError("branch is set, but the index is a folder.", "remove it, or use git+URL.")
    if destination.base_url and is_github:
        raise InputError("base_url is set, but GitHub serves the wheels.", "remove it.")
    if destination.base_url:
        urls.check_base(destination.base_url)
    elif is_git and not is_github:
        fix = "set base_url to the address at which that folder is served."
        raise InputError("an index in git cannot link to a folder by a relative path.", fix)
    urls.check_template(destination.release_tag, "release_tag")
    for name, value, is_optional in (
        ("release_tag", destination.release_tag, not is_github),
        ("branch", destination.branch, True),
        ("path", re.sub("(?<=.)/$", "", destination.path), True),
    ):
        plain = re.sub("{name}|{version}", "x", value) if name == "release_tag" else value
        if not (_NAMES.fullmatch(plain) or (is_optional and not value)):
            fix = "use letters, digits and . _ + -, with / between names and no leading dot."
            raise InputError(f"{name} cannot be {shorten(value)!r}.", fix)


def describe(destination: Destination) -> str:
    """One line, with no credentials. Uses no network."""
    check(destination)
    tag, index = destination.release_tag, destination.index
    if destination.upload_to.startswith("github:"):
        files = f"release {tag} of {destination.upload_to}"
    else:
        served = f", served at {destination.base_url}" if destination.base_url else ""
        files = f"{Path(destination.upload_to, tag)}{served}"
    if not index.startswith("git+"):
        return f"{files}; index in {Path(index, destination.path)}"
    branch = f", branch {destination.branch}" if destination.branch else ""
    path = f", under {destination.path}" if destination.path else ""
    return f"{files}; index in git+{split_login(index[4:])[0]}{branch}{path}"


@contextmanager
def rehearsed(
    destination: Destination,
    wheels: Sequence[Path],
    workspace: Path,
    scratch: Path,
    say: Callable[[str], None],
) -> Iterator[tuple[GitIndex | folder_index.FolderIndex, list[tuple[Wheel, Release | _Folder]]]]:
    """Finds each conflict, and writes nothing. Gives the index, and where each wheel goes."""
    check(destination)
    api = Api(say) if destination.upload_to.startswith("github:") else None
    uploads = [(wheel, _store(destination, wheel, workspace, api)) for wheel in read_wheels(wheels)]
    with _index(destination, workspace, scratch) as index:
        pages.add(index, [pages.Entry(wheel, wheel.file.name, True) for wheel, _ in uploads])
        for wheel, store in uploads:
            store.check(wheel.file)
            store.check(wheel.metadata)
        yield index, uploads


def check_access(destination: Destination, workspace: Path, scratch: Path) -> None:
    """Finds a missing login, and an index that cannot be read, before there is any wheel."""
    with rehearsed(destination, [], workspace, scratch, lambda _: None):
        pass


def publish_wheels(
    destination: Destination,
    wheels: Sequence[Path],
    workspace: Path,
    scratch: Path,
    say: Callable[[str], None],
) -> None:
    """Safe to run again, and beside other publishers. Relative folders are from `workspace`."""
    with rehearsed(destination, wheels, workspace, scratch, say) as (index, uploads):
        for wheel, store in uploads:
            # The wheel first: whoever loses a race for its name must not leave metadata beside it.
            for file in (wheel.file, wheel.metadata):
                say(f"{'uploaded' if store.put(file) else 'already uploaded:'} {file.name}")
        entries = [pages.Entry(wheel, store.url(wheel.file), True) for wheel, store in uploads]
        change = index.update(lambda tree: pages.add(tree, entries))
    for line in (
        *change.warnings,
        *(f"indexed {name}" for name in change.changed),
        *(f"already indexed: {name}" for name in change.unchanged),
    ):
        say(line)


def publish_beside(
    destination: Destination,
    wheel: Path,
    documents: Sequence[Path],
    workspace: Path,
    say: Callable[[str], None],
) -> None:
    """Publishes a wheel's documents beside it.

    Each document is named after its content too, since several commits may give one wheel.
    """
    api = Api(say) if destination.upload_to.startswith("github:") else None
    store = _store(destination, read_wheels([wheel])[0], workspace, api)
    for path in documents:
        file = File.of(path.name, path)
        name = f"{wheel.name}.{file.sha256[:12]}{path.name.removeprefix(wheel.name)}"
        say(f"{'uploaded' if store.put(replace(file, name=name)) else 'already uploaded:'} {name}")


@dataclass(frozen=True)
class _Folder:
    path: Path
    base_url: str

    def check(self, file: File) -> None:
        folder_index.holds(self.path, file)

    def put(self, file: File) -> bool:
        return folder_index.put(self.path, file)

    def url(self, file: File) -> str:
        return urls.join(self.base_url, file.name)


def _store(to: Destination, wheel: Wheel, workspace: Path, api: Api | None) -> Release | _Folder:
    tag = urls.fill(to.release_tag, wheel)
    if api:
        return Release(api, to.upload_to.removeprefix("github:"), tag)
    path = workspace / to.upload_to / tag
    if to.base_url:
        return _Folder(path, urls.join(urls.fill(to.base_url, wheel), tag))
    page = workspace / to.index / to.path / wheel.folder
    return _Folder(path, quote(os.fsencode(os.path.relpath(path, page))))


@contextmanager
def _index(
    to: Destination, workspace: Path, scratch: Path
) -> Iterator[GitIndex | folder_index.FolderIndex]:
    if not to.index.startswith("git+"):
        yield folder_index.FolderIndex(workspace / to.index / to.path)
        return
    url = to.index.removeprefix("git+")
    if _is_path(url):
        url = os.path.abspath(workspace / url)
    with scratch_folder(scratch.absolute() / "index") as clone:
        yield GitIndex(url, to.branch, to.path.rstrip("/"), clone)


def _is_path(text: str) -> bool:
    return bool(text) and text.isprintable() and ":" not in text.partition("/")[0]
