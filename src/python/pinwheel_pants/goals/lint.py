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

from pinwheel.commands.lint import lint, with_scoped_args
from pinwheel.settings.verbs import LintSettings
from pinwheel.workspace.targets import Targets
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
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


async def _targets(everything: AllTargets) -> Targets:
    return Targets(
        images=[
            await library_targets.image(t) for t in everything if isinstance(t, types.ReleaseImage)
        ],
        wheels=[
            await library_targets.wheel(t) for t in everything if isinstance(t, types.KernelWheel)
        ],
        tests=[await library_targets.test(t) for t in everything if isinstance(t, types.ImageTest)],
    )


@rule(desc="Lint a Dockerfile")
async def run_lint(
    batch: LintRequest.Batch[StageFieldSet, Subject],
    options: Linter,
    everything: AllTargets,
) -> LintResult:
    project = await projects.project_of(batch.elements[0].address)
    known = {
        n for one in (await bridge.all_projects()).projects.values() for n in one.spec.known_args()
    }
    linted = lint([project], await _targets(everything), values_of(options, LintSettings), known)
    return LintResult(
        linted.status, linted.text, "", batch.tool_name, batch.partition_metadata.description
    )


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
