"""Runs one image test in its container.

This file's hash is in the key of every pass, so it holds only what decides what a test sees.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pinwheel import disk
from pinwheel.dockerfile.platforms import main_platform
from pinwheel.engine import command_tests, containers, discovery, junit_reports
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.execute import image_transfers
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.keys import digest
from pinwheel.sources.context.tree import file_sha256

SOURCES, REPORT = "sources", "report.xml"
PYTEST_LOCK = Path(__file__).with_name("pytest_lock.txt")


def _hash_of_runner() -> str:
    """The code that decides what a test sees. The rest of the library only finds its image."""
    modules = (
        *("command_tests", "container_commands", "containers"),
        *("in_image", "junit_reports", "proxy_free"),
    )
    files = (Path(__file__), *(Path(containers.__file__).with_stem(name) for name in modules))
    return digest("test runner", *map(file_sha256, files))


# Taken at import, so that it is of the code that runs even if the files are edited later.
RUNNER = _hash_of_runner()


@dataclass(frozen=True)
class ImageTest:
    """All that the outcome of a test rests on, beside its files."""

    image: str
    args: Sequence[str]
    env: Mapping[str, str]
    gpus: str
    devices: Sequence[str]
    network: bool
    runner: str = RUNNER
    command: str | Sequence[str] = ()  # In place of pytest. Text is for a shell.
    platform: str = ""  # Where the image is one of several.


def require_engine(session: Session) -> Engine:
    """The engine that runs tests."""
    host = session.settings.tests.host
    engine = discovery.other(session.engine, host) if host else session.engine
    if engine.version() is not None:
        return engine
    if host:
        raise BuildError(f"no engine answers at {host}.", "check [pinwheel-test].host.")
    raise BuildError("the engine went away.", "start it, and run again.")


def engine_with(session: Session, image_id: str) -> Engine | None:
    """The engine that runs tests, once it has the image."""
    host = session.settings.tests.host
    engine = require_engine(session) if host else session.engine
    if image_transfers.load(session, image_id, engine):
        return engine
    if host and session.engine.stored_image(image_id):
        containers.send(session.engine, engine, image_id)
        return engine
    return None


def run_test(
    session: Session,
    engine: Engine,
    test: ImageTest,
    pytest: Path,
    folder: Path,
    output: IO[str],
    timeout: float | None,
) -> int:
    """Gives pytest's status, or raises a `subprocess.TimeoutExpired`.

    `folder` holds `SOURCES`, and gets `REPORT`. `pytest` is the folder of its wheels.
    """
    status = _run_in_container(session, engine, test, pytest, folder, output, timeout)
    junit_reports.note_end(folder / REPORT)
    return status


def _run_in_container(
    session: Session,
    engine: Engine,
    test: ImageTest,
    pex: Path,
    folder: Path,
    output: IO[str],
    timeout: float | None,
) -> int:
    with disk.scratch_folder(folder / "scratch") as scratch:
        if test.command:
            return command_tests.run_command(
                engine,
                test.image,
                test.command,
                files=_readable_copy(folder / SOURCES, scratch / SOURCES),
                env=test.env,
                devices=test.devices if test.gpus else (),
                network=test.network,
                report=folder / REPORT,
                platform=test.platform,
                output=output,
                timeout=timeout,
            )
        return containers.run_pytest(
            engine,
            test.image,
            pex=containers.lasting_copy(pex, session.settings.cache_dir / "pytest"),
            sources=folder / SOURCES,
            args=test.args,
            env=test.env,
            devices=test.devices if test.gpus else (),
            network=test.network,
            report=folder / REPORT,
            scratch=scratch,
            output=output,
            timeout=timeout,
            platform=test.platform,
        )


def _readable_copy(files: Path, copy: Path) -> Path:
    """The image's user may be anybody."""
    if files.is_dir():
        for path in (shutil.copytree(files, copy), *copy.rglob("*")):
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return copy


def runnable(session: Session, platforms: Sequence[str]) -> list[str]:
    """The platforms of an index that the engine for tests can run, the main one first."""
    main, known = main_platform(platforms), require_engine(session).platforms
    return sorted(known & {*platforms} or [main], key=lambda one: (one != main, one))


def untested(image: str, platforms: Iterable[str], tested: Sequence[str]) -> list[Event]:
    left = (platform for platform in platforms if platform not in tested)
    return [
        Event("warning", f"{image} is not tested for {one}, which cannot run here.") for one in left
    ]
