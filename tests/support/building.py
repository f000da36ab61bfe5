"""Builds through the command's own scheduler, and reads what came out."""

import re
import shutil
import subprocess
import tarfile
import uuid
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from pinwheel.dockerfile import document
from pinwheel.engine.client import stored_name
from pinwheel.execute.actions import stage_result
from pinwheel.execute.run_graph import query_all
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.summary import subjects
from pinwheel.workspace.build_spec import BuildSpec, plan
from pinwheel.workspace.project import Project
from support import drivers


def project_in(root, args, target=None, **spec):
    """With no `target`, every stage is planned. An empty one is the last."""
    dockerfile = document.load((root / "Dockerfile").read_bytes(), "Dockerfile")
    targets = () if target is None else (target or dockerfile.stages[-1].label,)
    spec = BuildSpec(dockerfile, targets=targets, **spec)
    project = Project(spec, ".", args, plan(spec, args), root)
    images = (
        ref for node in project.plan.nodes.values() for ref in node.inputs if ref.kind == "image"
    )
    assert all(ref.name.startswith(("127.0.0.1:", "localhost/")) for ref in images), (
        "tests stay on loopback"
    )
    return project


def stages_built(scheduler):
    drivers.check_builder_was_used("\n".join(subjects(scheduler.events, "warning")))
    return [
        name
        for name in subjects(scheduler.events, "built")
        if not name.startswith(("pin ", "image "))
    ]


class Workspace:
    def __init__(self, root, engine, cache=None):
        self.root, self.engine = Path(root, "workspace"), engine
        self.root.mkdir(parents=True, exist_ok=True)
        cache = cache or Path(root, "cache")
        self.settings = RunSettings(
            workspace=self.root, cache_dir=cache, logs=Path(root, "logs"), registry_patience=0.5
        )
        self.settings = replace(self.settings, builders=drivers.builders_beside(engine))
        self.built = []

    def build(self, target="", args=None, refresh=(), **spec):
        shutil.rmtree(self.settings.logs, ignore_errors=True)
        settings = replace(self.settings, run=uuid.uuid4().hex, refresh=refresh)
        project = project_in(self.root, args or {}, target, **spec)
        target = target or project.last_nodes[0]
        scheduler = Scheduler(settings, self.engine)
        query_all(scheduler, {project: [target]})
        result = stage_result(scheduler, project, target)
        self.built = [name for name in project.plan.nodes if name in stages_built(scheduler)]
        return result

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
