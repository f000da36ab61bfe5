"""Quote removal and variable expansion, by BuildKit's rules."""

from __future__ import annotations

import re
from typing import Callable, Optional

# Go's unicode.IsSpace. Python's str.isspace takes four control characters more.
SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
)
MAX_NESTING = 50
# Linux starts no process with a longer environment string.
MAX_LENGTH = 128 * 1024
MAX_TOTAL = 32 * 1024 * 1024  # Of the values that all words of one Dockerfile read.

Lookup = Callable[[str], Optional[str]]

_NAME = re.compile(r"\d+|[@*#?\-$!]|\w*")
_BLANKS = re.compile(f"[{SPACE}]+")
_GROUP = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")


class WordError(ValueError):
    """A word that cannot be expanded. The caller knows its place."""


class LimitError(WordError):
    """A word that is valid, but too long or too deeply nested."""


class UnsetError(WordError):
    """The error of a `${NAME?}` or `${NAME:?}` that found no value."""


class Budget:
    """Counts the values that words read, since each of many words can be just within its limit."""

    def __init__(self) -> None:
        self._left = MAX_TOTAL

    def spend(self, value: str | None) -> str | None:
        """Gives the value back."""
        self._left -= len(value or "")
        if self._left < 0:
            raise LimitError(
                f"all variables expand to more than the limit of {MAX_TOTAL >> 20} MiB"
            )
        return value


def expand(word: str, lookup: Lookup, escape: str = "\\") -> str:
    if not any(char in word for char in ("$", '"', "'", escape)):
        return word
    return _join(_Lexer(word, lookup, escape).until(""))


def split(text: str, lookup: Lookup, escape: str = "\\") -> list[str]:
    """Expands a text, and cuts it into words at blanks that are neither quoted nor escaped."""
    words = [""]
    for piece, quoted in _Lexer(text, lookup, escape).until(""):
        first, *others = [piece] if quoted else _BLANKS.split(piece)
        words[-1] += first
        words += others
    return [word for word in words if word]


def names_in(word: str, escape: str = "\\") -> set[str]:
    """The variables that a word looks up, in any branch."""
    names = set()

    def lookup(name: str) -> str:
        names.add(name)
        return "set"

    expand(word, lookup, escape)
    return names


def quote(value: str) -> str:
    """The word that expands to exactly `value`, under either escape character."""
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return value
    return "'" + value.replace("'", "'\"'\"'") + "'"


def _join(pieces: list[tuple[str, bool]]) -> str:
    _check_length(sum(len(piece) for piece, _ in pieces))
    return "".join(piece for piece, _ in pieces)


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise LimitError(f"it expands to more than the limit of {MAX_LENGTH >> 10} KiB")


