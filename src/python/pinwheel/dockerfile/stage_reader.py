"""One stage's instructions to its steps, and to all that they read.

Steps follow the latest BuildKit. Where 0.13, the oldest supported, reads the file differently,
the stage also takes in what that one would read, so that its key is sound for both.
"""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Callable, Literal

from pinwheel.dockerfile import flags, words
from pinwheel.dockerfile.document import Dockerfile, arg_words, env_words
from pinwheel.dockerfile.normal import command_of, end_line, normal_flag, normal_form
from pinwheel.dockerfile.patterns import clean, has_wildcard
from pinwheel.dockerfile.platforms import parse_platform
from pinwheel.dockerfile.references import Link, Links, familiar
from pinwheel.dockerfile.remote_sources import is_git, is_pinned, is_remote
from pinwheel.dockerfile.scope import (
    GlobalScope,
    StageScope,
    word_error,
)
from pinwheel.dockerfile.stage import (
    CacheMount,
    Download,
    FileRead,
    InputRead,
    ReadKind,
    Ref,
    Stage,
    Step,
    slot,
)
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.text import encode, shorten

if TYPE_CHECKING:
    from pinwheel.dockerfile.evaluate import Invocation


def file_hash(dockerfile: Dockerfile) -> str:
    return hashlib.sha256(encode(dockerfile.text)).hexdigest()


def _sources_of(instruction: Instruction) -> list[str]:
    """The words of an ADD or a COPY that name a source, which a heredoc does not."""
    sources = instruction.args[:-1]
    return [word for word in sources if not (instruction.heredocs and re.match(r"\d*<<", word))]


