"""Running things inside an image: pytest, and a shell."""

from __future__ import annotations

import hashlib
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from pinwheel import disk
from pinwheel.engine import proxy_free
from pinwheel.engine.buildx import csv_field
from pinwheel.engine.client import Engine, Image, stored_name
from pinwheel.errors import BuildError
from pinwheel.text import shorten

# Read now, so that it is of one version with the code that was imported.
_IN_IMAGE = Path(__file__).with_name("in_image.py").read_bytes()
_DOCKER_FAILED, _NO_SUCH_COMMAND = 125, 127
_ATTACH = ("--attach=stdin", "--attach=stdout", "--attach=stderr")
# We read a test's output as it comes. The engine's own copy takes 70 bytes more for each line.
NO_ENGINE_LOG = "--log-driver=none"
_START = ("start", "--attach", "--interactive")
_CRASH_REPORT = (
    '<testsuites><testsuite name="pytest" tests="1" errors="1" failures="0" skipped="0">'
    '<testcase name="pytest"><error message="ended with status {status} and no report"/></testcase>'
    "</testsuite></testsuites>"
)


def device_flags(devices: Sequence[str], is_here: bool = True) -> list[str]:
    """The flags that pass devices, with their groups for an image whose user is not root."""
    paths = [inner for device in map(Path, devices) for inner in (device, *device.glob("*"))]
    # We may be in a container without them.
    paths = [path for path in paths if is_here and path.exists()]
    groups = sorted({path.stat().st_gid for path in paths} - {0})
    return [
        *(f"--device={device}" for device in devices),
        *(f"--group-add={gid}" for gid in groups),
    ]


def platform_flags(platform: str) -> list[str]:
    return [f"--platform={platform}"] if platform else []


def lasting_copy(pex: Path, folder: Path) -> Path:
    """A copy of pytest that any user of an image can read, and that only we can write."""
    wheels = " ".join(sorted(path.name for path in (pex / ".deps").iterdir()))
    copy = folder / f"read-only-{hashlib.sha256(wheels.encode()).hexdigest()[:16]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with disk.locked(folder / "lock"):
        if not copy.exists():
            with disk.scratch_folder(folder / "tmp") as scratch:
                shutil.copytree(pex, scratch / "copy", copy_function=shutil.copyfile)
                for path in (scratch / "copy", *(scratch / "copy").rglob("*")):
                    path.chmod(0o755 if path.is_dir() else 0o644)
                (scratch / "copy").rename(copy)
    return copy


def run_pytest(
    engine: Engine,
    image_id: str,
    *,
    pex: Path,
    sources: Path,
    args: Sequence[str],
    flags: Sequence[str],
    report: Path,
    scratch: Path,
    output: IO[str],
    timeout: float | None,
    platform: str = "",
) -> int:
    """Gives pytest's status. `flags` are for `docker create`.

    There is a `report` afterwards if, and only if, pytest ran to its end or crashed.
    """
    mounted, results = scratch / "mounted", scratch / "results"
    shutil.copytree(sources, mounted / "sources")
    (mounted / "pytest.pex").mkdir()
    (mounted / "in_image.py").write_bytes(_IN_IMAGE)
    results.mkdir()
    for path in (mounted, *mounted.rglob("*")):  # The image's user may be anybody.
        path.chmod(path.stat().st_mode | (0o755 if path.is_dir() else 0o644))
    results.chmod(0o777)
    is_here = engine.is_on_this_machine
    options = [
        *("--interactive", "--pull=never", "--label=pinwheel=test", *platform_flags(platform)),
        *flags,
        *("--workdir=/pinwheel/sources", "--entrypoint=python3", stored_name(image_id)),
        *("/pinwheel/in_image.py", *args),
    ]
    # A remote engine refuses the mounts, and so does one that has other files at these paths.
    with_mounts = [*_ATTACH, "--rm", *_mounts(mounted, pex, results), *options]
    created = proxy_free.attempt_create(engine, *with_mounts) if is_here else None
    if created and not created.returncode:
        status = _attached(engine, output, timeout, *_START, created.stdout.strip())
    else:
        shutil.copytree(pex, mounted / "pytest.pex", dirs_exist_ok=True)
        status = _with_copies(engine, options, mounted, results, output, timeout)
    if status and not (results / "status").is_file() and _lacks_python(engine, image_id):
        status = _NO_SUCH_COMMAND
    return _outcome(status, results, report, output)


def _lacks_python(engine: Engine, image_id: str) -> bool:
    """Whether an image has no Python.

    `docker run` has a status for that, and `docker start` has not.
    """
    run = ("run", "--rm", "--pull=never", "--network=none", "--entrypoint=python3")
    return engine.attempt(*run, stored_name(image_id), "-V").returncode == _NO_SUCH_COMMAND


