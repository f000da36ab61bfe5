"""The secrets and SSH agents that a build is given. They are in no key."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pinwheel.execute.run_settings import RunSettings
from pinwheel.graph.stage_groups import StageGroup


def flags(settings: RunSettings, group: StageGroup) -> list[str]:
    """The --secret and --ssh of buildx, from the group's bake target and from the settings."""
    # Of two secrets with one id, buildx takes the last. It refuses two such agents.
    agents = {f"--ssh={agent.partition('=')[0]}" for agent in settings.ssh}
    given = [
        flag for flag in group.root.secret_flags if "=".join(flag.split("=")[:2]) not in agents
    ]
    given += [f"--secret={secret}" for secret in settings.secrets if secret]
    return given + [f"--ssh={agent}" for agent in settings.ssh if agent]


def with_authority(flags: Sequence[str], certificate: str, scratch: Path) -> list[str]:
    """The flags, with one more certificate in each secret that is a list of trusted ones."""
    changed = list(flags)
    for index, flag in enumerate(flags):
        if (source := re.match(r"--secret=.*?\b(?:src|source)=([^,]+)", flag)) and (
            os.path.isfile(source[1])
        ):
            data = Path(source[1]).read_bytes()
            if b"BEGIN CERTIFICATE" in data and b"PRIVATE KEY" not in data:
                (copy := scratch / f"authorities-{index}").write_bytes(
                    data + b"\n" + certificate.encode()
                )
                changed[index] = flag[: source.start(1)] + str(copy) + flag[source.end(1) :]
    return changed
