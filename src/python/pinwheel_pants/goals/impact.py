"""`impact`: what a change would rebuild, and why. It needs no engine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack
from enum import Enum
from pathlib import Path

from pants.base.build_root import BuildRoot
from pants.engine.console import Console
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import AllUnexpandedTargets, FilteredTargets
from pants.engine.unions import UnionMembership
from pants.option.global_options import GlobalOptions
from pants.option.option_types import BoolOption, EnumOption, IntOption, StrListOption, StrOption
from pants.util.strutil import softwrap

from pinwheel.commands import impact, runner_jobs
from pinwheel.commands.impact import Compared
from pinwheel.errors import InputError
from pinwheel.execute.calls import job
from pinwheel.settings.build import Settings
from pinwheel.sources.context.revision import tree_at
from pinwheel.workspace import build_spec
from pinwheel_pants import bridge
from pinwheel_pants.requests import Run
from pinwheel_pants.util_rules import handover, impact_entries, projects
from pinwheel_pants.util_rules.changes import Question
from pinwheel_pants.util_rules.past import Past, sweeping_change


class Format(Enum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    GITHUB = "github"
    MERMAID = "mermaid"
    HTML = "html"


class ImpactSubsystem(Outputting, GoalSubsystem):
    name = "impact"
    help = "Say what a change would rebuild and retest, of the targets and all that they need."

    set = StrListOption(help="`NAME=VALUE`: a new value for a build arg or a pin.")
    since = StrOption(
        default=None,
        help="Compare the working tree with this git revision. Without `--set`, it is `HEAD`.",
    )
    all = BoolOption(default=False, help="Count everything as changed, as for a release.")
    runners = IntOption(
        default=None,
        help="With `--format=github`, give waves of jobs for this many runners.",
    )
    format = EnumOption(
        default=Format.TEXT,
        help=softwrap(
            """
            `markdown` suits a pull request. `github` is an Actions matrix with a job for each
            flavor and architecture. `mermaid` and `html` draw the stages of one Dockerfile.
            """
        ),
    )


class Impact(Goal):
    subsystem_cls = ImpactSubsystem
    environment_behavior = Goal.EnvironmentBehavior.LOCAL_ONLY


def _drawn(compared: list[Compared], kind: Format) -> str:
    if len(compared) != 1:
        cause = f"a picture shows one Dockerfile, and these targets have {len(compared)}."
        raise InputError(cause, "name one `dockerfile_stages` target.")
    return impact.drawn(compared[0].comparison, kind.value)


@goal_rule
async def show_impact(
    goal: ImpactSubsystem,
    console: Console,
    targets: FilteredTargets,
    everything: AllUnexpandedTargets,
    settings: Settings,
    global_options: GlobalOptions,
    unions: UnionMembership,
    build_root: BuildRoot,
    run: Run,
) -> Impact:
    root, new_values = Path(build_root.path), build_spec.parse_args(goal.set)
    known = {n for p in await projects.all_projects(everything) for n in p.spec.known_args()}
    build_spec.check_declared(new_values, known, "--set")
    if goal.runners is not None:
        runner_jobs.check_request(goal.runners, goal.format.value)
    if goal.all and goal.since is not None:
        raise InputError("--all compares with no revision.", "leave out --since.")
    since = "HEAD" if goal.since is None and not (new_values or goal.all) else goal.since
    with ExitStack() as stack:
        past, sweeping = None, impact.EVERYTHING if goal.all else ""
        if since is not None:
            config = [os.path.relpath(root / f, root) for f in global_options.pants_config_files]
            past = Past(since, stack.enter_context(tree_at(since, root)), root, config)
            sweeping = await sweeping_change(past)
        question = Question(root, settings, unions, new_values, past, sweeping)
        wanted = (await bridge.transitive_targets(t.address for t in targets)).closure
        report, compared = await impact_entries.report(
            question, list(wanted), run, bool(goal.runners)
        )
    if goal.runners:
        waves = await handover.result(run, job("", runner_jobs.as_github, report, goal.runners))
        with goal.output(console) as output:
            output(waves)
        return Impact(0)
    if goal.format is Format.MARKDOWN and not new_values:
        pairs = [(one.before, one.project) for one in compared if one.before]
        report = await handover.result(run, job("", impact.with_commits, report, pairs))
    write = impact.FORMATS.get(goal.format.value)
    with goal.output(console) as output:
        output(write(report) if write else _drawn(compared, goal.format))
    return Impact(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
