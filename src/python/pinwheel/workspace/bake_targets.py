"""One target of a bake or compose file, from what buildx prints of it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.engine.flag_values import (
    IMAGE_OUTPUTS,
    format_attributes,
    parse_attributes,
    parse_output,
)
from pinwheel.errors import InputError
from pinwheel.graph.linked_images import BY_TARGET
from pinwheel.workspace import cache_flags, layout_contexts
from pinwheel.workspace.attestations import Attestations
from pinwheel.workspace.private_args import BuildArg
from pinwheel.workspace.stamp import Stamp

_WORKING_FOLDER = "cwd://"
# These cannot change an image, so a build goes on without them.
_LEFT_ASIDE = {
    "entitlements": "give --allow, as bake needs too",
    "resources": "no step is limited",
}
_HONOURED = {
    *("annotations", "args", "attest", "context", "contexts", "description", "dockerfile"),
    *("dockerfile-inline", "extra-hosts", "labels", "network", "no-cache", "no-cache-filter"),
    *("cache-from", "cache-to"),
    *("output", "platforms", "pull", "secret", "shm-size", "ssh", "tags", "target", "ulimits"),
}


@dataclass(frozen=True)
class BakeDefinition:
    """The paths of outputs and secrets are absolute, and the others start at the workspace."""

    file: str
    name: str
    context: str
    dockerfile: str
    inline: str | None = None  # The text of the Dockerfile, which is then no file.
    stage: str = ""  # Empty for the last.
    args: Mapping[str, str] = field(default_factory=dict)
    common_args: Sequence[str] = ()  # Of `args`, those that bake adds to every target unasked.
    committed_args: frozenset[BuildArg] = frozenset()  # Those that no outside value went into.
    contexts: Mapping[str, str] = field(default_factory=dict)
    platforms: Sequence[str] = ()
    tags: Sequence[str] = ()
    stamp: Stamp = field(default_factory=Stamp)
    outputs: Sequence[str] = ()  # As for --output.
    attestations: Attestations = field(default_factory=Attestations)
    cache_from: Sequence[str] = ()  # As for the flags. Only those that name a registry.
    cache_to: Sequence[str] = ()
    default_name: str = ""  # What Compose calls the image of a service with no `image`.
    pull: bool = False
    no_cache: bool = False
    no_cache_stages: Sequence[str] = ()
    run_flags: Sequence[str] = ()  # Of buildx. Each changes what a RUN sees.
    secret_flags: Sequence[str] = ()
    secret_variables: Sequence[str] = ()  # Those of the environment that its secrets come from.
    sources: Sequence[str] = ()  # The files that it was resolved from.
    warnings: Sequence[str] = ()
    refusals: Sequence[InputError] = ()  # Why it can be planned, and not built.
    lacks_secret: bool = False  # That is one of its refusals.
    is_remote: bool = False  # Its context is a URL.

    @property
    def names(self) -> Sequence[str]:
        """Those of its image in the engine. Only its `tags` are ever pushed."""
        return (*self.tags, *filter(None, [self.default_name]))

    def check_plannable(self) -> None:
        if self.is_remote:
            fix = "make it a source pin, or leave this target out."
            raise InputError(f"the context of {self.name} is not on disk.", fix, self.file)


def definition(
    file: str, name: str, printed: Mapping[str, Any], folder: str, shown: Callable[[str], str]
) -> BakeDefinition:
    """Reads a target that bake printed.

    `folder` is where the file's paths start. `shown` takes an absolute path to the workspace.
    """
    refusals, context = [], (printed.get("context") or ".").removeprefix(_WORKING_FOLDER)
    is_remote = "://" in context or context.startswith("git@") or context == "-"
    context = os.path.join(folder, context)
    unknown = printed.keys() - _HONOURED - _LEFT_ASIDE.keys()
    for attribute in sorted(unknown - ({"call"} if printed.get("call") == "build" else set())):
        cause = f"Pinwheel cannot honour `{attribute}` of {name}."
        refusals.append(InputError(cause, "take it out, or run this target with bake.", file))
    stamp, attestations = Stamp(), Attestations()
    try:
        stamp = Stamp.of(printed.get("labels") or {}, printed.get("annotations") or ())
        attestations = Attestations.of(map(_fields, printed.get("attest") or ()))
    except InputError as error:
        refusals.append(InputError(f"{name}: {error.cause}", error.fix, file))
    inline = printed.get("dockerfile-inline")
    dockerfile = printed.get("dockerfile") or "Dockerfile"
    start = folder if dockerfile.startswith(_WORKING_FOLDER) else context
    path = as_docker_finds_it(os.path.join(start, dockerfile.removeprefix(_WORKING_FOLDER)))
    secrets = [_fields(one) for one in printed.get("secret") or () if one]
    tags = tuple(filter(None, printed.get("tags") or ()))
    default_name = next((tag for tag in tags if tag in _default_names(stamp.labels)), "")
    warnings = [
        f"{file}: `{attribute}` of {name} is left aside: {why}."
        for attribute, why in _LEFT_ASIDE.items()
        if printed.get(attribute)
    ]
    caches: dict[str, list[str]] = {"cache-from": [], "cache-to": []}
    for attribute, usable in caches.items():
        for one in filter(None, printed.get(attribute) or ()):
            text = one if isinstance(one, str) else format_attributes(_fields(one))
            try:
                why = cache_flags.why_unused(cache_flags.attributes_of(text))
            except InputError as error:
                why = error.cause.rstrip(".")
            if why:
                warnings.append(f"{file}: `{attribute}` of {name} is left aside: {why}.")
            else:
                usable.append(text)
    if attestations.are_wanted:
        warnings.append(f"{file}: for `attest` of {name}, a push attaches Pinwheel's documents.")
    return BakeDefinition(
        file=file,
        name=name,
        context=shown(context),
        dockerfile=shown(path) if inline is None else f"{file}.{name}",
        inline=inline,
        stage=(printed.get("target") or "").lower(),
        args={
            key: value for key, value in (printed.get("args") or {}).items() if value is not None
        },
        contexts={
            key: _context(value, folder, shown)
            for key, value in (printed.get("contexts") or {}).items()
        },
        platforms=listed_platforms(filter(None, printed.get("platforms") or ()), file),
        tags=tuple(tag for tag in tags if tag != default_name),
        stamp=stamp,
        outputs=tuple(_output(one, folder, tags) for one in printed.get("output") or () if one),
        attestations=attestations,
        cache_from=tuple(caches["cache-from"]),
        cache_to=tuple(caches["cache-to"]),
        default_name=default_name,
        pull=bool(printed.get("pull")),
        no_cache=bool(printed.get("no-cache")),
        no_cache_stages=tuple(map(str.lower, printed.get("no-cache-filter") or ())),
        run_flags=_run_flags(printed),
        secret_flags=(
            *(f"--secret={_joined(one, folder, 'src', 'source')}" for one in secrets),
            *(f"--ssh={_agent(one, folder)}" for one in printed.get("ssh") or ()),
        ),
        secret_variables=tuple(one.get("env") or one.get("id", "") for one in secrets),
        warnings=tuple(warnings),
        refusals=tuple(refusals),
        is_remote=is_remote,
    )


def as_docker_finds_it(path: str) -> str:
    """Where there is no `Dockerfile`, Docker takes a `dockerfile`."""
    folder, name = os.path.split(path)
    lower = os.path.join(folder, "dockerfile")
    return (
        lower
        if name == "Dockerfile" and not os.path.exists(path) and os.path.exists(lower)
        else path
    )


def _default_names(labels: Mapping[str, str]) -> list[str]:
    parts = [labels.get(f"com.docker.compose.{name}", "") for name in ("project", "service")]
    return [separator.join(parts) for separator in "-_"]


def _context(value: str, folder: str, shown: Callable[[str], str]) -> str:
    value = value.removeprefix(_WORKING_FOLDER)
    if value.startswith(layout_contexts.SCHEME):
        return layout_contexts.SCHEME + os.path.join(folder, value.partition("://")[2])
    is_folder = "://" not in value and not value.startswith(BY_TARGET)
    return shown(os.path.join(folder, value)) if is_folder else value


def _run_flags(printed: Mapping[str, Any]) -> tuple[str, ...]:
    hosts = sorted((printed.get("extra-hosts") or {}).items())
    flags = [f"--add-host={host}:{address}" for host, address in hosts]
    flags += [f"--ulimit={limit}" for limit in printed.get("ulimits") or ()]
    for attribute in ("network", "shm-size"):
        if printed.get(attribute) not in (None, "", "default"):
            flags.append(f"--{attribute}={printed[attribute]}")
    return tuple(flags)


def _fields(value: str | Mapping[str, Any]) -> dict[str, str]:
    """An older buildx prints the text of a flag where a newer prints an object."""
    if isinstance(value, str):
        return parse_attributes(value)
    return {
        name: item if isinstance(item, str) else str(item).lower() for name, item in value.items()
    }


def _output(value: str | Mapping[str, Any], folder: str, tags: Sequence[str]) -> str:
    attributes = parse_output(value) if isinstance(value, str) else _fields(value)
    if tags and attributes.get("type") in IMAGE_OUTPUTS:  # As in bake, the tags win.
        attributes["name"] = ",".join(tags)
    if "dest" in attributes:
        attributes["dest"] = attributes["dest"].removeprefix(_WORKING_FOLDER)
    return _joined(attributes, folder, "dest")


def _joined(fields: Mapping[str, str], folder: str, *paths: str) -> str:
    """Attributes as the value of a flag, in which those named by `paths` start at `folder`."""
    if fields.get("type") == "env":  # Its `src` names a variable.
        return format_attributes(fields)
    return format_attributes(
        {
            name: os.path.join(folder, value) if name in paths and value != "-" else value
            for name, value in fields.items()
        }
    )


def _agent(value: str | Mapping[str, Any], folder: str) -> str:
    if isinstance(value, str):
        name, _, listed = value.partition("=")
        paths = [path for path in listed.split(",") if path]
    else:
        name, paths = value["id"], value.get("paths") or []
    return "=".join(filter(None, (name, ",".join(os.path.join(folder, one) for one in paths))))
