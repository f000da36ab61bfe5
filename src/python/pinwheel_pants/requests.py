"""What our rules ask of each other. Rules and `bridge` both import these, so they stand apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pants.core.goals.test import TestSubsystem
from pants.engine.addresses import Address
from pants.engine.fs import Digest, FileContent
from pants.engine.internals.session import RunId
from pants.engine.target import Target

from pinwheel.engine.client import Engine
from pinwheel.execute.results import Result
from pinwheel.execute.run_settings import RunSettings
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.build_files import Declared
from pinwheel.workspace.flavors import Cell
from pinwheel.workspace.image_dependencies import DeclaredImage
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class ProjectRequest:
    target: Target  # A `dockerfile_stages`.
    # With its links. That takes every target of the repository, so no generator may ask for it.
    linked: bool = False


@dataclass(frozen=True, eq=False)
class PantsProject(Project):
    """A planned `dockerfile_stages`."""

    address: Address = Address("", target_name="unset")  # noqa: RUF009 - It cannot change.
    # By name, the addresses of each context that has yet to be made.
    inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def order(self) -> Mapping[str, int]:
        return {name: index for index, name in enumerate(self.plan.nodes)}

    def address_of(self, node: str) -> Address:
        return self.address.create_generated(node)


@dataclass(frozen=True)
class TodayRequest:
    pass


@dataclass(frozen=True)
class Today:
    date: str  # As YYYYMMDD.


@dataclass(frozen=True)
class AllProjectsRequest:
    pass


@dataclass(frozen=True, eq=False)
class AllProjects:
    """Every project of the repository, by name, and the images by which they are linked."""

    projects: Mapping[str, PantsProject]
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

    targets: Mapping[str, Declared]  # By name.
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

    settings: RunSettings
    env: Mapping[str, str] = field(compare=False, repr=False)
    id: RunId
    links: Path  # The named cache in which a cached process finds this machine's settings.
    other_cells: frozenset[Cell]  # Those that `[pinwheel].arch` leaves out.
    test_goal: TestSubsystem = field(compare=False, repr=False)
    test_variables: Sequence[str] = field(compare=False, repr=False)  # `[test].extra_env_vars`.


@dataclass(frozen=True)
class CurrentRunRequest:
    pass


@dataclass(frozen=True)
class CurrentRun:
    """The `Run`, for a rule that seldom needs it. One that takes it is run again in each."""

    run: Run


@dataclass(frozen=True)
class InputsRequest:
    run: Run
    project: PantsProject


@dataclass(frozen=True)
class ProjectWithInputs:
    project: PantsProject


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

    settings: RunSettings  # Without a shared store that cannot be used.
    engine: Engine | None  # None until an action has needed it.


@dataclass(frozen=True)
class LibraryRequest:
    pass


@dataclass(frozen=True)
class Library:
    """Our own code, as an input of the processes that Pants caches."""

    digest: Digest


@dataclass(frozen=True)
class WheelJob:
    run: Run
    target: Target


@dataclass(frozen=True)
class Wheel:
    result: Result
    digest: Digest
