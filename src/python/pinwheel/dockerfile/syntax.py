"""Text to instructions: directives, continuations, flags, argument forms and heredocs."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace

from pinwheel.dockerfile import words
from pinwheel.dockerfile.words import SPACE
from pinwheel.errors import InputError
from pinwheel.text import shorten

_BLANKS = re.compile(r"[\t\v\f\r ]+")
_DIRECTIVE = re.compile(r"#\s*(syntax|escape|check)\s*=(.+)", re.IGNORECASE)
_HEREDOC = re.compile(r"\d*<<(-?)(\s*)([^<]+)")
# A shell word in which `<<` may be followed by blanks.
_HEREDOC_WORD = re.compile(
    r"""(?:<<[ \t\r]*|\\.?|'[^']*'|"(?:[^"\\]|\\.)*"|\$\{[^{}]*\}|[^\s'"])+|(['"])""", re.DOTALL
)
_BACKTICK_TOKEN = re.compile(r"""`.|'[^']*'|"(?:[^"`]|`.)*"|.""", re.DOTALL)


@dataclass(frozen=True)
class Heredoc:
    name: str
    content: str


@dataclass(frozen=True)
class Instruction:
    keyword: str
    flags: tuple[str, ...]
    # What follows the flags, as written and then as cut up for this keyword. ENV and LABEL
    # give three arguments a pair: name, value and the separator, which is "=" or empty.
    rest: str
    args: tuple[str, ...]
    line: int
    end_line: int
    is_json: bool = False
    heredocs: tuple[Heredoc, ...] = ()
    trigger: Instruction | None = None
    # What BuildKit 0.13 cuts up in another way than the latest does, if anything.
    disputed: str = ""

    def flag(self, name: str) -> list[str]:
        """The values given for one flag. A bare flag has the value `true`."""
        pairs = (flag.partition("=") for flag in self.flags)
        return [value if equals else "true" for key, equals, value in pairs if key == f"--{name}"]

    @property
    def full_text(self) -> str:
        return "\n".join((*self.flags, self.rest, *(doc.content for doc in self.heredocs)))


@dataclass(frozen=True)
class Syntax:
    instructions: tuple[Instruction, ...]
    escape: str
    frontend: str


def physical_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike `str.splitlines`, only LF ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def declared_frontend(text: str) -> str:
    """The `syntax` directive, which BuildKit finds even in files that it cannot parse."""
    lines = physical_lines(text)
    lines = lines[text.startswith("#!") :]
    slashed = [re.sub("^//", "#", line) for line in lines[:3]]
    return _directives(slashed, "", strict=False).get("syntax", "")


def hides_escape(text: str) -> bool:
    """Whether `# check=` precedes `# escape=`.

    BuildKit 0.13 takes it for a comment, which ends the directives.
    """
    names = list(_directives(physical_lines(text)[:3], "", strict=False))
    return "check" in names and "escape" in names[names.index("check") :]


def failing_checks(text: str) -> str:
    """The `check` directive, if it turns BuildKit's warnings into errors."""
    value = _directives(physical_lines(text[:4096])[:3], "", strict=False).get("check", "")
    return value if makes_warnings_errors(value) else ""


def makes_warnings_errors(check: str) -> bool:
    return bool(re.search(r"(^|;)\s*error\s*=\s*(true|t|1)\s*(;|$)", check, re.IGNORECASE))


def parse(text: str, file: str) -> Syntax:
    return _Parser(text, file).parse()


def _directives(lines: list[str], file: str, strict: bool = True) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        match = _DIRECTIVE.fullmatch(line.strip(SPACE))
        if not match:
            break
        name, value = match[1].lower(), match[2].strip(SPACE)
        if strict and name in found:
            raise InputError(f"the {name} directive is given twice.", "keep one.", file, number)
        if strict and name == "escape" and value not in ("\\", "`"):
            cause = f"{shorten(value)} cannot be the escape character."
            raise InputError(cause, "use \\ or `.", file, number)
        found[name] = value
    return found


