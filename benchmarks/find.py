"""`pinwheel find` over 1,000 nightlies in a registry on loopback: `benchmarks/run find`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from benchmarks.bench import wait_until_idle
from pinwheel.graph.nodes import Pin
from pinwheel.oci.repository import MANIFEST, Manifest, Repository, descriptor
from pinwheel.release.provenance.attached_files import Subject, documents
from pinwheel.release.provenance.attachments import attach
from pinwheel.release.provenance.release_record import ReleaseRecord
from support.planning import plan_of  # type: ignore[import-not-found]
from support.registry import Registry  # type: ignore[import-not-found]

TAGS = 1000
MORI = Pin("mori", "pin.toml", "git", "https://example.com/mori.git", "main", "", "mori-src")
PACKAGES = {f"deb/package-{number}": "1.0" for number in range(300)}


def publish(place: Repository, number: int) -> None:
    """Each image is another, and has its own documents."""
    config = f'{{"os": "linux", "author": "{number}"}}'.encode()
    blob = descriptor("application/vnd.oci.image.config.v1+json", config)
    place.put_blob(blob, config)
    tag = f"v1.0-gfx942-{date(2020, 1, 1) + timedelta(number):%Y%m%d}"
    place.put_manifest(image := Manifest.of(MANIFEST, config=blob, layers=[]), tag)
    pin = replace(MORI, checksum=f"{number // 10:040x}"[::-1])
    nodes = [*plan_of("FROM scratch\nCOPY --from=mori-src / /", pins=(pin,)).nodes.values()]
    found = documents(Subject("image", "app", image.digest, "", nodes, "", {}, {}, PACKAGES, {}))
    record = ReleaseRecord(names=[f"{place.name.repository}:{tag}"])
    attach(place, image, [*found, record.document(image.digest, found)])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Registry(Path(folder, "registry")) as registry:
        place = registry.repository("nightly")
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda number: publish(place, number), range(TAGS)))
        for query in ("--pin=mori=1000000", "--package=package-7=1.0"):
            env = {**os.environ, "PINWHEEL_CACHE": f"{folder}/{query}"}
            for turn in ("first", "second"):
                wait_until_idle()
                registry.requests()
                started = time.perf_counter()
                argv = [sys.executable, "-m", "pinwheel", "find", place.name.repository, query]
                found = subprocess.check_output(argv, env=env).split()
                seconds = time.perf_counter() - started
                asked = dict(Counter(method for method, *_ in registry.requests()))
                print(f"{query}, {turn}: {seconds:.1f} s, {len(found)} tags, {asked}")


if __name__ == "__main__":
    main()
