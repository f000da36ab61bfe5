"""The one place that runs the library as a process."""

from __future__ import annotations

import importlib.util
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

from pants.backend.python.subsystems.repos import PythonRepos
from pants.base.build_root import BuildRoot
from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.fs import EMPTY_DIGEST, Digest, FileContent
from pants.engine.internals.session import RunId, SessionValues
from pants.engine.process import InteractiveProcess, Process, ProcessCacheScope
from pants.engine.rules import Rule, collect_rules, rule
from pants.option.global_options import GlobalOptions
from pants.option.options_bootstrapper import OptionsBootstrapper
from pants.util.docutil import bin_name
from pants.util.logging import LogLevel

from pinwheel import disk
from pinwheel.builds.building import check_builders
from pinwheel.builds.cache_query import CacheQuery
from pinwheel.builds.processes import process_settings
from pinwheel.builds.processes.fork_server import ForkServer, library_code
from pinwheel.builds.processes.worker import Call, Reply, answer
from pinwheel.builds.results import Settings
from pinwheel.cache.pruning import parse_size
from pinwheel.cache.shared import check_name
from pinwheel.engine import entitlements
from pinwheel.errors import BuildError
from pinwheel.oci.access import check_patience
from pinwheel.packages.defaults import checked_sources
from pinwheel.project.options import archive_place
from pinwheel_pants import bridge
from pinwheel_pants.requests import Library, LibraryRequest, Run, Selection
from pinwheel_pants.subsystems import DEFAULT_ENV_VARS, ImageTests, Pinwheel
from pinwheel_pants.util_rules import summary

logger = logging.getLogger(__name__)
logging.getLogger("urllib3").setLevel(logging.ERROR)  # Or Pants would show each retry.

_WORKER = ("-m", "pinwheel.builds.processes.worker", "call")
_SERVER = ForkServer()  # It lives as long as Pants' own process.
_NAMED_CACHE = "pinwheel"
# As plugins, these can each be in a folder of its own.
_IMPORTED = (
    *("pinwheel", "packaging", "elftools", "tomlkit", "zstandard", "docker"),
    *("requests", "urllib3", "certifi", "charset_normalizer", "idna"),
)


def cache_folder(options: Pinwheel, root: BuildRoot, env: Mapping[str, str]) -> Path:
    given = options.cache_dir
    return Path(root.path, os.path.expanduser(given)) if given else disk.default_cache(env)


