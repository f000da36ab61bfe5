"""Runs one image test in its containers.

This file's hash is in the key of every pass, so it holds only what decides what a test sees.
"""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pinwheel import disk
from pinwheel.dockerfile.platforms import main_platform
from pinwheel.engine import command_tests, container_groups, containers, junit_reports
from pinwheel.engine.hardware import RDMA_DEVICES
from pinwheel.execute import host_choice
from pinwheel.execute.host_choice import Host
from pinwheel.execute.session import Session
from pinwheel.execute.summary import Event
from pinwheel.graph.keys import digest
from pinwheel.sources.context.tree import file_sha256
from pinwheel.workspace import container_needs
from pinwheel.workspace.container_needs import Needs

NO_TESTS_COLLECTED = 5  # pytest's status where a file has no case, or none that is selected.
SOURCES, REPORT = "sources", "report.xml"
PYTEST_LOCK = Path(__file__).with_name("pytest_lock.txt")


def _hash_of_runner() -> str:
    """The code that decides what a test sees. The rest of the library only finds its image."""
    modules = (
        *("command_tests", "container_commands", "container_groups"),
        *("containers", "in_image", "junit_reports", "proxy_free"),
    )
    files = [Path(__file__), Path(container_needs.__file__)]
    files += (Path(containers.__file__).with_stem(name) for name in modules)
    return digest("test runner", *map(file_sha256, files))


# Taken at import, so that it is of the code that runs even if the files are edited later.
RUNNER = _hash_of_runner()


@dataclass(frozen=True)
class ImageTest:
    """All that the outcome of a test rests on, beside its files."""

    image: str
    args: Sequence[str]
    env: Mapping[str, str]
    gpus: str
    devices: Sequence[str]
    network: bool
    runner: str = RUNNER
    command: str | Sequence[str] = ()  # In place of pytest. Text is for a shell.
    platform: str = ""  # Where the image is one of several.
    needs: Needs = field(default_factory=Needs)
    has_rdma: bool = False  # It needs RDMA devices, and gets them.
    host_count: int = 1


