"""What each networked step asks for, so that a lock can tell that a step has changed.

Offline, a package manager sees only the locked files. It fails if it needs another, but it would go
without a recommended package in silence, or take the old index's wheel for the new one's. So a
step's hash holds all that leads to its package managers: its command, the scripts, lists and
earlier steps that this names, the settings of those tools, and the variables in any of them. It
leaves out the rest, or each edit of a source file would call for a new lock.

Locks hold these hashes, so to change what goes into one takes a new lock format.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable

from pinwheel.dockerfile import words
from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.dockerfile.stage import Step
from pinwheel.graph.stage_lock import text_hash
from pinwheel.text import redact

_LISTS_PACKAGES = re.compile(
    r"(?:^|/)(?:[^/]*(?:requirements|constraints|packages)[^/]*\.(?:txt|in)|requirements/[^/]+\.txt"
    r"|pyproject\.toml|setup\.(?:py|cfg)|environment[^/]*\.ya?ml|[^/]+\.(?:list|sources))$"
)
_MANAGER = re.compile(
    r"\b(?:apt|aptitude|pip[\d.]*|uv|conda|mamba|micromamba|cargo|maturin|curl|wget)\b"
    r"|\bgo (?:build|get|install|mod)\b"
)
# The path of a package manager's settings, or a command that changes them.
_SETTINGS = re.compile(
    r"etc/apt\b|\.(?:list|sources|pref)\b|apt-mark|add-apt-repo|--add-architecture|pip\.conf"
    r"|uv\.toml|(?:conda|mamba)rc|(?:pip[\d.]*|conda|mamba) config|cargo/config"
)
# By a word of a command, the files that this program reads unasked.
_READ_UNASKED = {
    **dict.fromkeys(("pip", "pip3", "uv"), ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock")),
    **dict.fromkeys(("cargo", "maturin"), ("Cargo.lock",)),
    **dict.fromkeys(("conda", "mamba"), ("environment.yml",)),
    "go": ("go.mod", "go.sum"),
    "make": ("Makefile", "makefile", "GNUmakefile"),
}
# A file of another kind, such as C or a picture, asks for nothing even if a command names it.
_MAY_ASK = re.compile(
    r"(?:^|/)(?:\.?[^/.]+|go\.mod|go\.sum)$"
    r"|\.(?:(?:ba)?sh|py|pl|rb|mk|txt|in|lst|lock|env|ini|cfg|conf|toml|ya?ml|list|sources|pref)$"
)
_READ_BY_A_MANAGER = re.compile(r"(?:PIP|UV|CONDA|MAMBA|APT)_|CARGO_REGISTR|GOPROXY$")
_IS_A_LOGIN = re.compile(r"TOKEN|PASSWORD|SECRET|_KEY$|_USER(?:NAME)?$", re.IGNORECASE)
_WRITTEN = re.compile(r"(?:>|\btee (?:-a )?)\s*[\"']?(?!/dev/|&)([^\s\"';&|)]+)")
_WORD = re.compile(r"[\w.+-]+")

# By path, what gives a file's text. That is None for one that is large, or no text.
Texts = Mapping[str, Callable[[], "str | None"]]


@dataclass(frozen=True)
class SeenStep:
    """A step of a stage, or of one that it is built on."""

    step: Step
    variables: Mapping[str, str]  # Those that are set for it.

    @property
    def text(self) -> str:
        return re.sub("\0[0-9]+\0", "", self.step.text)  # A stage's slot depends on the others.

    @property
    def command(self) -> str:
        return "\n".join(self.step.command.words) if self.step.command else self.text


@dataclass(frozen=True)
class Request:
    """What one networked step asks for."""

    line: int
    hash: str
    names_a_manager: bool  # Otherwise only a recording can tell whether it asks for anything.


def are_locked(requests: Sequence[Request], locked: Collection[str]) -> bool:
    """Whether these are the requests that gave the hashes of a lock."""
    asking = {request.hash for request in requests if request.names_a_manager}
    return asking <= {*locked} <= {request.hash for request in requests}


def lists_packages(path: str) -> bool:
    return bool(_LISTS_PACKAGES.search(path))


def names_a_manager(text: str) -> bool:
    return bool(_MANAGER.search(text))


def may_ask(path: str) -> bool:
    return bool(_MAY_ASK.search(path))


def with_variables(
    steps: Iterable[Step], inherited: Mapping[str, str]
) -> Iterator[tuple[Step, Mapping[str, str]]]:
    """The steps, each with the ARG and ENV values that are set once it has run."""
    variables = dict(inherited)
    for step in steps:
        for name, word in step.assigns:
            with suppress(words.WordError):
                variables[name] = words.expand(word, variables.get)
        yield step, dict(variables)


def request_of(
    own: SeenStep,
    earlier: Sequence[SeenStep],
    installed: Sequence[str],
    files: Callable[[set[str]], Texts],
) -> Request:
    """`installed` stands for the packages that its stage starts with.

    `files` gives those that the step can see. It is told the words that have been met so far.
    """
    reached = _Reached(own, earlier, files)
    # A step that only shares a stage with a package manager's settings asks for nothing.
    reached.follow(with_settings=False)
    asks = any(map(names_a_manager, (own.command, *reached.scripts)))
    reached.follow(with_settings=True)
    steps = [[step.text, _used(step, _words(step.text))] for step in reached.steps]
    variables = _used(own, reached.words, also=_READ_BY_A_MANAGER)
    parts = [installed, own.command, steps, variables, sorted(reached.files.values())]
    return Request(own.step.line, text_hash(redact(json.dumps(parts)))[:16], asks)


class _Reached:
    """The earlier steps and the files that a step names, and those that they name in turn."""

    def __init__(
        self, own: SeenStep, earlier: Sequence[SeenStep], seen: Callable[[set[str]], Texts]
    ) -> None:
        self._own, self._earlier, self._seen = own, earlier, seen
        self._indexes: set[int] = set()
        self.files: dict[str, tuple[str, str]] = {}  # By path: the name, and the text that counts.
        self.words: set[str] = set()
        self._add_words(own.text)

    @property
    def steps(self) -> list[SeenStep]:
        return [self._earlier[index] for index in sorted(self._indexes)]

    @property
    def scripts(self) -> list[str]:
        heredocs = (one.text for one in self.steps if "<<" in one.text or "#!" in one.text)
        return [*heredocs, *(text for _, text in self.files.values())]

    def follow(self, with_settings: bool) -> None:
        count = -1
        while count != (count := len(self._indexes) + len(self.files)):
            for index, seen in enumerate(self._earlier):
                is_setting = with_settings and _SETTINGS.search(seen.command)
                if index not in self._indexes and (is_setting or self.words & _written_by(seen)):
                    self._indexes.add(index)
                    self._add_words(seen.text)
            for path, read in self._seen(self.words).items():
                if path not in self.files and self._is_named(path, with_settings):
                    self._add_file(path, read())

    def _is_named(self, path: str, with_settings: bool) -> bool:
        folder, name = posixpath.split(path)
        copies = (one.text for one in self.steps if one.step.keyword != "RUN")
        # As after `COPY conf/ /etc/apt/apt.conf.d/`.
        is_in_settings = with_settings and any(
            _SETTINGS.search(copy) and posixpath.basename(folder) in _words(copy) for copy in copies
        )
        if is_in_settings or (with_settings and _SETTINGS.search(path)):
            return True
        return may_ask(path) and (name in self.words or self._matches_a_wildcard(path))

    def _matches_a_wildcard(self, path: str) -> bool:
        """As in `for list in requirements/*.txt`."""
        return lists_packages(path) and f"*{posixpath.splitext(path)[1]}" in self._own.command

    def _add_file(self, path: str, text: str | None) -> None:
        name = posixpath.basename(path)
        if counted := text and _what_counts(name, text):
            self.files[path] = name, counted
            self._add_words(counted)

    def _add_words(self, text: str) -> None:
        """With those in the values of its variables, as in `pip install -r $LIST`."""
        found = _words(text)
        found |= _words(" ".join(self._own.variables.get(word, "") for word in found - {"PATH"}))
        self.words.update(found, *(_READ_UNASKED.get(word, ()) for word in found))


def _written_by(seen: SeenStep) -> set[str]:
    """The names of the files that a step writes, where it gives them a name itself."""
    if seen.step.keyword == "RUN":
        edited = {word for word in _words(seen.command) if lists_packages(word)}
        return edited | set(map(posixpath.basename, _WRITTEN.findall(seen.command)))
    if seen.step.keyword not in ("ADD", "COPY"):
        return set()
    destination = seen.text.partition("\n")[0].split()[-1].strip('"]')
    return {posixpath.basename(destination)} - {"", "."}


def _what_counts(name: str, text: str) -> str:
    """A file without its comments, and without what changes in each release of its project."""
    if name == "pyproject.toml":
        return _requirements_of_project(text)
    if name == "Cargo.lock":
        return "\n".join(re.findall(r"(?m)^checksum = \S+", text))
    is_program = name.endswith((".py", ".pl", ".rb")) and name != "setup.py"
    if is_program and not (names_a_manager(text) or "://" in text):
        return ""
    lines = map(str.strip, text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def _requirements_of_project(text: str) -> str:
    import tomlkit  # Slow to import.

    try:
        whole = tomlkit.parse(text).unwrap()
    except tomlkit.exceptions.TOMLKitError:
        return text
    found = [
        _at(whole, "build-system", "requires"),
        _at(whole, "project", "dependencies"),
        _at(whole, "project", "optional-dependencies"),
        _at(whole, "dependency-groups"),
        _at(whole, "tool", "uv"),
        _at(whole, "tool", "setuptools", "dynamic", "dependencies"),
    ]
    return json.dumps(found, default=str) if any(found) else ""


def _at(table: object, *keys: str) -> object:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _used(
    seen: SeenStep, names: set[str], also: re.Pattern[str] | None = None
) -> list[tuple[str, str]]:
    """A login is left out: it changes while the packages stay, and no lock may hold its hash."""
    return sorted(
        (name, value)
        for name, value in seen.variables.items()
        if (name in names or (also and also.match(name)))
        and not (is_proxy_arg(name) or _IS_A_LOGIN.search(name))
    )


def _words(text: str) -> set[str]:
    return set(_WORD.findall(redact(text)))
