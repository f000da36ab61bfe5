"""Builds with the library alone, one job after another, and reads what came out."""

import re
import shutil
import subprocess
import tarfile
import uuid
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from pinwheel.builder.engine import stored_name
from pinwheel.dockerfile import document
from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.units import Units
from pinwheel.release import bases, inputs, preflight, stages
from pinwheel.release.recipe import Recipe, plan
from pinwheel.release.results import Settings
from pinwheel.release.session import Session


class Workspace:
    def __init__(self, root, engine, cache=None):
        self.root, self.engine = Path(root, "workspace"), engine
        self.root.mkdir(parents=True, exist_ok=True)
        self.settings = Settings(self.root, cache or Path(root, "cache"), Path(root, "logs"), "")
        self.built = []

    def build(self, target="", args=None, refresh=(), **recipe):
        shutil.rmtree(self.settings.logs, ignore_errors=True)
        settings = replace(self.settings, run=uuid.uuid4().hex, refresh=refresh)
        session = Session(settings, self.engine)
        dockerfile = document.load((self.root / "Dockerfile").read_bytes(), "Dockerfile")
        target = target or dockerfile.stages[-1].label
        planned = plan(Recipe(dockerfile, targets=(target,), **recipe), args or {})
        labels = [stage.label for stage in dockerfile.stages]
        preflight.check(list(planned.nodes.values()), "Dockerfile", labels)
        done = {}
        for unit in Units(planned).closure([target]):
            for ref, base in bases.bases_of(unit).items():
                assert ref.name.startswith("localhost/"), "tests pull nothing"
                done[ref] = done.get(ref) or bases.acquire_base(session, base)
            for ref, pin in inputs.pins_of(unit).items():
                done[ref] = inputs.fetch_pin(session, pin)
            needs = {ref: done[ref] for ref in stages.needs_of(unit)}
            done[Ref("stage", unit.root.name)] = stages.build_stage(session, unit, ".", needs)
        self.built = [r.name for r, result in done.items() if r.kind == "stage" and result.seconds]
        return done[Ref("stage", target)]

    @property
    def ran(self):
        return steps_that_ran(self.settings.logs)

    def files(self, result):
        folder = self.root.parent / "export"
        folder.mkdir(exist_ok=True)
        (folder / "Dockerfile").write_text(f"FROM {stored_name(result.identity)}\n")
        return plain_build(self.engine, folder)

    def read(self, result, path):
        image = stored_name(result.identity)
        return self.engine.run("run", "--rm", "--network=none", image, "cat", path)


def steps_that_ran(logs):
    """The words after `echo RAN` in steps that BuildKit executed. A cached step prints nothing."""
    text = "".join(path.read_text() for path in Path(logs).glob("*.log"))
    return sorted(re.findall(r"^#\d+ [\d.]+ RAN (.*)", text, re.MULTILINE))


def plain_build(engine, context, *flags):
    """The files that BuildKit makes of an untouched Dockerfile, without their times."""
    argv = [*engine.buildx, "build", f"--builder={engine.builder}", f"--network={engine.network}"]
    argv += ["--quiet", "--provenance=false", "--output=type=tar,dest=-", *flags, str(context)]
    result = subprocess.run(argv, env=engine.env, capture_output=True)
    if result.returncode:
        print(result.stderr.decode())
        raise subprocess.CalledProcessError(result.returncode, argv, stderr=result.stderr.decode())
    with tarfile.open(fileobj=BytesIO(result.stdout)) as tar:
        return {
            m.name: (
                m.type,
                m.mode,
                m.uid,
                m.linkname,
                tar.extractfile(m).read() if m.isreg() else b"",
            )
            for m in tar
        }
