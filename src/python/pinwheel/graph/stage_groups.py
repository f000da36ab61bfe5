"""Which stages are stored by themselves, and which are built as part of their consumer."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pinwheel.dockerfile.stage import CacheMount, InputRead, ReadKind, Ref, Stage
from pinwheel.graph.nodes import Node, Plan
from pinwheel.graph.stage_lock import StageLock
from pinwheel.graph.stage_roles import StageRoles, stage_roles
from pinwheel.graph.uses import Use, counts_by_files, has_run, is_alias, is_stored

# The folders in which known tools keep entries that they find by content or address, not by time.
_KNOWN_CACHES = (
    *("/.cache/ccache", "/.ccache", "/.cache/sccache", "/.cache/go-build", "/go/pkg/mod"),
    *("/.cache/pip", "/.cache/pypoetry", "/.cache/uv", "/.cache/huggingface", "/conda/pkgs"),
    *("/var/cache/apt", "/var/cache/apt/archives", "/var/lib/apt", "/var/lib/apt/lists"),
    *("/var/cache/apk", "/etc/apk/cache", "/var/cache/dnf", "/var/cache/yum", "/var/cache/zypp"),
    *("/.npm", "/.cache/yarn", "/pnpm/store", "/.pnpm-store", "/.m2", "/.m2/repository"),
    *("/cargo/git", "/cargo/git/db", "/cargo/registry"),
    *("/.cargo/git", "/.cargo/git/db", "/.cargo/registry"),
)


class PathRead(NamedTuple):
    """A read of one path: a `dockerfile.stage.InputRead` without its slot."""

    path: str
    how: ReadKind


@dataclass(frozen=True)
class StageGroup:
    """One call of BuildKit: a stored node, and before it the nodes that fold into it."""

    dockerfile: str
    nodes: tuple[Node, ...]
    # The pins, images and stored nodes that it starts from. True where only their files count.
    dependencies: Mapping[Ref, bool]
    # A later step can compare the times of its files, as `make` does, so they must stay real.
    keeps_times: bool = False
    reads_times: bool = (
        False  # One of its RUNs can see the files of a sealed dependency of that kind.
    )
    is_read_later: bool = False  # A RUN of another group can see its files.
    is_copied: bool = False  # A COPY or a mount of another stage reads it.
    holds_sources: bool = False  # It can hold copies of context files, with their times.
    is_linked: bool = False  # A COPY --link reads it.
    is_base: bool = False  # A stage is built FROM it, and so has its layers and its history.
    is_final: bool = False  # Its layers are those of an image that no other stage reads.
    # For a dependency that counts by its files, and of which only some are read: those.
    paths_read: Mapping[Ref, tuple[PathRead, ...]] = field(default_factory=dict)
    # All that other stages read of it, where that is only some paths. See `copied_paths`.
    copied_paths: tuple[str, ...] = ()
    has_other_readers: bool = False  # Stages that are not planned may want more of it than those.
    members: tuple[StageGroup, ...] = ()  # Where it stands for components that one call builds.

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def is_open(self) -> bool:
        return any(node.is_open for node in self.nodes)

    @property
    def is_component(self) -> bool:
        """Whether it holds only files, by whose hash other stages are keyed."""
        return self.root.files_only and self.is_copied

    @property
    def is_locked(self) -> bool:
        return any(node.lock for node in self.nodes)

    def in_full(self) -> StageGroup:
        """The group for one who wants its image, and not only what other stages copy from it."""
        return replace(self, copied_paths=())

    def with_lock(self, lock: StageLock | None) -> StageGroup:
        """The group with this lock on its root, and none on the nodes that fold into it."""
        folded = (replace(node, lock=None) for node in self.nodes[:-1])
        return replace(self, nodes=(*folded, replace(self.root, lock=lock)))

    @property
    def local_caches(self) -> list[str]:
        """The ids of its cache mounts, but for the compiler caches, which travel."""
        return sorted({mount.id for mount in self._local_mounts})

    @property
    def timed_caches(self) -> list[str]:
        """The ids of those that may hold outputs which a tool judges by their times."""
        mounts = self._local_mounts
        return sorted({m.id for m in mounts if not m.target.rstrip("/").endswith(_KNOWN_CACHES)})

    @property
    def _local_mounts(self) -> list[CacheMount]:
        declared = {mount.id for node in self.nodes for mount in node.compiler_caches}
        return [m for node in self.nodes for m in node.stage.cache_mounts if m.id not in declared]

    def foreign_sources(self, node: Node) -> list[int]:
        """The slots of the images that a node reads for another platform than the result's."""
        if node.stage.source_platform == self.root.stage.platform:
            return []
        return sorted(i for i in node.stage.source_slots if node.inputs[i].is_image)


