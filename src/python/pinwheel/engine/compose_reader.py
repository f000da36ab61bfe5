"""Lets Compose resolve its files, into the bake file that it would build. That needs no engine."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinwheel.engine import debian, discovery
from pinwheel.errors import InputError

_SUITE = "forky"  # Debian 13's Compose cannot print a build.
_PLUGIN = "usr/libexec/docker/cli-plugins/docker-compose"
_ABOUT_THE_ENGINE = ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


@dataclass(frozen=True)
class ComposeOptions:
    """A command line of `docker compose ... build ...`, which then says what files are read."""

    flags: Sequence[str] = ()  # Those before `build`.
    build_words: Sequence[str] = ()  # Those after it: flags, and the names of services.


def program(cache: Path) -> str:
    """The user's Compose, since their file is written for it. Else one of Pinwheel's own."""
    if (found := discovery.plugin("compose")) and _can_print(str(found)):
        return str(found)
    if debian.host_suite():
        folder = debian.unpack({_SUITE: ["docker-compose"]}, cache / f"tools/compose-{_SUITE}")
        return str(folder / _PLUGIN)
    cause = "only Compose can read a compose file, and " + (
        "this is too old." if found else "it is missing."
    )
    raise InputError(cause, "install Docker's Compose plugin, 2.35 or later.")


def _can_print(compose: str) -> bool:
    with suppress(OSError):
        return (
            b"--print" in subprocess.run([compose, "build", "--help"], capture_output=True).stdout
        )
    return False


def as_bake_file(
    compose: str,
    buildx: Path | None,
    options: ComposeOptions,
    folder: Path,
    env: Mapping[str, str],
    file: str,
) -> str:
    """What `docker compose build --print` gives in `folder`. `file` is for messages."""
    with tempfile.TemporaryDirectory(prefix="pinwheel-") as config:
        plugins = {"cliPluginsExtraDirs": [str(buildx.parent)] if buildx else []}
        Path(config, "config.json").write_text(json.dumps(plugins))
        kept = {name: value for name, value in env.items() if name not in _ABOUT_THE_ENGINE}
        # A Compose that finds no buildx builds in spite of --print, so it gets no engine. With
        # these settings of Docker's, it also adds no proxies to the build args.
        own = {"DOCKER_CONFIG": config, "DOCKER_HOST": f"unix://{config}/no-engine"}
        usual = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        done = subprocess.run(
            [compose, *options.flags, "build", "--print", *options.build_words],
            cwd=folder,
            env={**usual, **kept, **own, "DOCKER_BUILDKIT": "1", "COMPOSE_BAKE": "true"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        raise _refusal(done.stderr.decode(errors="replace"), file)
    return done.stdout.decode() or "{}"  # It prints nothing if no service is built.


def _refusal(said: str, file: str) -> InputError:
    lines = (line for line in said.splitlines() if not line.startswith("time="))
    cause = " ".join(" ".join(lines).split())[:600].rstrip(".")
    line = re.search(r"\bline (\d+)\b|\bL(\d+)\.C\d+", cause)
    fix = "correct it, until `docker compose build --print` accepts it."
    number = int(line[1] or line[2]) if line else 0
    return InputError(f"Compose cannot resolve it: {cause}.", fix, file, number)
