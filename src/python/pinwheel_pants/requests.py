"""What our rules ask of each other. Rules and `bridge` both import these, so they stand apart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pants.engine.addresses import Address
from pants.engine.engine_aware import EngineAwareReturnType
from pants.engine.fs import Digest
from pants.engine.target import Target

from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.nodes import FLAVOR, Pin, Plan
from pinwheel.graph.units import Units
from pinwheel.release.inputs import Base
from pinwheel.release.recipe import Recipe
from pinwheel.release.results import Result, Settings
from pinwheel.release.summary import Event


@dataclass(frozen=True)
class ProjectRequest:
    target: Target  # A `dockerfile_stages`.


@dataclass(frozen=True, eq=False)
class Project:
    """A planned `dockerfile_stages`. Equal only to itself, which makes it cheap to pass on."""

    address: Address
    recipe: Recipe
    context: str
    plan: Plan

    @cached_property
    def units(self) -> Units:
        return Units(self.plan)

    @cached_property
    def order(self) -> Mapping[str, int]:
        return {name: index for index, name in enumerate(self.plan.nodes)}

    @cached_property
    def flavors(self) -> Mapping[str, set[str]]:
        """For each node, the flavors that need it."""
        found: dict[str, set[str]] = {name: set() for name in self.plan.nodes}
        for flavor in self.recipe.flavors:
            roots = (root.node for root in self.plan.roots if root.labels[FLAVOR] == flavor.name)
            for node in self.plan.closure(roots):
                found[node.name].add(flavor.name)
        return found

    def address_of(self, node: str) -> Address:
        return self.address.create_generated(node)


@dataclass(frozen=True)
class Declarations:
    """What the BUILD files of one folder say. Nothing, if they cannot be parsed."""

    targets: Mapping[str, tuple[str, dict[str, Any]]]  # By name: the type and the fields.
    defaults: object


@dataclass(frozen=True)
class Selection:
    """The options, checked against every Dockerfile of the repository."""

    flavors: frozenset[str]


@dataclass(frozen=True)
class Run:
    """One run of Pants.

    Build requests carry this and depend on nothing else that can change. Otherwise a warm pantsd
    would check the last run's requests by running their processes again, in any order.
    """

    settings: Settings
    flavors: frozenset[str]
    env: Mapping[str, str] = field(compare=False, repr=False)


@dataclass(frozen=True)
class SurveyRequest:
    run: Run
    project: Project


@dataclass(frozen=True)
class BuildRequest:
    run: Run
    project: Project
    ref: Ref
    base: Base | None = None
    pin: Pin | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Built:
    result: Result


@dataclass(frozen=True)
class Runner:
    """What an image test needs besides its image and its files."""

    pex: Digest
    library: Digest


@dataclass(frozen=True)
class Report:
    run: Run
    event: Event


@dataclass(frozen=True)
class Reported(EngineAwareReturnType):
    event: Event

    def metadata(self) -> dict[str, Any]:
        return {"pinwheel_event": self.event}