def _mounts(mounted: Path, pex: Path, results: Path) -> list[str]:
    """The flags that mount a test's files.

    Only --volume can relabel for SELinux, but it creates a source that the engine lacks. So one
    thing in each folder is also given to --mount, which makes the engine check it first.
    """
    checks = {mounted / "in_image.py": "in_image.py", pex / ".deps": "pytest.pex/.deps"}
    return [
        *(f"--volume={mounted}:/pinwheel:ro,z", f"--volume={pex}:/pinwheel/pytest.pex:ro,z"),
        f"--volume={results}:/pinwheel-results:z",
        *(
            f"--mount=type=bind,readonly,{csv_field('source', path)},target=/pinwheel/{inside}"
            for path, inside in checks.items()
        ),
    ]


def _outcome(docker_status: int, results: Path, report: Path, output: IO[str]) -> int:
    if not (results / "status").is_file():
        if docker_status == _NO_SUCH_COMMAND:
            print("The image has no python3 on its PATH, and an image_test needs one.", file=output)
            return docker_status
        print(
            f"The container did not finish: docker ended with status {docker_status}.", file=output
        )
        return _DOCKER_FAILED
    status = int((results / "status").read_text())
    if (results / "junit.xml").is_file():
        report.write_bytes((results / "junit.xml").read_bytes())
        return status
    print("pytest ended without a report, so no test is known to have passed.", file=output)
    report.write_text(_CRASH_REPORT.format(status=status))
    return status or 1


def _attached(engine: Engine, output: IO[str], timeout: float | None, *args: str) -> int:
    # The container ends when this pipe closes, which it does even if we are killed.
    with subprocess.Popen(
        [engine.docker, *args], env=engine.env, stdin=subprocess.PIPE, stdout=output, stderr=output
    ) as process:
        try:
            return process.wait(timeout)
        finally:
            process.kill()


def _with_copies(
    engine: Engine,
    options: Sequence[str],
    mounted: Path,
    results: Path,
    output: IO[str],
    timeout: float | None,
) -> int:
    engine.attempt(
        "container", "prune", "--force", "--filter=label=pinwheel=test", "--filter=until=24h"
    )
    container = proxy_free.create(engine, *_ATTACH, NO_ENGINE_LOG, *options)
    try:
        engine.run("cp", f"{mounted}/.", f"{container}:/pinwheel")
        engine.run("cp", str(results), f"{container}:/pinwheel-results")
        status = _attached(engine, output, timeout, *_START, container)
        for name in ("junit.xml", "status"):
            engine.attempt("cp", f"{container}:/pinwheel-results/{name}", str(results))
        return status
    finally:
        engine.attempt("rm", "--force", "--volumes", container)


def send(source: Engine, destination: Engine, image_id: str) -> None:
    """Copies an image from one engine to another, where no registry lies between them."""
    save = [source.docker, "save", stored_name(image_id)]
    with subprocess.Popen(save, env=source.env, stdout=subprocess.PIPE) as saving:
        load = [destination.docker, "load", "--quiet"]
        result = subprocess.run(load, env=destination.env, stdin=saving.stdout, capture_output=True)
    if saving.returncode or result.returncode:
        cause = shorten(result.stderr.decode(errors="replace"), 300)
        raise BuildError(f"cannot send the image to the test host: {cause}")
    destination.keep(stored_name(image_id), is_private=True, image_id=image_id)


def passing_shell(
    engine: Engine, image: Image, has_network: bool, options: Sequence[str], script: str
) -> str:
    """A shell script that runs a script of the image, and then removes the image and itself."""
    network = f"--network={engine.network if has_network else 'none'}"
    run = [*_with_terminal(engine), network, *options, image.name, "/bin/sh", script]
    settings = (item for item in engine.env.items() if item[0].startswith("DOCKER_"))
    lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in settings),
        shlex.join(run),
        f"{shlex.join([engine.docker, 'rmi', image.name])} > /dev/null",
        'rm "$0"',
        "exit 1",  # The build has failed, whatever the shell's last command gave.
    ]
    return "".join(f"{line}\n" for line in lines)


def _with_terminal(engine: Engine) -> list[str]:
    # Only the final process can tell whether it has a terminal.
    docker = ("sh", "-c", 'd=$1; shift; [ -t 0 ] && set -- --tty "$@"; exec "$d" run "$@"', "sh")
    return [*docker, engine.docker, "--rm", "--interactive", "--pull=never", "--entrypoint="]


def shell_command(
    engine: Engine, image_id: str, flags: Sequence[str], has_command: bool
) -> list[str]:
    """Opens a shell, unless the caller appends a command, or `flags` name an entrypoint."""
    shell = ("sh", "-c", "if command -v bash > /dev/null; then exec bash; else exec sh; fi")
    given = {flag.partition("=")[0] for flag in flags}
    return [
        *_with_terminal(engine),
        *(() if "--network" in given else [f"--network={engine.network}"]),
        *(*flags, stored_name(image_id)),
        *(() if has_command or "--entrypoint" in given else shell),
    ]
