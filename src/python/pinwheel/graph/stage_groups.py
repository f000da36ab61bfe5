"""Which stages are stored by themselves, and which are built as part of their consumer."""

from __future__ import annotations

import heapq
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from pinwheel.dockerfile.stage import CacheMount, InputRead, ReadKind, Ref, Stage, slot
from pinwheel.graph.copied_paths import copied_paths
from pinwheel.graph.nodes import Node, Plan
from pinwheel.graph.stage_lock import StageLock
from pinwheel.graph.uses import Use, counts_by_files, has_run, is_alias, is_stored, shared_by_groups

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
# A command that can set a folder's mode or owner, with an argument that can be the root.
_SETS_ROOT = re.compile(
    r"""(?:\b(?:chmod|chown|chgrp|install\s+-\w*d|rsync|setfacl|tar)\b|\bcp\s[^;&|\n]*/\.(?=\s))"""
    r"""[^;&|\n]{0,500}?[\s"'=(](?:/\.?|\.\.?/?)(?![^\s"';&|),])"""
)
_COPY_LINK = re.compile(r"COPY(?: --\S+)*? --link\b")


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
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._order = {name: index for index, name in enumerate(plan.nodes)}
        self._groups: dict[str, StageGroup] = {}

    def of(self, name: str) -> StageGroup:
        if name not in self._groups:
            self._groups[name] = self._group(name)
        return self._groups[name]

    def _group(self, name: str) -> StageGroup:
        uses: dict[str, set[Use]] = {name: set()}
        dependencies: dict[Ref, bool] = {}
        nodes = []
        # Last first, so that all of a node's uses are known when its turn comes.
        queue = [(-self._order[name], name)]
        while queue:
            node = self._plan.nodes[heapq.heappop(queue)[1]]
            if node.platforms:  # Nothing folds into an index, and no stage reads one.
                return StageGroup(self._plan.dockerfile, (node,), dict.fromkeys(node.inputs, False))
            used = uses[node.name]
            # No image holds the mode and owner of its root, so such a stage must fold.
            keeps_root = any(use.shows_root for use in used) and self._may_set_root(node)
            is_apart = is_stored(node, used) or node.name in self._shared_by_groups
            if used and is_apart and not keeps_root:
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
            ref.name for ref in dependencies if ref.kind == "stage" and ref.name in self._timed
        )
        reads_times = any(map(has_run, nodes)) and any(timed)
        return StageGroup(
            self._plan.dockerfile,
            tuple(reversed(nodes)),
            dependencies,
            keeps_times=name in self._timed,
            reads_times=reads_times,
            is_read_later=name in self._readers[0],
            is_copied=name in self._readers[1],
            holds_sources=name in self._with_sources,
            is_linked=name in self._linked_and_bases[0],
            is_base=name in self._linked_and_bases[1],
            is_final=name in self._final,
            paths_read=_paths_read(nodes, dependencies),
            copied_paths=self._copied_paths.get(name, ()),
            has_other_readers=nodes[0].stage.name in self._plan.named_elsewhere,
        )

    def images_of(self, name: str) -> frozenset[str]:
        """The nodes that are made from this one, and that no stage needs."""
        return self._images[name]

    @cached_property
    def _shared_by_groups(self) -> set[str]:
        return shared_by_groups(self._plan, self._images, self._final)

    @cached_property
    def _copied_paths(self) -> dict[str, tuple[str, ...]]:
        return copied_paths(self._plan)

    @cached_property
    def _images(self) -> dict[str, frozenset[str]]:
        found: dict[str, frozenset[str]] = {}
        for node in reversed([node for node in self._plan.nodes.values() if not node.platforms]):
            own = found.setdefault(node.name, frozenset([node.name]))
            for dependency in node.dependencies:
                found[dependency] = found[dependency] | own if dependency in found else own
        return found

    @cached_property
    def _with_sources(self) -> set[str]:
        """The nodes that COPY context files, and those made from them. Toolchains do not count."""
        found: set[str] = set()
        for node in self._plan.nodes.values():
            copies = {step.line for step in node.stage.steps if step.keyword in ("ADD", "COPY")}
            base, *others = node.inputs
            if base.kind == "stage" and not self._plan.nodes[base.name].stage.is_open:
                others.append(base)
            if any(read.line in copies for read in node.stage.files) or any(
                ref.kind == "stage" and ref.name in found for ref in others
            ):
                found.add(node.name)
        return found

    @cached_property
    def _linked_and_bases(self) -> tuple[set[str], set[str]]:
        """The nodes that a COPY --link reads, and those whose layers another's image has."""
        linked, bases = set[str](), set[str]()
        for node in reversed([node for node in self._plan.nodes.values() if not node.platforms]):
            links = (one for one in node.stage.steps if _COPY_LINK.match(one.text))
            linked.update(node.inputs[index].name for one in links for index in one.slots)
            base, is_image = node.inputs[0].name, self._images[node.name] == {node.name}
            if not is_alias(node) or node.name in bases or is_image:
                bases.add(base)
            if is_alias(node) and node.name in linked:
                linked.add(base)
        return linked, bases

    @cached_property
    def _final(self) -> set[str]:
        """The nodes that no stage needs, and those that they are built FROM."""
        stages = [node for node in self._plan.nodes.values() if not node.platforms]
        found = {node.name for node in stages} - {
            dependency for node in stages for dependency in node.dependencies
        }
        for node in reversed(stages):
            if node.name in found and node.inputs[0].kind == "stage":
                found.add(node.inputs[0].name)
        return found

    def _may_set_root(self, node: Node) -> bool:
        """Any script may. But an open stage stays the same only if stored, so its text decides."""
        return node.name in self._with_own_root or not (node.stage.is_open or node.files_only)

    @cached_property
    def _with_own_root(self) -> set[str]:
        """The nodes in or below which a RUN appears to change the mode or owner of `/`."""
        found: set[str] = set()
        for node in self._plan.nodes.values():
            runs = (step.text for step in node.stage.steps if step.keyword == "RUN")
            base = node.inputs[0]
            if (base.kind == "stage" and base.name in found) or any(map(_SETS_ROOT.search, runs)):
                found.add(node.name)
        return found

    @cached_property
    def _timed(self) -> set[str]:
        """The sealed nodes that can be stored for a consumer, and whose files reach a RUN."""
        seen, stored = self._readers[0], self._readers[1] | self._shared_by_groups
        nodes = (self._plan.nodes[name] for name in seen)
        return {n.name for n in nodes if not n.stage.is_open and (n.files_only or n.name in stored)}

    @cached_property
    def _readers(self) -> tuple[set[str], set[str]]:
        """The nodes whose files reach another's RUN, and those that a COPY or a mount reads."""
        seen, copied = set[str](), set[str]()
        for node in reversed(list(self._plan.nodes.values())):
            steps = node.stage.steps
            runs = [index for index, step in enumerate(steps) if step.keyword == "RUN"]
            early = "".join(step.text for step in steps[: max(runs, default=-1) + 1])
            for index, ref in enumerate(node.inputs):
                if ref.kind != "stage":
                    continue
                if node.name in seen or (runs and (not index or slot(index) in early)):
                    seen.add(ref.name)
                if index in node.stage.source_slots or (is_alias(node) and node.name in copied):
                    copied.add(ref.name)
        return seen, copied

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
