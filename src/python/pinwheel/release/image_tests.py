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
from pinwheel.builder import containers
from pinwheel.builder.engine import Engine

PEX, SOURCES = "pytest.pex", "sources"


@dataclass(frozen=True)
class ImageTest:
    engine: Engine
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


def main(test: ImageTest) -> int:
    with disk.scratch_folder(Path.cwd() / "scratch") as scratch:
        return containers.run_pytest(
            test.engine,
            test.image,
            pex=Path(PEX),
            sources=Path(SOURCES),
            args=test.args,
            env=test.env,
            devices=test.devices if test.gpus else (),
            network=test.network,
            report=Path(test.report),
            scratch=scratch,
        )


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    sys.exit(main(ImageTest(**{**given, "engine": Engine(**given["engine"])})))
