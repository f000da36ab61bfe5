"""Parses given BUILD files. Pants reads them only from the disk, so this repeats its steps."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePosixPath

from pants.base.exceptions import MappingError
from pants.engine.internals.build_files import BUILDFileEnvVarExtractor
from pants.engine.internals.defaults import BuildFileDefaults, BuildFileDefaultsParserState
from pants.engine.internals.parser import BuildFilePreludeSymbols, Parser
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import RegisteredTargetTypes
from pants.engine.unions import UnionMembership

from pinwheel.workspace.build_files import Declared
from pinwheel_pants import bridge
from pinwheel_pants.requests import Declarations, ParseRequest


@rule
async def parse_build_files(
    request: ParseRequest,
    parser: Parser,
    prelude: BuildFilePreludeSymbols,
    registered: RegisteredTargetTypes,
    unions: UnionMembership,
) -> Declarations:
    above = await bridge.address_families(map(str, PurePosixPath(request.folder).parents))
    inherited = [found.address_family.defaults for found in above if found.address_family]
    defaults = BuildFileDefaultsParserState.create(
        request.folder, inherited[0] if inherited else BuildFileDefaults({}), registered, unions
    )
    declared = {}
    for file in request.files:
        try:
            names = BUILDFileEnvVarExtractor.get_env_vars(file)
            env = await bridge.environment([*names, *prelude.referenced_env_vars])
            parsed = bridge.parse_build_file(
                file, parser, prelude, env, False, defaults, None, None
            )
        except (MappingError, SyntaxError, ValueError):
            continue
        for name, adaptor in parsed.name_to_target_adaptor.items():
            given = {field: value for field, value in adaptor.kwargs.items() if value is not None}
            declared[name] = Declared(adaptor.type_alias, request.folder, {**given, "name": name})
    return Declarations(declared, defaults.get_frozen_defaults())


def rules() -> Iterable[Rule]:
    return collect_rules()