def _respelt(token: re.Match[str]) -> str:
    """Escapes a bare blank and drops a last backtick, neither of which changes the value."""
    return f"`{token[0]}" if token[0] in SPACE else ("" if token[0] == "`" else token[0])


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = physical_lines(text)
        self.frontend = declared_frontend(text)
        self.escape = _directives(self.lines, file).get("escape", "\\")
        self.done = self.start = 0
        self.last_line_with = {line.strip("\t\r\n"): n for n, line in enumerate(self.lines)}
        # BuildKit parses a trigger anew when it fires, and then knows of no directive.
        self.of_triggers = self if self.escape == "\\" else _Parser("", file)

        mark = re.escape(self.escape)
        double = f'"(?:[^"{mark}]|{mark}.?)*"?'
        self.word = re.compile(f"(?:{mark}.?|'[^']*'?|{double}|[^{SPACE}])+", re.DOTALL)
        single = f"'(?:[^'{mark}]|{mark}.?)*'?"
        self.flag = re.compile(f"[{SPACE}]*(--(?:{mark}.?|{single}|{double}|[^{SPACE}])*)")

    def error(self, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, self.file, self.start)

    def parse(self) -> Syntax:
        instructions = []
        while self.done < len(self.lines):
            self.start = self.done + 1
            line = self.logical_line()
            if line:
                instructions.append(self.with_heredocs(self.instruction(line), line))
        if not instructions:
            raise InputError("the file has no instructions.", "start with FROM.", self.file, 1)
        return Syntax(tuple(instructions), self.escape, self.frontend)

    def logical_line(self) -> str:
        parts: list[str] = []
        while self.done < len(self.lines):
            line = self.lines[self.done].rstrip("\r\n")
            self.done += 1
            if line.lstrip(SPACE)[:1] in ("", "#"):
                if parts:
                    continue
                break
            trimmed = line.rstrip(" \t")
            if not trimmed.endswith(self.escape) or trimmed.endswith(self.escape * 2):
                parts.append(line)
                break
            parts.append(trimmed[:-1])
        return "".join(parts).strip(SPACE)

    def instruction(self, line: str, nested: bool = False) -> Instruction:
        keyword, *others = _BLANKS.split(line, maxsplit=1)
        keyword = keyword.upper()
        flags, rest = self.flags(others[0] if others else "")
        bare = Instruction(keyword, flags, rest, (), self.start, self.done)
        if self.escape == "`" and others and self.of_triggers.flags(others[0]) != (flags, rest):
            bare = replace(bare, disputed="a \\ or ` in a flag")
        if not rest:
            return bare
        if keyword == "ONBUILD":
            if nested:
                raise self.error("ONBUILD cannot trigger ONBUILD.", "remove one of them.")
            return replace(bare, trigger=self.trigger(rest))
        if keyword in ("ENV", "LABEL"):
            return replace(bare, args=self.pairs(keyword, rest))
        if keyword == "ARG":
            return replace(bare, args=tuple(self.word.findall(rest)))
        if keyword in ("FROM", "EXPOSE"):
            return replace(bare, args=tuple(_BLANKS.split(rest)))
        if keyword in ("MAINTAINER", "STOPSIGNAL", "USER", "WORKDIR"):
            return replace(bare, args=(rest,))
        kind: list[str] = []
        if keyword == "HEALTHCHECK":
            first, *others = _BLANKS.split(rest, maxsplit=1)
            kind, rest = [first], "".join(others)
        elif keyword not in ("ADD", "CMD", "COPY", "ENTRYPOINT", "RUN", "SHELL", "VOLUME"):
            return replace(bare, args=("",))
        array = self.json_array(rest)
        if array is not None:
            return replace(bare, args=(*kind, *array), is_json=True)
        if keyword in ("ADD", "COPY", "VOLUME"):
            if re.match(r'\[\s*".*"\s*\]', rest):
                bare = replace(bare, disputed="text after a JSON array")
            return replace(bare, args=tuple(_BLANKS.split(rest)))
        return replace(bare, args=(*kind, rest) if rest else tuple(kind))

    def trigger(self, text: str) -> Instruction:
        parser = self.of_triggers
        if parser is self:
            return self.instruction(text, nested=True)
        parser.start, parser.done = self.start, self.done
        if text.endswith("\\") and not text.endswith("\\\\"):  # A continuation, with no next line.
            text = text[:-1].strip(SPACE)
        found = parser.instruction(text, nested=True)
        if found.keyword == "ARG" or (found.keyword in ("ENV", "LABEL") and any(found.args[2::3])):
            # Its words still expand by the backtick, so they are respelt for it.
            args = tuple(_BACKTICK_TOKEN.sub(_respelt, word) for word in found.args)
            return replace(found, args=args)
        return found

    def flags(self, text: str) -> tuple[tuple[str, ...], str]:
        flags = []
        position = 0
        while match := self.flag.match(text, position):
            position = match.end()
            flag = self.unquote_flag(match[1])
            if flag == "--":
                break
            flags.append(flag)
        return tuple(flags), text[position:].strip(SPACE)

    def unquote_flag(self, text: str) -> str:
        kept, quote = [], ""
        chars = iter(text)
        for char in chars:
            if char == self.escape:
                kept.append(next(chars, ""))
            elif char == quote or (not quote and char in "'\""):
                quote = "" if quote else char
            else:
                kept.append(char)
        return "".join(kept)

    def pairs(self, keyword: str, rest: str) -> tuple[str, ...]:
        found = self.word.findall(rest)
        if "=" not in found[0]:
            parts = _BLANKS.split(rest, maxsplit=1)
            if len(parts) < 2:
                raise self.error(f"{keyword} {shorten(rest)} has no value.", "write name=value.")
            return (*parts, "")
        args: list[str] = []
        for word in found:
            name, equals, value = word.partition("=")
            if not equals:
                cause = f"{keyword} has no = in {shorten(word)}."
                raise self.error(cause, "write name=value, and quote a value that has spaces.")
            args += [name, value, equals]
        return tuple(args)

    def json_array(self, text: str) -> list[str] | None:
        if not text.startswith("["):
            return None
        try:
            array = json.loads(text, parse_constant=int)
        except ValueError:
            return None
        except RecursionError:
            array = [[]]  # Too deep to load, so certainly not a list of strings.
        if not all(isinstance(item, str) for item in array):
            raise self.error("a JSON array here can hold only strings.", "quote each item.")
        # Like Go, replace an escaped lone surrogate: it could not be written out again.
        return [re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", item) for item in array]

    def with_heredocs(self, instruction: Instruction, line: str) -> Instruction:
        inner = instruction.trigger or instruction
        if "<<" not in line or inner.is_json or inner.keyword not in ("ADD", "COPY", "RUN"):
            return instruction
        found = []
        for match in _HEREDOC_WORD.finditer(line):
            if match[1]:  # BuildKit finds no heredoc in a line with an open quote.
                return instruction
            found.append(match[0])
        heredocs = tuple(doc for word in found if (doc := self.heredoc(word)))
        inner = replace(inner, heredocs=heredocs, end_line=self.done)
        if instruction.trigger:
            return replace(instruction, trigger=inner, heredocs=heredocs, end_line=self.done)
        return inner

    def heredoc(self, word: str) -> Heredoc | None:
        match = _HEREDOC.fullmatch(word)
        if not match:
            return None
        try:
            names = words.split(match[3], lambda name: f"${name}")
        except words.WordError:
            return None
        # Only newer BuildKit allows a blank after <<; before that, `1 << 2` was always a shift.
        if len(names) != 1 or (match[2] and self.last_line_with.get(names[0], -1) < self.done):
            return None
        first = self.done
        while self.done < len(self.lines):
            line = self.lines[self.done].rstrip("\r\n")
            self.done += 1
            if (line.lstrip("\t") if match[1] else line) == names[0]:
                return Heredoc(names[0], "".join(self.lines[first : self.done - 1]))
        name = shorten(names[0])
        raise self.error(f"the heredoc {name} never ends.", f"end it with a line of just {name}.")
