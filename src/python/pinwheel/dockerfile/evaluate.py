"""A Dockerfile and one set of build args to the stages that its targets need."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pinwheel.dockerfile.document import Dockerfile, is_known_frontend
from pinwheel.dockerfile.references import Links
from pinwheel.dockerfile.scope import (
    GlobalScope,
    StageScope,
    host_platform,
    is_engine_arg,
)
from pinwheel.dockerfile.stage import Ref, Stage
from pinwheel.dockerfile.stage_reader import StageReader, file_hash
from pinwheel.dockerfile.syntax import failing_checks, hides_escape

_KNOWN = re.compile(
    r"SOURCE_DATE_EPOCH|BUILDKIT_(BUILD_NAME|CACHE_MOUNT_NS|CONTEXT_\w+|DOCKERFILE_\w+|INLINE_\w+"
    r"|MULTI_PLATFORM|SANDBOX_\w+|SBOM_\w+|SYNTAX\w*)"
)


@dataclass(frozen=True)
class Invocation:
    """What `docker build` would be told, apart from the file and the target."""

    args: Mapping[str, str] = field(default_factory=dict)
    contexts: Mapping[str, Ref] = field(default_factory=dict)
    platform: str = field(default_factory=host_platform)
    # Base images whose ONBUILD triggers read the context or build args.
    onbuild_images: tuple[str, ...] = ()


def evaluate(dockerfile: Dockerfile, invocation: Invocation, targets: Sequence[str]) -> list[Stage]:
    """The targets and the stages that they need, each after all of its dependencies."""
    unnamed = {stage.label for stage in dockerfile.stages if not stage.name}
    target = targets[0] if len(targets) == 1 and targets[0] not in unnamed else ""
    scope = GlobalScope(dockerfile, invocation.args, invocation.platform, target)
    links = Links(dockerfile, scope, invocation.contexts)
    settings, settings_from = _settings(dockerfile, invocation, scope)
    order, children = links.needed(links.target(name) for name in targets)

    escape_is_hidden = dockerfile.escape != "\\" and hides_escape(dockerfile.text)
    stages: dict[str, Stage] = {}
    scopes: dict[str, StageScope] = {}
    for index in order:
        base = links.base(index).ref
        platform = invocation.platform
        if base.kind == "stage":
            platform = stages[base.name].platform
            children[links.index[base.name]] -= 1
            # The last child takes the scope over, which keeps a long chain linear.
            is_last = not children[links.index[base.name]]
            variables = scopes.pop(base.name) if is_last else scopes[base.name].copy()
            variables.enter_child()
        else:
            is_complete = base.kind != "image"
            variables = StageScope(dockerfile.escape, {"PATH": None}, is_complete, scope.budget)
        reader = StageReader(dockerfile, invocation, scope, links, variables, index)
        reader.consulted |= settings_from
        stage = reader.read(platform, settings, escape_is_hidden)
        stages[stage.name] = stage
        if children[index]:
            scopes[stage.name] = variables
    return list(stages.values())


def is_buildkits_own_arg(name: str) -> bool:
    return bool(_KNOWN.fullmatch(name))


def _own_args(dockerfile: Dockerfile, names: Iterable[str]) -> set[str]:
    """ARGs such as BUILDKIT_VERSION, which are the file's own and only look like BuildKit's."""
    unknown = {name for name in names if is_engine_arg(name) and not is_buildkits_own_arg(name)}
    return unknown and unknown & dockerfile.declared_args()


def _settings(
    dockerfile: Dockerfile, invocation: Invocation, scope: GlobalScope
) -> tuple[dict[str, str], set[str]]:
    own = _own_args(dockerfile, {*invocation.args, *scope.values})
    given, declared = (
        {name: value for name, value in args.items() if is_engine_arg(name) and name not in own}
        for args in (invocation.args, scope.values)
    )
    settings = {
        f"global ARG {name}": value for name, value in declared.items() if name not in given
    }
    frontend = given.pop("BUILDKIT_SYNTAX", dockerfile.frontend)
    settings.update((f"build arg {name}", value) for name, value in given.items())
    if frontend:
        settings["frontend"] = frontend
    if not is_known_frontend(frontend):
        settings["file"] = file_hash(dockerfile)
    if dockerfile.escape != "\\":
        settings["escape"] = dockerfile.escape
    if checks := failing_checks(dockerfile.text):
        settings["check"] = checks
    return settings, scope.sources(declared)
