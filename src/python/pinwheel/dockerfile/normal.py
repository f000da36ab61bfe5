"""The normal form of an instruction: one spelling for all that BuildKit reads alike."""

from __future__ import annotations

import json
import re
from typing import Callable, Literal

from pinwheel.dockerfile import flags
from pinwheel.dockerfile.stage import Command
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.dockerfile.words import SPACE

_ONE_HEREDOC = re.compile(r"""\d*<<-?\s*(?:"[^"<]*"|'[^'<]*'|[^\s<"'])+""")


def normal_form(instruction: Instruction, escape: str, rename: Callable[[str], str] = str) -> str:
    """An instruction in its one canonical spelling.

    `rename` gives the replacement for each name in a --from or a mount.
    """
    if instruction.trigger and escape == "\\":
        return f"ONBUILD {normal_form(instruction.trigger, escape)}"
    # Any other trigger stays as written: BuildKit parses it once by each escape character.
    parts = [instruction.keyword]
    parts += [normal_flag(instruction.keyword, flag, escape, rename) for flag in instruction.flags]
    rest = _arguments(instruction)
    if rest.startswith("--"):
        parts.append("--")
    line = end_line(" ".join([*parts, rest] if rest else parts), escape)
    return line + "".join(f"\n{doc.content}{doc.name}" for doc in instruction.heredocs)


def command_of(run: Instruction, escape: str, rename: Callable[[str], str] = str) -> Command:
    given = tuple(normal_flag("RUN", flag, escape, rename) for flag in run.flags)
    if run.is_json:
        return Command(given, run.args, "exec")
    if len(run.heredocs) != 1 or not _ONE_HEREDOC.fullmatch(run.rest):
        whole = run.rest + "".join(f"\n{doc.content}{doc.name}" for doc in run.heredocs)
        return Command(given, (whole,), "shell")
    text = run.heredocs[0].content
    form: Literal["script", "shell"] = "script" if text.startswith("#!") else "shell"
    if re.match(r"\d*<<-", run.rest):
        text = re.sub(r"(?m)^\t+", "", text)
    return Command(given, (text,), form)


def normal_flag(keyword: str, flag: str, escape: str, rename: Callable[[str], str] = str) -> str:
    return _quoted(_renamed(keyword, flag, rename), escape)


def with_mount_id(normal: str, new_id: str, escape: str) -> str:
    """A --mount flag in normal form, with another id. Of two ids, BuildKit takes the last."""
    return f"{normal},{_quoted(flags.join_fields([f'id={new_id}']), escape)}"


def end_line(line: str, escape: str) -> str:
    # BuildKit trims this blank, but only after it has looked for a continuation.
    return line + "\v" if line.rstrip(" \t").endswith(escape) else line


def _quoted(flag: str, escape: str) -> str:
    """Quotes a flag without escapes where it can: BuildKit 0.13 knows only the backslash there."""
    flag = flag.replace(escape, escape * 2)
    return re.sub(f"""[{SPACE}'"]""", lambda m: "'\"'" if m[0] == '"' else f'"{m[0]}"', flag)


def _renamed(keyword: str, flag: str, rename: Callable[[str], str]) -> str:
    name, _, value = flag.partition("=")
    if (keyword, name) == ("COPY", "--from") and value:
        return f"--from={rename(value)}"
    if (keyword, name) == ("RUN", "--mount") and (source := flags.mount_options(value).get("from")):
        kept = [item for item in flags.mount_fields(value) if not item.lower().startswith("from=")]
        return "--mount=" + flags.join_fields([*kept, f"from={rename(source)}"])
    return flag


def _arguments(instruction: Instruction) -> str:
    keyword, args = instruction.keyword, instruction.args
    if instruction.heredocs or keyword == "HEALTHCHECK":
        return instruction.rest
    if instruction.is_json:
        return json.dumps(args, ensure_ascii=False)
    if keyword in ("ENV", "LABEL") and args[2]:
        return " ".join(f"{name}={value}" for name, value in zip(args[::3], args[1::3]))
    return " ".join(args) if keyword in ("ADD", "COPY", "EXPOSE", "VOLUME") else instruction.rest