class _Lexer:
    def __init__(self, text: str, lookup: Lookup, escape: str) -> None:
        self.text, self.lookup, self.escape = text, lookup, escape
        self.position = self.depth = 0

    def peek(self) -> str:
        return self.text[self.position : self.position + 1]

    def take(self) -> str:
        char = self.peek()
        self.position += len(char)
        return char

    def until(self, stop: str, keep_escapes: bool = False) -> list[tuple[str, bool]]:
        """Pieces of text up to `stop` (the end if empty), each marked if it was quoted."""
        pieces = []
        while (char := self.take()) != stop:
            if not char:
                raise WordError(f"a closing {stop} is missing")
            if char == "$":
                pieces.append((self.variable(), False))
            elif char == "'":
                end = self.text.find("'", self.position)
                if end < 0:
                    raise WordError("a closing single quote is missing")
                pieces.append((self.text[self.position : end], True))
                self.position = end + 1
            elif char == '"':
                pieces += self.double_quoted(keep_escapes)
            elif char == self.escape:
                pieces.append((char * keep_escapes + self.take(), True))
            else:
                pieces.append((char, False))
        return pieces

    def double_quoted(self, keep_escapes: bool) -> list[tuple[str, bool]]:
        pieces = []
        while (char := self.take()) != '"':
            if not char:
                raise WordError("a closing double quote is missing")
            if char == "$":
                char = self.variable()
            elif char == self.escape:
                escaped = self.take() if self.peek() in ('"', "$", self.escape) else char
                char = char * keep_escapes + escaped
            pieces.append((char, True))
        return pieces

    def name(self) -> str:
        match = _NAME.match(self.text, self.position)
        assert match
        self.position = match.end()
        return match[0]

    def variable(self) -> str:
        if self.peek() != "{":
            name = self.name()
            return (self.lookup(name) or "") if name else "$"
        self.take()
        if self.peek() in ("{", "}", ":"):
            raise WordError("${...} does not start with a name")
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise LimitError(f"${{...}} is nested deeper than the limit of {MAX_NESTING}")
        result = self.braced(self.name())
        self.depth -= 1
        return result

    def braced(self, name: str) -> str:
        value = self.lookup(name)
        operator = self.take()
        if operator == "}":
            return value or ""
        if operator == "/":
            everywhere = self.peek() == "/" and bool(self.take())
            pattern = _pieces(_join(self.until("/", True)))
            return _replace(value or "", pattern, _join(self.until("}", True)), everywhere)
        if operator in ("#", "%"):
            word = _join(self.until("}", True))
            longest = word.startswith(operator)
            return _trim(value or "", _pieces(word[longest:]), longest, operator == "%")
        if operator == ":":
            operator += self.take()
            value = value or None
        if not operator:
            raise WordError("a closing } is missing")
        if operator[-1] not in "-+?":
            raise WordError(f"${{{name}{operator}...}} is not an operator of Dockerfiles")
        word = _join(self.until("}"))
        if operator[-1] == "+":
            return "" if value is None else word
        if value is None and operator[-1] == "?":
            raise UnsetError(f"{name} {f'is not set: {word}' if word else 'is not set'}")
        return word if value is None else value


def _pieces(pattern: str) -> list[list[str]]:
    """A shell pattern as the fixed-length runs between its stars, one regex per character."""
    pieces: list[list[str]] = [[]]
    for token in re.findall(r"\\.|.", pattern, re.DOTALL):
        if token == "*":
            pieces.append([])
        elif token[0] == "\\" and token[1:] not in ("*", "?", "\\", "}", "/"):
            raise WordError(f"{token} is not an escape that a pattern can hold")
        else:
            pieces[-1].append("." if token == "?" else re.escape(token[-1]))
    return pieces


def _match_end(value: str, start: int, pieces: list[list[str]], longest: bool) -> int | None:
    """Matches run by run, because one regex with many stars can take exponential time."""
    found = re.compile("".join(pieces[0])).match(value, start)
    for index, piece in enumerate(pieces[1:], 2):
        if not found:
            break
        star = ".*" if longest and index == len(pieces) else ".*?"
        found = re.compile(star + "".join(piece)).match(value, found.end())
    return found.end() if found else None


def _trim(value: str, pieces: list[list[str]], longest: bool, suffix: bool) -> str:
    if suffix:
        backwards = [piece[::-1] for piece in reversed(pieces)]
        return _trim(value[::-1], backwards, longest, False)[::-1]
    return value[_match_end(value, 0, pieces, longest) or 0 :]


def _replace(value: str, pieces: list[list[str]], replacement: str, everywhere: bool) -> str:
    first = re.compile("".join(pieces[0]))
    parts: list[str] = []
    done = position = length = 0
    while position <= len(value) and (found := first.search(value, position)):
        end = _match_end(value, found.start(), pieces, True)
        if end is None:  # No star crosses a newline, so only another line can still match.
            position = value.find("\n", found.start()) + 1
            if not position:
                break
            continue
        # As in Go, an empty match that touches the previous match does not count.
        if end > done or not parts:
            new = _filled(replacement, value[found.start() : end]) if everywhere else replacement
            parts += [value[done : found.start()], new]
            done = end
            length += len(new)
            _check_length(length)
        position = max(end, found.start() + 1)
        if not everywhere:
            break
    return "".join(parts) + value[done:]


def _filled(template: str, match: str) -> str:
    """Fills in a replacement.

    `//` gives Go's regexp a template, in which $0 is the match and any other group is empty.
    """
    _check_length((template.count("$0") + template.count("${0}")) * len(match))
    return _GROUP.sub(lambda group: group[1] or (match if "0" in group.groups() else ""), template)
