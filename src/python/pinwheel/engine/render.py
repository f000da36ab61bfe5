"""A unit as the Dockerfile that BuildKit is given.

It is written from the keyed steps alone, so nothing outside a key can reach a build.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile import words
from pinwheel.dockerfile.normal import with_mount_id
from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.dockerfile.stage import CacheMount, Ref, Step
from pinwheel.errors import InputError
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node
from pinwheel.graph.units import Unit

# BuildKit refuses a physical line of 64 KiB, which a joined one can exceed.
_LONGEST_LINE = 12_000


@dataclass(frozen=True)
class Parent:
    """An image that stands in for a stored stage or a base."""

    name: str
    args: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Rendered:
    lines: list[str] = field(default_factory=list)
    origins: list[tuple[str, int]] = field(default_factory=list)  # Node and line, for each line.
    build_args: dict[str, str] = field(default_factory=dict)
    # By name. A pin's holds the folder `tree`, or BuildKit would obey the pin's .dockerignore.
    contexts: dict[str, Ref] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def render(
    unit: Unit,
    images: Mapping[Ref, Parent],
    frontend: str = "",
    whole: Collection[str | None] = (),
    marks: Mapping[str, str] | None = None,
    cache_ids: Mapping[str, str] | None = None,
) -> Rendered:
    """`whole` names the contexts that BuildKit must take in full. None is the main one.

    A node's mark sets its steps apart in BuildKit's cache, and changes nothing that they see.
    `cache_ids` gives cache mounts other ids.
    """
    return _Renderer(unit, images, whole, dict(marks or {}), cache_ids or {}).render(frontend)


def checkout_context(pin: str) -> str:
    """BuildKit knows its earlier copy by this name, so no other pin may ever get it."""
    return f"pinwheel-checkout-{digest(pin)[:16]}"


def _with_cache_id(text: str, mount: CacheMount, new_id: str, escape: str) -> str:
    # Only among the leading flags, since the command may hold the same words.
    found = re.match(rf"RUN(?: --(?:\S|(?<=\") (?=\"))+)*? ({re.escape(mount.flag)}) ", text)
    if not found:
        return text
    flag = with_mount_id(mount.flag, new_id, escape)
    return text[: found.start(1)] + flag + text[found.end(1) :]


class _Renderer:
    def __init__(
        self,
        unit: Unit,
        images: Mapping[Ref, Parent],
        whole: Collection[str | None],
        marks: dict[str, str],
        cache_ids: Mapping[str, str],
    ) -> None:
        self.unit, self.images, self.whole, self.marks = unit, images, whole, marks
        self.cache_ids = cache_ids
        self.escape = unit.root.stage.escape
        self.out = Rendered()
        self.names = {Ref("stage", node.name): node.stage.name for node in unit.nodes}
        self.names.update((ref, parent.name) for ref, parent in images.items())
        self.names[Ref("scratch")] = "scratch"
        self.global_args: dict[str, str] = {}
        inputs = (ref for node in unit.nodes for ref in node.inputs)
        self.folders = sorted({ref.name for ref in inputs if ref.kind == "folder"})

    def render(self, frontend: str) -> Rendered:
        for node in self.unit.nodes:
            for name, value in node.stage.settings.items():
                if name.startswith("build arg "):
                    self.out.build_args[name.removeprefix("build arg ")] = value
                elif name.startswith("global ARG "):
                    self.global_args[name.removeprefix("global ARG ")] = value
            self.stage(node)
        head = ([f"# syntax={frontend}"] if frontend else []) + [f"# escape={self.escape}"]
        if checks := self.unit.root.stage.settings.get("check"):
            head.append(f"# check={checks}")
        for index, (name, value) in enumerate(self.global_args.items()):
            self.out.build_args[f"PINWHEEL_{index}"] = value
            head += [f"ARG PINWHEEL_{index}", f"ARG {name}=$PINWHEEL_{index}"]
        self.out.lines[:0] = head
        self.out.origins[:0] = [(self.unit.root.name, 1)] * len(head)
        return self.out

    def stage(self, node: Node) -> None:
        stage = node.stage
        names = [self.name(ref, node) for ref in node.inputs]
        wholes = self.whole_contexts(node) if node is self.unit.root else []
        base = names[0]
        for slot in self.unit.foreign_sources(node):
            alias = f"pinwheel-foreign-{len(self.out.lines)}"
            text = f"FROM --platform={stage.source_platform} {names[slot]} AS {alias}"
            self.add(text, node, stage.line)
            names[slot] = alias
        flags = [step.text for step in stage.steps if step.keyword == "FROM"]
        if stage.platform != self.unit.root.stage.platform:
            flags.append(f"--platform={stage.platform}")
        self.add(" ".join(["FROM", *flags, base, "AS", stage.name]), node, stage.line)
        for name in wholes:
            self.add(f"COPY --from={name} /.pinwheel-nothing* /", node, stage.line)
        inherited = self.images[node.inputs[0]].args if node.inputs[0] in self.images else {}
        for name, value in inherited.items():
            word = words.quote(value)
            self.step(Step("ARG", f"ARG {name}={word}", stage.line, ((name, word),)), node, names)
        for step in stage.steps:
            # A child in this unit already holds its parent's triggers as steps of its own.
            if step.keyword != "FROM" and (step.keyword != "ONBUILD" or node is self.unit.root):
                self.step(step, node, names)

    def whole_contexts(self, node: Node) -> list[str]:
        """BuildKit takes only the paths that steps name, so a stage that names all is added."""
        names: list[str] = []
        for folder in self.whole:
            origin = "" if folder is None else f"--from={self.name(Ref('folder', folder), node)} "
            names.append(f"pinwheel-whole-{len(names)}")
            self.add(f"FROM scratch AS {names[-1]}\nCOPY {origin}. /", node, node.stage.line)
        return names

    def name(self, ref: Ref, reader: Node) -> str:
        if ref not in self.names:
            # BuildKit knows its earlier copy by this name, so it follows the snapshot's order.
            is_folder = ref.kind == "folder"
            number = self.folders.index(ref.name) if is_folder else len(self.out.contexts)
            context = f"pinwheel-{ref.kind}-{number}"
            if any(pin.checkout and Ref("pin", pin.name) == ref for pin in reader.pins):
                context = checkout_context(ref.name)
            self.names[ref] = context
            self.out.contexts[context] = ref
            if ref.kind == "pin":
                alias = self.names[ref] = f"{context}-files"
                text = f"FROM scratch AS {alias}\nCOPY --from={context} /tree/ /"
                self.add(text, reader, reader.stage.line)
        return self.names[ref]

    def step(self, step: Step, node: Node, names: list[str]) -> None:
        for mount in node.stage.cache_mounts if step.keyword == "RUN" else ():
            if new_id := self.cache_ids.get(mount.id):
                step = replace(step, text=_with_cache_id(step.text, mount, new_id, self.escape))
        text = step.filled(names)
        if step.keyword == "RUN" and node.name in self.marks:
            # A secret that nobody gives is part of the step's cache key, but is never mounted.
            text = f"RUN --mount=type=secret,id=pinwheel-{self.marks.pop(node.name)}{text[3:]}"
        # Docker's own configuration can give a proxy ARG a value, which must be in the cache key.
        if step.keyword == "ARG" and not step.assigns and not is_proxy_arg(text.split()[1]):
            return  # It sets nothing, but would take up a global that is there for its newline.
        if step.keyword == "ARG" and "\n" in text:
            self.arg_of_lines(step, node)
        else:
            self.add(text, node, step.line)

    def arg_of_lines(self, step: Step, node: Node) -> None:
        """No line can hold a newline, so a global of the same name brings one in."""
        name, word = step.assigns[0]
        value = words.expand(word, lambda _: None)
        # A name that no word can refer to has to bring its whole value.
        brought = "\n" if re.fullmatch(r"[^\W\d]\w*", name) else value
        if self.global_args.setdefault(name, brought) not in (brought, value):
            cause = f"ARG {name} has two different values of several lines in one build."
            raise InputError(cause, "rename one of them.", self.unit.dockerfile, step.line)
        self.add(f"ARG {name}", node, step.line)
        if self.global_args[name] != value:
            joined = f"${{{name}}}".join(map(words.quote, value.split("\n")))
            self.add(f"ARG {name}={joined}", node, step.line)

    def add(self, text: str, node: Node, line: int) -> None:
        first, *rest = text.split("\n")
        lines = []
        while len(first) > _LONGEST_LINE:
            # Between two letters, a break can start no comment and complete no escape.
            found = re.compile(r"\w\w").search(first, _LONGEST_LINE)
            if not found:
                break
            lines.append(first[: found.start() + 1] + self.escape)
            first = first[found.start() + 1 :]
        lines += [first, *rest]
        self.out.lines += lines
        self.out.origins += [(node.name, line)] * len(lines)
