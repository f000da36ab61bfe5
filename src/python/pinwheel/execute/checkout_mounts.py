"""What a shell needs to compile a `--source` checkout as its stage does: that step's mounts."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pinwheel.cache.records import hashed
from pinwheel.dockerfile import flags
from pinwheel.dockerfile.stage import Ref, Step, slot
from pinwheel.engine import mount_files
from pinwheel.engine.client import stored_name
from pinwheel.errors import BuildError
from pinwheel.execute import compiler_caches
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.workspace.project import Project

_ELSEWHERE = "/pinwheel"  # Where a checkout goes that has no place of its own.


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    is_writable: bool = True

    @property
    def flag(self) -> str:
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        return f"--mount={flags.join_fields(fields + ['readonly'] * (not self.is_writable))}"


def mounts_for(session: Session, project: Project, name: str, image_id: str) -> list[Mount]:
    """Where several steps read a checkout, one that compiles counts, and then the nearest."""
    nodes = project.plan.closure([name])[::-1]
    found: dict[str, Mount] = {}
    for pin in {pin.name: pin for node in nodes for pin in node.pins if pin.checkout}.values():
        checkout = project.workspace.absolute() / pin.checkout
        readers = [one for node in nodes for one in _steps_that_mount(node, Ref("pin", pin.name))]
        readers.sort(key=lambda one: not one[0].compiler_caches)
        if not readers or _target(readers[0][2]) in ("", *found):
            place = f"{_ELSEWHERE}/{pin.name.partition('/')[0]}"
            found[place] = Mount(checkout, place)
            continue
        node, step, options = readers[0]
        own = Mount(checkout / options.get("source", "").lstrip("/"), _target(options))
        caches = _caches(session, project.groups.closure([name]), node, image_id)
        for mount in (own, *_of_context(project, step), *caches):
            found.setdefault(mount.target, mount)
    return list(found.values())


def _steps_that_mount(node: Node, pin: Ref) -> Iterator[tuple[Node, Step, Mapping[str, str]]]:
    for step in node.stage.steps[::-1] if pin in node.inputs else ():
        for options in _mounts_of(step):
            if options.get("from") == slot(node.inputs.index(pin)):
                yield node, step, options


def _mounts_of(step: Step) -> Iterator[Mapping[str, str]]:
    given = (flag.partition("=") for flag in (step.command.flags if step.command else ()))
    return (flags.mount_options(value) for name, _, value in given if name == "--mount")


def _target(options: Mapping[str, str]) -> str:
    """Empty where a variable or the working folder decides."""
    target = options.get("target") or options.get("dst") or options.get("destination", "")
    is_plain = not {*"$\"'"} & {*target, *options.get("source", "")}
    return target.rstrip("/") if target.startswith("/") and is_plain else ""


def _of_context(project: Project, step: Step) -> Iterator[Mount]:
    """The step's files from the context, such as its scripts."""
    for options in (one for one in _mounts_of(step) if _target(one) and "from" not in one):
        file = (
            project.workspace.absolute() / project.context / options.get("source", "").lstrip("/")
        )
        if options.get("type", "bind") == "bind" and file.exists():
            yield Mount(file, _target(options), is_writable=False)


def _caches(
    session: Session, groups: Iterable[StageGroup], node: Node, image_id: str
) -> Iterator[Mount]:
    for key, mount in compiler_caches.of_node(groups, node):
        if target := _target({"target": mount.target}):
            options, image = mount_files.options_of(mount), stored_name(image_id)
            built = mount_files.Mount(session.engine, image, node.stage.platform, key, options)
            yield Mount(_copy_of(session, built), target)


def _copy_of(session: Session, cache: mount_files.Mount) -> Path:
    """A folder that starts as BuildKit's cache, which no container can mount, and is then kept.

    Nothing goes back, so what is compiled by hand reaches no image.
    """
    folder = session.store.shell_caches / hashed(cache.id)[:24]
    if folder.exists():
        folder.touch()  # For pruning.
        return folder
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with session.store.scratch() as scratch:
        (copy := scratch / "copy").mkdir()
        with suppress(BuildError), mount_files.every_file(cache, scratch) as tar:
            for member in (one for one in tar if one.isreg()):
                if ".." not in PurePosixPath(member.name).parts and (
                    file := tar.extractfile(member)
                ):
                    (path := copy / member.name.lstrip("/")).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    with path.open("wb") as target:
                        shutil.copyfileobj(file, target)
        for path in (copy, *copy.rglob("*")):  # The image's user may be anybody.
            path.chmod(0o777 if path.is_dir() else 0o666)
        with suppress(OSError):  # Another run was first.
            copy.rename(folder)
    return folder
