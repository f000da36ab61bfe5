"""`--call`, `--check`, `--print` and `--list`, which build nothing. buildx answers them."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pinwheel.engine import discovery
from pinwheel.engine.bake_reader import BakeReader
from pinwheel.errors import InputError
from pinwheel.workspace import loading, spec_reader
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.spec_reader import BuildArguments


def call_buildx(given: BuildArguments, flags: Sequence[str]) -> int:
    """Runs buildx on the user's own files, with these flags added. Gives its exit status."""
    settings = spec_reader.settings_for(given, spec_reader.find_root(Path(given.dockerfile).parent))
    env, text = dict(os.environ), given.inline
    if any(flag.startswith("--call") for flag in flags):
        engine = discovery.connect(settings.engine, settings.cache_dir)
        if "--call" not in engine.attempt_buildx("build", "--help").stdout:
            raise InputError(
                "this buildx has no --call or --check.", "install buildx 0.15 or later."
            )
        buildx, env = engine.buildx, {**env, **dict(engine.overrides)}
        flags = [*flags, f"--builder={settings.builder or engine.builder}"]
    else:
        buildx = BakeReader.find(settings.cache_dir).buildx
    if not is_bake_file(given.dockerfile):
        words = _build_words(given, flags)
    elif given.compose and given.compose.build_words:
        text, words = (
            json.dumps(loading.bake_file(given).printed()).encode(),
            ["bake", *flags, "--file=-"],
        )
    else:
        words = [
            "bake",
            *flags,
            *(f"--file={file}" for file in (given.dockerfile, *given.more_files)),
        ]
        words += [*(f"--set={one}" for one in given.bake_overrides), "--", *given.targets]
    return subprocess.run(
        [*buildx, *words], env={**env, **given.variables}, input=text or b""
    ).returncode


def _build_words(given: BuildArguments, flags: Sequence[str]) -> list[str]:
    return [
        *("build", *flags, f"--file={given.dockerfile if given.inline is None else '-'}"),
        *(f"--build-arg={name}={value}" for name, value in given.build_args.items()),
        *(f"--build-context={name}={value}" for name, value in given.contexts.items()),
        *(f"--target={target}" for target in given.targets),
        *([f"--platform={given.platform}"] if given.platform else []),
        *("--", given.context or os.path.dirname(given.dockerfile) or "."),
    ]
