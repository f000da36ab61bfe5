"""Gathers all that a stage's networked steps can see, for `packages.requests` to hash."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import IO, Callable

from pinwheel.dockerfile.stage import InputRead, Ref
from pinwheel.engine import contents
from pinwheel.errors import BuildError
from pinwheel.execute import checkout_copies, context_files, image_transfers
from pinwheel.execute.results import Result
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Node, Pin
from pinwheel.graph.uses import is_alias
from pinwheel.packages.moves import package_of
from pinwheel.packages.requests import (
    Request,
    SeenStep,
    Texts,
    lists_packages,
    may_ask,
    names_a_manager,
    request_of,
    with_variables,
)
from pinwheel.sources.context import tree
from pinwheel.workspace.project import Project

_LARGEST_TEXT = 1_000_000


# Gives the result of one of a node's inputs.
ResultOf = Callable[[Node, Ref], Result]


def requests_of(
    session: Session, project: Project, node: Node, base: Result | None, result_of: ResultOf | None
) -> list[Request]:
    """A request for each networked step, in order. `base` is the image that its group starts from.

    Without `result_of`, the files of pins and of other stages are left out.
    """
    chain = [node]
    while (parent := chain[0].inputs[0]).kind == "stage":
        chain.insert(0, project.plan.nodes[parent.name])
    image = base and image_transfers.find(session, [base.identity]).get(base.identity)
    inherited, installed = image.env if image else {}, _installed_before(chain)
    steps = with_variables((step for one in chain for step in one.stage.steps), {})
    seen = [SeenStep(step, {**inherited, **variables}) for step, variables in steps]
    files, first = _Files(session, project, chain, result_of), len(seen) - len(node.stage.steps)
    return [
        request_of(own, seen[:index], installed, partial(files.up_to, own.step.line))
        for index, own in enumerate(seen)
        if index >= first and own.step.command and own.step.command.has_network
    ]


def _installed_before(chain: list[Node]) -> list[str]:
    """What decides which packages the last stage starts with, and so which others it needs."""
    base = chain[0].inputs[0].name  # With the digest that the lock gives it.
    made_here = chain[0].base_locks.get(base)
    found = sorted(map(package_of, made_here.files)) if made_here else [base]
    for node in chain[:-1]:
        found += sorted(set(map(package_of, node.lock.files if node.lock else ())))
        commands = (" ".join(step.command.words) for step in node.stage.steps if step.command)
        found += filter(names_a_manager, commands)
    return found


class _Files:
    """The files that a stage and its parents read from contexts, pins and other stages."""

    def __init__(
        self, session: Session, project: Project, chain: list[Node], result_of: ResultOf | None
    ) -> None:
        self._session, self._project, self._chain = session, project, chain
        self._result_of = result_of
        self._contexts = context_files.in_workspace(
            session, project.plan.dockerfile, project.context
        )
        self._of_inputs: dict[tuple[str, InputRead], Texts] = {}
        self._of_contexts = cache(self._in_contexts)

    def up_to(self, line: int, words: set[str]) -> Texts:
        """Those that are there at a line of the last stage."""
        found, own = dict(self._of_contexts(line)), self._chain[-1]
        slots = {slot for step in own.stage.steps if step.line <= line for slot in step.slots}
        for node in self._chain:
            for read in node.stage.input_reads:
                # To read what a parent has copied can take a build, so it must be named.
                is_named = lists_packages(read.path) or posixpath.basename(read.path) in words
                if read.slot in slots if node is own else is_named:
                    if (node.name, read) not in self._of_inputs:
                        self._of_inputs[node.name, read] = self._in_input(node, read)
                    found.update(self._of_inputs[node.name, read])
        return found

    def _in_contexts(self, line: int) -> Texts:
        return {
            f"{read.folder}/{path}": partial(
                _text_at, self._contexts.folder(read.folder).root / path
            )
            for node in self._chain
            for read in node.stage.files
            if node is not self._chain[-1] or read.line <= line
            for path, entry in self._contexts(read).items()
            if entry.startswith("file ")
        }

    def _in_input(self, node: Node, read: InputRead) -> Texts:
        ref = node.inputs[read.slot]
        while ref.kind == "stage" and is_alias(self._project.plan.nodes[ref.name]):
            node = self._project.plan.nodes[ref.name]
            ref = node.inputs[0]
        if not (self._result_of and (ref.is_built or ref.kind == "pin")):
            return {}
        result = self._result_of(node, ref)
        if ref.is_built:
            return self._in_image(result, read.path)
        return self._in_pin(
            next(pin for pin in node.pins if pin.name == ref.name), result, read.path
        )

    def _in_pin(self, pin: Pin, result: Result, wanted: str) -> Texts:
        if pin.checkout:
            with checkout_copies.files(self._session, pin, result) as part:
                root, paths = part.source, list(part.entries)
        else:
            paths = list(tree.walk(root := self._session.store.folder(result.identity)))
        return {
            f"{pin.name}/{path}": partial(_text_at, root / path)
            for path in paths
            if not wanted or fnmatchcase(path, wanted) or fnmatchcase(path, f"{wanted}/*")
        }

    def _in_image(self, result: Result, path: str) -> Texts:
        session, found = self._session, {}
        image = image_transfers.load(session, result.identity)
        if image is None:
            raise BuildError("an image was removed during the run.", "run again.")
        # A path that is missing is for the stage's own build to report.
        with (
            session.store.scratch() as scratch,
            suppress(BuildError),
            contents.copied_from(session.engine, image.name, path, scratch) as tar,
        ):
            for member in tar:
                if may_ask(member.name) and member.isreg() and (file := tar.extractfile(member)):
                    found[f"{result.identity}/{member.name}"] = partial(_same, _text_in(file))
        return found


def _same(text: str | None) -> str | None:
    return text


def _text_at(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return _text_in(file)


def _text_in(file: IO[bytes]) -> str | None:
    data = file.read(_LARGEST_TEXT + 1)
    is_text = len(data) <= _LARGEST_TEXT and b"\0" not in data
    return data.decode(errors="replace") if is_text else None
