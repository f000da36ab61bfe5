"""Calls of BuildKit: building a rendered group, into the engine or into a registry.

It pushes each image to a new tag. The registry then tells the digest, which buildx 0.13 gives only
in its log.
"""

from __future__ import annotations

import re
import signal
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Callable

from pinwheel.engine import classic_times, entitlements, first_error, saved_images, transfers
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.images import WORKING_PREFIX
from pinwheel.engine.log import Log
from pinwheel.engine.render import OWN_LINE, Rendered
from pinwheel.engine.step_output import StepReader, finished_nodes
from pinwheel.errors import BuildError
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.frames import Compression
from pinwheel.text import encode, shorten

_CLAMP = ",rewrite-timestamp=true"
# After BuildKit's push, buildx 0.13 tries one of its own from the engine, and fails.
_HARMLESS_AFTER_PUSH = r'pushing \S+ with docker|"rewrite-timestamp" conflicts with "unpack"'
# BuildKit quotes the lines around a failure, and in our Dockerfile each ARG has its value.
_QUOTED_DOCKERFILE = rb" *\d+ \| (>>>|   ) |-{20}$|Dockerfile:\d+$"
# A limit is part of each RUN's cache key, so no step that plain Docker ran can stand in for ours.
# This one is the default, and Linux does not enforce it.
_APART_FROM_DOCKER = "--ulimit=locks=-1"
# What shells, make, compilers' drivers, cargo, Go and Python say of a child that got SIGKILL.
_CHILD_WAS_KILLED = re.compile(
    r"Killed signal terminated program|(^|[:\d] +)Killed( {2,}.*)?$|\] (Error 137|Killed)$"
    r"|\bSIGKILL\b|signal: killed|exit (code|status):? (137|-9)\b"
)
_NO_MEMORY = "cannot allocate memory"  # As a newer BuildKit says in place of a status.
_FOR_MEMORY = (
    "run fewer jobs at once: declare more in the stage's `# pinwheel: memory-per-job=SIZE`, or "
    "lower --jobs or --builder-memory."
)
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
    base_layers: int = 0  # How many of the image's layers are those of its FROM.
    # It is told each name and id before the engine has it, so that pruning can find a leftover.
    note: Callable[[str], None] = lambda _: None
    locked_at: int = 0  # If set, times are clamped to this, which no step is told.
    compression: Compression = "zstd"  # With gzip, the base's layers get that too.

    @property
    def layer_options(self) -> str:
        """The options of --output that say how layers are written."""
        forced = ",force-compression=true" if self.compression == "gzip" else ""
        return f",compression={self.compression},oci-mediatypes=true{forced}{self.time_options}"

    @property
    def is_clamped(self) -> bool:
        return self.clamps_times or bool(self.locked_at)

    @property
    def time_options(self) -> str:
        """The options of --output that set the times of files."""
        own = f",source-date-epoch={self.locked_at}" if self.locked_at else ""
        return _CLAMP + own if self.is_clamped else ""

    def without_epoch(self) -> Request:
        """The request with no time that BuildKit could give to files. The steps keep their ARGs."""
        args = {k: v for k, v in self.rendered.build_args.items() if k != "SOURCE_DATE_EPOCH"}
        return replace(self, rendered=replace(self.rendered, build_args=args), locked_at=0)


class StepError(BuildError):
    """A RUN that failed, as it would on any builder."""

    node = ""
    finished_nodes: frozenset[str] = frozenset()  # Of the same call: those whose RUNs were done.
    follows_cached_run = False  # BuildKit took an earlier RUN from its cache.


class KilledStepError(StepError):
    """A RUN that was ended from outside, by an engine that shut down or for want of memory."""


class MissingSourceError(BuildError):
    """A COPY or a mount of a path that is not there, as it would not be on any builder."""


class OwnStepError(BuildError):
    """A step has failed that Pinwheel added after the user's."""


class OneOutputError(BuildError):
    """A buildx before 0.13, which cannot write two outputs in one call."""


