"""`impact`: what a change would rebuild, and why. It needs no engine."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from enum import Enum
from pathlib import Path

from pants.base.build_root import BuildRoot
from pants.engine.addresses import Address
from pants.engine.console import Console
from pants.engine.env_vars import CompleteEnvironmentVars
from pants.engine.goal import Goal, GoalSubsystem, Outputting
from pants.engine.rules import Rule, collect_rules, goal_rule
from pants.engine.target import AllUnexpandedTargets, FilteredTargets, Target
from pants.engine.unions import UnionMembership
from pants.option.global_options import GlobalOptions
from pants.option.option_types import EnumOption, StrListOption, StrOption
from pants.util.strutil import softwrap

from pinwheel.errors import InputError
from pinwheel.graph import picture
from pinwheel.graph.report import FORMATS, Entry, Report
from pinwheel.release import recipe
from pinwheel.sources.revision import tree_at
from pinwheel.store.history import History
from pinwheel.store.local import Store
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import Selection
from pinwheel_pants.subsystems import Pinwheel
from pinwheel_pants.util_rules import changes, projects
from pinwheel_pants.util_rules.changes import Compared, Question
from pinwheel_pants.util_rules.jobs import cache_folder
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


async def _report(
    question: Question, wanted: Sequence[Target], store: Store
) -> tuple[Report, list[Compared]]:
    compared: dict[Address, Compared] = {}
    ranked: list[tuple[tuple[object, ...], Entry]] = []
    jobs: dict[tuple[str, str], list[str]] = {}
    notes: dict[str, None] = {}
    for target in (target for target in wanted if isinstance(target, types.NODES)):
        stage = await projects.stage_under(target)
        project, node = await projects.project_of(stage), stage.generated_name or ""
        if project.address not in compared:
            compared[project.address] = await changes.compare(question, project)
        change = await changes.change_of(question, target, compared[project.address])
        seconds = None
        if isinstance(target, types.DockerfileStage):
            history = History(store, question.root / project.recipe.dockerfile.path)
            seconds = history.seconds(node) if change else None
            notes.update(dict.fromkeys(compared[project.address].comparison.notes([node])))
        elif change:
            is_test = isinstance(target, types.ImageTest)
            built = await projects.image_of(target) if is_test else target
            cell = (built.get(types.FlavorField).value, built.get(types.ArchField).value)
            jobs.setdefault((cell[0] or "", cell[1] or ""), []).append(target.address.spec)
        kind = [isinstance(target, kind) for kind in types.NODES].index(True)
        family, variant = _family(target)
        entry = Entry(family, variant, {"address": target.address.spec}, change, seconds)
        ranked.append(((kind, project.address, project.order[node], target.address), entry))

    for pin in (target.address for target in wanted if isinstance(target, types.SourcePin)):
        found = (c.comparison.of_pin_in(pin.spec_path) for c in compared.values())
        entry = Entry(pin.spec, "", {"address": pin.spec}, next(filter(None, found), None))
        ranked.append(((-1, pin), entry))

    matrix = [
        {"flavor": flavor, "arch": arch, "addresses": " ".join(sorted(addresses))}
        for (flavor, arch), addresses in sorted(jobs.items())
    ]
    entries = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
    return Report(entries, matrix, sorted(notes)), list(compared.values())


def _family(target: Target) -> tuple[str, str]:
    head, mark, name = target.address.spec.partition("#")
    if isinstance(target, types.DockerfileStage):
        stage, _, variant = name.partition("/")
        return f"{head}{mark}{stage}", variant
    return head, name


def _drawn(compared: list[Compared], kind: Format) -> str:
    if len(compared) != 1:
        cause = f"a picture shows one Dockerfile, and these targets have {len(compared)}."
        raise InputError(cause, "name one `dockerfile_stages` target.")
    new, changed = compared[0].comparison.new, compared[0].comparison.changes
    if kind is Format.HTML:
        return picture.html(new.plan, new.facts, changed)
    return picture.mermaid(new.plan, changed)


@goal_rule
async def impact(
    goal: ImpactSubsystem,
    console: Console,
    targets: FilteredTargets,
    everything: AllUnexpandedTargets,
    options: Pinwheel,
    global_options: GlobalOptions,
    unions: UnionMembership,
    build_root: BuildRoot,
    env: CompleteEnvironmentVars,
    _: Selection,  # Checks the options.
) -> Impact:
    root, new_values = Path(build_root.path), recipe.parse_args(goal.set)
    known = {n for p in await projects.all_projects(everything) for n in p.recipe.known_args()}
    recipe.check_declared(new_values, known, "--set")
    since = "HEAD" if goal.since is None and not new_values else goal.since
    with ExitStack() as stack:
        past, sweeping = None, ""
        if since is not None:
            past = Past(since, stack.enter_context(tree_at(since, root)), root)
            sweeping = await sweeping_change(past, global_options.pants_config_files)
        question = Question(root, options, unions, new_values, past, sweeping)
        wanted = (await bridge.transitive_targets(t.address for t in targets)).closure
        store = Store(cache_folder(options, build_root, env))
        report, compared = await _report(question, list(wanted), store)
    write = FORMATS.get(goal.format.value)
    with goal.output(console) as output:
        output(write(report) if write else _drawn(compared, goal.format))
    return Impact(0)


def rules() -> Iterable[Rule]:
    return collect_rules()
