"""A run as the backend drives it, without Pants: a survey, then a job for each miss."""

import multiprocessing
import os
import shutil
import signal
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinwheel.dockerfile import document
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.graph.units import Units
from pinwheel.publishing.images import ImageRelease, publish_image
from pinwheel.release import bases, housekeeping, inputs, stages, survey, worker
from pinwheel.release.building import Order
from pinwheel.release.recipe import Recipe, plan
from pinwheel.release.results import Result, Settings
from pinwheel.sources.pins import load_pin
from support.building import steps_that_ran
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
        own = Settings(self.root, Path(folder, "cache"), Path(folder, "logs"), "")
        self.settings = replace(own, **settings)

    def units(self, targets=()):
        dockerfile = document.load((self.root / "Dockerfile").read_bytes(), "Dockerfile")
        targets = targets or (dockerfile.stages[-1].label,)
        files = {
            str(p.relative_to(self.root)): p.read_bytes() for p in self.root.glob("*/pin.toml")
        }
        pins = tuple(load_pin(name, files) for name in files)
        recipe = Recipe(dockerfile, {"SOURCE_DATE_EPOCH": EPOCH}, pins=pins)
        return Units(plan(recipe, {})).closure(list(targets)), targets

    def job(self, job, *args, **settings):
        return _Run(self, settings).job(job, *args)

    def tidy(self, **limits):
        return self.job(housekeeping.tidy, [(self.units()[0], ".")], housekeeping.Limits(**limits))

    def run(self, *targets, local=False, publish=(), **settings):
        shutil.rmtree(self.settings.logs, ignore_errors=True)
        run = _Run(self, settings)
        outcome = run.outcome
        try:
            outcome.images = run.build(*self.units(targets), local)
            if publish:
                run.job(publish_image, ImageRelease(outcome.digest, publish, ()))
        except PinwheelError as error:
            outcome.error = str(error)
        return replace(
            outcome, built=sorted(outcome.built), steps=steps_that_ran(run.settings.logs)
        )


class _Run:
    def __init__(self, runner, settings):
        self.settings = replace(runner.settings, run=uuid.uuid4().hex, **settings)
        self.engine, self.outcome = runner.engine, Outcome()
        self.futures, self.lock = {}, threading.Lock()

    def job(self, job, *args):
        reply = worker.answer(worker.Call(self.settings, self.engine, job, args))
        self.outcome.warnings += reply.warnings
        if reply.error:
            raise reply.error
        return reply.value

    def build(self, units, targets, local):
        self.found = self.job(survey.survey, units, ".", targets)
        self.settings = self.found.settings
        self.units = {Ref("stage", unit.root.name): unit for unit in units}
        self.bases = {ref: base for unit in units for ref, base in bases.bases_of(unit).items()}
        self.pins = {ref: pin for unit in units for ref, pin in inputs.pins_of(unit).items()}
        refs = [Ref("stage", name) for name in targets]
        return self.nodes(refs, refs if local else ())

    def nodes(self, refs, local, unshared=False):
        """As the backend's `build_needs`."""
        return self.all(
            [
                (ref, ref in local, unshared and ref.kind == "stage" and ref not in local)
                for ref in refs
            ]
        )

    def all(self, requests):
        with ThreadPoolExecutor(len(requests) or 1) as pool:
            return list(pool.map(lambda request: self.once(*request), requests))

    def once(self, *request):
        own = Future()
        with self.lock:
            future = self.futures.setdefault(request, own)
        if future is own:
            try:
                own.set_result(self.node(*request))
            except Exception as error:
                own.set_exception(error)
        return future.result()

    def node(self, ref, local, unshared):
        if not local and ref in self.found.present:
            return self.found.present[ref]
        if ref in self.pins:
            return self.job(inputs.fetch_pin, self.pins[ref])
        if ref in self.bases:
            assert ref.name.startswith(("127.0.0.1:", "localhost/")), "tests stay on loopback"
            return self.job(bases.acquire_base, self.bases[ref], local)
        unit, missing = self.units[ref], ()
        priority, refs = self.found.priorities.get(ref.name, 0), stages.needs_of(unit)
        if not (local or unshared):
            pushes = [(need, False, False) for need in refs if need.kind == "stage"]
            result = self.all([(ref, False, True), *pushes])[0]
            self.job(stages.share_result, result)
            return result
        order = Order(local, priority, defers_sharing=unshared)
        for _ in range(2):
            needs = dict(zip(refs, self.nodes(refs, missing, unshared)))
            result = self.job(stages.build_stage, unit, ".", needs, order)
            if isinstance(result, Result):
                self.outcome.built += [ref.name] * (result.seconds is not None)
                return result
            missing, order = result.needs, Order(local=True)
        raise BuildError(f"the image of {missing[0].name} was removed during the run.")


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
