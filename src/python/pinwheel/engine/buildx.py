"""Calls of BuildKit: building a rendered unit, into the engine or into a registry."""

from __future__ import annotations

import re
import signal
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.engine.client import STORE_REPOSITORY, Engine, Image
from pinwheel.engine.log import Log
from pinwheel.engine.render import Rendered
from pinwheel.errors import BuildError
from pinwheel.oci import names
from pinwheel.text import encode, shorten

_COMPRESSION = ",compression=zstd,oci-mediatypes=true"
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class Request:
    dockerfile: str  # The user's, for messages.
    node: str
    rendered: Rendered
    platform: str
    context: Path
    named_contexts: Mapping[str, Path] = field(default_factory=dict)
    flags: Sequence[str] = ()
    clamps_times: bool = False  # To the build arg SOURCE_DATE_EPOCH.


class StepError(BuildError):
    """A RUN that failed, as it would on any builder."""

    node = ""


class KilledStepError(StepError):
    """A RUN that was ended from outside, by an engine that shut down or for want of memory."""


class OneOutputError(BuildError):
    """A buildx before 0.13, which cannot write two outputs in one call."""


def build(engine: Engine, request: Request, scratch: Path, log: Log) -> Image:
    # The image is named before its digest is known, so it is never without a name to prune.
    name = f"{STORE_REPOSITORY}:building-{uuid.uuid4().hex}"
    output = f"type=image,name={name}{_COMPRESSION * engine.has_containerd_store}"
    if request.clamps_times and engine.has_containerd_store:
        output += ",rewrite-timestamp=true,unpack=false"
    # Docker 26 insists on unpacking, and gives up on that once the image is whole and named.
    _run(engine, request, output, r'"rewrite-timestamp" conflicts with "unpack"', scratch, log)
    image = engine.keep(name, is_private=True)
    engine.untag(name)
    return image


def build_and_push(engine: Engine, name: str, request: Request, scratch: Path, log: Log) -> str:
    """Returns the digest that the registry has under `name`, which must be a new tag.

    The engine keeps nothing, so it pulls no layer that no step reads.
    """
    from pinwheel.oci.repository import Repository  # Slow to import, and most builds need none.

    output = f"type=image,name={name},push=true,store=false,unpack=false{_COMPRESSION}"
    output += ",rewrite-timestamp=true" if request.clamps_times else ""
    # After BuildKit's push, buildx 0.13 tries one of its own from the engine, and fails.
    harmless = r"pushing \S+ with docker|\"rewrite-timestamp\" conflicts with \"unpack\""
    _run(engine, request, output, harmless, scratch, log)
    place = names.parse(name)
    pushed = Repository(place).manifest(place.reference)
    if pushed is None:
        raise _failure(request, log)
    return pushed.digest


def _run(
    engine: Engine, request: Request, output: str, harmless: str, scratch: Path, log: Log
) -> None:
    named = request.named_contexts.items()
    argv = [
        *command(engine, request.rendered.text, scratch),
        *("--progress=plain", f"--output={output}"),
        *(f"--platform={request.platform}", f"--network={engine.network}"),
        *(f"--build-arg={key}={value}" for key, value in request.rendered.build_args.items()),
        *(f"--build-context={key}={path}" for key, path in named),
        *request.flags,
        str(request.context),
    ]
    for last_try in (False, True):
        if not log.run(argv, engine.env):
            return
        failure = _failure(request, log)
        # An engine that dies in the middle of a step reports the step as failed.
        if isinstance(failure, StepError) and not engine.can_build():
            raise BuildError(f"the engine went away while it built {request.node}.", "run again.")
        ending = log.tail()[-1000:]
        if not isinstance(failure, StepError) and re.search(harmless, ending):
            return
        # Two exports of one shared stage can collide in containerd.
        if last_try or not re.search(r"parent snapshot \S+ does not exist", ending):
            raise failure


def command(engine: Engine, text: str, scratch: Path) -> list[str]:
    file = scratch / "Dockerfile"
    file.write_bytes(encode(text))
    # The context is filtered already, so a .dockerignore inside it is only a file.
    (scratch / "Dockerfile.dockerignore").write_text("# Nothing.\n")
    flags = (f"--builder={engine.builder}", f"--file={file}", "--provenance=false")
    return [*engine.buildx, "build", *flags]


def _failure(request: Request, log: Log) -> BuildError:
    text = log.tail()
    node, line = request.node, 0
    if marked := re.search(r"^ *(\d+) \| >>>", text, re.MULTILINE):
        origins = request.rendered.origins
        node, line = origins[min(int(marked[1]), len(origins)) - 1]
    errors = re.findall(r"^(?:ERROR|error): (?:failed to \w+: )*(.*)", text, re.MULTILINE)
    cause = errors[-1] if errors else "BuildKit stopped"
    if status := re.search(r"did not complete successfully: exit code: (\d+)$", cause):
        cause = f"the command exited with status {status[1]}"
    step = re.search(r"^#(\d+) ERROR: process", text, re.MULTILINE)
    output = re.findall(rf"^#{step[1]} \d+\.\d+ (.*)", text, re.MULTILINE) if step else []
    message = f"stage {node} failed: {shorten(cause, 400)}.{log.excerpt(output)}"
    if not status:
        kind = OneOutputError if "multiple outputs currently unsupported" in cause else BuildError
        return kind(message, "", request.dockerfile, line)
    is_killed = int(status[1]) in _KILLED or int(status[1]) > 255
    error = (KilledStepError if is_killed else StepError)(message, "", request.dockerfile, line)
    error.node = node
    return error
