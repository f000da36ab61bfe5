"""Moving an ARG down to the first step that names it.

BuildKit puts an ARG into the environment of every later RUN, so a new value reruns them all.
Moved, it is withheld from the steps above, which is what lets the engine reuse them.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from pinwheel.dockerfile.document import Dockerfile, arg_words, env_words
from pinwheel.dockerfile.repeats import needed_words
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.errors import InputError

# ARGs times the instructions that each passes. The work is quadratic, so it has a limit.
MAX_PASSES = 500_000


@dataclass(frozen=True)
class Move:
    name: str
    line: int
    runs: int  # The RUN steps that it passes.
    lines: tuple[int, ...]  # The instructions that it comes to stand above.


@dataclass(frozen=True, eq=False)
class Placed:
    """An instruction in its new place. An ARG of several names is one of these for each."""

    instruction: Instruction
    is_moved: bool = False


@dataclass(frozen=True)
class Scoping:
    bodies: list[list[Placed]]  # By stage.
    moves: list[Move]


def scoped(dockerfile: Dockerfile, names: Collection[str]) -> Dockerfile:
    if not names:
        return dockerfile
    arranged, stages = arrange(dockerfile, names), []
    moved = {move.name for move in arranged.moves}
    for stage, placed in zip(dockerfile.stages, arranged.bodies):
        body = [item.instruction for item in placed]
        # These ARGs have one name each, so an idle one goes as a whole.
        pairs = zip(body, needed_words(dockerfile, body, moved))
        stages.append(replace(stage, body=tuple(item for item, kept in pairs if kept == item.args)))
    return replace(dockerfile, stages=tuple(stages))


def arrange(dockerfile: Dockerfile, names: Collection[str]) -> Scoping:
    return _Mover(dockerfile, names).run()


def named_in(text: str) -> set[str]:
    """Any whole word counts, since a script may read a variable without a `$`."""
    return set(re.findall(r"\w+", text))


def _runs_git(item: Instruction, actions: str) -> bool:
    pattern = rf"\bgit(\s+-[cC]\s+\S{{1,200}}){{0,9}}\s+({actions})\s"
    return item.keyword == "RUN" and bool(re.search(pattern, item.full_text))


class _Mover:
    def __init__(self, dockerfile: Dockerfile, names: Collection[str]) -> None:
        self.stages, self.names = dockerfile.stages, names
        self.path, self.passes = dockerfile.path, 0
        self.routes: dict[str, tuple[dict[int, set[int]], int]] = {}
        self.bodies = [
            [Placed(part) for item in stage.body for part in self.split(item)]
            for stage in self.stages
        ]
        self.words: dict[Instruction, set[str]] = {}
        self.naming: dict[str, list[int]] = {}  # The stages that name each word.
        self.envs = {name for s in self.stages for item in s.body for name, _ in env_words(item)}
        self.parents: list[int | None] = []
        latest: dict[str, int] = {}
        for index, stage in enumerate(self.stages):
            self.parents.append(latest.get(stage.header.args[0].lower()))
            latest[stage.name] = index
            for word in {w for item in self.bodies[index] for w in self.named(item.instruction)}:
                self.naming.setdefault(word, []).append(index)

    def split(self, item: Instruction) -> list[Instruction]:
        if len(item.args) < 2 or not any(name in self.names for name, _ in arg_words(item)):
            return [item]
        return [replace(item, rest=word, args=(word,)) for word in item.args]

    def named(self, item: Instruction) -> set[str]:
        if item not in self.words:
            self.words[item] = named_in(item.full_text)
        return self.words[item]

    def run(self) -> Scoping:
        moves = []
        # Last first, so that an ARG can follow another one that is made from it.
        for index in reversed(range(len(self.bodies))):
            body = self.bodies[index]
            for position in reversed(range(len(body))):
                declared = arg_words(body[position].instruction)
                if declared and declared[0][0] in self.names:
                    moves += self.move(index, position, *declared[0])
        return Scoping(self.bodies, moves[::-1])

    def move(self, index: int, position: int, name: str, default: str | None) -> list[Move]:
        arg = self.bodies[index][position].instruction
        made_from = named_in(default) if default and "$" in default else set()
        places, runs = [], 0
        pending = [(index, position + 1)]
        while pending:
            stage, start = pending.pop()
            body = self.bodies[stage]
            stops = (i for i in range(start, len(body)) if self.stops(body[i], name, made_from))
            end = next(stops, len(body))
            self.count_passes(end - start + 1, arg.line)
            end = self.above_clone(body, start, end)
            runs += sum(item.instruction.keyword == "RUN" for item in body[start:end])
            heirs = self.heirs(stage, name) if end == len(body) else None
            if heirs == []:  # Nothing names it, so whatever reads it does so unseen.
                return []
            # In a child, the default could expand otherwise, and an ENV would no longer hide it.
            if heirs and not made_from and name not in self.envs:
                pending += [(heir, 0) for heir in heirs]
            else:
                places.append((stage, start, end))
        if not runs:
            return []
        lines = []
        for stage, start, end in places:
            body = self.bodies[stage]
            # Moved ARGs keep their order, and none lands between the names of one ARG.
            line = body[end].instruction.line if end < len(body) else 0
            while end > start and (
                body[end - 1].is_moved or body[end - 1].instruction.line == line
            ):
                end -= 1
            following = (item.instruction for item in body[end:] if not item.is_moved)
            lines.append((next(following, None) or self.stages[stage + 1].header).line)
            body.insert(end, Placed(arg, is_moved=True))
        del self.bodies[index][position]
        return [Move(name, arg.line, runs, tuple(sorted(lines)))]

    def count_passes(self, number: int, line: int) -> None:
        self.passes += number
        if self.passes > MAX_PASSES:
            cause = f"moving the pins takes them past more than the limit of {MAX_PASSES:,} steps."
            raise InputError(cause, "declare them nearer to their use.", self.path, line)

    def above_clone(self, body: list[Placed], start: int, end: int) -> int:
        """A cached clone lacks a newer commit, so it must rerun with the checkout."""
        if end < len(body) and _runs_git(body[end].instruction, "checkout|reset|switch"):
            for position in reversed(range(start, end + 1)):
                if _runs_git(body[position].instruction, "clone|fetch|pull"):
                    return position
        return end

    def stops(self, placed: Placed, name: str, made_from: set[str]) -> bool:
        item = placed.instruction
        if name in self.named(item) or not re.fullmatch(r"\w+", name):
            return True
        assigned = [variable for variable, _ in (*arg_words(item), *env_words(item))]
        # An ENV whose name is computed may set any variable.
        return any(word in made_from or not re.fullmatch(r"[\w.-]+", word) for word in assigned)

    def heirs(self, index: int, name: str) -> list[int] | None:
        """The children through which a later stage names it. None if a build arg decides that."""
        if name not in self.routes:
            self.routes[name] = self.routes_to(self.naming.get(name, [index]))
        children, last_computed = self.routes[name]
        return None if last_computed > index else sorted(children.get(index, ()))

    def routes_to(self, users: list[int]) -> tuple[dict[int, set[int]], int]:
        """The children of each stage that lead to a user, and the last with a computed FROM."""
        children: dict[int, set[int]] = {}
        last_computed = -1
        for current in users:
            while current > users[0]:
                header, parent = self.stages[current].header, self.parents[current]
                self.count_passes(1, header.line)
                if not re.fullmatch(r"[\w.:/@-]+", header.args[0]):
                    last_computed = max(last_computed, current)
                if parent is None or current in children.setdefault(parent, set()):
                    break
                children[parent].add(current)
                current = parent
        return children, last_computed
