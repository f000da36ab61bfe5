"""Owners for the conftest.py files above an image test's BUILD file.

`--changed-since` selects by a file's owner, and a target can own only what lies below it.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from pants.engine.fs import PathGlobs
from pants.engine.internals.build_files import BuildFileOptions
from pants.engine.internals.synthetic_targets import SyntheticAddressMaps, SyntheticTargetsRequest
from pants.engine.internals.target_adaptor import TargetAdaptor
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.unions import UnionRule

from pinwheel.builds.image_tests import conftests_of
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
        conftest
        for path, text in (await bridge.read_files(PathGlobs(globs))).items()
        if in_macro or b"image_test" in text
        for conftest in conftests_of(path)[:-1]
    }
    owners = []
    for file in (await bridge.paths(PathGlobs(above))).files:
        owner = TargetAdaptor(
            types.ImageTestConftest.alias,
            name=types.ImageTestConftest.alias,
            __description_of_origin__=f"the image tests below {file}",
        )
        owners.append((posixpath.join(posixpath.dirname(file), "BUILD.pinwheel"), [owner]))
    return SyntheticAddressMaps.for_targets_request(request, owners)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(SyntheticTargetsRequest, ConftestOwnersRequest)]
