"""Calls of BuildKit: building a rendered unit, and reading the files of an image."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import tarfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pinwheel.builder.engine import STORE_REPOSITORY, Engine, Image, stored_name
from pinwheel.builder.log import Log
from pinwheel.builder.render import Rendered
from pinwheel.errors import BuildError
from pinwheel.graph.keys import digest
from pinwheel.text import encode, shorten


@dataclass(frozen=True)
class Request:
    dockerfile: str  # The user's, for messages.
    node: str
    rendered: Rendered
    platform: str
    context: Path
    named_contexts: Mapping[str, Path] = field(default_factory=dict)
    flags: Sequence[str] = ()


def build(engine: Engine, request: Request, scratch: Path, log: Log) -> Image:
    # The image is named before its digest is known, so it is never without a name to prune.
    name = f"{STORE_REPOSITORY}:building-{uuid.uuid4().hex}"
    output = f"type=image,name={name}"
    if engine.has_containerd_store:
        output += ",compression=zstd,oci-mediatypes=true"
    named = request.named_contexts.items()
    argv = [
        *_command(engine, request.rendered.text, scratch),
        *("--progress=plain", "--provenance=false", f"--output={output}"),
        *(f"--platform={request.platform}", f"--network={engine.network}"),
        *(f"--build-arg={key}={value}" for key, value in request.rendered.build_args.items()),
        *(f"--build-context={key}={path}" for key, path in named),
        *request.flags,
        str(request.context),
    ]
    for last_try in (False, True):
        if not log.run(argv, engine.env):
            break
        # Two exports of one shared stage can collide in containerd.
        if last_try or not re.search(r"parent snapshot \S+ does not exist", log.tail()):
            raise _failure(request, log)
    image = engine.keep(name)
    engine.attempt("rmi", name)
    return image


@contextmanager
def files_of(engine: Engine, image_id: str, scratch: Path) -> Iterator[tarfile.TarFile]:
    """A stream of the image's files. `docker export` would hide its /etc/hosts and /dev."""
    (scratch / "empty").mkdir(exist_ok=True)
    text = f"FROM {stored_name(image_id)}\n"
    argv = [*_command(engine, text, scratch), "--quiet", "--provenance=false"]
    argv += ["--output=type=tar,dest=-", str(scratch / "empty")]
    errors = scratch / "errors"
    with errors.open("wb") as stderr:
        process = subprocess.Popen(
            argv, env=engine.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        )
    with process:
        assert process.stdout
        try:
            with tarfile.open(fileobj=process.stdout, mode="r|", bufsize=1 << 16) as tar:
                yield tar
            process.stdout.read()
        except tarfile.TarError:
            process.kill()
    # A stream that was cut short can look whole, so only the exit status can be trusted.
    if process.returncode:
        cause = shorten(errors.read_text(errors="replace").strip().rpartition("\n")[2], 400)
        raise BuildError(f"cannot read the files of {stored_name(image_id)}: {cause}")


def files_hash(engine: Engine, image_id: str, scratch: Path) -> str:
    """Covers all that a COPY or a mount can see, except times."""
    hasher = hashlib.sha256()
    with files_of(engine, image_id, scratch) as tar:
        for member in tar:
            content = hashlib.sha256()
            if member.isreg() and (file := tar.extractfile(member)):
                while chunk := file.read(1 << 20):
                    content.update(chunk)
            attributes = sorted(item for item in member.pax_headers.items() if "xattr" in item[0])
            row = [member.name, member.type.decode(), member.mode, member.uid, member.gid]
            row += [member.linkname, member.devmajor, member.devminor, attributes]
            hasher.update(json.dumps([*row, content.hexdigest()]).encode())
    return digest("files", hasher.hexdigest())


def _command(engine: Engine, text: str, scratch: Path) -> list[str]:
    file = scratch / "Dockerfile"
    file.write_bytes(encode(text))
    # The context is filtered already, so a .dockerignore inside it is only a file.
    (scratch / "Dockerfile.dockerignore").write_text("# Nothing.\n")
    return [*engine.buildx, "build", f"--builder={engine.builder}", f"--file={file}"]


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
    step = re.search(r"^#(\d+) ERROR", text, re.MULTILINE)
    output = re.findall(rf"^#{step[1]} \d+\.\d+ (.*)", text, re.MULTILINE) if step else []
    message = f"stage {node} failed: {shorten(cause, 400)}.{log.excerpt(output)}"
    return BuildError(message, "", request.dockerfile, line)
