"""The job that takes a stage's wheel, retags it and audits it."""

from __future__ import annotations

import json
import posixpath
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pinwheel.wheels
from pinwheel.cache.records import WheelRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents
from pinwheel.errors import BuildError, InputError
from pinwheel.execute import actions, build_keys, image_transfers
from pinwheel.execute.processes import process_settings
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.keys import digest
from pinwheel.sources.context.tree import file_sha256
from pinwheel.workspace.targets import WheelTarget


@dataclass(frozen=True)
class WheelSpec:
    """How a stage's wheel is to be retagged and audited."""

    stage: str  # For messages.
    local: str
    architectures: tuple[str, ...]
    platform: str | None

    @classmethod
    def of(cls, target: WheelTarget) -> WheelSpec:
        project = target.project
        if platforms := project.plan.nodes[target.node].platforms:
            one = project.label(Ref("stage", next(iter(platforms.values()))))
            raise target.error("its stage has several platforms.", f"name one, as in {one}.")
        stage = project.label(Ref("stage", target.node))
        return cls(stage, target.local, target.architectures, target.platform_tag)


@dataclass(frozen=True)
class BuiltWheel:
    """A wheel that is in a store, and what it takes to get it from there."""

    spec: WheelSpec
    image: str
    result: Result


def wheel_of(scheduler: Scheduler, target: WheelTarget, folder: Path | None = None) -> BuiltWheel:
    """Builds a wheel's stage, and retags and audits the wheel. `folder` gets a copy."""
    spec = WheelSpec.of(target)
    for local in (False, True):
        image = actions.stage_result(scheduler, target.project, target.node, local).identity
        description = f"Retagging and auditing {target.address}"
        with scheduler.job(description, is_shown=False) as session, session.store.scratch() as out:
            if result := build_wheel(session, spec, image, out):
                if folder:
                    folder.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(out / result.file, folder / result.file)
                session.events.append(Event.of(target.address, result.seconds))
                return BuiltWheel(spec, image, result)
    raise actions.removed(target.node)


def build_wheel(session: Session, spec: WheelSpec, image_id: str, out: Path) -> Result | None:
    """Leaves the wheel in `out`. None if the image cannot be read."""
    # Our own code writes part of the wheel and decides the audit, so it is an input too.
    folder = Path(pinwheel.wheels.__file__).parent
    code = [file_sha256(path) for path in sorted(folder.glob("*.py"))]
    files = build_keys.files_hash(session, image_id, compute=True)
    if files is None:
        return None
    key = digest("wheel", files, spec.local, spec.architectures, spec.platform, code)
    out.mkdir(parents=True, exist_ok=True)
    with session.store.lock(key), session.store.scratch() as scratch:
        record, started, seconds = session.load(WheelRecord, key), time.monotonic(), None
        if not record or not _copy(session, record, out / record.name):
            image = image_transfers.load(session, image_id)
            if image is None:
                return None
            wheel = _finish(
                _extract(session, spec, image.name, scratch), spec, scratch / "finished"
            )
            sha256 = file_sha256(shutil.copyfile(wheel, out / wheel.name))
            session.store.keep(wheel.parent, sha256)
            record = WheelRecord(wheel.name, sha256, files)
            seconds = time.monotonic() - started
            session.save(key, record)
        image_transfers.share(session, "wheel", key, file=out / record.name)
    return Result(record.sha256, build_key=key, seconds=seconds, file=record.name)


def _copy(session: Session, record: WheelRecord, copy: Path) -> bool:
    """Copies a wheel from either store, and checks it."""
    if copy.name != record.name:
        return False
    stored = session.store.folder(record.sha256) / copy.name
    if stored.is_file() and file_sha256(shutil.copyfile(stored, copy)) == record.sha256:
        return True
    with session.sharing() as shared, copy.open("wb") as file:
        if shared and shared.repository.download(f"sha256:{record.sha256}", file):
            return True
    copy.unlink()
    return False


def _extract(session: Session, spec: WheelSpec, image: str, scratch: Path) -> Path:
    found, (dockerfile, flags) = [], contents.as_it_is(session.engine, image)
    with contents.output_of(session.engine, dockerfile, scratch, flags=flags) as tar:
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

    try:
        retagged = retag(wheel, spec.local, folder, spec.platform)
    except InputError as error:  # Its file is a temporary one, which tells the user nothing.
        cause = f"{wheel.name} from stage {spec.stage}: {error.cause}"
        raise InputError(cause, error.fix) from None
    if problems := audit(retagged, spec.architectures).problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:20])
        raise BuildError(f"{retagged.name} from stage {spec.stage} fails its audit:{listed}")
    return retagged


def main(image_id: str, spec: str, out: str) -> int:
    with process_settings.session() as session:
        result = build_wheel(session, WheelSpec(**json.loads(spec)), image_id, Path(out))
    fields = ("identity", "build_key", "seconds", "file")
    print(json.dumps(result and {name: getattr(result, name) for name in fields}))
    return 0 if result else process_settings.UNAVAILABLE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
