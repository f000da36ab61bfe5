"""Running a test's command inside an image, which needs no Python and no shell."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from pinwheel.engine import container_commands, junit_reports, proxy_free
from pinwheel.engine.client import Engine, stored_name
from pinwheel.engine.containers import NO_ENGINE_LOG, platform_flags

# It removes the container when its input closes, which that does even if we are killed.
_WATCHER = ("sh", "-c", 'read -r _; exec "$0" rm --force --volumes "$1"')


def run_command(
    engine: Engine,
    image_id: str,
    command: str | Sequence[str],
    *,
    files: Path,
    flags: Sequence[str],
    report: Path,
    platform: str,
    output: IO[str],
    timeout: float | None,
) -> int:
    """Gives 0 or 1, as pytest would. It starts among `files`, or else in the image's WORKDIR."""
    has_files = files.is_dir() and any(files.iterdir())
    program, *arguments = container_commands.arguments(engine, image_id, command, platform)
    container = proxy_free.create(
        engine,
        *("--pull=never", "--label=pinwheel=test", NO_ENGINE_LOG, *platform_flags(platform)),
        *flags,
        *(["--workdir=/pinwheel/sources"] if has_files else []),
        *(f"--entrypoint={program}", stored_name(image_id), *arguments),
    )
    with subprocess.Popen(
        [*_WATCHER, engine.docker, container],
        env=engine.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        if has_files:
            engine.run("cp", f"{files}/.", f"{container}:/pinwheel/sources")
        start = [engine.docker, "start", "--attach", container]
        status = subprocess.call(
            start,
            env=engine.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=timeout,
        )
        # `start` can lose its connection and still exit with 0, so the engine is asked too.
        state = engine.run("inspect", "--format={{.State.Status}} {{.State.ExitCode}}", container)
    has_passed = not status and state.split() == ["exited", "0"]
    name = container_commands.describe(command)
    if not has_passed:
        print(f"{name} ended with status {status}.", file=output, flush=True)
    report.write_text(junit_reports.of_one_case(name, "passed" if has_passed else "failed", status))
    return int(not has_passed)
