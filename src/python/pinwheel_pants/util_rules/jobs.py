"""The one place that runs the library as a process."""

from __future__ import annotations

import importlib.util
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Callable

from pants.backend.python.subsystems.repos import PythonRepos
from pants.base.build_root import BuildRoot
from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.fs import Digest, FileContent
from pants.engine.internals.session import RunId
from pants.engine.process import Process, ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.option.global_options import GlobalOptions
from pants.util.docutil import bin_name
from pants.util.logging import LogLevel

from pinwheel import disk
from pinwheel.builder.engine import Engine
from pinwheel.errors import BuildError
from pinwheel.release.results import Settings
from pinwheel.release.worker import Call, Reply
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run, Selection
from pinwheel_pants.subsystems import ImageTests, Pinwheel

logger = logging.getLogger(__name__)

OUTPUT = "output"


def cache_folder(options: Pinwheel, root: BuildRoot, env: Mapping[str, str]) -> Path:
    given = options.cache_dir
    return Path(root.path, os.path.expanduser(given)) if given else disk.default_cache(env)


def library_env(env: Mapping[str, str]) -> dict[str, str]:
    """Adds the path on which Pants found the library and its needs."""
    specs = map(
        importlib.util.find_spec, ("pinwheel", "packaging", "elftools", "tomlkit", "zstandard")
    )
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    kept = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    return {**kept, "PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))}


@rule
async def start_run(
    _: RunId,  # Makes this rule run anew each time.
    selection: Selection,
    options: Pinwheel,
    tests: ImageTests,
    repos: PythonRepos,
    global_options: GlobalOptions,
    root: BuildRoot,
    env: CompleteEnvironmentVars,
) -> Run:
    settings = Settings(
        workspace=Path(root.path),
        cache=cache_folder(options, root, env),
        logs=Path(global_options.pants_workdir, "pinwheel"),
        run=uuid.uuid4().hex,
        engine=options.engine.value,
        refresh=options.refresh,
        indexes=repos.indexes,
        secrets=options.secrets,
        ssh=options.ssh,
        gpu_devices=tests.gpu_devices,
    )
    passed = await bridge.environment(options.env_vars)
    return Run(settings, selection.flavors, library_env(passed))


async def run_job(
    run: Run,
    engine: Engine | None,
    description: str,
    level: LogLevel,
    job: Callable[..., object],
    *args: object,
) -> tuple[Any, Digest]:
    """Returns the job's value, and the files that it left in `OUTPUT`."""
    call = pickle.dumps(Call(run.settings, engine, job, args))
    process = Process(
        [sys.executable, "-s", "-m", "pinwheel.release.worker", "call"],
        description=description,
        level=level,
        input_digest=await bridge.create_digest([FileContent("call", call)]),
        env=run.env,
        output_directories=[OUTPUT],
        # The call names its run, so this is once a run. Our store is the cache, not Pants'.
        cache_scope=ProcessCacheScope.PER_RESTART_ALWAYS,
    )
    result = await bridge.execute(process)
    if result.exit_code:
        output = result.stderr.decode(errors="replace")
        raise BuildError(f"{description} ended with status {result.exit_code}.\n{output}")
    reply: Reply = pickle.loads(result.stdout)
    if reply.started_engine:
        logger.info(
            f"Started Pinwheel's private Docker engine, which keeps running.\n"
            f'  use it with docker:        eval "$({bin_name()} engine -- env)"\n'
            f"  stop it:                   {bin_name()} engine -- stop\n"
            f"  remove it and its images:  {bin_name()} engine -- remove"
        )
    if reply.error:
        raise reply.error
    return reply.value, result.output_digest


def rules() -> Iterable[Rule]:
    return collect_rules()
