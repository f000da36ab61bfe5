"""A Dockerfile as written: its global ARGs and its stages, checked but not yet expanded."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pinwheel.dockerfile import syntax
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.errors import InputError, suggest
from pinwheel.text import decode, shorten

# The fewest arguments that each instruction takes.
_KEYWORDS = {
    **dict.fromkeys(("CMD", "ENTRYPOINT", "RUN", "ONBUILD"), 0),
    **dict.fromkeys(("ARG", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL", "MAINTAINER"), 1),
    **dict.fromkeys(("SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"), 1),
    **dict.fromkeys(("ADD", "COPY"), 2),
}
_FROM_OPTION = re.compile(r"\bfrom=([\w.-]+)")
_OFFICIAL_FRONTEND = re.compile(
    # A mirror may put any registry and folders before it.
    r"([\w.:-]+/)*docker/dockerfile(-upstream)?(:[\w.-]+)?(@sha256:[0-9a-f]{64})?"
)


@dataclass(frozen=True)
class StageText:
    name: str  # After AS, in lower case; may be empty or repeated.
    label: str  # Unique in the file.
    header: Instruction
    body: tuple[Instruction, ...]

    def names_as_written(self) -> set[str]:
        """The names in its FROM and after each `from=`, in lower case. No variable is expanded."""
        flags = " ".join(flag for item in self.body for flag in item.flags)
        return {name.lower() for name in (self.header.args[0], *_FROM_OPTION.findall(flags))}


@dataclass(frozen=True)
class Dockerfile:
    path: str
    text: str
    escape: str
    frontend: str
    global_args: tuple[Instruction, ...]
    stages: tuple[StageText, ...]

    def declared_args(self) -> set[str]:
        bodies = (item.trigger or item for stage in self.stages for item in stage.body)
        return {name for item in (*self.global_args, *bodies) for name, _ in arg_words(item)}


def arg_words(instruction: Instruction) -> list[tuple[str, str | None]]:
    """The names that an ARG declares, each with its unexpanded default."""
    if instruction.keyword != "ARG":
        return []
    pairs = (word.partition("=") for word in instruction.args)
    return [(name, default if equals else None) for name, equals, default in pairs]


def env_words(instruction: Instruction) -> list[tuple[str, str]]:
    if instruction.keyword != "ENV":
        return []
    return list(zip(instruction.args[::3], instruction.args[1::3]))


def is_known_frontend(frontend: str) -> bool:
    return not frontend or bool(_OFFICIAL_FRONTEND.fullmatch(frontend))


def load(data: bytes, path: str) -> Dockerfile:
    text = decode(data, path)
    try:
        return _structure(syntax.parse(text, path), text, path)
    except InputError:
        frontend = syntax.declared_frontend(text)
        if is_known_frontend(frontend):
            raise
    # Another frontend's language: one stage, which `evaluate` keys by everything it could read.
    header = Instruction("FROM", (), "scratch", ("scratch",), 1, 1)
    return Dockerfile(path, text, "\\", frontend, (), (StageText("", "stage-0", header, ()),))


def _structure(parsed: syntax.Syntax, text: str, path: str) -> Dockerfile:
    global_args = []
    groups: list[list[Instruction]] = []
    for instruction in parsed.instructions:
        _check(instruction, path)
        if instruction.keyword == "FROM":
            groups.append([instruction])
        elif groups:
            groups[-1].append(instruction)
        elif instruction.keyword == "ARG":
            global_args.append(instruction)
        else:
            cause = f"{instruction.keyword} comes before the first FROM, where only ARG can."
            raise InputError(cause, "move it into a stage.", path, instruction.line)
    if not groups:
        raise InputError("the file has no stage.", "add a FROM.", path, global_args[-1].line)

    names = [_stage_name(group[0], path) for group in groups]
    last_with = {name: index for index, name in enumerate(names)}
    stages = []
    for index, (name, (header, *body)) in enumerate(zip(names, groups)):
        label = name
        if not name or last_with[name] != index:
            label = f"stage-{index}"
            while label in last_with:
                label += "_"
        stages.append(StageText(name, label, header, tuple(body)))
    return Dockerfile(path, text, parsed.escape, parsed.frontend, tuple(global_args), tuple(stages))


def _check(instruction: Instruction, path: str) -> None:
    keyword, line = instruction.keyword, instruction.line
    if keyword not in _KEYWORDS:
        fix = suggest(keyword, _KEYWORDS)
        if not fix.startswith("did"):
            fix = "if it continues the line above, end that line with the escape character."
        raise InputError(f"{shorten(keyword)} is not an instruction.", fix, path, line)
    fewest = _KEYWORDS[keyword]
    if len(instruction.args) < fewest or (keyword == "ONBUILD" and not instruction.trigger):
        wanted = "a source and a destination" if fewest == 2 else "an argument"
        raise InputError(f"{keyword} needs {wanted}.", "complete or remove it.", path, line)
    if any(not name for name, _ in (*arg_words(instruction), *env_words(instruction))):
        raise InputError(f"{keyword} has a blank name.", "write name=value, unspaced.", path, line)
    if instruction.trigger:
        if instruction.trigger.keyword in ("FROM", "MAINTAINER"):
            cause = f"ONBUILD cannot trigger {instruction.trigger.keyword}."
            raise InputError(cause, "remove it.", path, line)
        _check(instruction.trigger, path)


def _stage_name(header: Instruction, path: str) -> str:
    if len(header.args) == 1:
        return ""
    if len(header.args) != 3 or header.args[1].upper() != "AS":
        cause = f"FROM {shorten(header.rest)} is malformed."
        fix = "write FROM image, or FROM image AS name; a comment needs its own line."
        raise InputError(cause, fix, path, header.line)
    name = header.args[2].lower()
    if not re.fullmatch(r"[a-z][a-z0-9_.-]*", name):
        fix = "start with a letter, then use letters, digits, dots, hyphens and underscores."
        raise InputError(f"{shorten(name)} cannot name a stage.", fix, path, header.line)
    return name
