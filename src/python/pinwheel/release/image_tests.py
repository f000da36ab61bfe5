"""Runs one image test: `python -m pinwheel.release.image_tests JSON`.

Pants caches a pass by this command line and its files, so it holds all that the outcome rests on
and nothing that varies from run to run.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pinwheel import disk
from pinwheel.builder import containers, discovery
from pinwheel.builder.engine import Engine, stored_name
from pinwheel.errors import BuildError
from pinwheel.release import sharing, site
from pinwheel.release.session import Session

PEX, SOURCES = "pytest.pex", "sources"


@dataclass(frozen=True)
class ImageTest:
    image: str
    args: Sequence[str]
    env: Mapping[str, str]
    gpus: str
    devices: Sequence[str]
    network: bool
    report: str

    def argv(self) -> list[str]:
        return ["-m", "pinwheel.release.image_tests", json.dumps(asdict(self), sort_keys=True)]


def skipped_for_gpu(report: bytes) -> int:
    return len(re.findall(rb'<skipped [^>]*message="this machine has no GPU"', report))


def _engine_with(session: Session, image_id: str) -> Engine | None:
    """The engine that runs tests, once it has the image."""
    host = session.settings.test_host
    engine = discovery.other(session.engine, host) if host else session.engine
    if host and engine.version() is None:
        raise BuildError(f"no engine answers at {host}.", "check [pinwheel-test].host.")
    if sharing.load(session, image_id, engine):
        return engine
    if host and session.engine.image(stored_name(image_id)):
        containers.send(session.engine, engine, image_id)
        return engine
    return None


def main(test: ImageTest) -> int:
    with site.session() as session, disk.scratch_folder(Path.cwd() / "scratch") as scratch:
        engine = _engine_with(session, test.image)
        if engine is None:
            return site.UNAVAILABLE
        return containers.run_pytest(
            engine,
            test.image,
            pex=containers.lasting_copy(Path(PEX), session.settings.cache / "pytest"),
            sources=Path(SOURCES),
            args=test.args,
            env=test.env,
            devices=test.devices if test.gpus else (),
            network=test.network,
            report=Path(test.report),
            scratch=scratch,
        )


def run(args: list[str]) -> int:
    return main(ImageTest(**json.loads(args[0])))


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
