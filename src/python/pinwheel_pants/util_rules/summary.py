"""Prints the table that ends a run. Pants' own goals have no hook for it, but its workunits do."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Callable

from pants.base.build_root import BuildRoot
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.streaming_workunit_handler import (
    WorkunitsCallback,
    WorkunitsCallbackFactory,
    WorkunitsCallbackFactoryRequest,
)
from pants.engine.unions import UnionRule
from pants.util.docutil import bin_name

from pinwheel.errors import InputError
from pinwheel.execute import trace
from pinwheel.execute.summary import Event, summary
from pinwheel.settings.build import Settings
from pinwheel_pants.requests import Run
from pinwheel_pants.subsystems import Pinwheel, values_of

logger = logging.getLogger(__name__)


@dataclass
class _Current:
    """Outside Pants' graph, which would keep a node for each event for as long as pantsd lives."""

    run_id: int | None = None
    events: list[Event] = field(default_factory=list)
    endings: list[Callable[[], None]] = field(default_factory=list)
    has_ended: bool = False


_CURRENT = _Current()  # A pantsd does one run at a time.


def begin(run: Run) -> None:
    if run.id != _CURRENT.run_id:  # With --loop, one session has several runs.
        _end()
        _CURRENT.run_id, _CURRENT.has_ended = run.id, False


def is_current(run: Run) -> bool:
    return run.id == _CURRENT.run_id and not _CURRENT.has_ended


def at_end(ending: Callable[[], None]) -> None:
    """Registers a function to call before the summary, however the run ends."""
    _CURRENT.endings.append(ending)


def report(run: Run, *events: Event) -> None:
    if run.id == _CURRENT.run_id:  # Pants also checks the requests of its last run.
        _CURRENT.events += events
    if any(event.kind == "started engine" for event in events):
        logger.info(
            f"Started Pinwheel's private Docker engine, which keeps running.\n"
            f'  use it with docker:        eval "$({bin_name()} engine -- env)"\n'
            f"  stop it:                   {bin_name()} engine -- stop\n"
            f"  remove it and its images:  {bin_name()} engine -- remove"
        )


def _end() -> None:
    _CURRENT.has_ended = True
    while _CURRENT.endings:
        _CURRENT.endings.pop()()


class SummaryRequest:
    pass


class _Summary(WorkunitsCallback):
    def __init__(self, trace_file: Path | None) -> None:
        self._trace_file, self._started = trace_file, time.monotonic()
        _end()
        _CURRENT.run_id, _CURRENT.events = None, []

    @property
    def can_finish_async(self) -> bool:
        return False

    def __call__(self, *, finished: bool, **_: Any) -> None:
        if not finished:
            return
        _end()
        if text := summary(_CURRENT.events, time.monotonic() - self._started):
            logger.info(text)
        try:
            if self._trace_file:
                trace.write(_CURRENT.events, self._trace_file)
        except InputError as error:
            logger.warning(str(error))


@rule
async def summary_callback(
    _: SummaryRequest, options: Pinwheel, root: BuildRoot
) -> WorkunitsCallbackFactory:
    settings = values_of(options, Settings)  # No rule here may ask for the environment.
    file = Path(root.path, settings.trace) if settings.trace else None
    return WorkunitsCallbackFactory(partial(_Summary, file))


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(WorkunitsCallbackFactoryRequest, SummaryRequest)]
