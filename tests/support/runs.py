"""A machine that builds through the command's own scheduler, with settings that a test chooses."""

import multiprocessing
import os
import shutil
import signal
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinwheel.errors import PinwheelError
from pinwheel.execute import calls, store_pruning
from pinwheel.execute.actions import stage_result
from pinwheel.execute.run_graph import query_all
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.summary import subjects
from pinwheel.release.image_push import ImageRelease, push_image
from pinwheel.sources.pins.pin_file import load_pin
from support import drivers
from support.building import project_in, stages_built, steps_that_ran
from support.files import write

EPOCH = "315532800"


@dataclass
class Outcome:
    images: list = field(default_factory=list)  # Empty if the build failed.
    built: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    error: str = ""

    @property
    def digest(self):
        assert not self.error, "\n".join([self.error, *self.warnings])
        return self.images[0].identity


class Runner:
    """A machine: a checkout, a cache folder and an engine."""

    def __init__(self, folder, engine, files, **settings):
        self.root, self.engine = write(Path(folder, "checkout"), files), engine
        own = RunSettings(
            workspace=self.root,
            cache_dir=Path(folder, "cache"),
            logs=Path(folder, "logs"),
            registry_patience=0.5,
            builders=drivers.builders_beside(engine, 16),
        )
        self.settings = replace(own, **settings)

    def project(self):
        files = {
            str(p.relative_to(self.root)): p.read_bytes() for p in self.root.glob("*/pin.toml")
        }
        pins = tuple(load_pin(name, files) for name in files)
        return project_in(self.root, {}, build_args={"SOURCE_DATE_EPOCH": EPOCH}, pins=pins)

    def scheduler(self, **settings):
        # Tests of builders count how many steps run at once, so the slots must not be the limit.
        settings = {"jobs": 16, **settings}
        return Scheduler(replace(self.settings, run=uuid.uuid4().hex, **settings), self.engine)

    def job(self, job, *args, **settings):
        return self.scheduler(**settings).result(calls.job("", job, *args))

    def tidy(self, **limits):
        return self.job(store_pruning.prune, [self.project()], store_pruning.Limits(**limits))

    def run(self, *targets, local=False, publish=(), **settings):
        shutil.rmtree(self.settings.logs, ignore_errors=True)
        scheduler, outcome = self.scheduler(**settings), Outcome()
        try:
            project = self.project()
            targets = targets or project.last_nodes
            query_all(scheduler, {project: targets})
            outcome.images = scheduler.results(
                calls.call(stage_result, project, name, local) for name in targets
            )
            if publish:
                scheduler.result(
                    calls.job("", push_image, ImageRelease(outcome.digest, publish, ()))
                )
        except PinwheelError as error:
            outcome.error = str(error)
        return replace(
            outcome,
            built=stages_built(scheduler),
            steps=steps_that_ran(scheduler.settings.logs),
            warnings=subjects(scheduler.events, "warning"),
        )


class Child:
    """A call in a process group of its own, which can be killed as Pants kills a job."""

    def __init__(self, call, held=False):
        context = multiprocessing.get_context("fork")
        self.answers, writer = context.Pipe(duplex=False)

        go = context.Semaphore(not held)
        self.release = go.release

        def main():
            os.setpgid(0, 0)
            go.acquire()
            writer.send(call())

        self.process = context.Process(target=main)
        self.process.start()
        os.setpgid(self.process.pid, self.process.pid)
        writer.close()

    def is_running(self):
        return not self.answers.poll()

    def kill(self, group=True):
        with suppress(ProcessLookupError):
            (os.killpg if group else os.kill)(self.process.pid, signal.SIGKILL)

    def wait(self):
        """None if it was killed."""
        try:
            assert self.answers.poll(600), "it hangs"
            return self.answers.recv()
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL, "it ended in a traceback"
            return None
        finally:
            self.process.kill()
            self.process.join()
