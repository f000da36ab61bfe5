"""Owners for what stages read above their BUILD file.

`--changed-since` selects by a file's owner, and a target can own only what lies below it.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pants.base.build_environment import get_buildroot
from pants.engine.addresses import Address
from pants.engine.fs import PathGlobs
from pants.engine.internals.build_files import BuildFileOptions
from pants.engine.internals.synthetic_targets import SyntheticAddressMaps, SyntheticTargetsRequest
from pants.engine.internals.target_adaptor import TargetAdaptor
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel.graph.nodes import Node
from pinwheel.sources.context.contexts import is_awaited
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.ownership import Ownership
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject
from pinwheel_pants.util_rules.project_loading import bad_field

_UPWARDS = re.compile(r"""(?<![\w.])\.\.(?:/[^\s"'$,{}\]]*)?(?![\w.])""")
_QUOTED = re.compile(r"""["']([^"'\s]+)["']""")


@dataclass(frozen=True)
class OuterFilesRequest(SyntheticTargetsRequest):
    path: str = SyntheticTargetsRequest.SINGLE_REQUEST_FOR_ALL_TARGETS


def is_outside(glob: str, folder: str) -> bool:
    return posixpath.relpath(glob, folder or ".").split("/")[0] == ".."


@rule
async def own_outer_files(
    request: OuterFilesRequest, options: BuildFileOptions
) -> SyntheticAddressMaps:
    # No target can be asked for yet, so the text of BUILD files and bake files must tell.
    globs = [*(f"*/**/{name}" for name in options.patterns), *(f"!{g}" for g in options.ignores)]
    macros = (await bridge.read_files(PathGlobs(options.prelude_globs))).values()
    shared = b" ".join(text for text in macros if b"dockerfile_stages" in text)
    reached: dict[str, set[str]] = {}
    for path, data in (await bridge.read_files(PathGlobs(globs))).items():
        if shared or b"dockerfile_stages" in data:
            folder, text = posixpath.dirname(path), (data + shared).decode(errors="replace")
            named = (word for word in _QUOTED.findall(text) if is_bake_file(word))
            beside = [
                f"{folder}/{word}" for word in named if re.fullmatch(r"\w[\w/-]*[\w.-]*", word)
            ]
            files = await bridge.read_files(PathGlobs(beside))
            text += " ".join(file.decode(errors="replace") for file in files.values())
            places = (posixpath.normpath(f"{folder}/{word}") for word in _UPWARDS.findall(text))
            reached.setdefault(folder, set()).update(p for p in places if not is_outside(p, ""))
    owners = [
        TargetAdaptor(
            types.OuterFiles.alias,
            name=_name(folder),
            paths=sorted(places),
            __description_of_origin__=f"the stages of {folder}",
        )
        for folder, places in reached.items()
        if places
    ]
    return SyntheticAddressMaps.for_targets_request(
        request, [("BUILD.pinwheel-outer", owners)] if owners else []
    )


def _name(folder: str) -> str:
    return f"{types.OuterFiles.alias}-" + re.sub(r"[^\w.]", lambda m: f"-{ord(m[0]):x}-", folder)


async def owner_for(project: PantsProject, node: Node) -> list[Address]:
    """The owner of the files that a stage reads and its own target cannot own, if any."""
    folder = project.address.spec_path
    if not folder or not any(is_outside(place, folder) for place in _places(project)):
        return []
    owned = Ownership(project.spec, project.context, Path(get_buildroot()))
    outside = [g for g in owned.globs(node, project.flavors[node.name]) if is_outside(g, folder)]
    if not outside:
        return []
    (root,) = await bridge.address_families([""])
    declared = root.address_family.name_to_target_adaptors if root.address_family else {}
    paths = declared[_name(folder)][1].kwargs["paths"] if _name(folder) in declared else ()
    for glob in outside:
        is_owned = any(not is_outside(glob, path) or glob.startswith(f"{path}.") for path in paths)
        if not is_owned and not glob.endswith(".env"):
            (target,) = await bridge.targets([project.address])
            cause = f"{node.name} reads {glob}, above the BUILD file, by a path that is computed."
            raise bad_field(target, cause, "write that path out, starting with `..`.")
    return [Address("", target_name=_name(folder))]


def _places(project: PantsProject) -> list[str]:
    refs = project.spec.contexts.values()
    folders = (ref.name for ref in refs if ref.kind == "folder" and not is_awaited(ref.name))
    sources = project.spec.bake.sources if project.spec.bake else ()
    return [project.context, project.plan.dockerfile, *folders, *sources]


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(SyntheticTargetsRequest, OuterFilesRequest)]
