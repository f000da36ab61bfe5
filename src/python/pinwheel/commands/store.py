"""`store`: what the stores hold, and pruning them."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.cache.pruning import parse_age, parse_size
from pinwheel.commands import startup
from pinwheel.errors import InputError
from pinwheel.execute.housekeeping import claim_turn, prune_to_limit, tidy
from pinwheel.execute.session import Session
from pinwheel.settings.verbs import StoreSettings
from pinwheel.workspace.project import Project

__all__ = ["claim_turn", "prune_to_limit", "store", "tidy"]


def store(session: Session, projects: Sequence[Project], settings: StoreSettings) -> str:
    """Gives a table of each store. What `projects` would use is spared."""
    from pinwheel.execute import store_pruning  # Slow to import, and a build needs none of it.

    limits = store_pruning.Limits(
        age=parse_age(settings.older_than) if settings.older_than else None,
        size=parse_size(settings.max_size) if settings.max_size else None,
        shared=settings.shared,
        is_dry=settings.dry_run,
    )
    if settings.shared:
        run = session.settings
        if not (run.shared_store_write or (settings.dry_run and run.shared_store)):
            fix = "set [pinwheel].shared_store and shared_store_write, or give their flags."
            raise InputError("there is no shared store that may be written.", fix)
        if not projects:
            cause = "there is no Dockerfile here to say what the team still needs."
            raise InputError(cause, "run this in the repository, or name its files.")
        for project in projects:
            startup.require_inputs(project, list(project.plan.nodes))
    return store_pruning.prune(session, projects, limits)
