"""The job that takes a stage's wheel, retags it and audits it."""

from __future__ import annotations

import posixpath
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pinwheel.wheels
from pinwheel.builder import buildx
from pinwheel.errors import BuildError
from pinwheel.graph.keys import digest
from pinwheel.release import stages
from pinwheel.release.results import Result
from pinwheel.release.session import Session
from pinwheel.sources.tree import file_sha256


@dataclass(frozen=True)
class WheelSpec:
    stage: str  # For messages.
    local: str
    architectures: tuple[str, ...]
    platform: str | None


def build_wheel(session: Session, spec: WheelSpec, image_id: str, out: Path) -> Result:
    """Leaves the wheel in `out`."""
    # Our own code writes part of the wheel and decides the audit, so it is an input too.
    code = [
        file_sha256(path) for path in sorted(Path(pinwheel.wheels.__file__).parent.glob("*.py"))
    ]
    files = stages.files_hash(session, image_id, compute=True)
    key = digest("wheel", files, spec.local, spec.architectures, spec.platform, code)
    out.mkdir(parents=True, exist_ok=True)
    with session.store.lock(key):
        if record := session.store.get("wheel", key):
            stored, copy = (
                session.store.folder(record["sha256"]) / record["name"],
                out / record["name"],
            )
            if stored.is_file() and file_sha256(shutil.copyfile(stored, copy)) == record["sha256"]:
                return Result(record["sha256"], build_key=key, file=record["name"])
        started = time.monotonic()
        with session.store.scratch() as scratch:
            wheel = _finish(_extract(session, spec, image_id, scratch), spec, scratch / "finished")
            sha256 = file_sha256(shutil.copyfile(wheel, out / wheel.name))
            session.store.keep(wheel.parent, sha256)
        session.store.put("wheel", key, {"name": wheel.name, "sha256": sha256})
    return Result(sha256, build_key=key, seconds=time.monotonic() - started, file=wheel.name)


def _extract(session: Session, spec: WheelSpec, image_id: str, scratch: Path) -> Path:
    found = []
    with buildx.files_of(session.engine, image_id, scratch) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if member.isreg() and name.endswith(".whl") and "/" not in name:
                content = tar.extractfile(member)
                assert content
                with (scratch / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                found.append(name)
    if len(found) != 1:
        cause = f"stage {spec.stage} has {', '.join(found) or 'no wheel'} at its root."
        raise BuildError(cause, "end with a FROM scratch stage that copies exactly one wheel to /.")
    return scratch / found[0]


def _finish(wheel: Path, spec: WheelSpec, folder: Path) -> Path:
    # Slow to import, and not needed on a hit.
    from pinwheel.wheels.audit import audit
    from pinwheel.wheels.retag import retag

    retagged = retag(wheel, spec.local, folder, spec.platform)
    if problems := audit(retagged, spec.architectures).problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:20])
        raise BuildError(f"{retagged.name} from stage {spec.stage} fails its audit:{listed}")
    return retagged
