"""Path patterns: COPY's wildcards, and the richer ones of ignore files and --exclude."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pinwheel.dockerfile.syntax import physical_lines
from pinwheel.dockerfile.words import SPACE
from pinwheel.errors import InputError
from pinwheel.text import decode, shorten

MAX_STARS = 12
MAX_PATTERNS = 10_000
# With more, the backtracking of one regular expression could take years.
_MOST_STARS_OF_A_REGEX = 2
_ANY_FOLDERS = "(?:.*/)?"
_STARS = (".*", "[^/]*", _ANY_FOLDERS)

_TOKEN = re.compile(r"\*\*/?|\\.|\[\^?(?:\\.|[^\\\]])+\]|.", re.DOTALL)
_CLASS = re.compile(r"\[(\^|(?!\^))((\\.|[^\\-])(-(\\.|[^\\-]))?)+\]", re.DOTALL)

# Docker turns a pattern into a regular expression, and leaves these as they are.
_REGEX_TOKENS = {"^", *(f"\\{letter}" for letter in "dDsSwWbBafnrtv")}


class PatternError(ValueError):
    pass


class Pattern:
    """A compiled pattern, which takes time in proportion to its length times the path's."""

    def __init__(self, parts: Sequence[str], flags: int) -> None:
        """Compiles a pattern.

        Each part is a regular expression: one of `_STARS`, or one for at most a character.
        """
        self.is_simple = sum(part in _STARS for part in parts) <= _MOST_STARS_OF_A_REGEX
        self.regex = re.compile("".join(parts), flags)
        self._parts = [] if self.is_simple else [re.compile(part, flags) for part in parts]

    def fullmatch(self, path: str) -> bool:
        if self.is_simple:
            return bool(self.regex.fullmatch(path))
        ends = [0]  # In order, each place up to which the parts so far can match.
        for part in self._parts:
            if part.pattern in _STARS:
                ends = _ends_of_star(part, path, ends)
            else:
                ends = [found.end() for start in ends if (found := part.match(path, start))]
            if not ends:
                return False
        return ends[-1] == len(path)


def _ends_of_star(star: re.Pattern[str], path: str, starts: Sequence[int]) -> list[int]:
    ends, reach = set(starts), -1
    for start in starts:
        # A start that an earlier one has reached can get no further than that one.
        if start > reach and (longest := star.match(path, start)):
            reach = longest.end()
            places = range(start + 1, reach + 1)
            ends.update(at for at in places if star.pattern != _ANY_FOLDERS or path[at - 1] == "/")
    return sorted(ends)


def clean(path: str) -> str:
    """A path below its root, which `..` cannot leave. The root itself is empty."""
    return posixpath.normpath("/" + path.lstrip("/"))[1:]


def has_wildcard(text: str) -> bool:
    return any(token[0] in "*?[" for token in _TOKEN.findall(text))


def wildcard(name: str) -> Pattern:
    """A COPY source or a part of one, where `**` is no more than `*`."""
    return _compile(name, deep=False)


def most_slashes(source: str) -> int:
    """How deep a COPY source can reach. Unlike * and ?, a [...] can stand for a slash."""
    tokens = _TOKEN.findall(source)
    return sum(wildcard(t).fullmatch("/") if t[0] == "[" else t[-1] == "/" for t in tokens)


