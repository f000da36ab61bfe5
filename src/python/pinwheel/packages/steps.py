"""A stage's RUNs, rewritten to start through scripts/step.sh. Their commands stay as they are."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pinwheel.dockerfile.stage import Command, Stage, Step
from pinwheel.packages.step_folder import MOUNTED_AT

Mode = Literal["record", "replay", "open"]

RECORD_FOLDER = "/.pinwheel-record"
DEFAULT_SHELL = ("/bin/sh", "-c")


def shell_after(steps: Sequence[Step], shell: Sequence[str]) -> Sequence[str]:
    for step in (step for step in steps if step.keyword == "SHELL"):
        with suppress(ValueError):  # BuildKit refuses that step.
            shell = json.loads(step.text.removeprefix("SHELL "))
    return shell


def wrapped(
    stage: Stage, shell: Sequence[str], context: str, mode: Mode, latest_time: int = 0
) -> Stage:
    """The stage with its networked steps wrapped.

    `shell` is that of its FROM, and `context` names the folder from `step_folder`. With a
    `latest_time`, the last RUN lowers its files' times to that. No earlier RUN does, since the
    steps after it could compare them.
    """
    steps, networked = [], stage.networked_steps
    last_run = next((step for step in reversed(stage.steps) if step.keyword == "RUN"), None)
    for index, step in enumerate(stage.steps):
        is_first = bool(networked) and step is networked[0]
        if is_first and mode == "record":
            text = f"COPY --from={context} --chmod=777 /record/ {RECORD_FOLDER}"
            steps.append(Step("COPY", text, step.line))
        if step.command and step.command.has_network and (is_first or mode != "open"):
            own = shell_after(stage.steps[:index], shell)
            number = next(i for i, one in enumerate(networked) if one is step)
            options = ["--step", str(number)] if mode == "record" else []
            if latest_time and step is last_run:
                options += ["--latest-time", str(latest_time)]
            step = replace(step, text=_run(step.command, options, own, context, mode))
        steps.append(step)
    return replace(stage, steps=tuple(steps))


def _run(
    command: Command, options: Sequence[str], shell: Sequence[str], context: str, mode: Mode
) -> str:
    # /dev is no part of the image, so a mount in it leaves not even an empty folder.
    flags = [
        *command.flags,
        f"--mount=from={context},target={MOUNTED_AT}",
        "--mount=type=tmpfs,target=/dev/pinwheel/tmp",
    ]
    if mode == "replay":
        flags = [*(flag for flag in flags if not flag.startswith("--network=")), "--network=none"]
    started = {
        "exec": command.words,
        "shell": (*shell, *command.words),
        "script": ("--script", *command.words, *shell),
    }
    words = ["/bin/sh", f"{MOUNTED_AT}/step.sh", *options, *started[command.form]]
    return " ".join(["RUN", *flags, json.dumps(words, ensure_ascii=False)])
