"""Hands actions to the run's one scheduler, and lets rules wait for them.

A rule can only wait for a process, and each process takes one of Pants' few slots. So all rules
share a single one, which ends when the scheduler has news. The others are left to other backends.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import TypeVar

from pants.engine.process import Process, ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.util.logging import LogLevel

from pinwheel.errors import BuildError
from pinwheel.execute.processes.fork_server import ForkServer
from pinwheel.execute.scheduler import Action, Job
from pinwheel.text import capped
from pinwheel_pants import bridge
from pinwheel_pants.requests import Machine, Run, Waited, WaitRequest
from pinwheel_pants.scheduler_client import SchedulerClient
from pinwheel_pants.util_rules import summary

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
FORK_SERVER = ForkServer()  # It lives as long as Pants' own process.
_LOCK = threading.Lock()
_CLIENTS: dict[str, SchedulerClient] = {}  # By run.
_RUNNING: list[str] = []  # The descriptions of the scheduler's jobs.


def start(run: Run, action: Action[_T]) -> Future[_T]:
    return _client(run).start(action)


async def wait_for(run: Run, future: Future[_T]) -> _T:
    client = _client(run)
    while True:
        ended_actions = client.ended_actions  # Read first, so that no end can slip between.
        if future.done():
            return future.result()
        await bridge.wait(WaitRequest(run, ended_actions))


async def result(run: Run, action: Action[_T]) -> _T:
    return await wait_for(run, start(run, action))


def machine(run: Run) -> Machine:
    """The settings and the engine that the scheduler has found by now."""
    client = _client(run)
    return Machine(client.settings, client.engine)


@rule
async def wait_for_an_action(request: WaitRequest) -> Waited:
    run, client = request.run, _client(request.run)
    while not client.has_ended:
        with client.bell() as bell:  # First, so that no news can slip between.
            _show_news(run, client)
            if client.ended_actions > request.ended_actions:
                break
            process = Process(
                ["/bin/sh", "-c", 'read -r line < "$0"', str(bell)],
                description=", ".join(capped(_RUNNING, 3)) or "Waiting for Pinwheel",
                level=LogLevel.DEBUG,
                cache_scope=ProcessCacheScope.PER_RESTART_ALWAYS,
            )
            result = await bridge.execute(process)
        if result.exit_code and not client.has_ended:
            said = result.stderr.decode(errors="replace").strip()
            raise BuildError(f"cannot wait for the build: {said}", "run Pants' processes locally.")
    return Waited()


def _client(run: Run) -> SchedulerClient:
    with _LOCK:
        if not summary.is_current(run):  # Pants also checks the requests of its last run.
            raise BuildError("the run has ended.")
        if run.settings.run not in _CLIENTS:
            python = FORK_SERVER.python(run.env)
            client = SchedulerClient(run.settings, python, run.env)
            _CLIENTS[run.settings.run] = client
            summary.at_end(lambda: _close(run, client))
        return _CLIENTS[run.settings.run]


def _close(run: Run, client: SchedulerClient) -> None:
    client.close()
    _show_news(run, client)
    del _CLIENTS[run.settings.run]
    _RUNNING.clear()


def _show_news(run: Run, client: SchedulerClient) -> None:
    with _LOCK:
        news = client.take_news()
        for one in news.jobs:
            if isinstance(one, str):
                logger.info(one)
                continue
            description = _description(run, one.job)
            logger.info(f"{one.change}: {description}")
            if one.change == "Starting":
                _RUNNING.append(description)
            elif description in _RUNNING:
                _RUNNING.remove(description)
        summary.report(run, *news.events)


def _description(run: Run, job: Job) -> str:
    log = f" (log: {os.path.relpath(job.log, run.settings.workspace)})" if job.log else ""
    return job.description + log


def rules() -> Iterable[Rule]:
    return collect_rules()
