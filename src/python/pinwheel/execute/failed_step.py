"""A shell at a failed RUN: an image of the state before it, with a copy of each of its mounts.

`buildx debug` is experimental, and would have to run the failed step again.
"""

from __future__ import annotations

import json
import posixpath
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Callable

from pinwheel import disk
from pinwheel.dockerfile import flags
from pinwheel.dockerfile.stage import Command, Ref, Step, slot
from pinwheel.engine import buildx, containers
from pinwheel.engine.client import Image
from pinwheel.engine.log import log_path
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.packages.steps import DEFAULT_SHELL, shell_after
from pinwheel.text import encode

HINT = "for a shell at this step, add --shell-on-failure (in Pants, --pinwheel-shell-on-failure)."

_CAPTURE, _CONTEXT, _OWN = "pinwheel-capture", "pinwheel-shell", "/.pinwheel-shell"


def add_shell(
    session: Session,
    group: StageGroup,
    images: Mapping[Ref, Image],
    error: buildx.StepError,
    request_for: Callable[[StageGroup], buildx.Request],
    scratch: Path,
) -> None:
    """Sets `error.shell`. `request_for` must give the contexts and cache mounts of the build."""
    node = next(node for node in group.nodes if node.name == error.node)
    index = next((i for i, one in enumerate(node.stage.steps) if one.line == error.line), None)
    if index is None or not (step := node.stage.steps[index]).command:
        return
    before = replace(node, stage=replace(node.stage, steps=node.stage.steps[:index]))
    nodes = (*group.nodes[: group.nodes.index(node)], before)
    secrets, lacking = _secrets(session, step.command)
    folder = scratch / _CONTEXT
    _write_files(folder / _OWN[1:], step.command, _shell_of(nodes, images), error, lacking)
    request = request_for(replace(group, nodes=(*nodes, _capturing(before, step, step.command))))
    image, user = _build(session, request, before, folder, scratch)
    has_network = step.command.has_network and not session.settings.offline
    options = [f"--user={user}", *secrets]
    script = containers.passing_shell(
        session.engine, image, has_network, options, f"{_OWN}/enter.sh"
    )
    file = log_path(session.settings.logs, node.name).with_suffix(".shell.sh")
    disk.write_atomically(file, encode(script))
    error.shell = ("sh", str(file))
    error.fix = f"a shell at this step is ready, for one use: {shlex.join(error.shell)}"


def _capturing(before: Node, step: Step, command: Command) -> Node:
    """A node that captures what a step sees.

    It has the step's mounts, less the secret ones, which must not end up in an image.
    """
    inputs = (Ref("stage", before.name), *before.inputs[1:], before.inputs[0])
    mounts = [
        flag.replace(slot(0), slot(len(inputs) - 1))
        for flag in command.flags
        if flag.startswith("--mount=") and _options(flag).get("type") not in ("secret", "ssh")
    ]
    # The last word keeps BuildKit from reusing the step, since a cache mount may have changed.
    words = json.dumps(["/bin/sh", f"{_OWN}/capture.sh", uuid.uuid4().hex])
    steps = (
        Step("COPY", f"COPY --from={_CONTEXT} / /", step.line),
        Step("RUN", " ".join(["RUN --network=none", *mounts, words]), step.line),
    )
    stage = replace(before.stage, name=_CAPTURE, steps=steps, is_open=False, files=())
    return replace(before, name=_CAPTURE, stage=stage, inputs=inputs, lock=None)


def _build(
    session: Session, request: buildx.Request, before: Node, folder: Path, scratch: Path
) -> tuple[Image, str]:
    """Builds the state before a failed step, and gives the user that the step ran as too."""
    mount = f"--mount=from={_CAPTURE},source={_OWN},target=/dev/{_CONTEXT}"
    place = json.dumps(["/bin/sh", f"/dev/{_CONTEXT}/place.sh"])
    lines = [f"FROM {before.stage.name}", "USER 0:0", f"RUN --network=none {mount} {place}"]
    request.rendered.lines += lines
    request = replace(
        request,
        named_contexts={**request.named_contexts, _CONTEXT: folder},
        flags=[flag for flag in request.flags if not flag.startswith(("--no-cache", "--cache-to"))],
        clamps_times=False,
        locked_at=0,
        note=session.note_image,
    )
    with session.log(f"{before.name} shell") as log:
        image = buildx.build(session.engine, request, scratch, log)
        users = re.findall(r"pinwheel-user (\d+:\d+)", log.tail())
    return image, users[-1] if users else "0:0"


def _write_files(
    folder: Path,
    command: Command,
    shell: Sequence[str],
    error: buildx.StepError,
    lacking: list[str],
) -> None:
    text = command.words[0] if command.words else ""
    if command.form == "script":
        script = text
    elif command.form == "shell" and tuple(shell) == DEFAULT_SHELL:
        script = f"#!/bin/sh\n{text}"
    else:
        words = command.words if command.form == "exec" else (*shell, text)
        script = f"#!/bin/sh\n{shlex.join(words)}"
    # A longer script is started as a file, so that its `set -e` or `exit` does not end the shell.
    lines = script.strip().splitlines()
    typed = lines[1] if len(lines) == 2 and command.form != "script" else f"{_OWN}/step"
    greeting = [
        f"This is the state before {error.file}:{error.line}. Its mounts are copies.",
        *(f"It lacks {what}." for what in lacking),
        f"The step, which is also in the history of bash: {typed}",
    ]
    folder.mkdir(parents=True)
    files = {"step": script, "history": typed, "greeting": "\n".join(greeting)}
    for source in resources.files("pinwheel.execute").joinpath("scripts").iterdir():
        files[source.name] = source.read_text()
    for name, content in {**files, "targets": ""}.items():
        (folder / name).write_bytes(encode(content and f"{content.rstrip()}\n"))
        (folder / name).chmod(0o777)  # The step can run as any user.
    folder.chmod(0o777)


def _shell_of(nodes: Sequence[Node], images: Mapping[Ref, Image]) -> Sequence[str]:
    shells: dict[Ref, Sequence[str]] = {ref: image.shell for ref, image in images.items()}
    for node in nodes:
        own = shell_after(node.stage.steps, shells.get(node.inputs[0]) or DEFAULT_SHELL)
        shells[Ref("stage", node.name)] = own
    return own


def _secrets(session: Session, command: Command) -> tuple[list[str], list[str]]:
    """The flags of `docker run` for those that are files, and the words for all others."""
    given = {one.get("id"): one for one in map(flags.mount_options, session.settings.secrets)}
    found, lacking = [], []
    for options in (_options(flag) for flag in command.flags if flag.startswith("--mount=")):
        target = options.get("target") or options.get("dst") or options.get("destination", "")
        name = options.get("id") or posixpath.basename(target)
        if options.get("type") == "ssh":
            lacking.append("the SSH agent")
        elif options.get("type") == "secret" and name in given:
            source, target = given[name].get("source"), target or f"/run/secrets/{name}"
            is_plain = "env" not in options and target.startswith("/") and "$" not in target
            if source and is_plain and session.engine.is_on_this_machine:
                fields = ["type=bind", f"src={Path(source).absolute()}", f"dst={target}", "ro"]
                found.append(f"--mount={flags.join_fields(fields)}")
            else:
                lacking.append(f"the secret {name}")
    return found, lacking


def _options(flag: str) -> dict[str, str]:
    found = flags.mount_options(flag.removeprefix("--mount="))
    return {**found, "type": found.get("type", "").lower()}
