"""Dependencies, all of them inferred."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pants.engine.addresses import Address
from pants.engine.fs import PathGlobs
from pants.engine.rules import Rule, collect_rules, rule
from pants.engine.target import FieldSet, InferDependenciesRequest, InferredDependencies, Target
from pants.engine.unions import UnionRule

from pinwheel.errors import InputError
from pinwheel_pants import bridge
from pinwheel_pants import target_types as types
from pinwheel_pants.util_rules import conftests, inputs, outer_files, projects


@dataclass(frozen=True)
class OurFieldSet(FieldSet):
    required_fields = ()

    @classmethod
    def opt_out(cls, tgt: Target) -> bool:
        return not isinstance(tgt, (*types.GENERATORS, *types.NODES, types.WheelIndex))


class InferOurDependencies(InferDependenciesRequest[OurFieldSet]):
    infer_from = OurFieldSet


async def _of_stage(address: Address) -> list[Address]:
    project = await projects.project_of(address)
    node = project.plan.nodes[address.generated_name or ""]
    found = [project.address_of(name) for name in node.dependencies]
    found += [other.address_of(name) for other, name in map(project.follow, node.links)]
    found += await inputs.read_by(project, node)
    found += await outer_files.owner_for(project, node)
    for pin in node.pins:
        owners = await bridge.targets(await bridge.owners([pin.file]))
        pins = [owner.address for owner in owners if isinstance(owner, types.SourcePin)]
        if not pins:
            fix = "write source_pin() in a BUILD file beside it, or run `pants tailor ::`."
            raise InputError("no `source_pin` target owns this pin.", fix, pin.file)
        found += pins
    return found


async def _of_test(test: Target) -> list[Address]:
    image, source = await projects.image_of(test), test[types.ImageTestSourceField]
    if not source.value:
        return [image.address]
    # For a file that does not exist, Pants would give every target whose glob could match it.
    existing = await bridge.paths(PathGlobs(source.conftests))
    owners = await bridge.targets(await bridge.owners(existing.files))
    helpers = [
        owner.address
        for owner in owners
        if not isinstance(owner, (*types.NODES, *types.GENERATORS, types.OuterFiles))
    ]
    return [image.address, *helpers, *await conftests.owners_above(test.address)]


@rule(desc="Infer dependencies from a Dockerfile")
async def infer_dependencies(request: InferOurDependencies) -> InferredDependencies:
    address = request.field_set.address
    target = (await bridge.targets([address]))[0]
    if isinstance(target, types.GENERATORS):
        # As a dependent of one changed stage, a generator would stand for all of them.
        generated = await bridge.expanded_targets([address])
        return InferredDependencies([], exclude=[inner.address for inner in generated])
    if isinstance(target, types.DockerfileStage):
        return InferredDependencies(await _of_stage(address))
    if isinstance(target, types.WheelIndex):
        return InferredDependencies(wheel.address for wheel in await projects.wheels_of(target))
    if isinstance(target, types.ImageTest):
        return InferredDependencies(await _of_test(target))
    return InferredDependencies([await projects.stage_of(target)])


def rules() -> Iterable[Rule | UnionRule]:
    return [*collect_rules(), UnionRule(InferDependenciesRequest, InferOurDependencies)]