def library_env(env: Mapping[str, str]) -> dict[str, str]:
    """Adds the path on which Pants found the library and its needs."""
    specs = map(importlib.util.find_spec, _IMPORTED)
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    kept = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    return {**kept, "PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))}


def _spelt_out(entries: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Pants 2.17 takes no wildcard for a variable's name."""
    patterns = [entry for entry in entries if entry.endswith("*") and "=" not in entry]
    matched = (name for pattern in patterns for name in env if name.startswith(pattern[:-1]))
    return [*sorted(matched), *(entry for entry in entries if entry not in patterns)]


@rule
async def start_run(
    run_id: RunId,  # Makes this rule run anew each time.
    selection: Selection,
    options: Pinwheel,
    tests: ImageTests,
    repos: PythonRepos,
    global_options: GlobalOptions,
    root: BuildRoot,
    env: CompleteEnvironmentVars,
    session: SessionValues,
) -> Run:
    command_line = session[OptionsBootstrapper]
    if options.shared_store:
        check_name(options.shared_store)
    check_builders(options.builders, options.shared_store)
    settings = Settings(
        workspace=Path(root.path),
        cache=cache_folder(options, root, env),
        logs=Path(global_options.pants_workdir, "pinwheel"),
        run=uuid.uuid4().hex,
        engine=options.engine.value,
        refresh=selection.refresh,
        no_cache=not options.cache,
        indexes=repos.indexes,
        secrets=options.secrets,
        ssh=options.ssh,
        gpu_devices=tests.gpu_devices,
        mirrors=tuple(options.mirrors.items()),
        shared=options.shared_store,
        shared_is_writable=bool(
            options.shared_store and options.shared_store_write and not options.source
        ),
        builders=tuple(options.builders.items()),
        test_host=tests.host,
        patience=check_patience(options.registry_patience),
        allow=entitlements.checked(options.allow),
        offline=options.offline,
        is_release="publish" in command_line.args,
        archive=archive_place(options.archive, Path(root.path)),
        package_sources=checked_sources(options.package_sources),
        is_locking="generate-lockfiles" in command_line.args,
        update=tuple(word.strip() for text in options.update for word in text.split(",")),
        compiler_cache_bytes=parse_size(options.compiler_cache_size),
        shell_on_failure=options.shell_on_failure,
        has_checkouts=bool(options.source),
    )
    disk.close_folder(settings.logs)  # Also in a run that writes none, for an earlier run's.
    passed = await bridge.environment(
        [*selection.secret_variables, *_spelt_out(options.env_vars, env)]
    )
    links = Path(root.path, global_options.named_caches_dir, _NAMED_CACHE)
    run = Run(
        settings,
        selection.flavors,
        library_env(passed),
        run_id,
        links,
        selection.common_names,
        selection.other_cells,
    )
    summary.begin(run)
    return run


@rule
async def library_files(_: LibraryRequest) -> Library:
    contents = (FileContent(*file) for file in sorted(library_code().items()))
    return Library(await bridge.create_digest(contents))


async def cached_process(
    found: CacheQuery, run: Run, argv: Sequence[str], **fields: Any
) -> Process:
    """Its key holds nothing of this machine, so Pants' remote cache can share its result.

    Unless `inputs` are given, it also holds the code of the whole library.
    """
    process_settings.install(
        run.links, found.settings, found.engine, run.env, _SERVER.python(run.env)
    )
    inputs = fields.pop("inputs", None) or {
        process_settings.LIBRARY: (await bridge.library()).digest
    }
    if (
        run.settings.has_checkouts
        and fields.get("cache_scope") is not ProcessCacheScope.PER_SESSION
    ):
        fields["cache_scope"] = ProcessCacheScope.PER_RESTART_SUCCESSFUL  # No remote cache gets it.
    return Process(
        [*process_settings.LAUNCH, f".{_NAMED_CACHE}", *argv],
        level=LogLevel.DEBUG,
        immutable_input_digests=inputs,
        append_only_caches={_NAMED_CACHE: f".{_NAMED_CACHE}"},
        **fields,
    )


async def _call(
    run: Run, found: CacheQuery | None, job: Callable[..., object], *args: object
) -> Digest:
    settings, engine = (found.settings, found.engine) if found else (run.settings, None)
    call = pickle.dumps(Call(settings, engine, job, args))
    return await bridge.create_digest([FileContent("call", call)])


async def job_aloud(
    run: Run,
    found: CacheQuery | None,
    files: Digest,
    env: Mapping[str, str],
    job: Callable[..., object],
    *args: object,
) -> InteractiveProcess:
    """A job whose output a person sees as it comes."""
    inputs = await bridge.merge_digests([files, await _call(run, found, job, *args)])
    argv = [sys.executable, "-s", *_WORKER, "--aloud"]
    return InteractiveProcess(argv, env={**run.env, **env}, input_digest=inputs)


def _value_of(run: Run, reply: Reply, description: str) -> Any:
    if reply.started_engine:
        logger.info(
            f"Started Pinwheel's private Docker engine, which keeps running.\n"
            f'  use it with docker:        eval "$({bin_name()} engine -- env)"\n'
            f"  stop it:                   {bin_name()} engine -- stop\n"
            f"  remove it and its images:  {bin_name()} engine -- remove"
        )
    summary.report(run, *reply.reported(description.partition(" (log: ")[0]))
    if reply.error:
        raise reply.error
    return reply.value


async def run_job(
    run: Run,
    found: CacheQuery | None,
    description: str,
    level: LogLevel,
    job: Callable[..., object],
    *args: object,
    files: Digest = EMPTY_DIGEST,
    env: Mapping[str, str] | None = None,
) -> Any:
    process = Process(
        [*_SERVER.python(run.env), *_WORKER],
        description=description,
        level=level,
        input_digest=await bridge.merge_digests([files, await _call(run, found, job, *args)]),
        env={**run.env, **(env or {})},
        # The call names its run, so this is once a run. Our store is the cache, not Pants'.
        cache_scope=ProcessCacheScope.PER_RESTART_ALWAYS,
    )
    result = await bridge.execute(process)
    if result.exit_code:
        output = result.stderr.decode(errors="replace")
        raise BuildError(f"{description} ended with status {result.exit_code}.\n{output}")
    return _value_of(run, pickle.loads(result.stdout), description)


async def run_plain_job(run: Run, doing: str, job: Callable[..., object], *args: object) -> Any:
    """A job that is of no one Dockerfile. Without `doing`, the user is not told of it."""
    level = LogLevel.INFO if doing else LogLevel.DEBUG
    return await run_job(run, None, doing or job.__name__, level, job, *args)


async def run_here(run: Run, job: Callable[..., object], *args: object) -> Any:
    """In Pants' own process, where nothing can cancel it. So only for a quick job."""
    return _value_of(run, answer(Call(run.settings, None, job, args)), job.__name__)


def has_job_environment(run: Run) -> bool:
    """Whether Pants' own process has what `[pinwheel].env_vars` gives a job."""
    names = {*_spelt_out(DEFAULT_ENV_VARS, os.environ), *run.env} - {"PYTHONPATH"}
    return all(os.environ.get(name) == run.env.get(name) for name in names)


def rules() -> Iterable[Rule]:
    return collect_rules()