@dataclass(frozen=True)
class Run:
    """One run of a test."""

    session: Session
    test: ImageTest
    pytest: Path  # The folder of its wheels.
    folder: Path  # It holds `SOURCES`, and gets `REPORT`.
    timeout: float | None

    def on(self, hosts: Sequence[Host], output: IO[str]) -> int:
        """Gives pytest's status, or raises a `subprocess.TimeoutExpired`."""
        if self.test.needs.roles:
            status = self._in_roles(hosts, output)
        else:
            flags = self._flags(hosts[0], self._own_network(hosts[0]))
            status = self._in_container(hosts[0], flags, self.folder, output)
        junit_reports.note_end(self.folder / REPORT)
        return status

    def _own_network(self, host: Host) -> str:
        return host.engine.network if self.test.network else "none"

    def _flags(self, host: Host, network: str, **more: str) -> list[str]:
        test, engine = self.test, host.engine
        devices = [*(test.devices if test.gpus else ()), *[RDMA_DEVICES] * test.has_rdma]
        env = {**test.env, **more, "PINWHEEL_GPU": int(bool(test.gpus))}
        if test.needs.rdma:
            env["PINWHEEL_RDMA"] = int(test.has_rdma)
        own = host.hardware.indexes_for(test.env["PINWHEEL_ARCH"])
        if test.gpus and len(own) < len(host.hardware.gpus):
            env["ROCR_VISIBLE_DEVICES"] = ",".join(map(str, own))
        return [
            f"--network={network}",
            *(f"--env={name}={value}" for name, value in env.items()),
            *containers.device_flags(devices, engine.is_on_this_machine),
            *["--cap-add=IPC_LOCK"] * test.has_rdma,
            *test.needs.flags(engine, bool(test.gpus)),
        ]

    def _in_roles(self, hosts: Sequence[Host], output: IO[str]) -> int:
        """Runs a container for each role. The hosts take the roles in turn."""
        roles, label = self.test.needs.roles, f"pinwheel.test={uuid.uuid4().hex}"
        places = {role: hosts[index % len(hosts)] for index, role in enumerate(roles)}
        addresses = {
            f"PINWHEEL_ADDRESS_{role.upper()}": host.address if hosts[1:] else "127.0.0.1"
            for role, host in places.items()
        }
        addresses["PINWHEEL_PORT"] = str(container_groups.first_port())
        folders = {role: self.folder / "roles" / role for role in roles}
        with ExitStack() as stack:
            network = "host" if hosts[1:] else stack.enter_context(self._shared_network(hosts[0]))
            flags = {
                role: self._flags(host, network, PINWHEEL_ROLE=role, **addresses)
                for role, host in places.items()
            }
            outputs, runs = {}, []
            for role, folder in folders.items():
                folder.mkdir(parents=True)
                outputs[role] = stack.enter_context(
                    (folder / "output").open("a+", errors="replace")
                )
            with ThreadPoolExecutor(len(roles)) as pool:
                for role, host in places.items():
                    given = (host, [*flags[role], f"--label={label}"], folders[role], outputs[role])
                    runs.append(pool.submit(self._in_container, *given))
                engines = [host.engine for host in hosts]
                failure = container_groups.first_failure(
                    runs, (0, NO_TESTS_COLLECTED), engines, label
                )
            for role, run in zip(roles, runs):
                print(f"---- {role}{', which failed first' * (run is failure)} ----", file=output)
                outputs[role].seek(0)
                shutil.copyfileobj(outputs[role], output)
        written = (role for role in roles if (folders[role] / REPORT).exists())
        reports = {role: (folders[role] / REPORT).read_text("utf-8", "replace") for role in written}
        (self.folder / REPORT).write_text(junit_reports.joined(reports), "utf-8")
        return failure.result() if failure else min(run.result() for run in runs)

    def _shared_network(self, host: Host) -> AbstractContextManager[str]:
        flags = containers.platform_flags(self.test.platform)
        network = self._own_network(host)
        return container_groups.shared_network(host.engine, host.image_id, network, *flags)

    def _in_container(self, host: Host, flags: Sequence[str], folder: Path, output: IO[str]) -> int:
        test, sources = self.test, self.folder / SOURCES
        with disk.scratch_folder(folder / "scratch") as scratch:
            if test.command:
                return command_tests.run_command(
                    host.engine,
                    host.image_id,
                    test.command,
                    files=_readable_copy(sources, scratch / SOURCES),
                    flags=flags,
                    report=folder / REPORT,
                    platform=test.platform,
                    output=output,
                    timeout=self.timeout,
                )
            return containers.run_pytest(
                host.engine,
                host.image_id,
                pex=containers.lasting_copy(
                    self.pytest, self.session.settings.cache_dir / "pytest"
                ),
                sources=sources,
                args=test.args,
                flags=flags,
                report=folder / REPORT,
                scratch=scratch,
                output=output,
                timeout=self.timeout,
                platform=test.platform,
            )


def _readable_copy(files: Path, copy: Path) -> Path:
    """The image's user may be anybody."""
    if files.is_dir():
        for path in (shutil.copytree(files, copy), *copy.rglob("*")):
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return copy


def runnable(session: Session, arch: str, platforms: Sequence[str]) -> list[str]:
    """The platforms of an index that the engine for tests can run, the main one first."""
    main, known = main_platform(platforms), next(host_choice.answering(session, arch))[1].platforms
    return sorted(known & {*platforms} or [main], key=lambda one: (one != main, one))


def untested(image: str, platforms: Iterable[str], tested: Sequence[str]) -> list[Event]:
    left = (platform for platform in platforms if platform not in tested)
    return [
        Event("warning", f"{image} is not tested for {one}, which cannot run here.") for one in left
    ]
