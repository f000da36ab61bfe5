"""Rules on inputs that can change while their key stays the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pinwheel.engine.debian import BOOTSTRAP_REPOSITORY
from pinwheel.graph.nodes import Node, Plan
from pinwheel.reports.lint.findings import Finding
from pinwheel.reports.lint.shell_commands import Script, after, scripts
from pinwheel.text import shorten

# What a script computes may well be a commit.
# A date, with or without its time, is far likelier a tag.
_FIXED = re.compile(r"(?!20\d\d[01]\d[0-3]\d{1,7}$)[0-9a-fA-F]{7,64}|[^$]*\$.*")
_VERIFIERS = (
    *("b2sum", "cosign", "gpgv", "md5sum", "minisign", "shasum"),
    *("sha1sum", "sha224sum", "sha256sum", "sha384sum", "sha512sum"),
)
_TAKES_A_VALUE = {"-b", "-B", "-c", "-C", "-j", "-o", "--branch", "--depth", "--filter", "--jobs"}


@dataclass
class _Clone:
    line: int
    url: str
    ref: str
    is_named: bool = False  # By a branch or a tag, whatever `ref` looks like.

    @property
    def floats(self) -> bool:
        return (self.is_named and "$" not in self.ref) or not _FIXED.fullmatch(self.ref)


def findings(plan: Plan) -> Iterator[Finding]:
    file = plan.dockerfile
    for node, found in scripts(plan):
        yield from _bases(file, node)
        for clone in _clones(found):
            if clone.floats:
                at = shorten(clone.ref) or "its default branch"
                cause = f"{_shown(clone.url)} is cloned at {at}, which can move."
                yield Finding(file, clone.line, "floating-clone", cause, "check out a commit.")
        steps = [script for script in found if script.step.keyword != "ARG"]
        for index, script in enumerate(steps):
            for url in _unchecked_downloads(script, steps[index : index + 2]):
                cause = f"nothing checks what {_shown(url)} serves."
                fix = "use ADD --checksum=sha256:..., or sha256sum -c."
                yield Finding(file, script.step.line, "download-without-checksum", cause, fix)
    for pin in plan.pins.values():
        if not pin.checksum:
            cause = f"{pin.name} follows {shorten(pin.ref)}, which can move."
            yield Finding(pin.file, pin.lines.get("ref", 0), "unlocked-pin", cause, "lock it.")


def _bases(file: str, node: Node) -> Iterator[Finding]:
    lines: dict[str, int] = {}
    for step in node.stage.steps:
        for number in step.text.split("\0")[1::2]:  # The slots in it.
            lines.setdefault(number, step.line)
    for index, ref in enumerate(node.inputs):
        is_made_here = ref.name.startswith(f"{BOOTSTRAP_REPOSITORY}:")
        if ref.kind == "image" and "@" not in ref.name and not is_made_here:
            line = lines.get(str(index), node.stage.line) if index else node.stage.line
            cause = f"the tag of {shorten(ref.name, 200)} can move."
            yield Finding(file, line, "base-without-digest", cause, "add @sha256:... to it.")


def _shown(url: str) -> str:
    return shorten(url, 120)


def _is_repository(url: str) -> bool:
    return bool(re.match(r"(git|ssh)://|[\w-]+@[\w.-]+:|https?://.*\.git([#?]|$)", url))


def _operands(words: list[str]) -> list[str]:
    pairs = zip(["", *words], words)
    return [word for last, word in pairs if word[:1] not in "->" and last not in _TAKES_A_VALUE]


def _option(words: list[str], *names: str) -> str:
    for word, following in zip(words, [*words[1:], ""]):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return ""


def _leaf(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2].removesuffix(".git")


def _clones(found: list[Script]) -> Iterator[_Clone]:
    clones: list[_Clone] = []
    by_folder: dict[str, _Clone] = {}
    folder = remote = ""
    for script in found:
        line = script.step.line
        for command in script.commands:
            yield from _named_by_url(script, command)
            if to := after(command, "cd", "pushd"):
                folder = _leaf(to[0])
            words = after(command, "git") or []
            action, *operands = _operands(words) or [""]
            place = _leaf(_option(words, "-C")) or folder
            if action == "init":
                remote = "a repository"
            elif action == "remote" and remote and operands[:1] == ["add"]:
                remote = operands[-1]
            elif action in ("fetch", "pull") and remote and operands:  # The first after an init.
                refs = [word for word in operands[1:] if "*" not in word]
                url = operands[0] if ":" in operands[0] else remote
                clones.append(_Clone(line, url, refs[0] if refs else ""))
                by_folder[place], remote = clones[-1], ""
            elif action == "clone" and operands:
                ref = _option(words, "--revision", "--branch", "-b")
                clones.append(_Clone(line, operands[0], ref, not _option(words, "--revision")))
                by_folder[_leaf(operands[:2][-1])], folder, remote = clones[-1], "", ""
            elif action == "pull" and clones:
                clone = by_folder.get(place, clones[-1])
                clone.ref, clone.is_named = "".join(operands[1:2]), False
            elif action in ("checkout", "fetch", "reset", "switch") and operands and clones:
                clone = by_folder.get(place, clones[-1])
                fixed = [word for word in operands if _FIXED.fullmatch(word)]
                is_new = action != "fetch" and operands[0] != "FETCH_HEAD" and "--" not in words
                if fixed or (is_new and clone.floats):
                    clone.ref, clone.is_named = (fixed or operands)[0], False
    yield from clones


def _named_by_url(script: Script, command: list[str]) -> Iterator[_Clone]:
    line = script.step.line
    if script.step.keyword == "ADD" and not _option(command, "--checksum"):
        for url in filter(_is_repository, command):
            place, _, fragment = url.partition("#")
            place, _, query = place.partition("?")
            given = _option(query.split("&"), "checksum", "commit")
            ref = given or _option(query.split("&"), "ref", "tag", "branch")
            yield _Clone(line, place, ref or fragment.partition(":")[0])
    if script.step.keyword == "ARG":  # A script that the stage runs may clone it unseen.
        for url, ref in re.findall(r"=(\w+://[^#\s]+\.git)#([^:\s]*)", " ".join(command)):
            yield _Clone(line, url, ref)
        return
    for word in command:  # As pip and npm take them.
        if match := re.search(r"git\+(\w+://[^/]*/[^@#]*)[@#]?([^#]*)", word[:2000]):
            yield _Clone(line, match[1], "" if "=" in match[2] else match[2])


def _unchecked_downloads(script: Script, nearby: list[Script]) -> Iterator[str]:
    """A check counts in the same step or the next."""
    for command in (command for other in nearby for command in other.commands):
        signed = "--verify" in (after(command, "gpg", "gpg2") or ())
        if signed or after(command, *_VERIFIERS) is not None:
            return
    for command in script.commands:
        words = after(command, "curl", "wget") or []
        if script.step.keyword == "ADD":
            words = [] if _option(command, "--checksum") else command
        for word in words:
            is_remote = re.match(r"(https?|ftp)://(?!localhost\b|127\.)", word)
            if is_remote and not _is_repository(word):
                yield word
