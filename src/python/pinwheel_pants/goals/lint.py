"""`lint` and `fix`, once for each Dockerfile."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pants.core.goals.fix import FixResult, FixTargetsRequest
from pants.core.goals.lint import AbstractLintRequest, LintResult, LintTargetsRequest
from pants.core.util_rules.partitions import Partition, Partitions
from pants.engine.fs import FileContent
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import AllTargets, AllUnexpandedTargets, FieldSet
from pants.engine.unions import UnionRule

from pinwheel.dockerfile.rewrite import with_scoped_args
from pinwheel.reports.lint.check import lint, verdict
from pinwheel.reports.lint.findings import check_rules
from pinwheel.reports.lint.release_rules import Coverage
from pinwheel.settings.verbs import LintSettings
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.requests import PantsProject
from pinwheel_pants.subsystems import Fixer, Linter, values_of
from pinwheel_pants.util_rules import library_targets, projects


@dataclass(frozen=True)
class StageFieldSet(FieldSet):
    required_fields = (types.StageSourcesField,)


@dataclass(frozen=True)
class Subject:
    description: str
    scoped_args: frozenset[str] = frozenset()


class LintRequest(LintTargetsRequest):
    tool_subsystem = Linter  # type: ignore[assignment]
    field_set_type = StageFieldSet


class FixRequest(FixTargetsRequest):
    tool_subsystem = Fixer  # type: ignore[assignment]
    field_set_type = StageFieldSet


def _one_each(stages: Iterable[StageFieldSet]) -> dict[str, StageFieldSet]:
    return {stage.address.maybe_convert_to_target_generator().spec: stage for stage in stages}


@rule
async def partition_lint(
    request: LintRequest.PartitionRequest[StageFieldSet], options: Linter
) -> Partitions[StageFieldSet, Subject]:
    stages = _one_each(() if options.skip else request.field_sets)
    return Partitions(Partition((stage,), Subject(spec)) for spec, stage in stages.items())


async def _coverage(project: PantsProject, everything: AllTargets) -> Coverage:
    tested, published, with_wheel = set[str](), set[str](), set[str]()
    products = (types.ImageTest, types.ReleaseImage, types.KernelWheel)
    for target in (target for target in everything if isinstance(target, products)):
        stage = await projects.stage_under(target)
        if stage.maybe_convert_to_target_generator() != project.address:
            continue
        is_test = isinstance(target, types.ImageTest)
        own = (await projects.image_of(target) if is_test else target).get(types.FlavorField).value
        flavors = {own} if own else project.flavors[stage.generated_name or ""]
        if is_test:
            tested |= flavors
        elif isinstance(target, types.KernelWheel):
            with_wheel |= flavors
        elif (await library_targets.image(target)).is_published:
            published |= flavors
    return Coverage(tested, published, with_wheel)


@rule(desc="Lint a Dockerfile")
async def run_lint(
    batch: LintRequest.Batch[StageFieldSet, Subject],
    options: Linter,
    everything: AllTargets,
) -> LintResult:
    warn = values_of(options, LintSettings).warn
    check_rules(warn, "[pinwheel-lint].warn")
    project = await projects.project_of(batch.elements[0].address)
    known = (n for one in (await bridge.family()).projects.values() for n in one.spec.known_args())
    found = lint(project.spec, project.plan, (), await _coverage(project, everything), known)
    status, text = verdict(found, warn)
    return LintResult(status, text, "", batch.tool_name, batch.partition_metadata.description)


@rule
async def partition_fix(
    request: FixRequest.PartitionRequest[StageFieldSet],
    options: Fixer,
    everything: AllUnexpandedTargets,
) -> Partitions[str, Subject]:
    selected = _one_each(() if options.skip else request.field_sets)
    recipes = {p.address.spec: p.spec for p in await projects.all_projects(everything)}
    found = []
    for path in sorted({recipes[spec].dockerfile.path for spec in selected}):
        # Where two targets share a file, an edit must suit both.
        wishes = (frozenset(r.scoped_args) for r in recipes.values() if r.dockerfile.path == path)
        if names := frozenset.intersection(*wishes):
            found.append(Partition((path,), Subject(path, names)))
    return Partitions(found)


@rule(desc="Move scoped ARGs")
async def run_fix(batch: FixRequest.Batch) -> FixResult:
    names = batch.partition_metadata.scoped_args
    fixed = [
        FileContent(f.path, with_scoped_args(f.content, f.path, names)[0], f.is_executable)
        for f in await bridge.digest_contents(batch.snapshot.digest)
    ]
    output = await bridge.snapshot(await bridge.create_digest(fixed))
    return FixResult(batch.snapshot, output, "", "", batch.tool_name)


def rules() -> Iterable[Rule | UnionRule]:
    # A scoped ARG needs no edit, so one that `fix` would move must not fail `lint`.
    as_linter = UnionRule(AbstractLintRequest, FixRequest)
    fixing = [found for found in FixRequest.rules() if found != as_linter]
    return [*collect_rules(), *LintRequest.rules(), *fixing]
