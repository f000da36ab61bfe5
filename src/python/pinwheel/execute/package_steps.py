"""A group whose networked steps are rewritten to record their packages, or to find them offline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pinwheel import disk
from pinwheel.dockerfile.stage import Ref, Step
from pinwheel.engine.client import Image
from pinwheel.errors import InputError
from pinwheel.execute.lock_policy import FIX
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup, base_of
from pinwheel.packages import step_folder, steps
from pinwheel.packages.step_folder import RecordingSettings
from pinwheel.sources.context.contexts import Contexts

_WITH_FILES = ("ADD", "COPY", "RUN", "WORKDIR")


def prepared(
    session: Session,
    group: StageGroup,
    dependencies: Mapping[Ref, Result],
    images: Mapping[Ref, Image],
    files: Contexts,
    scratch: Path,
    recording: RecordingSettings | None = None,
    latest_time: int = 0,
) -> tuple[StageGroup, dict[str, Path]]:
    """The group with steps for its packages, and the named contexts that the new steps mount.

    `latest_time` is for the files of its last RUN.
    """
    shells: dict[Ref, Sequence[str]] = {ref: image.shell for ref, image in images.items()}
    contexts: dict[str, Path] = {}
    origins: dict[Ref, Ref] = {}  # The image that each node is built on in the end.
    nodes = []
    for node in group.nodes:
        own, base = Ref("stage", node.name), node.inputs[0]
        shell = shells.get(base) or steps.DEFAULT_SHELL
        shells[own] = steps.shell_after(node.stage.steps, shell)
        origins[own] = origins.get(base, base)
        mode = _mode(node, bool(recording) and node is group.root)
        if mode:
            name = f"pinwheel-packages-{len(contexts)}"
            folder = contexts[name] = scratch / name
            disk.remove_tree(folder)
            if node.lock:
                from pinwheel.execute.package_sources import Finder  # Slow to import.

                origin = origins[own]
                args = dependencies[origin].args if origin in dependencies else {}
                finder = Finder(session, group.nodes, images.get(origin), files, args)
                is_older = node is group.root and node.lock.requests
                if is_older and finder.sources_hash != node.lock.sources:
                    cause = f"{node.name} names other URLs than when its packages were locked."
                    raise InputError(cause, FIX, group.dockerfile, node.stage.line)
                urls = finder.written_addresses(node.lock)
                step_folder.for_replay(folder, node.lock, finder.obtain(node.lock), urls)
            elif recording and mode == "record":
                step_folder.for_recording(folder, node.lacks_lists, recording)
            else:
                step_folder.for_open_steps(folder)
            latest = latest_time if node is group.root else 0
            node = replace(node, stage=steps.wrapped(node.stage, shell, name, mode, latest))
        nodes.append(node)
    return replace(group, nodes=tuple(nodes)), contexts


def after_date(group: StageGroup, date: int) -> StageGroup:
    """The group, with no step that BuildKit could have cached before a lock's date.

    Such a step's files would have an earlier time, which is not lowered and differs by machine.
    A locked RUN has the date in its cache key. Before any other first step, a COPY is added that
    has the date in its pattern and finds no file.
    """
    stages = base_of(group)[1]
    with_files = (step for one in stages for step in one.steps if step.keyword in _WITH_FILES)
    first, stage = next(with_files, None), stages[0]
    if first is None or (first.command and first.command.has_network):
        return group
    copy = Step("COPY", f"COPY --from=scratch /.pinwheel-{date}* /", stage.line)
    marked = replace(stage, steps=(copy, *stage.steps))
    nodes = (replace(node, stage=marked) if node.stage is stage else node for node in group.nodes)
    return replace(group, nodes=tuple(nodes))


def _mode(node: Node, records: bool) -> steps.Mode | None:
    if node.lock:
        return "replay"
    if records:
        return "record"
    return "open" if node.lacks_lists and node.stage.networked_steps else None
