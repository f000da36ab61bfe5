"""A bake or compose file as its targets, on the disk or at a git revision."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwheel.engine import compose_reader
from pinwheel.engine.bake_reader import BakeReader
from pinwheel.engine.compose_reader import ComposeOptions
from pinwheel.errors import InputError
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace.bake_targets import BakeDefinition, definition
from pinwheel.workspace.buildx_variables import default_build_args
from pinwheel.workspace.private_args import BuildArg, written_in

__all__ = [
    "COMPOSE_GLOBS",
    "GLOBS",
    "BakeFile",
    "ComposeOptions",
    "is_bake_file",
    "is_compose_file",
]

COMPOSE_GLOBS = tuple(f"{a}compose.{b}" for a in ("", "docker-") for b in ("yaml", "yml"))
GLOBS = ("docker-bake.hcl", "docker-bake.json", *COMPOSE_GLOBS)
# In the order in which Compose looks for them.
_OVERRIDE_FILES = [f"{a}compose.override.{b}" for a in ("", "docker-") for b in ("yml", "yaml")]

# buildx looks for each secret and agent, which a machine that only plans need not have.
_NO_SECRETS = ("*.secrets=", "*.ssh=")
# An older buildx accepts these attributes in a file, and leaves them out of what it prints.
_PRINTED_SINCE = {"call": (0, 16), "network": (0, 18), "extra-hosts": (0, 25), "policy": (0, 31)}


def is_bake_file(path: str) -> bool:
    return path.endswith((".hcl", ".json")) or is_compose_file(path)


def is_compose_file(path: str) -> bool:
    return path.endswith((".yaml", ".yml"))


@dataclass(frozen=True)
class BakeFile:
    paths: Sequence[Path]  # Absolute. Each later one overrides those before it.
    folder: Path  # Where its paths start.
    workspace: Path  # Where those of its definitions start.
    cache: Path
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    overrides: Sequence[str] = ()  # As for bake's --set.
    compose: ComposeOptions | None = None

    def sources(self, view: View = DISK) -> list[Path]:
        """Its files, and those that Compose may read with them, be they there or not."""
        pending = [*self.paths, *self._possible_override_files, *self._env_files]
        found = dict.fromkeys(pending)
        while pending:
            path = pending.pop()
            if not is_compose_file(path.name) or not view.is_file(path):
                continue
            words = re.findall(r"[\w./@+-]*\.(?:ya?ml|env)\b[\w.-]*", self._text(path, view))
            for folder in dict.fromkeys((path.parent, self.folder)):
                for other in (Path(os.path.normpath(folder / one)) for one in (".env", *words)):
                    if other not in found:
                        found[other] = None
                        pending.append(other)
        return list(found)

    @property
    def _possible_override_files(self) -> list[Path]:
        """Compose reads the first that exists, if it was given no file and finds the usual one."""
        (first, *others), given = self.paths, self.compose.flags if self.compose else ()
        is_usual = first.name in COMPOSE_GLOBS and not others
        is_given = any(flag.startswith("--file=") for flag in given)
        return (
            [first.with_name(name) for name in _OVERRIDE_FILES] if is_usual and not is_given else []
        )

    @property
    def _env_files(self) -> list[Path]:
        flags = (flag.partition("=") for flag in (self.compose.flags if self.compose else ()))
        return [self.folder / value for name, _, value in flags if name == "--env-file"]

    def words(self, view: View = DISK) -> set[str]:
        """The variables of the environment that it could read."""
        texts = (self._text(path, view) for path in self.sources(view) if view.is_file(path))
        return {word for text in texts for word in re.findall(r"\b[A-Za-z_]\w*", text)}

    def variables(self) -> set[str]:
        found: set[str] = set()
        for path in filter(Path.is_file, self.sources()):
            text = self._text(path, DISK)
            if path.suffix == ".json":
                found.update(json.loads(text).get("variable") or ())
            elif path.suffix == ".hcl":
                found.update(re.findall(r'(?m)^\s*variable\s+"?([\w-]+)', text))
            else:
                found.update(re.findall(r"\$\{?(\w+)", text))
        return found

    def resolve(
        self, targets: Sequence[str], view: View = DISK, with_secrets: bool = False
    ) -> tuple[list[str], dict[str, BakeDefinition]]:
        """The targets that these names and groups stand for, and those with all that they name."""
        self._text(self.paths[0], view)  # For the error, if it is not there.
        reader, file = BakeReader.find(self.cache), self._shown(str(self.paths[0]))
        overrides = (*self.overrides, *(() if with_secrets else _NO_SECRETS))
        if is_compose_file(file):  # As Compose names the target of a service.
            targets = [name.replace(".", "_") for name in targets]
        printed = self._printed(reader, targets, overrides, view)
        sources = tuple(self._shown(str(path)) for path in self.sources(view))
        unprinted = self._unprinted(reader, view)
        named = {*self.words(view), *re.findall(r"\w+", " ".join(self.overrides))}
        common_args = tuple(default_build_args(self.env).keys() - named)
        found = {}
        for name, fields in (printed.get("target") or {}).items():
            one = definition(file, name, fields, str(self.folder), self._shown)
            one = replace(one, committed_args=self._committed(one.args, view))
            refusals = (*one.refusals, *unprinted, *self._secrets_of_env_files(one, view))
            found[name] = replace(one, common_args=common_args, sources=sources, refusals=refusals)
        wanted = _members(printed.get("group") or {}, found, targets or ["default"])
        return sorted(wanted) if is_compose_file(file) else wanted, found  # Services have no order.

    def printed(self) -> dict[str, Any]:
        """Its default targets, as `bake --print` gives them."""
        return self._printed(BakeReader.find(self.cache), (), self.overrides, DISK)

    def every_name(self, view: View = DISK) -> list[str]:
        """The names with which `resolve` gives all targets.

        A compose file's default group has them all.
        """
        names: list[str] = []
        for path in self.paths:
            text = self._text(path, view)
            if path.suffix == ".hcl":
                text = re.sub(r"(?ms)^\s*/\*.*?\*/", "", text)
                names += re.findall(r'(?m)^\s*target\s+"?([\w-]+)"?\s*\{', text)
            with suppress(ValueError, AttributeError, TypeError):
                names += json.loads(text).get("target", ()) if path.suffix == ".json" else ()
        return list(dict.fromkeys(names))

    def _committed(self, args: Mapping[str, str], view: View) -> frozenset[BuildArg]:
        """All, unless the file can read something from outside. Then those that it writes out."""
        files = [path for path in self.sources(view) if view.is_file(path)]
        own = [path for path in files if is_bake_file(path.name)]
        sets_args = any(".args." in one.partition("=")[0] for one in self.overrides)
        # Compose has too many places from which it can take a variable.
        is_closed = own == files and not any(is_compose_file(path.name) for path in own)
        if is_closed and not sets_args and self.words(view).isdisjoint(self.env):
            return frozenset(args.items())
        return written_in("\n".join(self._text(path, view) for path in own), args)

    def _printed(
        self, reader: BakeReader, targets: Sequence[str], overrides: Sequence[str], view: View
    ) -> dict[str, Any]:
        try:
            if view is DISK:
                return self._read(reader, self.folder, targets, overrides)
            with tempfile.TemporaryDirectory(prefix="pinwheel-") as scratch:
                top = os.path.realpath(scratch)
                (folder := Path(top + str(self.folder))).mkdir(parents=True, exist_ok=True)
                for path in filter(view.is_file, self.sources(view)):
                    (copy := Path(top + str(path))).parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(view.read(path, self._shown(str(path))))
                printed = self._read(reader, folder, targets, overrides)
            return dict(json.loads(json.dumps(printed).replace(json.dumps(top)[1:-1], "")))
        except InputError as error:
            file = self._shown(str(self.folder / error.file))
            raise InputError(error.cause, error.fix, file, error.line) from None

    def _read(
        self, reader: BakeReader, folder: Path, targets: Sequence[str], overrides: Sequence[str]
    ) -> dict[str, Any]:
        """Resolves the files, which lie in `folder` as they do in `self.folder`.

        Compose turns its own into one bake file, and bake then reads that before any other.
        """
        files = [os.path.relpath(path, self.folder) for path in self.paths]
        if not (of_compose := list(filter(is_compose_file, files))):
            return reader.read(files, folder, targets, overrides, self.env)
        possible = (os.path.relpath(path, self.folder) for path in self._possible_override_files)
        override = [name for name in possible if (folder / name).is_file()][:1]
        flags = ["--project-directory=.", *(f"--file={name}" for name in (*of_compose, *override))]
        # A service that is asked for by name is built whatever its profile.
        options = self.compose or ComposeOptions([*flags, *(["--profile=*"] if targets else [])])
        compose = compose_reader.program(self.cache)
        text = compose_reader.as_bake_file(
            compose, reader.plugin, options, folder, self.env, files[0]
        )
        others = [name for name in files if name not in of_compose]
        if not json.loads(text).get("target"):
            return reader.read(others, folder, targets, overrides, self.env) if others else {}
        with tempfile.NamedTemporaryFile("w", prefix="pinwheel-", suffix=".json") as printed:
            printed.write(text)
            printed.flush()
            try:
                return reader.read([printed.name, *others], folder, targets, overrides, self.env)
            except InputError as error:
                if error.file != printed.name:
                    raise
                raise InputError(error.cause, error.fix, files[0]) from None

    def _secrets_of_env_files(self, bake: BakeDefinition, view: View) -> list[InputError]:
        """Compose would take such a secret from its .env, where buildx would get an empty one."""
        errors = []
        for path in self.sources(view) if bake.secret_variables else ():
            if view.is_file(path) and not is_bake_file(path.name):
                for name in set(bake.secret_variables) - self.env.keys():
                    if re.search(
                        rf"(?m)^\s*(export )?{re.escape(name)}\s*[=:]", self._text(path, view)
                    ):
                        cause = f"Pinwheel takes the secret in ${name} only from the environment."
                        errors.append(InputError(cause, "export it.", self._shown(str(path))))
        return errors

    def _unprinted(self, reader: BakeReader, view: View) -> list[InputError]:
        """An error for each attribute of the file that a build would silently go without."""
        errors = []
        for path in self.paths:
            text = self._text(path, view)
            for attribute, since in _PRINTED_SINCE.items():
                line = _line_of(attribute, text, is_compose_file(path.name))
                if line and reader.version and reader.version < since:
                    old, new = (".".join(map(str, one)) for one in (reader.version, since))
                    cause = f"buildx {old} does not tell Pinwheel the value of `{attribute}`."
                    fix = f"install buildx {new} or later, or take it out."
                    errors.append(InputError(cause, fix, self._shown(str(path)), line))
        return errors

    def _text(self, path: Path, view: View) -> str:
        return view.read(path, self._shown(str(path))).decode(errors="replace")

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self.workspace)


def _line_of(attribute: str, text: str, is_compose: bool) -> int:
    """Where a file first sets that attribute of a build, or 0."""
    # In a compose file, a key beside `build` is for the running container.
    service_indents = re.findall(r"(?m)^( *)(?:build|image):", text) if is_compose else []
    name = attribute.replace("-", "[-_]")
    for match in re.finditer(rf'(?m)(^ *|^\t+|[{{,] *)"?{name}"? *[=:]', text):
        if match[1] not in service_indents:
            return text.count("\n", 0, match.start()) + 1
    return 0


def _members(
    groups: Mapping[str, Any], known: Mapping[str, object], asked: Sequence[str]
) -> list[str]:
    """buildx makes what was asked for the default group, and also prints what those link to."""
    found, seen = [], set[str]()
    pending = [*asked, *(groups.get("default") or {}).get("targets", ())]
    for name in pending:
        if name not in seen:
            seen.add(name)
            found += [name] if name in known else []
            pending += (groups.get(name) or {}).get("targets") or ()
    return found
