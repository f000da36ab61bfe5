"""Rules on what a release would leave out, or leave to chance."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pinwheel.graph.nodes import Plan
from pinwheel.graph.stage_groups import StageGroups
from pinwheel.reports.lint.findings import Finding
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.lock_file import Lock


@dataclass(frozen=True)
class Coverage:
    """The flavors that have each kind of target."""

    tested: Collection[str] = ()
    published: Collection[str] = ()
    with_wheel: Collection[str] = ()


def unreleased(spec: BuildSpec, coverage: Coverage) -> Iterator[Finding]:
    for flavor in (flavor for flavor in spec.flavors if flavor.name in coverage.tested):
        if flavor.name not in coverage.published:
            cause = f"{flavor.name} is tested, but has no image to publish."
            fix = "list a stage in `images` whose `release_images` has `registries`."
            yield Finding(
                flavor.file, flavor.table.line("images"), "flavor-without-image", cause, fix
            )
        if coverage.with_wheel and flavor.name not in coverage.with_wheel and not flavor.no_wheel:
            cause = f"{flavor.name} is tested, but has no wheel as other flavors do."
            fix = 'list a stage in `wheels`, or say why not in no_wheel = "...".'
            yield Finding(
                flavor.file, flavor.table.line("wheels"), "flavor-without-wheel", cause, fix
            )


def unlocked_packages(spec: BuildSpec, plan: Plan) -> Iterator[Finding]:
    """Finds open stages that the lock lacks.

    A Dockerfile with no lock has none, or every adopted file would fail.
    """
    if spec.lock == Lock():
        return
    missing: dict[tuple[str, int], list[str]] = {}
    for group in StageGroups(plan).closure([root.node for root in plan.roots]):
        if group.is_open and group.root.name not in spec.lock.packages:
            stage, _, variant = group.root.name.partition("/")
            missing.setdefault((stage, group.root.stage.line), []).append(variant)
    for (stage, line), variants in missing.items():
        where = f" for {', '.join(variants)}" if any(variants) else ""
        cause = f"the lock does not say what {stage} installs{where}."
        yield Finding(plan.dockerfile, line, "unlocked-packages", cause, "run generate-lockfiles.")


def open_stages(spec: BuildSpec, plan: Plan) -> Iterator[Finding]:
    """Finds the stages that locking has tried, and had to leave with the network."""
    for name, why in spec.lock.open.items():
        if (node := plan.nodes.get(name)) and node.is_open:
            cause = f"{node.stage.name} is built with the network: {why}"
            fix = "make that download a pin, or move it to a small stage of its own."
            yield Finding(plan.dockerfile, node.stage.line, "open-stage", cause, fix)
