"""Runs one image test: `python -m pinwheel.execute.image_tests JSON`.

Pants caches a pass by this command line and its files, so it holds all that the outcome rests on
and nothing that varies from run to run.
"""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from pinwheel import disk
from pinwheel.context.tree import file_sha256
from pinwheel.dockerfile.platforms import main_platform
from pinwheel.engine import command_tests, containers, discovery, junit_reports
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.execute import sharing
from pinwheel.execute.processes import process_settings
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.keys import digest

PEX, SOURCES = "pytest.pex", "sources"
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
    image: str
    args: Sequence[str]
    env: Mapping[str, str]
    gpus: str
    devices: Sequence[str]
    network: bool
    report: str
    runner: str = RUNNER
    command: str | Sequence[str] = ()  # In place of pytest. Text is for a shell.
    platform: str = ""  # Where the image is one of several.

    def argv(self) -> list[str]:
        return ["-m", "pinwheel.execute.image_tests", json.dumps(asdict(self), sort_keys=True)]


def portable_variables(entries: Sequence[str], workspace: Path) -> list[str]:
    """Of variables that are meant for the host's tests too, those that bring nothing of the host.

    A bare name takes the host's value, and a search path would replace the image's own.
    """
    pairs = (entry.partition("=") for entry in entries)
    return [
        f"{name}={value}"
        for name, has_value, value in pairs
        if has_value and not name.endswith(("PATH", "HOME")) and str(workspace) not in value
    ]


def require_engine(session: Session) -> Engine:
    """The engine that runs tests."""
    host = session.settings.test_host
    engine = discovery.other(session.engine, host) if host else session.engine
    if engine.version() is not None:
        return engine
    if host:
        raise BuildError(f"no engine answers at {host}.", "check [pinwheel-test].host.")
    raise BuildError("the engine went away.", "start it, and run again.")


def _engine_with(session: Session, image_id: str) -> Engine | None:
    """The engine that runs tests, once it has the image."""
    host = session.settings.test_host
    engine = require_engine(session) if host else session.engine
    if sharing.load(session, image_id, engine):
        return engine
    if host and session.engine.stored_image(image_id):
        containers.send(session.engine, engine, image_id)
        return engine
    return None


def run_test(
    session: Session, test: ImageTest, pex: Path, folder: Path, output: IO[str] | None = None
) -> int | None:
    """pytest's status, or None if the image cannot be had. `folder` holds `SOURCES`."""
    engine = _engine_with(session, test.image)
    if engine is None:
        return None
    status = _run_in_container(session, engine, test, pex, folder, output)
    junit_reports.note_end(folder / test.report)
    return status


def _run_in_container(
    session: Session,
    engine: Engine,
    test: ImageTest,
    pex: Path,
    folder: Path,
    output: IO[str] | None,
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
                report=folder / test.report,
                platform=test.platform,
                output=output,
            )
        return containers.run_pytest(
            engine,
            test.image,
            pex=containers.lasting_copy(pex, session.settings.cache / "pytest"),
            sources=folder / SOURCES,
            args=test.args,
            env=test.env,
            devices=test.devices if test.gpus else (),
            network=test.network,
            report=folder / test.report,
            scratch=scratch,
            output=output,
            platform=test.platform,
        )


def _readable_copy(files: Path, copy: Path) -> Path:
    """The image's user may be anybody."""
    if files.is_dir():
        for path in (shutil.copytree(files, copy), *copy.rglob("*")):
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return copy


def runnable(session: Session, platforms: Sequence[str]) -> list[str]:
    """Of an index's platforms, those that the engine for tests can run, the main one first."""
    main, known = main_platform(platforms), require_engine(session).platforms
    return sorted(known & {*platforms} or [main], key=lambda one: (one != main, one))


def untested(image: str, platforms: Iterable[str], tested: Sequence[str]) -> list[Event]:
    left = (platform for platform in platforms if platform not in tested)
    return [
        Event("warning", f"{image} is not tested for {one}, which cannot run here.") for one in left
    ]


def main(test: ImageTest) -> int:
    with process_settings.session() as session:
        if test.runner != RUNNER:
            raise BuildError("Pinwheel's code was edited during the run.", "run again.")
        status = run_test(session, test, Path(PEX), Path.cwd())
    return process_settings.UNAVAILABLE if status is None else status


def run(args: list[str]) -> int:
    return main(ImageTest(**json.loads(args[0])))


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