def base_of(group: StageGroup, node: Node | None = None) -> tuple[Ref, list[Stage]]:
    """What a node of the group, by default its root, starts from, and the stages from there on."""
    nodes = {Ref("stage", one.name): one for one in group.nodes}
    chain = [node or group.root]
    while chain[-1].inputs[0] in nodes:
        chain.append(nodes[chain[-1].inputs[0]])
    return chain[-1].inputs[0], [one.stage for one in reversed(chain)]


class StageGroups:
    def __init__(self, plan: Plan, roles: StageRoles | None = None) -> None:
        self._plan, self._roles = plan, roles or stage_roles(plan)
        self._order = {name: index for index, name in enumerate(plan.nodes)}
        self._groups: dict[str, StageGroup] = {}

    def of(self, name: str) -> StageGroup:
        if name not in self._groups:
            self._groups[name] = self._group(name)
        return self._groups[name]

    def _group(self, name: str) -> StageGroup:
        uses: dict[str, set[Use]] = {name: set()}
        dependencies: dict[Ref, bool] = {}
        nodes, roles = [], self._roles
        # Last first, so that all of a node's uses are known when its turn comes.
        queue = [(-self._order[name], name)]
        while queue:
            node = self._plan.nodes[heapq.heappop(queue)[1]]
            if node.platforms:  # Nothing folds into an index, and no stage reads one.
                return StageGroup(self._plan.dockerfile, (node,), dict.fromkeys(node.inputs, False))
            used = uses[node.name]
            # No image holds the mode and owner of its root, so such a stage must fold.
            keeps_root = any(use.shows_root for use in used) and self._may_set_root(node)
            is_apart = is_stored(node, used) or node.name in roles.shared_by_groups
            # Nor does BuildKit write a `user.*` attribute into a layer.
            if used and is_apart and not (keeps_root or node.name in roles.with_attributes):
                dependencies[Ref("stage", node.name)] = counts_by_files(node, used)
                continue
            nodes.append(node)
            for index, ref in enumerate(node.inputs):
                if ref.kind in ("pin", "image"):
                    dependencies[ref] = ref.kind == "pin"
                elif ref.kind == "link":
                    dependencies[ref] = dependencies.get(ref, True) and index > 0
                elif ref.kind == "stage":
                    if ref.name not in uses:
                        heapq.heappush(queue, (-self._order[ref.name], ref.name))
                    passed_on = used if is_alias(node) else None
                    shows_root = index in node.stage.mounted_roots or (keeps_root and not index)
                    own = {Use(index > 0, node.files_only, shows_root)}
                    uses.setdefault(ref.name, set()).update(passed_on or own)
        timed = (
            ref.name for ref in dependencies if ref.kind == "stage" and ref.name in roles.timed
        )
        reads_times = any(map(has_run, nodes)) and any(timed)
        return StageGroup(
            self._plan.dockerfile,
            tuple(reversed(nodes)),
            dependencies,
            keeps_times=name in roles.timed,
            reads_times=reads_times,
            is_read_later=name in roles.read_later,
            is_copied=name in roles.copied,
            holds_sources=name in roles.with_sources,
            is_linked=name in roles.linked,
            is_base=name in roles.bases,
            is_final=name in roles.final,
            paths_read=_paths_read(nodes, dependencies),
            copied_paths=roles.copied_paths.get(name, ()),
            has_other_readers=nodes[0].stage.name in self._plan.named_elsewhere,
        )

    def _may_set_root(self, node: Node) -> bool:
        """Any script may. But an open stage stays the same only if stored, so its text decides."""
        return node.name in self._roles.with_own_root or not (node.stage.is_open or node.files_only)

    def closure(self, names: list[str]) -> list[StageGroup]:
        """The groups of these nodes and of all that they need, each after its dependencies."""
        found: dict[str, StageGroup] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                found[name] = self.of(name)
                pending += [ref.name for ref in found[name].dependencies if ref.kind == "stage"]
        return [found[name] for name in sorted(found, key=self._order.__getitem__)]


def _paths_read(
    nodes: Sequence[Node], dependencies: Mapping[Ref, bool]
) -> dict[Ref, tuple[PathRead, ...]]:
    """A group that only gathers files has none: to build it costs no more than to hash them."""
    if not any(dependencies.values()) or all(node.files_only for node in nodes):
        return {}
    aliases = {Ref("stage", node.name): node.inputs[0] for node in nodes if is_alias(node)}
    found: dict[Ref, set[PathRead]] = {}
    for node in nodes:
        unknown = (InputRead(index, "") for index in range(len(node.inputs)))
        for read in unknown if node.stage.reads_anything else node.stage.input_reads:
            ref = node.inputs[read.slot]
            while ref in aliases:
                ref = aliases[ref]
            found.setdefault(ref, set()).add(PathRead(read.path, read.how))
    return {
        ref: tuple(sorted(reads))
        for ref, reads in found.items()
        if ref.is_built and dependencies.get(ref) and all(read.path for read in reads)
    }
