"""The variables that instructions see: global ARGs, and the ARGs and ENVs of a stage."""

from __future__ import annotations

import platform as host
import re
from collections.abc import Iterable, Mapping

from pinwheel.dockerfile import words
from pinwheel.dockerfile.document import Dockerfile, arg_words
from pinwheel.dockerfile.stage import Stage, Step
from pinwheel.errors import InputError
from pinwheel.text import shorten

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy")
_PLATFORM_ARGS = ("PLATFORM", "OS", "OSVERSION", "ARCH", "VARIANT")
_KERNEL_MACHINES = {
    "x86_64": "amd64",
    "i686": "386",
    "loongarch64": "loong64",
    "aarch64": "arm64",
    "armv7l": "arm/v7",
    "armv6l": "arm/v6",
}
_RECENT_ARG = re.compile("(STAGE|OSVERSION)$")

# What BuildKit gives an image whose base has no PATH.
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def host_platform() -> str:
    machine = host.machine().lower()
    return "linux/" + _KERNEL_MACHINES.get(machine, machine)


def is_proxy_arg(name: str) -> bool:
    return name.lower() in _PROXIES


def is_engine_arg(name: str) -> bool:
    """Whether BuildKit acts on this build arg even where the file does not declare it."""
    return name == "SOURCE_DATE_EPOCH" or name.startswith("BUILDKIT_")


def needs_no_declaration(name: str) -> bool:
    return is_proxy_arg(name) or is_engine_arg(name) or name in _automatic_args("", "")


def word_error(word: str, error: words.WordError, file: str, line: int) -> InputError:
    fix = {
        words.UnsetError: "pass that build arg.",
        words.LimitError: "simplify it, or move that work into a RUN.",
    }.get(type(error), "correct the word, or put it in single quotes.")
    return InputError(
        f"cannot expand {shorten(word)}: {shorten(str(error), 120)}.", fix, file, line
    )


def _automatic_args(platform: str, target: str) -> dict[str, str]:
    found = {"TARGETSTAGE": target or "default"}
    for prefix, value in (("BUILD", host_platform()), ("TARGET", platform)):
        system, arch, variant, *_ = *value.split("/"), "", ""
        names = (prefix + name for name in _PLATFORM_ARGS)
        found.update(zip(names, (value, system, "", arch, variant)))
    return found


class GlobalScope:
    """The ARGs above the first FROM, each with the build args that decided its value.

    `older` holds them as BuildKit 0.13 does. There an ARG with no default forgets its earlier
    value (None), and yet counts as set and empty in a word.
    """

    def __init__(
        self, dockerfile: Dockerfile, args: Mapping[str, str], platform: str, target: str
    ) -> None:
        self._dockerfile, self.budget = dockerfile, words.Budget()
        automatic = _automatic_args(platform, target)
        self.values = {name: args.get(name, value) for name, value in automatic.items()}
        self.older: dict[str, str | None] = {
            name: value for name, value in self.values.items() if not _RECENT_ARG.search(name)
        }
        self._declared = set(automatic)
        self._made_from: dict[str, set[str]] = {}
        for instruction in dockerfile.global_args:
            for name, default in arg_words(instruction):
                if name in args:
                    self.values[name] = self.older[name] = args[name]
                elif default is None:
                    self.older[name] = None
                else:
                    self.older[name] = self.expand_older(default)
                    self.values[name], read = self._expand(default, instruction.line)
                    self._made_from.setdefault(name, set()).update(read)
                self._declared.add(name)

    def expand(self, word: str, line: int) -> tuple[str, set[str]]:
        value, read = self._expand(word, line)
        return value, self.sources(read)

    def expand_older(self, word: str) -> str:
        def lookup(name: str) -> str | None:
            return (self.budget.spend(self.older[name]) or "") if name in self.older else None

        try:
            return words.expand(word, lookup, self._dockerfile.escape)
        except words.WordError:
            return ""

    def sources(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        pending = list(found)
        while pending:
            new = self._made_from.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _expand(self, word: str, line: int) -> tuple[str, set[str]]:
        read = set()

        def lookup(name: str) -> str | None:
            if name in self._declared:
                read.add(name)
            return self.budget.spend(self.values.get(name))

        try:
            return words.expand(word, lookup, self._dockerfile.escape), read
        except words.WordError as error:
            raise word_error(word, error, self._dockerfile.path, line) from None


class StageScope:
    """A stage's variables. A value is None where it depends on a base image's ENV."""

    def __init__(
        self,
        escape: str,
        env: Mapping[str, str | None],
        complete: bool,
        budget: words.Budget | None = None,
    ) -> None:
        self.escape, self.complete = escape, complete
        self.budget = budget or words.Budget()
        self.env, self.values = dict(env), dict(env)
        self._new_args: set[str] = set()
        # The same as BuildKit 0.13 has them, from the first ARG that it reads differently.
        self.older: StageScope | None = None

    def copy(self) -> StageScope:
        twin = StageScope(self.escape, self.env, self.complete, self.budget)
        twin.values, twin._new_args = dict(self.values), set(self._new_args)
        twin.older = self.older and self.older.copy()
        return twin

    def enter_child(self) -> None:
        """Starts a child stage.

        At each FROM, BuildKit lays the image's ENV over the ARGs that are inherited.
        """
        for name in self._new_args:
            if name in self.env or not self.complete:
                self.values[name] = self.env.get(name)
        self._new_args = set()
        if self.older:
            self.older.enter_child()

    def expand(self, word: str) -> str | None:
        unknown = []

        def lookup(name: str) -> str | None:
            value = self.budget.spend(self.values.get(name))
            if value is None and (name in self.values or not self.complete):
                unknown.append(name)
            return value

        try:
            value = words.expand(word, lookup, self.escape)
        except words.UnsetError:
            if not unknown:
                raise
        return None if unknown else value

    def assign_older(self, step: Step) -> None:
        try:
            if self.older:
                self.older.assign(step)
        except words.WordError:  # That BuildKit builds nothing from here on.
            self.older = None

    def assign(self, step: Step) -> None:
        # Every value of one ENV is expanded before any is set.
        pairs = [
            (name if step.keyword == "ARG" else self.expand(name), self.expand(word))
            for name, word in step.assigns
        ]
        for name, value in pairs:
            if name is None:  # Any variable may have been the one.
                self.env, self.values, self.complete = {}, {}, False
                return
            self.values[name] = value
            if step.keyword == "ARG":
                self._new_args.add(name)
            else:
                self.env[name] = value


def args_left_in_scope(
    chain: Iterable[Stage], env: Mapping[str, str], inherited: Mapping[str, str]
) -> dict[str, str]:
    """The ARGs that a child of the last stage inherits. An image keeps its ENV but not these."""
    scope = StageScope("", env, complete=True)
    scope.values.update(inherited)
    for stage in chain:
        scope.escape = stage.escape
        for step in stage.steps:
            scope.assign(step)
        scope.enter_child()
    return {name: value or "" for name, value in scope.values.items() if name not in scope.env}
