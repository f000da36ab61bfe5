"""What our rules ask of each other. Rules and `bridge` both import these, so they stand apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pants.engine.addresses import Address
from pants.engine.engine_aware import EngineAwareReturnType
from pants.engine.fs import Digest, FileContent
from pants.engine.internals.session import RunId
from pants.engine.process import FallibleProcessResult
from pants.engine.target import Target

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.client import Engine
from pinwheel.execute.results import Result, Settings
from pinwheel.execute.summary import Event
from pinwheel.graph.nodes import Pin, Plan
from pinwheel.project.bake_targets import BakeDefinition
from pinwheel.project.flavors import Cell
from pinwheel.project.links import DeclaredImage
from pinwheel.project.project import Planned
from pinwheel.project.recipe import Recipe
from pinwheel.provenance.release_record import TestRun


@dataclass(frozen=True)
class ProjectRequest:
    target: Target  # A `dockerfile_stages`.
    # With its links. That takes every target of the repository, so no generator may ask for it.
    linked: bool = False


@dataclass(frozen=True, eq=False)
class Project(Planned):
    """A planned `dockerfile_stages`. Equal only to itself, which makes it cheap to pass on."""

    address: Address
    recipe: Recipe
    context: str
    overrides: Mapping[str, str]
    plan: Plan
    # By name, the addresses of each context that has yet to be made.
    inputs: Mapping[str, tuple[str, ...]]
    name: str = ""
    others: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def order(self) -> Mapping[str, int]:
        return {name: index for index, name in enumerate(self.plan.nodes)}

    def varied(self, args: Mapping[str, str], pin: Pin | None = None) -> Project:
        """With other build args, or another commit of a pin. Its nodes keep their names."""
        return self.replanned(self.recipe.with_pin(pin) if pin else self.recipe, args)

    def label(self, ref: Ref) -> str:
        return self.address_of(ref.name).spec if ref.kind == "stage" else super().label(ref)

    def address_of(self, node: str) -> Address:
        return self.address.create_generated(node)


@dataclass(frozen=True)
class TodayRequest:
    pass


@dataclass(frozen=True)
class Today:
    date: str  # As YYYYMMDD.


@dataclass(frozen=True)
class FamilyRequest:
    pass


@dataclass(frozen=True, eq=False)
class Family:
    """Every project of the repository, by name, and the images by which they are linked."""

    projects: Mapping[str, Project]
    images: Sequence[DeclaredImage]  # Of `release_image` targets.


@dataclass(frozen=True)
class BakeRequest:
    file: str  # From the build root.
    folder: str  # Where its paths start.


@dataclass(frozen=True, eq=False)
class BakeTargets:
    """Equal only to itself, and kept for as long as all that it was resolved from is the same."""

    targets: Mapping[str, BakeDefinition]


@dataclass(frozen=True)
class ParseRequest:
    folder: str
    files: tuple[FileContent, ...]


@dataclass(frozen=True)
class Declarations:
    """What the BUILD files of one folder say. Nothing, if they cannot be parsed."""

    targets: Mapping[str, tuple[str, dict[str, Any]]]  # By name: the type and the fields.
    defaults: object


@dataclass(frozen=True)
class Selection:
    """The options, checked against every Dockerfile of the repository."""

    flavors: frozenset[str]
    refresh: tuple[str, ...] = ()
    common_names: frozenset[str] = frozenset()  # Of nodes that several Dockerfiles have.
    secret_variables: tuple[
        str, ...
    ] = ()  # What the secrets of bake files need of the environment.
    other_cells: frozenset[Cell] = frozenset()  # Those that `[pinwheel].arch` leaves out.


@dataclass(frozen=True)
class Run:
    """One run of Pants.

    Build requests carry this and depend on nothing else that can change. Otherwise a warm pantsd
    would check the last run's requests by running their processes again, in any order.
    """

    settings: Settings
    flavors: frozenset[str]
    env: Mapping[str, str] = field(compare=False, repr=False)
    id: RunId
    links: Path  # The named cache in which a cached process finds this machine's settings.
    slots: int  # How many jobs the scheduler runs at a time.
    other_cells: frozenset[Cell] = frozenset()  # Those that `[pinwheel].arch` leaves out.


@dataclass(frozen=True)
class CurrentRunRequest:
    pass


@dataclass(frozen=True)
class CurrentRun:
    """For a rule that seldom needs the `Run`. One that takes it is run again in each."""

    run: Run


@dataclass(frozen=True)
class InputsRequest:
    run: Run
    project: Project


@dataclass(frozen=True)
class ProjectWithInputs:
    project: Project


@dataclass(frozen=True)
class WaitRequest:
    """Waits until the scheduler has ended more actions than these."""

    run: Run
    ended_actions: int


@dataclass(frozen=True)
class Waited:
    pass


@dataclass(frozen=True)
class Machine:
    """What the scheduler has found out about this machine."""

    settings: Settings  # Without a shared store that cannot be used.
    engine: Engine | None  # None until an action has needed it.


@dataclass(frozen=True)
class LibraryRequest:
    pass


@dataclass(frozen=True)
class Library:
    """Our own code, as an input of the processes that Pants caches."""

    digest: Digest


@dataclass(frozen=True)
class PytestRequest:
    pass


@dataclass(frozen=True)
class Pytest:
    digest: Digest


@dataclass(frozen=True)
class TestJob:
    run: Run
    test: Target
    project: Project | None = None  # In place of the one that its BUILD file gives.


@dataclass(frozen=True)
class Tested:
    image: str
    result: FallibleProcessResult
    runs: tuple[TestRun, ...] = ()  # One for each platform.


@dataclass(frozen=True)
class WheelJob:
    run: Run
    target: Target


@dataclass(frozen=True)
class Wheel:
    result: Result
    digest: Digest


@dataclass(frozen=True)
class Report:
    run: Run
    event: Event


@dataclass(frozen=True)
class Reported(EngineAwareReturnType):
    event: Event

    def metadata(self) -> dict[str, Any]:
        return {"pinwheel_event": self.event}
