"""The graph: each stage once for every set of build args that reaches it, and the pins.

An index is a node with no steps, under the stage's plain name, so that addresses and `impact` work
as with one platform. An architecture's own pin renames only that architecture's stages, so that a
new one changes no other's address.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pinwheel.dockerfile.document import Dockerfile
from pinwheel.dockerfile.evaluate import Invocation, evaluate
from pinwheel.dockerfile.scope import is_engine_arg, is_proxy_arg
from pinwheel.dockerfile.stage import CacheMount, Ref, Stage
from pinwheel.graph.private_values import without_values
from pinwheel.graph.stage_lock import StageLock

FLAVOR, ARCH, TARGET, PLATFORM = "flavor", "arch", "target", "platform"
# For each kind of pin, what its file calls the location, the ref and the checksum.
PIN_FIELDS = {
    "git": ("repo", "ref", "commit"),
    "archive": ("url", "", "sha256"),
    "python": ("package", "version", "sha256"),
}


@dataclass(frozen=True)
class Pin:
    name: str
    file: str
    kind: Literal["git", "archive", "python"]
    location: str  # A repository, a URL or a package's name.
    ref: str  # A branch, a tag or a package's version.
    checksum: str  # A commit or a SHA-256. Empty while the pin is unlocked.
    context: str
    submodules: bool = True
    patches: tuple[tuple[str, bytes], ...] = ()
    args: Mapping[str, str] = field(default_factory=dict)  # Field of the file to build arg.
    lines: Mapping[str, int] = field(default_factory=dict, compare=False)
    version: str = ""  # Of a git pin. It reaches a key only as a build arg.
    # What a fetch checks. None of it changes a file, so none is in a key.
    trees: Mapping[str, str] = field(default_factory=dict)  # Checksum to hash, before patches.
    contains: tuple[str, ...] = ()  # Commits, and pull requests like #509.
    lfs_pointers: bool = False
    wheel: str = ""  # For a Python pin of a wheel, the tag that describes the image.
    cherry_picks: tuple[str, ...] = ()
    reverts: tuple[str, ...] = ()
    # By their paths in the workspace, all the files that an override could list as patches.
    patch_files: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    checkout: str = ""  # The folder that stands in for its files. See `workspace.checkouts`.
    unapplied: str = ""  # For a message: the changes of the pin that its checkout does not get.
    has_private_location: bool = False  # A private build arg gave it.

    @property
    def fields(self) -> dict[str, str]:
        """The location, ref and checksum, in the words of the pin's file."""
        pairs = zip(PIN_FIELDS[self.kind], (self.location, self.ref, self.checksum))
        return {name: value for name, value in pairs if name}

    @property
    def shown(self) -> Pin:
        """The pin as reports and documents may show it."""
        return replace(self, location="") if self.has_private_location else self

    @property
    def release(self) -> str:
        """What a Python pin's checksum must be of. Empty for other kinds."""
        return f"{self.location} {self.ref}".strip() if self.kind == "python" else ""


@dataclass(frozen=True)
class Variant:
    """One cell of a matrix."""

    targets: tuple[str, ...]
    invocation: Invocation = field(default_factory=Invocation)
    labels: Mapping[str, str] = field(default_factory=dict)  # Axis to value.
    pins: tuple[Pin, ...] = ()
    # As `axes` of `instantiate`, for what sets only this cell apart. The others keep their names.
    own_axes: Mapping[str, set[str]] = field(default_factory=dict)
    platforms: tuple[str, ...] = ()  # Several, in place of the invocation's one.


@dataclass(frozen=True)
class CompileJobs:
    """What a stage declares of the compilers that it runs side by side. It is in no key."""

    bytes_each: int
    most: int | None = None  # It has no use for more.


