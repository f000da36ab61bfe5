"""The targets of BUILD files, read as literals, so that the command agrees with Pants."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any

from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace.image_dependencies import DeclaredImage, full_address, is_address

_EVERY_BUILD_FILE = ("**/BUILD", "**/BUILD.*")
_IDLE_FIELDS = ("name", "description", "tags", "output_path")  # They reach no image.
_TARGET = "dockerfile_stages"
_IMAGES = ("release_image", "release_images")
_IMAGE_FIELDS = (
    *("name", "stage", "dockerfile", "flavor", "arch"),
    *("registries", "repository", "image_tags", "version_from", "nightly_repositories"),
)


class NeedsPantsError(InputError):
    """A target that only Pants can evaluate."""


@dataclass(frozen=True)
class Declared:
    """A target as its BUILD file writes it. It has no field that is None."""

    kind: str
    folder: str
    fields: Mapping[str, Any]
    origin: str = field(default="", compare=False)  # Its file and line.

    @property
    def name(self) -> str:
        return str(self.fields.get("name") or posixpath.basename(self.folder))

    @property
    def address(self) -> str:
        return full_address(f":{self.name}", self.folder)

    def address_of(self, generated: str) -> str:
        """The address of a target that it generates, as Pants spells that."""
        has_default_name = self.name == posixpath.basename(self.folder)
        return f"{self.folder if has_default_name else self.address}#{generated}"

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(f"{self.address}: {cause}", fix, self.origin)


@dataclass(frozen=True)
class Declaration:
    """A `dockerfile_stages` target. Paths are from `folder`, which is from the root."""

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
    origin: str = ""  # Its file and line.
    computed_args: Collection[str] = ()  # Build args whose values may be from the environment.

    @classmethod
    def of(cls, declared: Declared) -> Declaration:
        known = {name: declared.fields[name] for name in STAGES_FIELDS & declared.fields.keys()}
        return cls(declared.folder, origin=declared.origin, **known)

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(f"{self.address}: {cause}", fix, self.origin)

    @property
    def address(self) -> str:
        return full_address(f":{self.name}", self.folder)

    def from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))


STAGES_FIELDS = {one.name for one in fields(Declaration)} - {"folder", "origin", "computed_args"}


def difference(before: Declared | None, now: Declared | None, but_for: Collection[str] = ()) -> str:
    """How a target was edited, as a cause. Empty if it was not, or only in fields `but_for`."""
    if before is None or now is None or before.kind != now.kind:
        return "" if before == now else "its target is new"
    names = {*before.fields, *now.fields}.difference(_IDLE_FIELDS, but_for)
    other = [name for name in sorted(names) if before.fields.get(name) != now.fields.get(name)]
    return f"its target has other {', '.join(other)}" if other else ""


def check_fields(target: Declaration) -> None:
    """Refuses fields that contradict each other, and paths that Pants could not follow."""
    if target.platform and target.platforms:
        raise target.error("it has both `platform` and `platforms`.", "leave one out.")
    if target.bake_target and (target.flavors or target.targets or target.context != "."):
        cause = "a bake file has its own context, targets and matrix."
        raise target.error(cause, "leave out `context`, `targets` and `flavors`.")
    for glob in target.flavors:
        if leads_outside(glob.removeprefix("!")):
            fix = "move the target to the BUILD file of that folder, or one above it."
            raise target.error(f"`flavors` names {glob}, which is not below the BUILD file.", fix)
    check_inside(target, target.from_root(target.context), "context")
    for text in target.contexts.values():
        if not is_address(text) and "://" not in text:
            check_inside(target, target.from_root(text), "contexts")
    for name, addresses in target.inputs.items():
        if name in target.contexts or not addresses:
            cause = "is in `contexts` too" if addresses else "has no address"
            raise target.error(f"the input {name} {cause}.", "give each name one source.")


def check_inside(target: Declaration, path: str, field_name: str) -> None:
    """Refuses a path, given from the root, that leads outside the repository."""
    if leads_outside(path):
        cause = f"`{field_name}` leads to {path}, which is outside the repository."
        raise target.error(cause, "name a folder of it, or make that one a source pin.")


def leads_outside(path: str) -> bool:
    return path.startswith("/") or posixpath.normpath(path).split("/")[0] == ".."


def build_files_below(root: Path, view: View = DISK) -> dict[str, bytes]:
    """The text of every BUILD file, by its path from the root."""
    return {path: view.read(root / path, path) for path in view.glob(root, _EVERY_BUILD_FILE)}


def declarations_of(root: Path, dockerfile: str, view: View = DISK) -> list[Declaration]:
    """A target lies in its Dockerfile's folder or above it. `dockerfile` is from `root`."""
    folders = (str(parent) for parent in PurePosixPath(dockerfile).parents)
    found = (one for folder in folders for one in declarations_in(root, folder, view))
    return [one for one in found if one.from_root(one.source) == dockerfile]


