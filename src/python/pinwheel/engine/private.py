"""A Docker Engine of Pinwheel's own, for a Debian machine that has none.

It has its own data, socket and programs, and leaves the host's network alone.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pinwheel import disk
from pinwheel.engine import debian
from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError

# Debian 13's programs are Go and run on Debian 12. runc links to libseccomp, so it is the host's.
_SUITE = "trixie"
_PACKAGES = ("containerd", "docker-buildx", "docker-cli", "docker.io")
# By default BuildKit clips a step's output at 2 MiB, or 200 KiB a second.
_WHOLE_LOGS = {"BUILDKIT_STEP_LOG_MAX_SIZE": "-1", "BUILDKIT_STEP_LOG_MAX_SPEED": "-1"}
_START_SECONDS = 90
_STOP_SECONDS = 20


class PrivateEngine:
    def __init__(
        self, cache: Path, suite: str = _SUITE, daemon: Mapping[str, object] | None = None
    ) -> None:
        """Describes an engine, and starts nothing.

        `suite` is the Debian whose Docker it is, and `daemon` changes its daemon.json.
        """
        self.home, self._suite, self._daemon = cache / "engine", suite, daemon or {}
        self._lock, self._removed = cache / "engine.lock", cache / "engine.removed"
        self._programs = self.home / "programs"
        # A socket's path has 108 bytes at most, and the cache may lie anywhere.
        self._run = Path("/run/pinwheel", hashlib.sha256(bytes(self.home)).hexdigest()[:12])
        self.host = f"unix://{self._run}/docker.sock"
        self.engine = Engine(
            docker=str(self._programs / "usr/bin/docker"),
            buildx=(str(self._programs / "usr/libexec/docker/cli-plugins/docker-buildx"),),
            network="host",
            overrides=(("DOCKER_HOST", self.host), ("BUILDX_CONFIG", str(self.home / "buildx"))),
        )

    def is_running(self) -> bool:
        return self.engine.version() is not None

    def install(self) -> Path:
        """The folder of its programs, which are downloaded if they are not there."""
        packages = {debian.host_suite() or "": ["runc"]}
        packages.setdefault(self._suite, []).extend(_PACKAGES)
        return debian.unpack(packages, self._programs)

    def start(self) -> bool:
        """False if it was running already."""
        if self.is_running():
            return False
        with disk.locked(self._lock):
            if self.is_running():
                return False
            disk.remove_tree(self._removed)
            self.install()
            self._stop()
            self._launch()
        return True

    def command_folder(self) -> Path:
        """A folder for PATH.

        Its `docker` has buildx, which ours would find only through a config.json.
        """
        docker, buildx = map(shlex.quote, (self.engine.docker, self.engine.buildx[0]))
        script, plugins = self.home / "bin/docker", self.home / "libexec"
        text = (
            f'#!/bin/sh\ncase $1 in\nbuildx) shift; exec {buildx} "$@" ;;\n'
            f'build) exec {buildx} "$@" ;;\nesac\nexec {docker} "$@"\n'
        )
        disk.write_atomically(script, os.fsencode(text))
        script.chmod(0o755)
        with suppress(FileExistsError):  # Where `discovery` looks for the plugin.
            plugins.symlink_to("programs/usr/libexec")
        return script.parent

    def stop(self) -> None:
        with disk.locked(self._lock):
            self._stop()

    def remove(self) -> None:
        """Deletes the engine with all of its images."""
        with disk.locked(self._lock):
            self._stop()
            # Deleting takes minutes. If that is cut short, no engine may start on what is left.
            disk.remove_tree(self._removed)
            with suppress(FileNotFoundError):
                self.home.rename(self._removed)
            disk.remove_tree(self._removed)

    def processes(self) -> list[int]:
        """The daemon and what it started: they run our copies of the programs, with our socket."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                program = Path(os.readlink(folder / "exe"))
                is_daemon = program.name.startswith(("dockerd", "containerd", "runc"))
                if is_daemon and bytes(self._run) in (folder / "cmdline").read_bytes():
                    found.append(int(folder.name))
        return found

    def _launch(self) -> None:
        self._run.mkdir(parents=True, mode=0o700)
        config = {
            "data-root": str(self.home / "data"),
            "pidfile": str(self._run / "docker.pid"),
            "hosts": [self.host],
            "features": {"containerd-snapshotter": True},
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
            **self._daemon,
        }
        (self.home / "daemon.json").write_text(json.dumps(config, indent=2))
        folders = [self._programs / "usr/bin", self._programs / "usr/sbin", "/usr/sbin", "/sbin"]
        path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)])
        log = self.home / "engine.log"
        with log.open("wb") as output:
            daemon = subprocess.Popen(
                [
                    self._programs / "usr/sbin/dockerd",
                    *("--config-file", self.home / "daemon.json", "--exec-root", self._run),
                ],
                env={**_WHOLE_LOGS, **self.engine.env, "PATH": path},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Pants kills the process group that it cancels.
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_running():
            if daemon.poll() is not None or time.monotonic() > deadline:
                self._stop()
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-3:])
                fix = f"see {log}. It needs to mount and to make namespaces; else install Docker."
                raise BuildError(f"the private engine did not start:\n{tail}", fix)
            time.sleep(0.1)

    def _stop(self) -> None:
        """Stops the engine, and clears what a killed one left, which would block the next."""
        for how in (signal.SIGTERM, signal.SIGKILL):
            victims = self.processes()
            daemons = [pid for pid in victims if _name(pid) == "dockerd"]
            if how == signal.SIGTERM and not daemons:
                continue
            for pid in daemons if how == signal.SIGTERM else victims:
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            deadline = time.monotonic() + _STOP_SECONDS
            while self.processes() and time.monotonic() < deadline:
                time.sleep(0.1)
        for mount in sorted(_mount_points(), reverse=True):
            if mount.is_relative_to(self.home.resolve()) or mount.is_relative_to(self._run):
                subprocess.run(["umount", "--lazy", mount], capture_output=True)
        disk.remove_tree(self._run)


def _name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


def _mount_points() -> list[Path]:
    rows = Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines()
    return [Path(re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), row.split()[1])) for row in rows]