@dataclass(frozen=True)
class Node:
    name: str
    stage: Stage
    inputs: tuple[Ref, ...]  # The stage's, with the names of nodes for those of stages.
    labels: Mapping[str, str]  # The axes that reach it.
    pins: tuple[Pin, ...]  # Those read as a context or through a build arg.
    files_only: bool  # Nothing from an image or a RUN is in it, except by COPY.
    proxy_args: Mapping[str, str]
    lock: StageLock | None = None  # With one, its steps get these files in place of the network.
    # It is built on a locked stage, which lacks the lists that `apt-get update` would have left.
    lacks_lists: bool = False
    base_locks: Mapping[str, StageLock] = field(default_factory=dict)  # By the name in `inputs`.
    compiler_caches: tuple[CacheMount, ...] = ()  # Those that travel through the shared store.
    compile_jobs: CompileJobs | None = None
    # Of an index, which has no steps: the node for each platform.
    platforms: Mapping[str, str] = field(default_factory=dict)
    secret_flags: tuple[str, ...] = ()  # The --secret and --ssh of its bake target. In no key.
    private_args: frozenset[str] = frozenset()  # Those that its steps see. See `private_values`.

    @property
    def shown_stage(self) -> Stage:
        """The stage as reports and documents may show it."""
        return without_values(self.stage, self.private_args)

    @property
    def is_open(self) -> bool:
        """Whether it is built with the network."""
        return self.stage.is_open and not self.lock

    @property
    def dependencies(self) -> list[str]:
        return [ref.name for ref in self.inputs if ref.kind == "stage"]

    @property
    def links(self) -> list[Ref]:
        return [ref for ref in self.inputs if ref.kind == "link"]

    @property
    def is_of_one_platform(self) -> bool:
        """Whether the same stage has another node for another platform."""
        return "/" in self.labels.get(PLATFORM, "") and self.name.endswith(
            platform_word(self.labels[PLATFORM])
        )


@dataclass(frozen=True)
class Root:
    labels: Mapping[str, str]
    stage: str
    node: str


@dataclass(frozen=True)
class Plan:
    dockerfile: str
    nodes: Mapping[str, Node]  # Each after its dependencies.
    roots: tuple[Root, ...]
    # The stages that a stage outside this plan appears to read, or to be built on.
    named_elsewhere: frozenset[str] = frozenset()

    @property
    def pins(self) -> dict[str, Pin]:
        return {pin.name: pin for node in self.nodes.values() for pin in node.pins}

    def without_indexes(self) -> Plan:
        """The plan without its indexes. Each platform's node is then a root."""
        roots: list[Root] = []
        for root in self.roots:
            each = self.nodes[root.node].platforms.items()
            own = [Root({**root.labels, PLATFORM: on}, root.stage, node) for on, node in each]
            roots += own or [root]
        nodes = {name: node for name, node in self.nodes.items() if not node.platforms}
        return replace(self, nodes=nodes, roots=tuple(roots))

    def closure(self, names: Iterable[str]) -> list[Node]:
        wanted = set(names)
        for node in reversed(list(self.nodes.values())):
            if node.name in wanted:
                wanted.update(node.dependencies)
        return [node for node in self.nodes.values() if node.name in wanted]


def without_axes(name: str) -> str:
    """The name of a node or a pin without its axes.

    The name of its project, which ends in a #, may hold slashes too.
    """
    project = re.match("[^#=]*#|", name)
    return name[: (name + "/").index("/", project.end() if project else 0)]


def bare_stage(name: str, line: int, platform: str, inputs: tuple[Ref, ...]) -> Stage:
    """A stage with no steps, for what no Dockerfile holds."""
    return Stage(name, line, platform, inputs, (), (), False, frozenset(), {}, False, False, ())


def platform_word(platform: str) -> str:
    """A platform as buildx names the folder of its files."""
    return platform.replace("/", "_")


def instantiate(
    dockerfile: Dockerfile, variants: Sequence[Variant], axes: Mapping[str, set[str]]
) -> Plan:
    """Plans a Dockerfile for each variant.

    `axes` gives, for a build arg or a context, the axes along which it may differ. A node is named
    after the axes that reach it, not after values, so a bump moves no address.
    """
    nodes: dict[str, Node] = {}
    roots = []
    per_target = "TARGETSTAGE" in dockerfile.text
    axes = {**axes, "TARGETSTAGE": {TARGET}}
    for variant in variants:
        several = per_target and len(variant.targets) > 1
        groups: list[tuple[str, ...]] = [(name,) for name in variant.targets]
        for targets in groups if several else [variant.targets]:
            labels = {**variant.labels, TARGET: targets[0]} if several else variant.labels
            if variant.platforms:
                found = _add_platforms(nodes, dockerfile, targets, variant, labels, axes)
            else:
                stages = evaluate(dockerfile, variant.invocation, targets)
                found = _add_nodes(nodes, stages, variant, labels, axes)
            roots += [Root(variant.labels, name.lower(), found[name.lower()]) for name in targets]
    planned = {node.stage.name for node in nodes.values()}
    others = (stage for stage in dockerfile.stages if stage.label not in planned)
    named = frozenset(name for stage in others for name in stage.names_as_written())
    return Plan(dockerfile.path, nodes, tuple(roots), named)