def _compile(pattern: str, deep: bool) -> Pattern:
    tokens = _TOKEN.findall(pattern)
    if sum(token[0] == "*" for token in tokens) > MAX_STARS:
        raise PatternError(f"{shorten(pattern)} has more stars than the limit of {MAX_STARS}")
    if "[" in tokens or "\\" in tokens:
        raise PatternError(f"{shorten(pattern)} has an unfinished [ or \\")
    # Docker tries an ignore file's pattern as a glob first, which reads up to its first inner star.
    leading = itertools.dropwhile(lambda token: token.strip("*") == "", tokens)
    for token in itertools.takewhile(lambda token: token[0] != "*", leading) if deep else ():
        if token[0] == "[" and not _CLASS.fullmatch(token):
            raise PatternError(f"Docker refuses the stray - in {shorten(token)}; write \\-")
    # Docker compares `name`, `**name` and `name**` as plain text.
    plain = re.fullmatch(r"(\*\*)?[^*?[\]\\]*|[^*?[\]\\]*\*\*", pattern)
    parts = []
    for index, token in enumerate(tokens):
        if token.startswith("**") and deep:
            anything = index == len(tokens) - 1 or (plain and token == "**")
            parts.append(".*" if anything else _ANY_FOLDERS)
        elif token[0] in "*?":
            parts += ["[^/]"] if token == "?" else ["[^/]*", *token.lstrip("*")]
        elif deep and not plain and token in _REGEX_TOKENS:
            parts.append(token)
        elif deep and re.fullmatch(r"\\[^\W_]|\[.*([*?[]|\\[^\W_]).*", re.sub(r"\\\W", "_", token)):
            raise PatternError(f"Docker refuses or misreads {shorten(token)} in {shorten(pattern)}")
        elif token[0] == "[":
            negated = token[1] == "^"
            items = re.findall(r"\\.|.", token[1 + negated : -1], re.DOTALL)
            inside = "".join(item if item == "-" else re.escape(item[-1]) for item in items)
            parts.append(f"[{'^' if negated else ''}{re.sub('-{2,}', '-', inside)}]")
        else:
            parts.append(re.escape(token[-1]))
    try:
        return Pattern(parts, re.ASCII | (re.DOTALL if plain else 0))
    except re.error:
        raise PatternError(f"{shorten(pattern)} has a malformed [...]") from None


@dataclass(frozen=True)
class Verdict:
    """Whether a path matches, and which rules its children inherit."""

    matched: bool = False
    rules: frozenset[int] = frozenset()


_NO_MATCH = Verdict()


class Rules:
    """Ordered patterns, of which the last to match decides. `!` takes a match back."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._rules: list[tuple[bool, Pattern, str]] = []
        self._any: re.Pattern[str] | None = None  # It matches wherever a simple rule does.
        self._others: list[Pattern] = []
        for pattern in patterns:
            self.add(pattern)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def add(self, pattern: str) -> None:
        pattern = pattern.strip(SPACE)
        pattern = pattern and posixpath.normpath(pattern)  # Docker cleans it with its ! still on.
        if pattern == "!":
            raise PatternError("! is not followed by a pattern")
        if len(self._rules) >= MAX_PATTERNS:
            raise PatternError(f"there are more patterns than the limit of {MAX_PATTERNS}")
        if pattern:
            text = pattern.removeprefix("!")
            prefix = re.split(r"[*?[\\^]", text)[0]
            self._rules.append((pattern[0] == "!", _compile(text, deep=True), prefix))
            self._any = None

    def judge(self, path: str, parent: Verdict) -> Verdict:
        if not parent.rules:  # Most paths match nothing, and one search tells.
            if self._any is None:
                every = [pattern for _, pattern, _ in self._rules]
                either = "|".join(f"(?:{one.regex.pattern})" for one in every if one.is_simple)
                self._any = re.compile(either, re.ASCII | re.DOTALL)
                self._others = [one for one in every if not one.is_simple]
            if not (self._any.fullmatch(path) or any(one.fullmatch(path) for one in self._others)):
                return _NO_MATCH
        matched = False
        hits = set(parent.rules)
        for index, (negated, regex, _) in enumerate(self._rules):
            # Docker does not try, and so does not hand down, a rule that would change nothing.
            if index in hits or (negated == matched and regex.fullmatch(path)):
                hits.add(index)
                matched = not negated
        return Verdict(matched, frozenset(hits))

    def may_spare_below(self, folder: str) -> bool:
        """False only if nothing inside a matched folder can be taken back."""
        inside = folder + "/"
        return any(
            negated and (prefix.startswith(inside) or inside.startswith(prefix))
            for negated, _, prefix in self._rules
        )


def parse_ignore_file(data: bytes, file: str) -> Rules:
    rules = Rules()
    for number, line in enumerate(physical_lines(decode(data, file)), 1):
        pattern = line.strip(SPACE)
        if line.startswith("#") or not pattern:
            continue
        body = pattern.removeprefix("!").strip(SPACE)
        body = body and (posixpath.normpath(body).lstrip("/") or "/")
        if body in ("/", "."):  # The root itself is never matched.
            continue
        try:
            rules.add(f"!{body}" if pattern.startswith("!") else body)
        except PatternError as error:
            raise InputError(f"{error}.", "correct or remove the line.", file, number) from None
    return rules
