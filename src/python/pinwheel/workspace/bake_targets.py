"""One target of a bake or compose file, from what buildx prints of it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.engine.flag_values import (
    BOOLEANS,
    IMAGE_OUTPUTS,
    format_attributes,
    parse_attributes,
    parse_output,
)
from pinwheel.errors import InputError
from pinwheel.graph.linked_images import BY_TARGET
from pinwheel.workspace.private_args import BuildArg
from pinwheel.workspace.stamp import Stamp

# These cannot change an image, so a build goes on without them.
_LEFT_ASIDE = {
    **dict.fromkeys(("cache-from", "cache-to"), "the shared store takes its place"),
    "entitlements": "give --allow, as bake needs too",
    "resources": "no step is limited",
}
_HONOURED = {
    *("annotations", "args", "attest", "context", "contexts", "description", "dockerfile"),
    *("dockerfile-inline", "extra-hosts", "labels", "network", "no-cache", "no-cache-filter"),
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
    wants_documents: bool = False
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
    refusals, context = [], printed.get("context") or "."
    is_remote = "://" in context or context.startswith("git@") or context == "-"
    context = os.path.join(folder, context)
    unknown = printed.keys() - _HONOURED - _LEFT_ASIDE.keys()
    for attribute in sorted(unknown - ({"call"} if printed.get("call") == "build" else set())):
        cause = f"Pinwheel cannot honour `{attribute}` of {name}."
        refusals.append(InputError(cause, "take it out, or run this target with bake.", file))
    try:
        stamp = Stamp.of(printed.get("labels") or {}, printed.get("annotations") or ())
    except InputError as error:
        stamp = Stamp()
        refusals.append(InputError(f"{name}: {error.cause}", error.fix, file))
    inline = printed.get("dockerfile-inline")
    path = os.path.join(context, printed.get("dockerfile") or "Dockerfile")
    secrets = [_fields(one) for one in printed.get("secret") or () if one]
    # Of two entries for one type of attestation, the last counts.
    attested = {one.get("type"): one for one in map(_fields, printed.get("attest") or ())}
    wants_documents = any(not BOOLEANS.get(one.get("disabled", "")) for one in attested.values())
    tags = tuple(filter(None, printed.get("tags") or ()))
    warnings = [
        f"{file}: `{attribute}` of {name} is left aside: {why}."
        for attribute, why in _LEFT_ASIDE.items()
        if printed.get(attribute)
    ]
    if wants_documents:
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
        tags=tags,
        stamp=stamp,
        outputs=tuple(_output(one, folder, tags) for one in printed.get("output") or () if one),
        wants_documents=wants_documents,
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


def _context(value: str, folder: str, shown: Callable[[str], str]) -> str:
    if value.startswith("service:"):  # An older buildx leaves this to Compose.
        return BY_TARGET + value.removeprefix("service:").replace(".", "_")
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
