"""The normal form of an instruction: one spelling for all that BuildKit reads alike."""

from __future__ import annotations

import json
import re
from typing import Callable

from pinwheel.dockerfile import flags
from pinwheel.dockerfile.syntax import Instruction
from pinwheel.dockerfile.words import SPACE


def normal_form(instruction: Instruction, escape: str, rename: Callable[[str], str] = str) -> str:
    """`rename` gives the replacement for each name in a --from or a mount."""
    if instruction.trigger:
        return f"ONBUILD {normal_form(instruction.trigger, escape)}"
    special = re.compile(f"""[{SPACE}'"{re.escape(escape)}]""")
    parts = [instruction.keyword]
    for flag in instruction.flags:
        renamed = _renamed(instruction.keyword, flag, rename)
        parts.append(special.sub(lambda match: escape + match[0], renamed))
    rest = _arguments(instruction)
    if rest.startswith("--"):
        parts.append("--")
    line = end_line(" ".join([*parts, rest] if rest else parts), escape)
    return line + "".join(f"\n{doc.content}{doc.name}" for doc in instruction.heredocs)


def end_line(line: str, escape: str) -> str:
    # BuildKit trims this blank, but only after it has looked for a continuation.
    return line + "\v" if line.rstrip(" \t").endswith(escape) else line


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
