"""The secrets and SSH agents that a build is given. They are in no key."""

from __future__ import annotations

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
