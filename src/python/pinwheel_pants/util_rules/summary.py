"""Prints the table that ends a run. Pants' own goals have no hook for it, but its workunits do."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from typing import Any

from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.streaming_workunit_handler import (
    WorkunitsCallback,
    WorkunitsCallbackFactory,
    WorkunitsCallbackFactoryRequest,
)
from pants.engine.unions import UnionRule
from pants.util.logging import LogLevel

from pinwheel.builds.summary import Event, summary
from pinwheel_pants.requests import Report, Reported

logger = logging.getLogger(__name__)


class SummaryRequest:
    pass


class _Summary(WorkunitsCallback):
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._started = time.monotonic()

    @property
    def can_finish_async(self) -> bool:
        return False

    def __call__(self, *, completed_workunits: Iterable[Any], finished: bool, **_: Any) -> None:
        found = (unit.get("metadata", {}).get("pinwheel_event") for unit in completed_workunits)
        self._events += filter(None, found)
        if finished and self._events:
            logger.info(summary(self._events, time.monotonic() - self._started))


@rule(desc="Note for Pinwheel's summary", level=LogLevel.DEBUG)
async def note_event(request: Report) -> Reported:
    return Reported(request.event)


@rule
async def summary_callback(_: SummaryRequest) -> WorkunitsCallbackFactory:
    return WorkunitsCallbackFactory(_Summary)


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(WorkunitsCallbackFactoryRequest, SummaryRequest)]
