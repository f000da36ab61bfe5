"""The `dockerfile_stages` targets of BUILD files, read without Pants so that the command agrees."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath

from pinwheel.context.view import DISK, View
from pinwheel.errors import InputError

_TARGET = "dockerfile_stages"


class NeedsPantsError(InputError):
    """A target that only Pants can evaluate."""


@dataclass(frozen=True)
class Declaration:
    """The target's fields. Paths are from `folder`, which is from the build root."""

    folder: str = ""
    name: str = ""
    source: str = "Dockerfile"
    context: str = "."
    flavors: Sequence[str] = ()
    targets: Sequence[str] = ()
    build_args: Mapping[str, str] = field(default_factory=dict)
    contexts: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    platform: str = ""
    onbuild_images: Sequence[str] = ()
    scoped_args: Sequence[str] = ()
    compiler_caches: Sequence[str] = ()

    def from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))


def declarations_of(root: Path, dockerfile: str, view: View = DISK) -> list[Declaration]:
    """A target lies in its Dockerfile's folder or above it. `dockerfile` is from `root`."""
    folders = (str(parent) for parent in PurePosixPath(dockerfile).parents)
    found = (one for folder in folders for one in declarations_in(root, folder, view))
    return [one for one in found if one.from_root(one.source) == dockerfile]


def all_declarations(root: Path) -> list[Declaration]:
    return list(declarations_in(root, "**"))


def all_registries(root: Path) -> Iterator[str]:
    """The `registries` of release images, where they are plain values."""
    for path in DISK.glob(root, ["**/BUILD", "**/BUILD.*"]):
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(DISK.read(root / path, path))
            for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
                if getattr(call.func, "id", "") in ("release_image", "release_images"):
                    for word in (word for word in call.keywords if word.arg == "registries"):
                        yield from ast.literal_eval(_Constants(tree).visit(word.value)) or ()


def declarations_in(root: Path, folder: str, view: View = DISK) -> Iterator[Declaration]:
    for path in view.glob(root, [posixpath.join(folder, name) for name in ("BUILD", "BUILD.*")]):
        data = view.read(root / path, path)
        if _TARGET.encode() in data:
            yield from _declarations(data, path)


def _declarations(data: bytes, path: str) -> Iterator[Declaration]:
    try:
        tree = ast.parse(data)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", 0) or 0
        raise NeedsPantsError("this is not valid Python.", "correct it.", path, line) from None
    constants = _Constants(tree)
    known = {one.name for one in fields(Declaration)} - {"folder"}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == _TARGET:
            given = (word for word in call.keywords if word.arg is None or word.arg in known)
            try:
                values = {word.arg: ast.literal_eval(constants.visit(word.value)) for word in given}
                values = {name: value for name, value in values.items() if value is not None}
                yield Declaration(posixpath.dirname(path), **values)  # type: ignore[misc]
            except (ValueError, TypeError):
                cause = f"only Pants can work out the fields of this {_TARGET}."
                fix = "write them as plain values; or give --plain, and the same as flags."
                raise NeedsPantsError(cause, fix, path, call.lineno) from None


class _Constants(ast.NodeTransformer):
    """Puts in the value of each name that the file sets once and never changes."""

    def __init__(self, tree: ast.Module) -> None:
        changed = [
            node.id if isinstance(node, ast.Name) else getattr(node.value, "id", "")
            for node in ast.walk(tree)
            if isinstance(node, (ast.Attribute, ast.Subscript))
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        ]
        self._values = {
            target.id: statement.value
            for statement in tree.body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name) and changed.count(target.id) == 1
        }

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._values.get(node.id, node)
