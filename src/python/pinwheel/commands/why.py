"""`why`: which input of a node differs from its last build. It needs no engine."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.cache.history import History
from pinwheel.cache.local import Store
from pinwheel.reports import why_report
from pinwheel.sources.context.contexts import Contexts
from pinwheel.workspace.joined import Joined
from pinwheel.workspace.targets import Target, nodes_of


def why(targets: Sequence[Target], as_json: bool = False) -> str:
    answers = {}
    for project, nodes in nodes_of(targets).items():
        keyed = Joined({project: nodes}, project).keyed(
            (), lambda one: Contexts.of(one.workspace, one.plan.dockerfile, one.context)
        )
        store = Store(project.settings.cache_dir)
        history = History(store, project.workspace / project.plan.dockerfile)
        for target in (target for target in targets if target.project is project):
            platforms = project.platforms_of(target.node)
            for platform, node in platforms.items():
                name = f"{target.address} for {platform}" if len(platforms) > 1 else target.address
                answers[name] = why_report.why(node, keyed, history)
    return why_report.as_json(answers) if as_json else why_report.as_text(answers)
