"""Lets buildx resolve a bake file. That needs no engine."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinwheel.engine import debian, discovery
from pinwheel.errors import InputError

# Debian 13's buildx, which the private engine has, cannot read today's bake files.
_SUITE = "forky"
_PLUGIN = "usr/libexec/docker/cli-plugins/docker-buildx"
_PROBE = "pinwheel-probe"
_ESCAPED = ("annotations", "args", "dockerfile-inline", "extra-hosts", "labels")


@dataclass(frozen=True)
class BakeReader:
    buildx: tuple[str, ...]
    version: tuple[int, ...]  # Empty for a build that does not know its own.

    @classmethod
    def find(cls, cache: Path) -> BakeReader:
        """The user's buildx, since their file is written for it. Else one of Pinwheel's own."""
        engine = discovery.system()
        is_ours = Path(engine.buildx[0]).resolve().is_relative_to(cache.resolve() / "engine")
        if not (is_ours and debian.host_suite()) and (found := cls._at(engine.buildx)):
            return found
        if debian.host_suite():
            folder = debian.unpack({_SUITE: ["docker-buildx"]}, cache / f"tools/buildx-{_SUITE}")
            if found := cls._at((str(folder / _PLUGIN),)):
                return found
        raise InputError("only buildx can read a bake or compose file.", "install Docker's buildx.")

    @classmethod
    def _at(cls, buildx: tuple[str, ...]) -> BakeReader | None:
        try:
            said = subprocess.run([*buildx, "version"], capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return None
        numbers = re.search(rb" v?(\d+)\.(\d+)", said)
        version = tuple(map(int, numbers.groups())) if numbers else ()
        return cls(buildx, version if any(version) else ())

    @property
    def plugin(self) -> Path | None:
        """The program's own file."""
        return Path(self.buildx[0]) if len(self.buildx) == 1 else discovery.plugin("buildx")

    def read(
        self,
        files: Sequence[str],
        folder: Path,
        targets: Sequence[str],
        overrides: Sequence[str],
        env: Mapping[str, str],
    ) -> dict[str, Any]:
        """What `bake --print` gives when it is run in `folder`."""
        argv = [*self.buildx, "bake", "--print", "--progress=quiet"]
        argv += [f"--file={file}" for file in files]
        argv += [f"--set={one}" for one in (*overrides, f"*.labels.{_PROBE}=${{}}")]
        # `docker buildx` needs its own settings, whatever the file's variables are.
        own = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        done = subprocess.run(
            [*argv, "--", *targets],
            cwd=folder,
            env={**own, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            raise self._refusal(done.stderr.decode(errors="replace"), files)
        whole: dict[str, Any] = json.loads(done.stdout)
        for target in (whole.get("target") or {}).values():
            # A newer buildx prints some values as templates, in which `${` is doubled.
            if target["labels"].pop(_PROBE) != "${}":
                target.update((name, _plain(target[name])) for name in _ESCAPED if name in target)
        return whole

    def _refusal(self, said: str, files: Sequence[str]) -> InputError:
        cause = " ".join(said.rpartition("ERROR: ")[2].split())[:600].rstrip(".")
        place = re.match(r"(\S+):(\d+),[\d,-]+: ", cause)
        file, line = (place[1], int(place[2])) if place else (files[0], 0)
        fix = "correct it, until `docker buildx bake --print` accepts it."
        if self.version and "Unsupported" in cause:
            fix = f"correct it, or install a newer buildx than {self.version[0]}.{self.version[1]}."
        cause = cause[place.end() :] if place else cause
        return InputError(f"buildx cannot resolve it: {cause}.", fix, file, line)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value and value.replace("$${", "${").replace("%%{", "%{")
