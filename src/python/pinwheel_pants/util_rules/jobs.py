"""The start of a run, and the library as processes of Pants: cached, in a sandbox, or aloud."""

from __future__ import annotations

import importlib.util
import logging
import os
import pickle
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from pants.backend.python.subsystems.repos import PythonRepos
from pants.base.build_root import BuildRoot
from pants.core.goals.test import TestSubsystem
from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.fs import EMPTY_DIGEST, Digest, FileContent
from pants.engine.internals.session import RunId, SessionValues
from pants.engine.process import InteractiveProcess, Process, ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.option.global_options import GlobalOptions
from pants.option.options_bootstrapper import OptionsBootstrapper
from pants.util.logging import LogLevel

from pinwheel import disk
from pinwheel.errors import BuildError
from pinwheel.execute.processes import process_settings
from pinwheel.execute.processes.fork_server import library_code
from pinwheel.execute.processes.worker import Outcome, Request, outcome_of
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.scheduler import Action
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import TestSettings
from pinwheel_pants import bridge
from pinwheel_pants.requests import (
    CurrentRun,
    CurrentRunRequest,
    Library,
    LibraryRequest,
    Run,
    Selection,
)
from pinwheel_pants.subsystems import ImageTests, values_of
from pinwheel_pants.util_rules import handover, summary

_T = TypeVar("_T")

logging.getLogger("urllib3").setLevel(logging.ERROR)  # Or Pants would show each retry.

_WORKER = ("-m", "pinwheel.execute.processes.worker", "call")
_NAMED_CACHE = "pinwheel"
# As plugins, these can each be in a folder of its own.
_IMPORTED = (
    *("pinwheel", "packaging", "elftools", "tomlkit", "zstandard"),
    *("h2", "hpack", "hyperframe"),
    *("requests", "urllib3", "certifi", "charset_normalizer", "idna"),
)


def library_env(env: Mapping[str, str]) -> dict[str, str]:
    """Adds the path on which Pants found the library and its needs."""
    specs = map(importlib.util.find_spec, _IMPORTED)
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    kept = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    return {**kept, "PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))}


def _spelt_out(entries: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Variables with each wildcard spelt out, since Pants 2.17 takes none."""
    patterns = [entry for entry in entries if entry.endswith("*") and "=" not in entry]
    matched = (name for pattern in patterns for name in env if name.startswith(pattern[:-1]))
    return [*sorted(matched), *(entry for entry in entries if entry not in patterns)]


@rule
async def start_run(
    run_id: RunId,  # Makes this rule run anew each time.
    selection: Selection,
    settings: Settings,
    tests: ImageTests,
    test_goal: TestSubsystem,
    test_env: TestSubsystem.EnvironmentAware,
    repos: PythonRepos,
    global_options: GlobalOptions,
    root: BuildRoot,
    env: CompleteEnvironmentVars,
    session: SessionValues,
) -> Run:
    command_line = session[OptionsBootstrapper]
    logs = Path(global_options.pants_workdir, "pinwheel")
    started = replace(
        RunSettings.of(settings, Path(root.path), logs),
        refresh=selection.refresh,
        indexes=repos.indexes,
        jobs=max(
            global_options.process_execution_local_parallelism, sum(settings.builders.values())
        ),
        tests=values_of(tests, TestSettings, force=test_goal.force),
        in_pants=True,
        is_release="publish" in command_line.args,
        is_locking=bool({"generate-lockfiles", "bump"} & {*command_line.args}),
        selected_flavors=selection.flavors,
        common_names=selection.common_names,
    )
    disk.close_folder(logs)  # Also in a run that writes none, for an earlier run's.
    passed = await bridge.environment(
        [*selection.secret_variables, *_spelt_out(settings.env_vars, env)]
    )
    run = Run(
        started,
        env=library_env(passed),
        id=run_id,
        links=Path(root.path, global_options.named_caches_dir, _NAMED_CACHE),
        other_cells=selection.other_cells,
        test_goal=test_goal,
        test_variables=test_env.extra_env_vars,
    )
    summary.begin(run)
    return run


@rule
async def current_run(_: CurrentRunRequest, run: Run) -> CurrentRun:
    return CurrentRun(run)


@rule
async def library_files(_: LibraryRequest) -> Library:
    contents = (FileContent(*file) for file in sorted(library_code().items()))
    return Library(await bridge.create_digest(contents))


async def cached_process(run: Run, argv: Sequence[str], **fields: Any) -> Process:
    """A process that is keyed by the library and not by this machine, for a remote cache."""
    found = handover.machine(run)
    process_settings.install(run.links, found.settings, found.engine, run.env)
    inputs = {process_settings.LIBRARY: (await bridge.library()).digest}
    if run.settings.source:
        fields["cache_scope"] = ProcessCacheScope.PER_RESTART_SUCCESSFUL  # No remote cache gets it.
    return Process(
        [*process_settings.LAUNCH, f".{_NAMED_CACHE}", *argv],
        level=LogLevel.DEBUG,
        immutable_input_digests=inputs,
        append_only_caches={_NAMED_CACHE: f".{_NAMED_CACHE}"},
        **fields,
    )


async def _with_request(run: Run, action: Action[Any], files: Digest) -> Digest:
    found = handover.machine(run)
    request = pickle.dumps(Request(found.settings, found.engine, action))
    return await bridge.merge_digests(
        [files, await bridge.create_digest([FileContent("call", request)])]
    )


async def aloud(
    run: Run,
    action: Action[object],
    env: Mapping[str, str] | None = None,
) -> InteractiveProcess:
    """The process for an action whose output a person sees as it comes."""
    return InteractiveProcess(
        [sys.executable, "-s", *_WORKER, "--aloud"],
        env={**run.env, **(env or {})},
        input_digest=await _with_request(run, action, EMPTY_DIGEST),
    )


async def in_sandbox(
    run: Run,
    description: str,
    action: Action[_T],
    files: Digest = EMPTY_DIGEST,
    env: Mapping[str, str] | None = None,
) -> _T:
    """Runs an action that needs files of Pants' in its folder, or extra variables."""
    process = Process(
        [*handover.FORK_SERVER.python(run.env), *_WORKER],
        description=description,
        level=LogLevel.DEBUG,
        input_digest=await _with_request(run, action, files),
        env={**run.env, **(env or {})},
        # The request names its run, so this is once a run.
        cache_scope=ProcessCacheScope.PER_RESTART_ALWAYS,
    )
    result = await bridge.execute(process)
    if result.exit_code:
        output = result.stderr.decode(errors="replace")
        raise BuildError(f"{description} ended with status {result.exit_code}.\n{output}")
    return cast(_T, _value_of(run, pickle.loads(result.stdout)))


def in_pants(run: Run, action: Action[_T]) -> _T:
    """Runs an action in Pants' own process, where nothing can cancel it.

    So it is only for a quick one.
    """
    return cast(_T, _value_of(run, outcome_of(Request(run.settings, None, action))))


def _value_of(run: Run, outcome: Outcome) -> Any:
    summary.report(run, *outcome.events)
    if outcome.error:
        raise outcome.error
    return outcome.value


def rules() -> Iterable[Rule]:
    return collect_rules()
