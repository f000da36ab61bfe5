"""What each FROM, --from and mount names, and which stages a target needs."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from pinwheel.dockerfile import flags
from pinwheel.dockerfile.document import Dockerfile
from pinwheel.dockerfile.scope import GlobalScope
from pinwheel.dockerfile.stage import Ref
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.errors import InputError, suggest
from pinwheel.text import shorten


@dataclass(frozen=True)
class Link:
    ref: Ref
    consulted: frozenset[str] = frozenset()


def familiar(image: str) -> str:
    """The short spelling of an image's name, by which BuildKit finds a named context."""
    name = re.sub(r"^(index\.)?docker\.io/(library/(?=[^/]+$))?", "", image)
    return name.removesuffix(":latest")


class Links:
    def __init__(self, dockerfile: Dockerfile, scope: GlobalScope, contexts: Mapping[str, Ref]):
        self._file, self._scope = dockerfile, scope
        self._contexts = {
            familiar(name): Link(ref, frozenset([name])) for name, ref in contexts.items()
        }
        self.index = {stage.label: index for index, stage in enumerate(dockerfile.stages)}
        self._named: dict[str, list[int]] = {}
        for index, stage in enumerate(dockerfile.stages):
            self._named.setdefault(stage.name, []).append(index)
        self._bases: dict[int, Link] = {}

    def target(self, name: str) -> int:
        if name.lower() not in self.index:
            cause = f"there is no stage named {shorten(name)}."
            raise InputError(cause, suggest(name, self.index), self._file.path)
        return self.index[name.lower()]

    def base(self, index: int) -> Link:
        if index not in self._bases:
            self._bases[index] = self._contexts.get(self._file.stages[index].name) or self._from(
                index
            )
        return self._bases[index]

    def older_base(self, index: int) -> Ref | None:
        """What BuildKit 0.13 would start from instead, if it differs and can exist."""
        stage = self._file.stages[index]
        if "$" not in stage.header.args[0] or stage.name in self._contexts:
            return None
        name = self._scope.expand_older(stage.header.args[0])
        ref = self._resolve(name, index).ref
        is_no_image = not name or re.search(r"[:/@]$|^[^:]*[._-]$", name)
        return None if ref == self.base(index).ref or (ref.kind == "image" and is_no_image) else ref

    def has_replaced_triggers(self, index: int) -> bool:
        """Whether it starts from a stage with ONBUILD that a named context stands in for."""
        stage = self._file.stages[index]
        if not self._contexts or stage.name in self._contexts:
            return False
        name, _ = self._scope.expand(stage.header.args[0], stage.header.line)
        parent = self._earlier(name, index) if name.lower() in self._contexts else None
        return parent is not None and any(item.trigger for item in self._file.stages[parent].body)

    def later_namesake(self, index: int) -> bool:
        """Whether a FROM names an image only because the stage of that name comes later."""
        ref = self.base(index).ref
        return ref.kind == "image" and self._named.get(ref.name, [0])[-1] > index

    def body(self, index: int) -> list[Instruction]:
        """What the stage runs: its parent's ONBUILD triggers, then its own instructions."""
        stage, base = self._file.stages[index], self.base(index).ref
        if stage.name in self._contexts:
            return []
        parent = self._file.stages[self.index[base.name]].body if base.kind == "stage" else ()
        return [*(item.trigger for item in parent if item.trigger), *stage.body]

    def source(self, name: str, instruction: Instruction) -> Link:
        if "$" in name[:-1]:
            fix = f"add FROM {shorten(name)} AS some-name, and use that name here."
            cause = "BuildKit expands no variable in from=."
            raise InputError(cause, fix, self._file.path, instruction.line)
        if instruction.keyword == "COPY" and re.fullmatch(r"[+-]?[0-9]{1,18}", name):
            if not 0 <= int(name) < len(self._file.stages):
                fix = f"stages are numbered from 0 to {len(self._file.stages) - 1}."
                raise InputError(
                    f"there is no stage {name}.", fix, self._file.path, instruction.line
                )
            return self._stage(int(name))
        found = self._named.get(name.lower())
        return self._stage(found[-1]) if found else self._outside(name)

    def hinted(self, index: int, instruction: Instruction) -> list[Link]:
        """The earlier stages and the contexts that a flag unknown to us might be naming."""
        names = re.findall(r"[\w.-]+", " ".join(flags.unknown_flags(instruction)).lower())
        stages = [self._stage(self.index[n]) for n in names if self.index.get(n, index) < index]
        return stages + [self._contexts[name] for name in names if name in self._contexts]

    def needed(self, targets: Iterable[int]) -> tuple[list[int], Counter[int]]:
        """The stages to build, in order, and for each how many of them start FROM it."""
        found = set(targets)
        pending = list(found)
        children: Counter[int] = Counter()
        while pending:
            index = pending.pop()
            if (base := self.base(index).ref).kind == "stage":
                children[self.index[base.name]] += 1
            for dependency, line in self._edges(index):
                if dependency >= index:
                    raise self._order_error(index, dependency, line)
                if dependency not in found:
                    found.add(dependency)
                    pending.append(dependency)
        return sorted(found), children

    def _edges(self, index: int) -> Iterator[tuple[int, int]]:
        links = [(self.base(index), self._file.stages[index].header.line)]
        for item in self.body(index):
            if item.flags:
                links += [(self.source(n, item), item.line) for n in flags.source_names(item)]
                links += [(link, item.line) for link in self.hinted(index, item)]
        return ((self.index[to.ref.name], line) for to, line in links if to.ref.kind == "stage")

    def _order_error(self, index: int, dependency: int, line: int) -> InputError:
        came_from = {dependency: index}
        pending = [dependency]
        while pending and index not in came_from:
            current = pending.pop()
            for further, _ in self._edges(current):
                if further not in came_from:
                    came_from[further] = current
                    pending.append(further)
        labels = [stage.label for stage in self._file.stages]
        if index not in came_from:
            cause = f"stage {labels[index]} reads {labels[dependency]}, which is defined after it."
            return InputError(cause, f"move {labels[dependency]} above it.", self._file.path, line)
        cycle = [index, came_from[index]]
        while cycle[-1] != index:
            cycle.append(came_from[cycle[-1]])
        path = shorten(" -> ".join(labels[i] for i in reversed(cycle)), 300)
        fix = "move what they share into an earlier stage of its own."
        return InputError(f"stages need each other in a cycle: {path}.", fix, self._file.path, line)

    def _from(self, index: int) -> Link:
        header = self._file.stages[index].header
        name, consulted = self._scope.expand(header.args[0], header.line)
        if not name:
            fix = "declare its ARG above the first FROM, and give it a default or a build arg."
            cause = f"FROM {shorten(header.args[0])} expands to nothing."
            raise InputError(cause, fix, self._file.path, header.line)
        link = self._resolve(name, index)
        return Link(link.ref, link.consulted | consulted)

    def _resolve(self, name: str, index: int) -> Link:
        earlier = self._earlier(name, index) if name else None
        return self._outside(name) if earlier is None else self._stage(earlier)

    def _earlier(self, name: str, index: int) -> int | None:
        namesakes = self._named.get(name.lower(), [])
        count = bisect_left(namesakes, index)
        return namesakes[count - 1] if count else None

    def _stage(self, index: int) -> Link:
        stage = self._file.stages[index]
        return self._contexts.get(stage.name) or Link(Ref("stage", stage.label))

    def _outside(self, name: str) -> Link:
        if name == "scratch":
            return Link(Ref("scratch"))
        return self._contexts.get(familiar(name)) or Link(Ref("image", name))
