"""Owners for the conftest.py and pytest configuration files above an image test's BUILD file.

`--changed-since` selects by a file's owner, and a target can own only what lies below it. Each
folder has an owner even without such a file, so that deleting one selects the tests too.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from pants.engine.addresses import Address
from pants.engine.fs import PathGlobs
from pants.engine.internals.build_files import BuildFileOptions
from pants.engine.internals.synthetic_targets import SyntheticAddressMaps, SyntheticTargetsRequest
from pants.engine.internals.target_adaptor import TargetAdaptor
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel_pants import bridge
from pinwheel_pants import target_types as types


@dataclass(frozen=True)
class ConftestOwnersRequest(SyntheticTargetsRequest):
    path: str = SyntheticTargetsRequest.SINGLE_REQUEST_FOR_ALL_TARGETS


@rule
async def own_conftests(
    request: ConftestOwnersRequest, options: BuildFileOptions
) -> SyntheticAddressMaps:
    # No target can be asked for yet, so a BUILD file's text must tell where image tests are.
    globs = [*(f"**/{name}" for name in options.patterns), *(f"!{g}" for g in options.ignores)]
    macros = await bridge.read_files(PathGlobs(options.prelude_globs))
    in_macro = any(b"image_test" in text for text in macros.values())
    above = {
        folder
        for path, text in (await bridge.read_files(PathGlobs(globs))).items()
        if in_macro or b"image_test" in text
        for folder in _folders_above(posixpath.dirname(path))
    }
    owners = []
    for folder in sorted(above):
        owner = TargetAdaptor(
            types.ImageTestConftest.alias,
            name=types.ImageTestConftest.alias,
            __description_of_origin__=f"the image tests below {folder or '//'}",
        )
        owners.append((posixpath.join(folder, "BUILD.pinwheel"), [owner]))
    return SyntheticAddressMaps.for_targets_request(request, owners)


async def owners_above(test: Address) -> list[Address]:
    """The owners that `own_conftests` declared in the folders above a test's BUILD file."""
    name = types.ImageTestConftest.alias
    found = await bridge.address_families(_folders_above(test.spec_path))
    return [
        Address(folder.path, target_name=name)
        for folder in found
        if folder.address_family and name in folder.address_family.name_to_target_adaptors
    ]


def _folders_above(folder: str) -> list[str]:
    return ["/".join(parent.parts) for parent in PurePosixPath(folder).parents]


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(SyntheticTargetsRequest, ConftestOwnersRequest)]