_KINDS: Mapping[str, type[BuildError]] = {
    "multiple outputs currently unsupported": OneOutputError,
    r'failed to calculate checksum of ref \S+ ".*": not found$': MissingSourceError,
}


def build(engine: Engine, request: Request, scratch: Path, log: Log) -> Image:
    name = _working_name(request)
    output = f"type=image,name={name}"
    if engine.has_containerd_store:
        output += request.layer_options + ",unpack=false" * request.is_clamped
    # Docker 26 insists on unpacking, and gives up on that once the image is whole and named.
    run(engine, request, output, scratch, log, r'"rewrite-timestamp" conflicts with "unpack"')
    epoch = str(request.locked_at or request.rendered.build_args.get("SOURCE_DATE_EPOCH", ""))
    if request.is_clamped and epoch.isdecimal() and not engine.has_containerd_store:
        built = _found(engine, name)
        classic_times.lower_times(engine, built, name, request.base_layers, int(epoch), scratch)
    return _kept(engine, name, request)


def build_through_files(
    builder: Engine,
    engine: Engine,
    dependencies: Sequence[str],
    request: Request,
    scratch: Path,
    log: Log,
) -> Image:
    """Builds on a builder that cannot see the engine.

    `dependencies` are names of the engine's images.
    """
    name, archive = _working_name(request), scratch / "image.tar"
    output = f"type=docker,name={name},{csv_field('dest', archive)}{request.layer_options}"
    run(builder, with_images(request, engine, dependencies, scratch), output, scratch, log)
    engine.run("load", "--quiet", f"--input={archive}")
    return _kept(engine, name, request)


def with_images(request: Request, engine: Engine, names: Sequence[str], scratch: Path) -> Request:
    """The request with these images of the engine as files, for a builder that cannot see them."""
    flags = list(request.flags)
    for number, name in enumerate(names):
        digest = saved_images.unpack(engine, name, folder := scratch / f"layout-{number}")
        flags.append(f"--build-context={name}=oci-layout://{folder}@{digest}")
    # BuildKit counts a FROM of such a context among its stage's steps, and gives it no number.
    steps = {
        stage: [*own, None] if request.rendered.bases[stage] in names else own
        for stage, own in request.rendered.numbered_steps.items()
    }
    return replace(request, flags=flags, rendered=replace(request.rendered, numbered_steps=steps))


def csv_field(name: str, value: object) -> str:
    """One field for the flags of docker and buildx that take several, separated by commas."""
    return '"{}={}"'.format(name, str(value).replace('"', '""'))


def _working_name(request: Request) -> str:
    """The image is named before its digest is known, so it is never without a name to prune."""
    name = WORKING_PREFIX + uuid.uuid4().hex
    request.note(name)
    return name


def _found(engine: Engine, name: str) -> Image:
    if image := engine.image(name):
        return image
    raise BuildError(f"the image {name} vanished from the engine.", "run again.")


def _kept(engine: Engine, name: str, request: Request) -> Image:
    image = _found(engine, name)
    request.note(image.id)
    if not image.is_stored:
        engine.tag(name, image.name)
    engine.untag(name)
    return image


def build_and_push(
    engine: Engine,
    name: str,
    request: Request,
    scratch: Path,
    log: Log,
    access: Access | None = None,
) -> str:
    """Pushes to `name`, which must be a new tag, and returns the id that `build` would give.

    The engine keeps nothing, so it pulls no layer that no step reads.
    """
    from pinwheel.oci.repository import Repository  # Slow to import, and most builds need none.

    place, access = names.parse(name), access or Access()
    if not (engine.builder_name or engine.has_containerd_store):  # Its BuildKit cannot push.
        image = transfers.building(
            place.registry, access, lambda: build(engine, request, scratch, log)
        )
        engine.tag(image.name, name)
        try:
            transfers.push(engine, name, access)
        finally:
            engine.untag(name)
        return image.id
    output = f"type=image,name={name},push=true,store=false,unpack=false{request.layer_options}"
    push = partial(run, engine, request, output, scratch, log, _HARMLESS_AFTER_PUSH)
    transfers.building(place.registry, access, push)
    pushed = Repository(place, access).digest(place.reference)
    if pushed is None:
        raise _failure(request, log)
    return pushed


