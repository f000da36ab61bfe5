"""A group as the Dockerfile that BuildKit is given.

It is written from the keyed steps alone, so nothing outside a key can reach a build.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile import words
from pinwheel.dockerfile.normal import with_mount_id
from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.dockerfile.stage import CHECK_ARG, CacheMount, Ref, Step
from pinwheel.engine.step_output import RunStep
from pinwheel.errors import InputError
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node
from pinwheel.graph.stage_groups import StageGroup

# BuildKit refuses a physical line of 64 KiB, which a joined one can exceed.
_LONGEST_LINE = 12_000
_NO_FILES = "/.pinwheel-nothing*"
OWN_LINE = 0  # Of a step that stands for nothing in the user's Dockerfile.
# To hash the source of a COPY --from, BuildKit first walks the whole folder around it. For /out
# that is the whole toolchain, which takes seconds. So what is to be copied is first put in here.
# A COPY from the very stage that it is added to can do that: BuildKit does not hash its source.
SMALL_FOLDER = "/.pinwheel-files"
# The named context that has Pinwheel's `nproc`. Nothing in /dev can end up in a layer.
JOBS_CONTEXT, _JOBS_FOLDER = "pinwheel-jobs", "/dev/pinwheel"
_FLAG_TEXT = r'(?:\S|(?<=") (?="))'  # In normal form, a blank in a flag stands between quotes.


@dataclass(frozen=True)
class Parent:
    """An image that stands in for a stored stage or a base."""

    name: str
    args: Mapping[str, str] = field(default_factory=dict)
    platform: str = ""


@dataclass
class Rendered:
    lines: list[str] = field(default_factory=list)
    origins: list[tuple[str, int]] = field(default_factory=list)  # Node and line, for each line.
    build_args: dict[str, str] = field(default_factory=dict)
    # By name. A pin's holds the folder `tree`, or BuildKit would obey the pin's .dockerignore.
    contexts: dict[str, Ref] = field(default_factory=dict)
    numbered_steps: dict[str, list[RunStep | None]] = field(default_factory=dict)  # By stage.
    bases: dict[str, str] = field(default_factory=dict)  # By stage, what its FROM names.

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def render(
    group: StageGroup,
    images: Mapping[Ref, Parent],
    frontend: str = "",
    whole: Collection[str | None] = (),
    marks: Mapping[str, str] | None = None,
    cache_ids: Mapping[str, Mapping[str, str]] | None = None,
) -> Rendered:
    """The Dockerfile that builds a group.

    `whole` names the contexts that BuildKit must take in full. None is the main one. A node's mark
    sets its steps apart from its earlier ones in BuildKit's cache. `cache_ids` gives a node's cache
    mounts other ids.
    """
    return _Renderer(group, images, whole, dict(marks or {}), cache_ids or {}).render(frontend)


def checkout_context(pin: str) -> str:
    """The name of a checkout's build context.

    BuildKit knows its earlier copy by this name, so no other pin may ever get it.
    """
    return f"pinwheel-checkout-{digest(pin)[:16]}"


def _with_cache_id(text: str, mount: CacheMount, new_id: str, escape: str) -> str:
    # Only among the leading flags, since the command may hold the same words.
    found = re.match(rf"RUN(?: --{_FLAG_TEXT}+)*? ({re.escape(mount.flag)}) ", text)
    if not found:
        return text
    flag = with_mount_id(mount.flag, new_id, escape)
    return text[: found.start(1)] + flag + text[found.end(1) :]


def _with_empty_source(copy: Step) -> Step:
    """A COPY with one more source, which matches nothing and sets its key apart from Docker's.

    BuildKit finds a COPY by the content that it reads, and gives the newest result of any step that
    once read the same. After `docker build --no-cache`, that is one with other content.
    """
    head = re.match(rf"COPY(?: --{_FLAG_TEXT}*)* ", copy.text)
    assert head
    paths = copy.text[head.end() :]
    try:
        listed = json.dumps([_NO_FILES, *json.loads(paths)], ensure_ascii=False)
    except (ValueError, TypeError):
        listed = ""
    is_json = listed and paths.startswith('["')
    return replace(copy, text=head[0] + (listed if is_json else f"{_NO_FILES} {paths}"))


class _Renderer:
    def __init__(
        self,
        group: StageGroup,
        images: Mapping[Ref, Parent],
        whole: Collection[str | None],
        marks: dict[str, str],
        cache_ids: Mapping[str, Mapping[str, str]],
    ) -> None:
        self.group, self.images, self.whole, self.marks = group, images, whole, marks
        self.cache_ids = cache_ids
        self.last_mark = ""  # That of the stage's last RUN.
        self.stored = {ref for ref in images if ref.is_built}
        self.stored.update(Ref("stage", member.root.name) for member in group.members)
        self.escape = group.root.stage.escape
        self.out = Rendered()
        self.names = {Ref("stage", node.name): node.stage.name for node in group.nodes}
        self.names.update((ref, parent.name) for ref, parent in images.items())
        self.names[Ref("scratch")] = "scratch"
        self.global_args: dict[str, str] = {}
        inputs = (ref for node in group.nodes for ref in node.inputs)
        self.folders = sorted({ref.name for ref in inputs if ref.kind == "folder"})

    def render(self, frontend: str) -> Rendered:
        for node in self.group.nodes:
            for name, value in node.stage.settings.items():
                if name.endswith(CHECK_ARG):  # It is for the user's file, and not for this one.
                    continue
                if name.startswith("build arg "):
                    self.out.build_args[name.removeprefix("build arg ")] = value
                elif name.startswith("global ARG "):
                    self.global_args[name.removeprefix("global ARG ")] = value
            self.stage(node)
        head = ([f"# syntax={frontend}"] if frontend else []) + [f"# escape={self.escape}"]
        for index, (name, value) in enumerate(self.global_args.items()):
            self.out.build_args[f"PINWHEEL_{index}"] = value
            head += [f"ARG PINWHEEL_{index}", f"ARG {name}=$PINWHEEL_{index}"]
        self.out.lines[:0] = head
        self.out.origins[:0] = [(self.group.root.name, 1)] * len(head)
        return self.out

    def stage(self, node: Node) -> None:
        stage = node.stage
        names = [self.name(ref, node) for ref in node.inputs]
        wholes = self.whole_contexts(node) if node is self.group.root else []
        base = names[0]
        if platform := self.other_platform(node.inputs[0], stage.platform):
            base = self.alias(base, platform, node)
        for slot, platform in self.foreign_sources(node).items():
            names[slot] = self.alias(names[slot], platform, node)
        flags = [step.text for step in stage.steps if step.keyword == "FROM"]
        if stage.platform != self.group.root.stage.platform:
            flags.append(f"--platform={stage.platform}")
        self.add(" ".join(["FROM", *flags, base, "AS", stage.name]), node, stage.line)
        self.out.bases[stage.name] = base
        for name in wholes:
            self.add(f"COPY --from={name} {_NO_FILES} /", node, stage.line)
        inherited = self.images[node.inputs[0]].args if node.inputs[0] in self.images else {}
        for name, value in inherited.items():
            word = words.quote(value)
            self.step(Step("ARG", f"ARG {name}={word}", stage.line, ((name, word),)), node, names)
        self.last_mark = ""
        for step in stage.steps:
            # A child in this group already holds its parent's triggers as steps of its own.
            if step.keyword != "FROM" and (step.keyword != "ONBUILD" or node is self.group.root):
                self.step(step, node, names)

    def foreign_sources(self, node: Node) -> dict[int, str]:
        """The platform, by slot, of each image that BuildKit would look for under another."""
        found = dict.fromkeys(self.group.foreign_sources(node), node.stage.source_platform)
        for slot in sorted(node.stage.source_slots):
            if platform := self.other_platform(node.inputs[slot], self.group.root.stage.platform):
                found.setdefault(slot, platform)
        return found

    def other_platform(self, ref: Ref, expected: str) -> str:
        """A stored stage's, if it is not as expected. The classic store finds it under no other."""
        parent = self.images.get(ref) if ref.is_built else None
        own = parent.platform if parent else ""
        return own if own and normal_platform(own) != normal_platform(expected) else ""

    def alias(self, image: str, platform: str, reader: Node) -> str:
        name = f"pinwheel-foreign-{len(self.out.lines)}"
        self.add(f"FROM --platform={platform} {image} AS {name}", reader, reader.stage.line)
        return name

    def whole_contexts(self, node: Node) -> list[str]:
        """Makes BuildKit take these contexts whole.

        BuildKit takes only the paths that steps name, so a stage that names all is added.
        """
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
        if step.keyword in ("ADD", "COPY", "RUN", "WORKDIR"):
            as_written = step.filled([ref.name for ref in node.inputs])
            run = RunStep(node.name, as_written) if step.keyword == "RUN" else None
            self.out.numbered_steps.setdefault(node.stage.name, []).append(run)
        if step.keyword == "RUN":
            step = self.marked_run(step, node)
            if node.compile_jobs:
                mount = f"--mount=from={JOBS_CONTEXT},target={_JOBS_FOLDER}"
                step = replace(step, text=f"RUN {mount}{step.text.removeprefix('RUN')}")
        elif step.keyword == "COPY" and any(node.inputs[i] in self.stored for i in step.slots):
            step = _with_empty_source(step)
        text = step.filled(names)
        # Docker's own configuration can give a proxy ARG a value, which must be in the cache key.
        if step.keyword == "ARG" and not step.assigns and not is_proxy_arg(text.split()[1]):
            return  # It sets nothing, but would take up a global that is there for its newline.
        if step.keyword == "ARG" and "\n" in text:
            self.arg_of_lines(step, node)
        else:
            self.add(text, node, step.line)

    def marked_run(self, step: Step, node: Node) -> Step:
        """A RUN with its cache mounts' ids, and if need be an empty mount that sets it apart.

        A mount's target is in BuildKit's cache key, and so in those of all later steps. That key
        holds no cache mount's id, so the step that fills one would not run again for a new one.
        """
        text, parts = step.text, [self.marks[node.name]] if node.name in self.marks else []
        for mount in node.stage.cache_mounts:
            if (
                new_id := self.cache_ids.get(node.name, {}).get(mount.id)
            ) and mount.flag in step.text:
                text = _with_cache_id(text, mount, new_id, self.escape)
                parts += [] if mount in node.compiler_caches else [new_id]
        if parts and (mark := digest(parts)[:16]) != self.last_mark:
            text = f"RUN --mount=type=tmpfs,target=/dev/.pinwheel-{mark}{text.removeprefix('RUN')}"
            self.last_mark = mark
        return replace(step, text=text)

    def arg_of_lines(self, step: Step, node: Node) -> None:
        """Writes an ARG whose value has several lines.

        No line can hold a newline, so a global of the same name brings one in.
        """
        name, word = step.assigns[0]
        value = words.expand(word, lambda _: None)
        # A name that no word can refer to has to bring its whole value.
        brought = "\n" if re.fullmatch(r"[^\W\d]\w*", name) else value
        if self.global_args.setdefault(name, brought) not in (brought, value):
            cause = f"ARG {name} has two different values of several lines in one build."
            raise InputError(cause, "rename one of them.", self.group.dockerfile, step.line)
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
