"""The actions that get what stages are built from: a pin's files, and a base image."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from pinwheel.dockerfile.stage import Ref
from pinwheel.execute import (
    bases,
    pin_trees,
)
from pinwheel.execute.results import Result
from pinwheel.execute.run_graph import Graph
from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.graph.nodes import Pin


@dataclass(frozen=True)
class FetchPin(Action[Result]):
    graph: Graph
    ref: Ref
    pin: Pin = field(compare=False)
    again: bool = False  # The store has lost what the cache query found.

    def run(self, scheduler: Scheduler) -> Result:
        result = None if self.again else self.graph.query.cached.get(self.ref)
        if result is None:
            with scheduler.job(f"Fetching {self.graph.project.label(self.ref)}") as session:
                result = pin_trees.fetch_pin(session, self.pin)
        return self.graph.reported(scheduler, self.ref, result)


@dataclass(frozen=True)
class GetBase(Action[Result]):
    graph: Graph
    ref: Ref
    base: bases.Base
    local: bool = False

    def run(self, scheduler: Scheduler) -> Result:
        result = None if self.local else self.graph.query.cached.get(self.ref)
        if result is None:
            label = self.graph.project.label(self.ref)
            with scheduler.job(f"Getting {label}", self.graph.log(self.ref)) as session:
                layout = self.graph.project.spec.layouts.get(self.base.name, "")
                result = bases.acquire_base(session, replace(self.base, layout=layout), self.local)
        return self.graph.reported(scheduler, self.ref, result)
