"""The targets of a bake or compose file, as buildx resolves them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pants.base.build_root import BuildRoot
from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.internals.session import RunId
from pants.engine.rules import Rule, collect_rules, rule

from pinwheel.errors import InputError
from pinwheel.settings.build import Settings
from pinwheel.sources.context.view import DISK, View
from pinwheel.workspace.bake_files import BakeFile
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.buildx_variables import is_read_by_bake
from pinwheel.workspace.image_dependencies import with_file_named
from pinwheel_pants.requests import BakeRequest, BakeTargets

# By file and folder: all that it was last resolved from, and the answer.
_RESOLVED: dict[BakeRequest, tuple[object, BakeTargets]] = {}


def bake_file(request: BakeRequest, root: Path, cache: Path, env: Mapping[str, str]) -> BakeFile:
    return BakeFile([root / request.file], root / request.folder, root, cache, dict(env))


def resolved(file: BakeFile, view: View = DISK, secrets: bool = False) -> dict[str, BakeDefinition]:
    found = file.resolve(file.every_name(view), view, secrets)[1]
    return {name: with_file_named(bake) for name, bake in found.items()}


def _with_what_secrets_there_are(file: BakeFile) -> dict[str, BakeDefinition]:
    """A target whose secret is missing can be planned, and fails only when it is to be built."""
    found = resolved(file)
    for name, bake in found.items():
        try:
            found[name] = with_file_named(file.resolve([name], DISK, True)[1][name])
        except InputError as error:
            found[name] = replace(bake, refusals=(*bake.refusals, error), lacks_secret=True)
    return found


@rule(desc="Resolve a bake file")
async def resolve_bake_file(
    request: BakeRequest,
    settings: Settings,
    root: BuildRoot,
    env: CompleteEnvironmentVars,
    _: RunId,  # Pants would not watch a .env that git ignores, so this looks at it in each run.
) -> BakeTargets:
    file = bake_file(request, Path(root.path), settings.cache_dir, env)
    known, last = _RESOLVED.get(request, (None, BakeTargets({})))
    texts = [path.read_bytes() if path.is_file() else None for path in file.sources()]
    read = (*file.words(), "PATH", *filter(is_read_by_bake, env))
    variables = {name: env.get(name) for name in read}
    if known != (texts, variables) or any(bake.lacks_secret for bake in last.targets.values()):
        try:
            last = BakeTargets(resolved(file, secrets=True))
        except InputError:
            last = BakeTargets(_with_what_secrets_there_are(file))
        _RESOLVED[request] = (texts, variables), last
    return last


def rules() -> Iterable[Rule]:
    return collect_rules()