class StageReader:
    def __init__(
        self,
        dockerfile: Dockerfile,
        invocation: Invocation,
        global_scope: GlobalScope,
        links: Links,
        variables: StageScope,
        index: int,
    ) -> None:
        self.file, self.invocation, self.globals = dockerfile, invocation, global_scope
        self.links, self.variables, self.index = links, variables, index
        self.slots: dict[Ref, int] = {}
        self.sources: set[Ref] = set()
        self.steps: list[Step] = []
        self.files: list[FileRead] = []
        self.cache_mounts: list[CacheMount] = []
        self.mounted_roots: set[int] = set()
        self.runs_with_network = False  # `is_open` is for all other uses of the network.
        self.input_reads: list[InputRead] = []
        self.mounts_secrets = False
        self.downloads: list[str] = []
        self.notes: list[str] = []
        self.consulted: set[str] = set()
        self.older: list[str] = []  # What the steps leave unsaid about BuildKit 0.13's reading.
        self.is_open = self.reads_anything = self.needs_frontend = self.is_disputed = False

    def read(self, platform: str, settings: Mapping[str, str], escape_is_hidden: bool) -> Stage:
        text = self.file.stages[self.index]
        base = self.links.base(self.index)
        self.use(base)
        platform = self.read_header(text.header, base.ref, platform)
        if escape_is_hidden and base.ref.kind != "stage":
            self.dispute(1, "an escape directive below a check directive")
        if "file" in settings:
            self.widen(1, f"{shorten(settings['frontend'])} is not a frontend that Pinwheel knows")
            settings = {**settings, "target": text.label}
        for instruction in self.links.body(self.index):
            self.read_instruction(instruction)
        if self.is_disputed:
            images = (item for item in self.invocation.contexts.items() if item[1].kind == "image")
            self.older += sorted(f"{name} is {ref.name}" for name, ref in images)
            self.older.append(f"{text.label} of {file_hash(self.file)}")
        if self.older:
            settings = {**settings, "older BuildKit's reading": "; ".join(self.older)}
        if platform != self.invocation.platform and any(
            ref.kind == "image" for ref in self.sources
        ):
            settings = {**settings, "target platform": self.invocation.platform}
        if self.reads_anything:
            given = {f"build arg {name}": value for name, value in self.invocation.args.items()}
            settings = {**settings, **given}
        return Stage(
            name=text.label,
            line=text.header.line,
            platform=platform,
            inputs=tuple(self.slots),
            steps=tuple(self.steps),
            files=tuple(dict.fromkeys(self.files)),
            is_open=self.is_open or self.runs_with_network,
            can_be_locked=self.runs_with_network and not self.is_open,
            consulted=frozenset(self.consulted),
            settings=settings,
            reads_anything=self.reads_anything,
            needs_frontend=self.needs_frontend,
            notes=tuple(dict.fromkeys(self.notes)),
            cache_mounts=tuple(dict.fromkeys(self.cache_mounts)),
            mounted_roots=frozenset(self.mounted_roots),
            downloads=tuple(self.downloads),
            input_reads=tuple(dict.fromkeys(self.input_reads)),
            mounts_secrets=self.mounts_secrets,
        )

    def read_header(self, header: Instruction, base: Ref, platform: str) -> str:
        if base.kind == "folder":
            self.files.append(FileRead(".", folder=base.name))
        if base.kind == "image":
            declared = map(familiar, self.invocation.onbuild_images)
            if "onbuild" in base.name or familiar(base.name) in declared:
                self.widen(header.line, f"the ONBUILD triggers of {shorten(base.name)} are unknown")
        if self.links.later_namesake(self.index):
            self.note(
                header.line, f"{base.name} means an image: the stage of that name comes later"
            )
        self.read_older_base(header, base)
        for flag in flags.unknown_flags(header):
            self.widen(header.line, f"{shorten(flag)} is not a flag that Pinwheel knows")
            self.steps.append(Step("FROM", flag, header.line))
        for word in header.flag("platform"):
            value, consulted = self.globals.expand(word, header.line)
            self.consulted |= consulted
            if base.kind not in ("stage", "scratch"):  # BuildKit ignores the flag on these.
                platform = parse_platform(value, self.file.path, header.line)
                older = self.globals.expand_older(word)
                if older not in ("", value):
                    self.differ(header.line, f"takes {shorten(older)} for the platform", older)
        return platform

    def read_older_base(self, header: Instruction, base: Ref) -> None:
        older = self.links.older_base(self.index)
        if older and older.kind == base.kind == "image":
            self.differ(header.line, f"starts from {shorten(older.name)}", older.name)
        elif older:
            self.dispute(header.line, f"FROM {shorten(header.args[0])}")
        if self.links.has_replaced_triggers(self.index):
            self.dispute(header.line, "the ONBUILD of a stage that a named context replaces")
        if header.disputed:
            self.dispute(header.line, header.disputed)

    def read_instruction(self, instruction: Instruction) -> None:
        keyword, line = instruction.keyword, instruction.line
        if instruction.disputed:
            self.dispute(line, instruction.disputed)
        if keyword == "ARG":
            self.read_args(instruction)
            return

        def rename(name: str) -> str:
            link = self.links.source(name, instruction)
            self.sources.add(link.ref)
            return self.use(link)

        text = normal_form(instruction, self.file.escape, rename)
        command = command_of(instruction, self.file.escape, rename) if keyword == "RUN" else None
        labels = [name.strip("\"'") for name in instruction.args[::3]] if keyword == "LABEL" else []
        step = Step(keyword, text, line, tuple(env_words(instruction)), command, tuple(labels))
        if keyword == "ADD":
            step = replace(step, downloads=tuple(self.changing_downloads(instruction)))
        self.add(step)
        self.variables.assign_older(step)
        if instruction.flags or instruction.heredocs:
            self.needs_frontend |= flags.needs_recent_frontend(instruction)
            for flag in flags.unknown_flags(instruction):
                self.widen(line, f"{shorten(flag)} is not a flag that Pinwheel knows")
            for link in self.links.hinted(self.index, instruction):
                self.use(link)
        if keyword == "RUN":
            self.read_run(instruction)
            self.read_mounts(instruction, rename)
        elif keyword in ("ADD", "COPY") and not instruction.disputed:
            self.read_copy(instruction)

    def read_args(self, instruction: Instruction) -> None:
        """One step for each name. BuildKit 0.13 expands all of a line before it sets any."""
        line, first = instruction.line, len(self.steps)
        steps, known = [], len(self.older)
        older: list[tuple[str, str]] = []
        assigned: set[str] = set()
        for name, default in arg_words(instruction):
            step = self.arg_step(name, default, line)
            steps.append(step)
            assigns, subject = step.assigns, f"ARG {shorten(name)}"
            if any(char in name for char in ("$", "'", '"', self.file.escape)):
                self.dispute(line, f"the name in {subject}")
            elif default is None and name not in self.invocation.args:
                value = self.globals.older.get(name)
                if value != self.globals.values.get(name):
                    assigns = () if value is None else ((name, words.quote(value)),)
                    detail = f"step {first + len(steps)} gives {name} {value!r}"
                    what = "no value" if value is None else "another value"
                    self.differ(line, f"gives {subject} {what}", detail)
            elif assigned and assigned & self.names_in(assigns[0][1], line):
                detail = f"steps {first + 1} to {first + len(steps)} share a line"
                self.differ(line, f"hides the earlier names on this line from {subject}", detail)
            older += assigns
            if assigns or step.assigns:
                assigned.add(name)
        if len(self.older) > known and not self.variables.older:
            self.variables.older = self.variables.copy()
        for step in steps:
            self.add(step)
        if self.variables.older:
            self.variables.assign_older(Step("ARG", "", line, tuple(older)))

    def names_in(self, word: str, line: int) -> set[str]:
        try:
            return words.names_in(word, self.file.escape)
        except words.WordError as error:
            raise word_error(word, error, self.file.path, line) from None

    def arg_step(self, name: str, default: str | None, line: int) -> Step:
        """Writes the value into the step, wherever it came from."""
        value, value_from = self.invocation.args.get(name), frozenset([name])
        if value is None and default is None:
            value = self.globals.values.get(name)
            value_from = frozenset(self.globals.sources([name]))
        elif value is None and default is not None and "$" not in default:
            value = self.expand(default, line)
        self.consulted |= value_from
        word = default if value is None else words.quote(value)
        if word is None:
            return Step("ARG", end_line(f"ARG {name}", self.file.escape), line)
        text = end_line(f"ARG {name}={word}", self.file.escape)
        return Step("ARG", text, line, ((name, word),), value_from=value_from)

    def add(self, step: Step) -> None:
        self.steps.append(step)
        try:
            self.variables.assign(step)
        except words.WordError as error:
            raise word_error(step.text, error, self.file.path, step.line) from None

    def read_run(self, instruction: Instruction) -> None:
        line = instruction.line
        self.runs_with_network |= instruction.flag("network") != ["none"]
        for value in instruction.flag("mount"):
            options = flags.mount_options(value)
            if options.get("from") or options.get("type", "bind").lower() == "bind":
                for folder in self.folders(options.get("from"), instruction):
                    paths = self.source_paths(options.get("source", "."), line)
                    self.files += [FileRead(p or ".", folder=folder, line=line) for p in paths]

    def read_mounts(self, instruction: Instruction, rename: Callable[[str], str]) -> None:
        for value in instruction.flag("mount"):
            options = flags.mount_options(value)
            source = options.get("source", "")
            self.mounts_secrets |= options.get("type", "").lower() in ("secret", "ssh")
            if options.get("from"):
                index = self.slots[self.links.source(options["from"], instruction).ref]
                if "$" in source or not clean(source):
                    self.mounted_roots.add(index)
                path = clean(self.expand(source, instruction.line) or "")
                # To a mount, a wildcard is a letter like any other.
                self.input_reads.append(
                    InputRead(index, "" if has_wildcard(path) else path, "mount")
                )
            if options.get("type", "").lower() == "cache":
                flag = normal_flag("RUN", f"--mount={value}", self.file.escape, rename)
                target = (
                    options.get("target") or options.get("dst") or options.get("destination", "")
                )
                cache_id = options.get("id") or posixpath.normpath(target)
                self.cache_mounts.append(CacheMount(flag, cache_id, target))

    def read_copy(self, instruction: Instruction) -> None:
        origin = instruction.flag("from")[-1:] if instruction.keyword == "COPY" else []
        parents = flags.is_set(instruction, "parents")
        match: Literal["parents", "wildcard"] = "parents" if parents else "wildcard"
        exclude = tuple(instruction.flag("exclude"))
        # BuildKit reads a flag byte by byte, so a pattern beyond ASCII misses its files.
        if parents or any("$" in pattern or not pattern.isascii() for pattern in exclude):
            exclude = ()
        if any(origin):
            self.read_copy_from(instruction, origin[0])
        for folder in self.folders("".join(origin), instruction):
            for word, path in self.copied(instruction):
                if instruction.keyword == "ADD" and is_remote(path or word):
                    self.read_download(instruction, path or word)
                elif path is None:
                    self.files.append(FileRead(".", folder=folder))
                else:
                    self.files.append(FileRead(path, match, exclude, folder, instruction.line))

    def read_copy_from(self, copy: Instruction, origin: str) -> None:
        index = self.slots[self.links.source(origin, copy).ref]
        for word in _sources_of(copy):
            path = "" if copy.flag("parents") else clean(self.expand(word, copy.line) or "")
            is_into_folder = has_wildcard(path) and copy.args[-1].endswith("/")
            how: ReadKind = "copy into a folder" if is_into_folder else "copy"
            self.input_reads.append(InputRead(index, path, how))

    def copied(self, instruction: Instruction) -> Iterator[tuple[str, str | None]]:
        for word in _sources_of(instruction):
            yield from ((word, path) for path in self.source_paths(word, instruction.line))

    def changing_downloads(self, add: Instruction) -> Iterator[Download]:
        checksum_word = "".join(add.flag("checksum")[-1:])
        checksum = self.expand(checksum_word, add.line)
        for word in _sources_of(add):
            source = self.expand(word, add.line)
            if source is None and checksum and is_remote(word):
                continue
            if source is not None and (not is_remote(source) or is_pinned(source, checksum or "")):
                continue
            self.is_open = True
            self.note(add.line, f"only a build can know whether {shorten(word)} has changed")
            url = None if checksum is None else source
            yield Download(word, checksum_word, url, flags.is_set(add, "keep-git-dir"))

    def read_download(self, instruction: Instruction, source: str) -> None:
        self.downloads.append(source)
        # Docker 26's own frontend refuses the first, and takes the second for a web page.
        if is_git(source) and (instruction.flag("checksum") or "?" in source.partition("#")[0]):
            self.needs_frontend = True

    def folders(self, name: str | None, instruction: Instruction) -> list[str | None]:
        """The folder on disk that a source is read from, if any. None is the main context."""
        if not name:
            return [None]
        ref = self.links.source(name, instruction).ref
        return [ref.name] if ref.kind == "folder" else []

    def source_paths(self, word: str, line: int) -> list[str | None]:
        paths = [self.expand(word, line)]
        if self.variables.older:
            with suppress(words.WordError):
                paths.append(self.variables.older.expand(word))
        if None in paths and not is_remote(word):
            cause = f"{shorten(word)} may depend on the base image's ENV"
            self.note(line, f"{cause}, so the whole context is part of the key")
        return paths

    def expand(self, word: str, line: int) -> str | None:
        try:
            return self.variables.expand(word)
        except words.WordError as error:
            raise word_error(word, error, self.file.path, line) from None

    def use(self, link: Link) -> str:
        self.consulted |= link.consulted
        return slot(self.slots.setdefault(link.ref, len(self.slots)))

    def differ(self, line: int, how: str, detail: str) -> None:
        self.older.append(detail)
        self.note(line, f"older BuildKit {how}. Pinwheel follows the latest, and keys both")

    def dispute(self, line: int, subject: str) -> None:
        """Widens the key to all that either of two differing versions of BuildKit could read."""
        self.is_disputed = True
        for name, ref in self.invocation.contexts.items():
            if ref.kind == "pin":
                self.use(Link(ref, frozenset([name])))
        self.widen(line, f"older BuildKit reads {subject} differently")

    def widen(self, line: int, cause: str) -> None:
        self.reads_anything = self.is_open = True
        self.files.append(FileRead("."))
        for name, ref in self.invocation.contexts.items():
            if ref.kind == "folder":
                self.use(Link(ref, frozenset([name])))
                self.files.append(FileRead(".", folder=ref.name))
        file = "the whole file, " if self.is_disputed else ""
        inputs = f"{file}the whole context and every build arg"
        self.note(line, f"{cause}, so {inputs} are part of the key")

    def note(self, line: int, text: str) -> None:
        self.notes.append(f"{self.file.path}:{line}: {text}.")
