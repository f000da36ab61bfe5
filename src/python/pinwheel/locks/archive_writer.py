"""Writing all that some nodes are built from into an archive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from pinwheel.cache.archive import Archive, Contents
from pinwheel.errors import InputError
from pinwheel.execute import (
    actions,
    archive_entries,
    bases,
    image_transfers,
    package_files,
    pin_trees,
    stage_cache,
)
from pinwheel.execute.cache_miss import Dependencies
from pinwheel.execute.lock_policy import FIX
from pinwheel.execute.package_sources import Finder
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.tree import file_sha256
from pinwheel.sources.pins import fetch
from pinwheel.text import count
from pinwheel.workspace import preflight
from pinwheel.workspace.project import Project


@dataclass(frozen=True)
class Written:
    bases: int
    pins: int
    packages: int
    size: int  # In bytes.

    def __str__(self) -> str:
        sources = f"{count(self.bases, 'base')}, {count(self.pins, 'pin')}"
        return f"{sources} and {count(self.packages, 'package file')} ({self.size / 1e6:.0f} MB)"


def archive(scheduler: Scheduler, project: Project, nodes: Sequence[str], place: str) -> Written:
    """What each group starts from is built, since a stage's sources can be named in its parent."""
    _require_locks(project, nodes)
    groups, dependencies, parts = project.groups.closure(list(nodes)), [], list[Written]()
    for link in dict.fromkeys(
        ref for group in groups for ref in group.dependencies if ref.kind == "link"
    ):
        other, node = project.follow(link)
        parts.append(archive(scheduler, other, [node], place))
    for group in groups:
        wanted = stage_cache.dependencies_of(group)
        if not group.is_locked:
            group = StageGroup(
                group.dockerfile, group.nodes, {r: False for r in wanted if not r.is_built}
            )
        images = [ref for ref in wanted if ref.kind == "image"]
        dependencies.append(actions.dependency_results(scheduler, project, group, local=images))
    with scheduler.job(f"Writing {place}") as session:
        parts.append(write(session, groups, dependencies, project.context, place))
    return total(parts)


def total(parts: Sequence[Written]) -> Written:
    """What two of them share counts twice."""
    return Written(*map(sum, zip(*map(astuple, parts))))


def _require_locks(project: Project, names: Sequence[str]) -> None:
    nodes = project.plan.closure(names)
    loose = preflight.unlocked(nodes) + [f"stage {node.name}" for node in nodes if node.is_open]
    if loose:
        cause = f"an archive cannot hold what is not locked: {', '.join(loose)}."
        raise InputError(cause, FIX, project.plan.dockerfile)
    for node in (node for node in nodes if node.stage.downloads):
        cause = f"an archive cannot hold what ADD downloads in {node.name}."
        fix = "download it with curl or wget, and lock that, or make it a pin."
        raise InputError(cause, fix, project.plan.dockerfile, node.stage.line)


def write(
    session: Session,
    groups: Sequence[StageGroup],
    dependencies: Sequence[Dependencies],
    context: str,
    place: str,
) -> Written:
    with session.store.scratch() as scratch:
        packer = _Packer(session, scratch, Contents(), {})
        for group, its_dependencies in zip(groups, dependencies):
            packer.add_bases(group, its_dependencies)
            packer.add_pins(group, its_dependencies)
            packer.add_packages(group, its_dependencies, context)
        Archive(place, session.access, writes=True).add(packer.contents, packer.files)
        size = sum(path.stat().st_size for path in packer.files.values())
    listed = packer.contents
    return Written(len(listed.bases), len(listed.pins), len(listed.packages), size)


@dataclass
class _Packer:
    session: Session
    scratch: Path
    contents: Contents
    files: dict[str, Path]

    def add_bases(self, group: StageGroup, dependencies: Dependencies) -> None:
        for ref, base in bases.bases_of(group).items():
            if dependencies[ref].lacks_lock:
                raise InputError(f"the files of {ref.name} are gone.", FIX, group.dockerfile)
            if base.key not in self.contents.bases:
                if not (image := image_transfers.load(self.session, dependencies[ref].identity)):
                    raise actions.removed(ref.name)
                archive_entries.pack_base(self.session, image, path := self.new_path())
                self.contents.bases[base.key] = {"image": image.id, "sha256": self.add(path)}

    def add_pins(self, group: StageGroup, dependencies: Dependencies) -> None:
        for ref, pin in pin_trees.pins_of(group).items():
            if (key := fetch.record_key(pin)) not in self.contents.pins:
                tree = self.scratch / key / "tree"
                pin_trees.copy_pin(self.session, pin, dependencies[ref], tree)
                archive_entries.pack_pin(tree, path := self.new_path())
                about = {
                    "name": pin.name,
                    "release": pin.release,
                    "tree": dependencies[ref].identity,
                }
                self.contents.pins[key] = {**about, "sha256": self.add(path)}

    def add_packages(self, group: StageGroup, dependencies: Dependencies, context: str) -> None:
        session = self.session
        for node in group.nodes:
            if not node.lock:
                continue
            base = dependencies.get(base_of(group)[0])
            parent = (
                image_transfers.find(session, [base.identity]).get(base.identity) if base else None
            )
            files = Contexts.of(session.settings.workspace, group.dockerfile, context)
            finder = Finder(session, group.nodes, parent, files, base.args if base else {})
            for sha256, url in finder.written_addresses(node.lock).items():
                places = {sha256: package_files.keep_text(session, url)}
                self.add_named({sha256: "the address of a server"}, places)
            self.add_named({f.sha256: f.name for f in node.lock.files}, finder.obtain(node.lock))

    def add_named(self, names: Mapping[str, str], places: Mapping[str, Path]) -> None:
        self.files.update(places)
        self.contents.packages.update((s, {"name": name, "sha256": s}) for s, name in names.items())

    def new_path(self) -> Path:
        return self.scratch / f"{len(self.contents.bases)}-{len(self.contents.pins)}.tar"

    def add(self, path: Path) -> str:
        sha256 = file_sha256(path)
        self.files[sha256] = path
        return sha256
