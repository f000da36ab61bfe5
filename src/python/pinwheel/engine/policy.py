"""The build policy that buildx reads beside a Dockerfile, as in `Dockerfile.rego`.

BuildKit is handed our own names for images, and nothing at all on a hit. So the policy is asked
about each source by the name that the user wrote, before anything is built or reused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from pinwheel.engine.client import Engine
from pinwheel.errors import BuildError
from pinwheel.text import redact, shorten

SUFFIX = ".rego"


def can_evaluate(engine: Engine) -> bool:
    """Whether buildx can evaluate a policy, as it can from 0.31 on.

    An older one ignores the file.
    """
    return bool(_file_flag(engine))


def enforce(engine: Engine, dockerfile: Path, sources: Iterable[tuple[str, str]]) -> None:
    """Refuses sources that the Dockerfile's policy denies.

    Each source is as `buildx policy eval` takes it, with its platform.
    """
    flags, usage = [f"{_file_flag(engine)}={dockerfile.name}"], _usage(engine)
    for source, platform in sorted(set(sources)):
        wanted = [f"--platform={platform}"] if platform and "--platform" in usage else []
        argv = ("policy", "eval", f"--builder={engine.builder}", *flags, *wanted, "--", source)
        result = engine.attempt_buildx(*argv, cwd=dockerfile.parent)
        if result.returncode:
            said = result.stderr.strip().rpartition("ERROR: ")[2]
            cause = f"{shorten(redact(source), 200)} does not pass: {shorten(redact(said), 400)}"
            raise BuildError(cause, "change the source or the policy.", f"{dockerfile}{SUFFIX}")


def _usage(engine: Engine) -> str:
    return engine.attempt_buildx("policy", "eval", "--help").stdout


def _file_flag(engine: Engine) -> str:
    """buildx has renamed it."""
    usage = _usage(engine)
    found = re.search(r"--file(name)?\b", usage) if "policy eval" in usage else None
    return found[0] if found else ""
