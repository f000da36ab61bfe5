"""A stage under one set of build args: its steps, and everything that they read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

EPOCH = "build arg SOURCE_DATE_EPOCH"  # The name of a setting.
CHECK_ARG = "BUILDKIT_DOCKERFILE_CHECK"  # It takes the place of `# check=`.
# Starts the name of a setting that is a flag of buildx.
RUN_FLAG = "the flag "

# A copy is "into a folder" if it has a wildcard, and a destination that ends in a slash.
ReadKind = Literal["copy", "copy into a folder", "mount"]

_SLOT = re.compile("\0([0-9]+)\0")


@dataclass(frozen=True)
class Ref:
    """What a FROM, a --from or a mount names. A folder is a named context on disk.

    A link is an image that the same repository builds, and its name is `project#node`.
    """

    kind: Literal["scratch", "stage", "image", "link", "pin", "folder"]
    name: str = ""

    @property
    def is_image(self) -> bool:
        """Whether the Dockerfile names it as an image, wherever that is built."""
        return self.kind in ("image", "link")

    @property
    def is_built(self) -> bool:
        return self.kind in ("stage", "link")


@dataclass(frozen=True)
class FileRead:
    """Paths read from the build context, or from the named context at `folder`."""

    path: str
    match: Literal["literal", "wildcard", "parents"] = "literal"
    exclude: tuple[str, ...] = ()
    folder: str | None = None
    line: int = field(default=0, compare=False)


@dataclass(frozen=True)
class InputRead:
    """Paths that a COPY --from or a mount reads of one of the stage's inputs."""

    slot: int
    path: str  # It may hold wildcards. Empty for all, or where the plan cannot tell.
    how: ReadKind = "copy"


@dataclass(frozen=True)
class CacheMount:
    flag: str  # As it stands in the step's text.
    id: str  # Unexpanded. Without an id, BuildKit takes the target.
    target: str


@dataclass(frozen=True)
class Command:
    """What a RUN starts."""

    flags: tuple[str, ...]  # In normal form.
    # The arguments of the exec form, or the one text that the shell is given.
    words: tuple[str, ...]
    # A script is a heredoc with a #! line. The shell is given the name of a file that holds it.
    form: Literal["exec", "shell", "script"]

    @property
    def has_network(self) -> bool:
        return [flag for flag in self.flags if flag.startswith("--network=")] != ["--network=none"]


@dataclass(frozen=True)
class Download:
    """A source of an ADD that is, or may turn out to be, a URL whose content can change."""

    source: str  # As it is written, like `checksum`.
    checksum: str
    url: str | None  # None where that, or the checksum, depends on the base image's ENV.
    keeps_git_dir: bool


@dataclass(frozen=True)
class Step:
    """An instruction in normal form. Keys hash this text and BuildKit is given this text.

    It names each input by a `slot`, so renaming a stage changes no key.
    """

    keyword: str
    text: str
    line: int
    # The name and unexpanded value of each variable that an ARG or ENV sets.
    assigns: tuple[tuple[str, str], ...] = ()
    command: Command | None = field(default=None, compare=False)  # Of a RUN.
    labels: tuple[str, ...] = field(default=(), compare=False)  # The names that a LABEL sets.
    downloads: tuple[Download, ...] = field(default=(), compare=False)  # Of an ADD.
    # Of an ARG: the build args that decided its value, were they given or not.
    value_from: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def slots(self) -> set[int]:
        """The inputs that it reads."""
        return {int(number) for number in _SLOT.findall(self.text)}

    def filled(self, names: Sequence[str]) -> str:
        return _SLOT.sub(lambda match: names[int(match[1])], self.text)


def slot(index: int) -> str:
    return f"\0{index}\0"  # No Dockerfile holds a NUL.


@dataclass(frozen=True)
class Stage:
    name: str
    line: int
    platform: str
    inputs: tuple[Ref, ...]  # By slot; the first is the FROM.
    steps: tuple[Step, ...]
    files: tuple[FileRead, ...]
    is_open: bool
    # The build args and named contexts that were looked up, whether or not they were given.
    consulted: frozenset[str]
    # Other inputs of the result: the frontend, and build args that BuildKit itself acts on.
    settings: Mapping[str, str]
    # Set where we cannot tell what the stage reads. It is then keyed by all that it could.
    reads_anything: bool
    # Uses a flag that the oldest supported engine has only through a `syntax` directive.
    needs_frontend: bool
    notes: tuple[str, ...]
    cache_mounts: tuple[CacheMount, ...] = ()
    mounted_roots: frozenset[int] = frozenset()  # The slots of which a RUN may mount the root.
    downloads: tuple[str, ...] = ()  # The URLs of ADD.
    input_reads: tuple[InputRead, ...] = ()
    mounts_secrets: bool = False  # Or an SSH agent.
    can_be_locked: bool = False  # It is open, and by its RUNs alone.

    @property
    def escape(self) -> str:
        return self.settings.get("escape", "\\")

    @property
    def source_slots(self) -> set[int]:
        """The inputs that a step reads. The FROM can be one of them."""
        return {index for step in self.steps for index in step.slots}

    @property
    def source_platform(self) -> str:
        """The platform of an image in `--from` or a mount.

        BuildKit takes the target's, and not the stage's.
        """
        return self.settings.get("target platform", self.platform)

    @property
    def networked_steps(self) -> list[Step]:
        return [step for step in self.steps if step.command and step.command.has_network]

    @property
    def has_triggers(self) -> bool:
        return any(step.keyword == "ONBUILD" for step in self.steps)