def _add_platforms(
    nodes: dict[str, Node],
    dockerfile: Dockerfile,
    targets: tuple[str, ...],
    variant: Variant,
    labels: Mapping[str, str],
    axes: Mapping[str, set[str]],
) -> dict[str, str]:
    """A stage that is the same for every platform, as one of $BUILDPLATFORM can be, is one node.

    A target that differs gets an index, under the name that it would have with one platform.
    """
    stages = {
        platform: evaluate(dockerfile, replace(variant.invocation, platform=platform), targets)
        for platform in variant.platforms
    }
    versions: dict[str, list[Stage]] = {}
    for stage in (stage for own in stages.values() for stage in own):
        versions.setdefault(stage.name, []).append(stage)
    differing = {name for name, own in versions.items() if own != own[:1] * len(stages)}
    names = {
        platform: _add_nodes(nodes, own, variant, {**labels, PLATFORM: platform}, axes, differing)
        for platform, own in stages.items()
    }
    found = {}
    for target in map(str.lower, targets):
        each = {platform: own[target] for platform, own in names.items()}
        first = nodes[each[variant.platforms[0]]]
        root = _index(first, each) if first.is_of_one_platform else first
        found[target] = nodes.setdefault(root.name, root).name
    return found


def _index(first: Node, platforms: Mapping[str, str]) -> Node:
    inputs = tuple(Ref("stage", name) for name in platforms.values())
    listed = ",".join(platforms)
    stage = bare_stage(first.stage.name, first.stage.line, listed, inputs)
    labels = {axis: value for axis, value in first.labels.items() if axis != PLATFORM}
    name = first.name.rpartition("/")[0]
    return Node(name, stage, inputs, labels, (), first.files_only, {}, platforms=platforms)


def _add_nodes(
    nodes: dict[str, Node],
    stages: list[Stage],
    variant: Variant,
    labels: Mapping[str, str],
    axes: Mapping[str, set[str]],
    by_platform: Collection[str] = (),
) -> dict[str, str]:
    axes = {**axes, **{name: {*axes.get(name, ()), *own} for name, own in variant.own_axes.items()}}
    everywhere = {axis for name in axes if is_engine_arg(name) for axis in axes[name]}
    proxies = {name: value for name, value in variant.invocation.args.items() if is_proxy_arg(name)}
    names: dict[str, str] = {}
    reach: dict[str, set[str]] = {}
    for stage in stages:
        consulted = axes.keys() if stage.reads_anything else stage.consulted
        reach[stage.name] = everywhere.union(
            *(axes.get(name, ()) for name in consulted),
            *(reach[ref.name] for ref in stage.inputs if ref.kind == "stage"),
            [PLATFORM] if stage.name in by_platform else [],
        )
        own = {axis: value for axis, value in labels.items() if axis in reach[stage.name]}
        words = (
            platform_word(value) if by_platform and axis == PLATFORM else _spelling(axis, value)
            for axis, value in own.items()
        )
        name = names[stage.name] = "/".join([stage.name, *words])
        if name in nodes:
            continue
        inputs = tuple(
            Ref("stage", names[ref.name]) if ref.kind == "stage" else ref for ref in stage.inputs
        )
        pins = tuple(
            pin
            for pin in variant.pins
            if Ref("pin", pin.name) in inputs
            or any(stage.reads_anything or arg in stage.consulted for arg in pin.args.values())
        )
        base = inputs[0]
        files_only = nodes[base.name].files_only if base.kind == "stage" else base.kind != "image"
        files_only &= all(step.keyword != "RUN" for step in stage.steps)
        nodes[name] = Node(name, stage, inputs, own, pins, files_only, proxies)
    return names


def _spelling(axis: str, value: str) -> str:
    value = value.replace("%", "%25").replace("/", "%2F")  # Two cells must not share a name.
    return value if axis in (FLAVOR, ARCH, TARGET) else f"{axis}={value}"