def all_declarations(root: Path) -> list[Declaration]:
    return list(declarations_in(root, "**"))


def all_registries(root: Path) -> Iterator[str]:
    """The `registries` of release images, where they are plain values."""
    for data in build_files_below(root).values():
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(data)
            for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
                if getattr(call.func, "id", "") in _IMAGES:
                    for word in (word for word in call.keywords if word.arg == "registries"):
                        yield from ast.literal_eval(_Constants(tree).visit(word.value)) or ()


def declared_images(
    root: Path, settings: Settings, view: View = DISK
) -> tuple[list[Declaration], list[DeclaredImage], list[NeedsPantsError]]:
    """The repository's stages and images, and an error for each BUILD file that needs Pants."""
    stages: list[Declaration] = []
    images, unread = [], []
    for path, data in build_files_below(root, view).items():
        try:
            stages += _declarations(data, path) if _TARGET.encode() in data else ()
            for kind in (kind for kind in _IMAGES if kind.encode() in data):
                for image in declared_in(data, path, kind, _IMAGE_FIELDS):
                    images += images_of(image, settings)
        except NeedsPantsError as error:
            unread.append(error)
    return stages, images, unread


def may_name_image(data: bytes, path: str, short_name: str) -> bool:
    """Whether a BUILD file, read as far as it can be, may give an image's name this last part."""
    fields = ("name", "repository")
    try:
        images = [one.fields for kind in _IMAGES for one in declared_in(data, path, kind, fields)]
    except NeedsPantsError:
        return True
    folder = posixpath.dirname(path)
    names = (image.get("repository") or image.get("name") or folder for image in images)
    has_bake_tags = b"bake_target" in data
    return has_bake_tags or any("{" in n or posixpath.basename(n) == short_name for n in names)


def images_of(target: Declared, settings: Settings) -> list[DeclaredImage]:
    """The images of a `release_image` or a `release_images`.

    A nightly answers to its usual names too.
    """
    variants = [target.fields]
    if settings.nightly:
        tags = [
            f"{tag}-{settings.nightly}" for tag in target.fields.get("image_tags") or ["latest"]
        ]
        usual = target.fields.get("repository") or target.name
        for repository in target.fields.get("nightly_repositories") or [usual]:
            variants.append({**target.fields, "repository": repository, "image_tags": tags})
    version = settings.version.removeprefix("v")
    return [_declared_image(target.folder, one, settings.registries, version) for one in variants]


def _declared_image(
    folder: str, fields: Mapping[str, Any], registries: Sequence[str], version: str
) -> DeclaredImage:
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
    return map(Declaration.of, declared_in(data, path, _TARGET, STAGES_FIELDS))


def declared_in(data: bytes, path: str, kind: str, known: Collection[str]) -> Iterator[Declared]:
    """The targets of one kind in a BUILD file, with those of their fields that are `known`."""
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
            except (ValueError, TypeError):
                cause = f"only Pants can work out the fields of this {kind}."
                fix = "write them as plain values; or give --plain, and the same as flags."
                raise NeedsPantsError(cause, fix, path, call.lineno) from None
            given = {name: value for name, value in values.items() if value is not None}
            yield Declared(kind, posixpath.dirname(path), given, f"{path}:{call.lineno}")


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