def run(
    engine: Engine,
    request: Request,
    output: str,
    scratch: Path,
    log: Log,
    harmless: str = "",
    consume: Callable[[IO[bytes]], None] | None = None,
) -> None:
    """One build. An error that matches `harmless` comes after the output is whole."""
    named = request.named_contexts.items()
    argv = [
        *command(engine, request.rendered.text, scratch),
        *("--progress=plain", f"--output={output}", _APART_FROM_DOCKER),
        *(f"--platform={request.platform}", f"--network={engine.network}"),
        *(f"--build-arg={key}={value}" for key, value in request.rendered.build_args.items()),
        *(f"--build-context={key}={path}" for key, path in named),
        *request.flags,
        str(request.context),
    ]
    for last_try in (False, True):
        with _watched(request, log):
            if not log.run(argv, engine.env, consume):
                return
        failure = _failure(request, log)
        log.remove_lines(_QUOTED_DOCKERFILE)
        # An engine that dies in the middle of a step reports the step as failed.
        if isinstance(failure, StepError) and not engine.can_build():
            raise BuildError(f"the engine went away while it built {request.node}.", "run again.")
        ending = log.tail()[-1000:]
        if harmless and not isinstance(failure, StepError) and re.search(harmless, ending):
            return
        # Two exports of one shared stage can collide in containerd.
        if last_try or not re.search(r"parent snapshot \S+ does not exist", ending):
            raise failure


def _watched(request: Request, log: Log) -> AbstractContextManager[None]:
    if log.listener is None:
        return nullcontext()
    return log.followed(StepReader(request.rendered.numbered_steps, log.listener).read_line)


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
    # What git said stands on the lines below.
    of_git = r".*git (?:stderr:|error: .*)(?:\n.+)*"
    errors = re.findall(rf"(?m)^(?:ERROR|error): (?:failed to \w+: )*({of_git}|.*)", text)
    cause = errors[-1].replace("\n", " ") if errors else "BuildKit stopped"
    if marked and line == OWN_LINE:
        return OwnStepError(f"the files of {request.node} cannot be read: {shorten(cause, 400)}.")
    if status := re.search(r"did not complete successfully: exit code: (\d+)$", cause):
        cause = f"the command exited with status {status[1]}"
    step = re.search(r"^#(\d+) ERROR: process", text, re.MULTILINE)
    output = first_error.excerpt(log.lines_of_step(step[1])) if step else []
    has_no_memory = cause.endswith(f"did not complete successfully: {_NO_MEMORY}") or bool(
        status and (int(status[1]) == _KILLED[0] or any(map(_CHILD_WAS_KILLED.search, output)))
    )
    if has_no_memory:
        cause = "it was killed, most likely for lack of memory" + (f": {cause}" if status else "")
    # A push names its image twice before it gives the registry's status.
    message = f"stage {node} failed: {shorten(cause, 1000)}.{log.excerpt(output)}"
    if not (status or has_no_memory):
        kind = next((kind for words, kind in _KINDS.items() if re.search(words, cause)), BuildError)
        return kind(message, entitlements.fix_for(cause), request.dockerfile, line)
    is_killed = has_no_memory or (status and (int(status[1]) in _KILLED or int(status[1]) > 255))
    fix = _FOR_MEMORY if has_no_memory else ""
    error = (KilledStepError if is_killed else StepError)(message, fix, request.dockerfile, line)
    error.node, error.finished_nodes = node, finished_nodes(request.rendered.numbered_steps, text)
    error.follows_cached_run = bool(re.search(r"(?m)^#(\d+) \[.*\] RUN .*\n#\1 CACHED", text))
    return error
