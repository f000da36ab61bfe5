"""The `dockerfile_stages` targets of BUILD files, read without Pants so that the command agrees."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any

from pinwheel.context.view import DISK, View
from pinwheel.errors import InputError
from pinwheel.project.links import DeclaredImage, full_address

_TARGET = "dockerfile_stages"
_IMAGES = ("release_image", "release_images")
_IMAGE_FIELDS = (
    *("name", "stage", "dockerfile", "flavor", "arch"),
    *("registries", "repository", "image_tags", "version_from"),
)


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
    platforms: Sequence[str] = ()
    bake_target: str = ""
    onbuild_images: Sequence[str] = ()
    scoped_args: Sequence[str] = ()
    compiler_caches: Sequence[str] = ()

    @property
    def address(self) -> str:
        return full_address(f":{self.name}", self.folder)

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
                if getattr(call.func, "id", "") in _IMAGES:
                    for word in (word for word in call.keywords if word.arg == "registries"):
                        yield from ast.literal_eval(_Constants(tree).visit(word.value)) or ()


def declared_images(
    root: Path, registries: Sequence[str], view: View = DISK
) -> tuple[list[Declaration], list[DeclaredImage], list[NeedsPantsError]]:
    """Of the whole repository, with an error for each BUILD file that only Pants can read."""
    stages: list[Declaration] = []
    images, unread = [], []
    for path in view.glob(root, ["**/BUILD", "**/BUILD.*"]):
        data = view.read(root / path, path)
        try:
            stages += _declarations(data, path) if _TARGET.encode() in data else ()
            for kind in (kind for kind in _IMAGES if kind.encode() in data):
                for values in _calls(data, path, kind, _IMAGE_FIELDS):
                    images.append(declared_image(posixpath.dirname(path), values, registries))
        except NeedsPantsError as error:
            unread.append(error)
    return stages, images, unread


def may_name_image(data: bytes, path: str, short_name: str) -> bool:
    """Whether a BUILD file, read as far as it can be, may give an image's name this last part."""
    fields = ("name", "repository")
    try:
        images = [image for kind in _IMAGES for image in _calls(data, path, kind, fields)]
    except NeedsPantsError:
        return True
    folder = posixpath.dirname(path)
    names = (image.get("repository") or image.get("name") or folder for image in images)
    has_bake_tags = b"bake_target" in data
    return has_bake_tags or any("{" in n or posixpath.basename(n) == short_name for n in names)


def declared_image(
    folder: str, fields: Mapping[str, Any], registries: Sequence[str], version: str = ""
) -> DeclaredImage:
    """From the fields of a `release_image` or a `release_images`, and `[pinwheel].registries`."""
    address = full_address(f":{fields.get('name', '')}", folder)
    repository = fields.get("repository") or address.partition("#")[0].rpartition(":")[2]
    # A run that publishes elsewhere still means this image by its usual name.
    prefixes = [*(fields.get("registries") or [""]), *registries]
    stages, tags = fields.get("dockerfile"), fields.get("image_tags") or ["latest"]
    project, _, node = full_address(stages or fields.get("stage", ""), folder).partition("#")
    return DeclaredImage(
        address,
        project,
        node,
        [f"{prefix.rstrip('/')}/{repository}".lstrip("/") for prefix in prefixes],
        tags,
        fields.get("flavor") or "",
        fields.get("arch") or "",
        version,
        fields.get("version_from") or "",
        fields.get("stage", "") if stages else "",
        not (fields.get("repository") or fields.get("registries")) and list(tags) == ["latest"],
    )


def declarations_in(root: Path, folder: str, view: View = DISK) -> Iterator[Declaration]:
    for path in view.glob(root, [posixpath.join(folder, name) for name in ("BUILD", "BUILD.*")]):
        data = view.read(root / path, path)
        if _TARGET.encode() in data:
            yield from _declarations(data, path)


def _declarations(data: bytes, path: str) -> Iterator[Declaration]:
    known = {one.name for one in fields(Declaration)} - {"folder"}
    for values in _calls(data, path, _TARGET, known):
        yield Declaration(posixpath.dirname(path), **values)


def _calls(data: bytes, path: str, kind: str, known: Collection[str]) -> Iterator[dict[str, Any]]:
    """The `known` fields of each target of that kind."""
    try:
        tree = ast.parse(data)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", 0) or 0
        raise NeedsPantsError("this is not valid Python.", "correct it.", path, line) from None
    constants = _Constants(tree)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == kind:
            values: dict[str, Any] = {}
            try:
                for word in call.keywords:
                    if word.arg is None:
                        raise ValueError("**fields")
                    if word.arg in known:
                        values[word.arg] = ast.literal_eval(constants.visit(word.value))
                yield {name: value for name, value in values.items() if value is not None}
            except (ValueError, TypeError):
                cause = f"only Pants can work out the fields of this {kind}."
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
