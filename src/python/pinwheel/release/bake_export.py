"""A bake file with which plain buildx, run from the repository's root, builds the same files."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pinwheel import disk
from pinwheel.dockerfile.references import familiar
from pinwheel.dockerfile.scope import is_proxy_arg, needs_no_declaration
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.execute import pin_trees
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin, Plan, Root, Variant, instantiate
from pinwheel.text import shorten
from pinwheel.workspace.build_spec import BuildSpec, variants


@dataclass(frozen=True)
class BakeTarget:
    name: str
    stage: str
    labels: Mapping[str, str] = field(default_factory=dict)  # Those of the plan's root.
    tags: Sequence[str] = ()


def root_of(plan: Plan, node: str, cell: Mapping[str, str | None]) -> Root | None:
    """Several cells can share a node. This is the one that is most like `cell`."""
    roots = (root for root in plan.roots if root.node == node)
    return max(roots, key=lambda root: len(cell.items() & root.labels.items()), default=None)


def pins_of(plan: Plan, targets: Sequence[BakeTarget], folder: str) -> list[tuple[Pin, str]]:
    """The pins that the targets use, each with the place below `folder` where its files go."""
    cells = [(target.stage, target.labels) for target in targets]
    nodes = plan.closure(root.node for root in plan.roots if (root.stage, root.labels) in cells)
    used = {pin.name: pin for node in nodes for pin in node.pins}
    return [(pin, f"{folder}/pins/{name.replace('/', '@')}") for name, pin in used.items()]


def bake_file(
    spec: BuildSpec,
    overrides: Mapping[str, str],
    context: str,
    targets: Sequence[BakeTarget],
    pin_folders: Mapping[str, str],
) -> str:
    cells = variants(spec, overrides)
    entries: dict[str, dict[str, Any]] = {}
    private, variables = spec.private_args(overrides), dict[str, str]()
    for target in targets:
        cell = _cell(cells, target)
        nodes = instantiate(spec.dockerfile, [cell], {}).nodes.values()
        read = [ref for node in nodes for ref in node.inputs]
        for pin in dict.fromkeys(ref.name for ref in read if ref.kind == "pin"):
            _add(entries, _pin_target(pin), _tree(pin, pin_folders))
        declared = spec.dockerfile.declared_args()
        reads_anything = any(node.stage.reads_anything for node in nodes)
        entry = {
            "context": context or ".",
            "dockerfile": posixpath.relpath(spec.dockerfile.path, context or "."),
            **_stage(spec, target.stage.lower()),
            "args": {
                name: value
                for name, value in cell.invocation.args.items()
                if reads_anything or name in declared or needs_no_declaration(name)
                if not is_proxy_arg(name)
            },
            "contexts": _contexts(spec, cell, read),
            "platforms": [spec.platform],
            "tags": list(target.tags),
            "attest": ["type=provenance,disabled=true"],  # It would wrap the image in an index.
        }
        _add(entries, _spelling(target.name), _with_variables(entry, private, variables))
    default = list(dict.fromkeys(_spelling(target.name) for target in targets))
    whole: dict[str, object] = {"group": {"default": {"targets": default}}, "target": entries}
    if variables:
        whole["variable"] = {name: {"default": None} for name in variables}
    # Bake reads every string as a template. JSON's own punctuation never looks like one.
    text = re.sub(r"([$%])\{", r"\1\1{", json.dumps(whole, indent=2, sort_keys=True))
    # `coalesce` fails on a variable that is not set, where the arg would get its default.
    return re.sub(r"\\u0000([\w-]+)", r"${coalesce(\1)}", text) + "\n"


def _with_variables(
    entry: Mapping[str, Any], private: Collection[str], variables: dict[str, str]
) -> dict[str, Any]:
    """A NUL and its name stand for each private arg. `variables` gets their values."""
    args = dict(entry["args"])
    for name in args.keys() & private:
        is_one_value = variables.setdefault(name, args[name]) == args[name]
        if not is_one_value or not re.fullmatch(r"[A-Za-z_][\w-]*", name):
            cause = f"no one variable of a bake file can stand for the private build arg {name}."
            raise InputError(cause, "list it in [pinwheel].public_args, or bake one image.")
        args[name] = f"\0{name}"
    return {**entry, "args": args}


def _cell(cells: Sequence[Variant], target: BakeTarget) -> Variant:
    for cell in cells:
        if cell.labels == target.labels and target.stage.lower() in map(str.lower, cell.targets):
            return replace(cell, targets=(target.stage.lower(),))
    labels = "".join(f", {axis} {value}" for axis, value in target.labels.items())
    cause = f"nothing is planned for stage {shorten(target.stage)}{labels}."
    raise InputError(cause, "name an image or a wheel.")


def _stage(spec: BuildSpec, label: str) -> dict[str, str]:
    stages = spec.dockerfile.stages
    for stage in stages:
        if stage.label == label and not stage.name:
            if stage is stages[-1]:
                return {}
            cause = "buildx cannot build a stage that has no name, except the last."
            raise InputError(cause, "add AS NAME.", spec.dockerfile.path, stage.header.line)
    return {"target": label}


def _contexts(spec: BuildSpec, cell: Variant, read: Sequence[Ref]) -> dict[str, str]:
    given = {familiar(name): ref for name, ref in cell.invocation.contexts.items() if ref in read}
    stages = {stage.name: stage for stage in spec.dockerfile.stages}
    found = dict(given)
    for ref in read:
        name = familiar(ref.name)
        if ref.kind == "image" and ref.name in spec.bases and name not in given:
            if name in stages:  # The context would replace the stage too.
                cause = f"a bake file cannot lock the image {name}: a stage has the same name."
                line = stages[name].header.line
                raise InputError(cause, "rename the stage.", spec.dockerfile.path, line)
            found[name] = ref
    return {name: _source(ref, spec.bases) for name, ref in found.items()}


def _source(ref: Ref, bases: Mapping[str, str]) -> str:
    if ref.kind == "image":
        is_locked = ref.name in bases and "@" not in ref.name
        return f"docker-image://{ref.name}" + (f"@{bases[ref.name]}" if is_locked else "")
    return f"target:{_pin_target(ref.name)}" if ref.kind == "pin" else ref.name


def _tree(pin: str, folders: Mapping[str, str]) -> dict[str, Any]:
    """Copied from the folder above, or BuildKit would obey the pin's own .dockerignore."""
    if pin not in folders:
        raise InputError(f"the pin {pin} has no folder to build from.", "fetch it first.")
    parent, name = posixpath.split(posixpath.normpath(folders[pin]))
    text = f"FROM scratch\nCOPY {json.dumps([f'{name}/', '/'])}\n"
    return {"context": parent or ".", "dockerfile-inline": text}


def _add(entries: dict[str, dict[str, Any]], name: str, entry: dict[str, Any]) -> None:
    if name == "default" or entries.setdefault(name, entry) != entry:
        raise InputError(f"the bake file would use the name {name} twice.", "rename one target.")


def _pin_target(pin: str) -> str:
    return _spelling(f"pin-{pin}")


def _spelling(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)


def write(session: Session, file: str, text: str, trees: Sequence[tuple[Pin, str]]) -> None:
    """Writes a bake file, and each pin's files into its folder. Paths are from the workspace."""
    root = session.settings.workspace
    for pin, folder in trees:
        disk.remove_tree(root / folder)
        pin_trees.copy_pin(session, pin, pin_trees.fetch_pin(session, pin), root / folder)
    disk.write_atomically(root / file, text.encode(), 0o644)
