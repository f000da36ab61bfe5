"""How the facts of two keys differ, in words."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

from pinwheel.dockerfile.stage import Ref, Step, slot
from pinwheel.graph.keys import Facts
from pinwheel.graph.nodes import without_axes
from pinwheel.graph.private_values import fingerprint, is_fingerprint, shown
from pinwheel.text import capped, count, redact, shorten

_MOST_FILES = 5
_ARG = re.compile(r"ARG ([^=]+)=(.*)", re.DOTALL)


def own_differences(old: Facts, new: Facts) -> list[str]:
    """What differs in the node itself. `changed_inputs` gives what differs further up."""
    old, new = _withheld_alike(old, new)
    old_args, new_args = _args(old), _args(new)
    shared = old_args.keys() & new_args.keys()
    return [
        *(_change(f"ARG {name}", old_args[name], new_args[name]) for name in new_args
          if name in shared and old_args[name] != new_args[name]),
        *_setting_differences(old.settings, new.settings),
        *_step_differences(old, new, shared),
        *_file_differences(old, new),
        *(f"{'FROM' if not index else 'a source'} {_change('', _label(was), _label(now)).strip()}"
          for index, was, now in _replaced_inputs(old, new)),
    ]  # fmt: skip


def changed_inputs(old: Facts, new: Facts) -> list[tuple[Ref, str, str]]:
    """The stages and pins that it still needs but whose keys differ, with both keys."""
    before = {_label(ref): key for ref, key in zip(old.inputs, old.identities)}
    return [
        (ref, before[_label(ref)], key)
        for ref, key in zip(new.inputs, new.identities)
        if ref.kind in ("stage", "link", "pin") and before.get(_label(ref), key) != key
    ]


def runs_again(old: Facts, new: Facts) -> int:
    """The most RUN steps that an engine which still holds the old build's steps has to run."""
    old, new = _withheld_alike(old, new)
    before, after = dict(enumerate(old.identities)), enumerate(new.identities)
    moved = [slot(index) for index, key in after if before.get(index) != key]

    def is_touched(was: str | None, now: str) -> bool:
        may_read_files = now.startswith(("ADD ", "COPY ")) or "--mount=" in now
        other_files = may_read_files and old.files != new.files
        return was != now or other_files or any(mark in now for mark in moved)

    first = 0
    if old.settings == new.settings and slot(0) not in moved:
        pairs = enumerate(zip_longest(old.steps[: len(new.steps)], new.steps))
        first = next((index for index, pair in pairs if is_touched(*pair)), len(new.steps))
    return sum(step.startswith("RUN ") for step in new.steps[first:])


def _withheld_alike(old: Facts, new: Facts) -> tuple[Facts, Facts]:
    """A value that one of them withholds is withheld in both, so that the two compare."""
    private = {
        name
        for facts in (old, new)
        for name, value in (*_assignments(facts), *facts.settings.items())
        if is_fingerprint(value) or (facts.may_hold_private_values and _can_be_given(name))
    }

    def withheld(facts: Facts) -> Facts:
        steps = [
            f"ARG {arg[1]}={fingerprint(arg[2])}" if arg and f"ARG {arg[1]}" in private else step
            for step, arg in zip(facts.steps, map(_ARG.fullmatch, facts.steps))
        ]
        settings = {n: fingerprint(v) if n in private else v for n, v in facts.settings.items()}
        return replace(facts, steps=steps, settings=settings)

    return (withheld(old), withheld(new)) if private else (old, new)


def _assignments(facts: Facts) -> list[tuple[str, str]]:
    return [(f"ARG {arg[1]}", arg[2]) for arg in map(_ARG.fullmatch, facts.steps) if arg]


def _can_be_given(name: str) -> bool:
    return name.startswith(("ARG ", "build arg ", "older BuildKit"))


def _label(ref: Ref) -> str:
    """An input's name without the axes, which a change may add to a name or take from it."""
    if ref.kind in ("stage", "link", "pin"):
        return f"{'image' if ref.kind == 'link' else ref.kind} {without_axes(ref.name)}"
    return ref.name if ref.kind == "image" else ref.kind


def _replaced_inputs(old: Facts, new: Facts) -> list[tuple[int, Ref, Ref]]:
    pairs = zip(old.inputs, new.inputs, old.identities, new.identities)
    same_length = len(old.inputs) == len(new.inputs)
    return [
        (index, was, now)
        for index, (was, now, old_key, new_key) in enumerate(pairs)
        if (same_length or not index) and old_key != new_key and _label(was) != _label(now)
    ]


def _change(subject: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"{subject} {'was removed' if new is None else f'was set to {shorten(shown(new))}'}"
    if shown(old) == shown(new):
        return f"{subject} changed (its value is withheld)"
    old, new = shown(old), shown(new)
    return f"{subject} changed from {' to '.join(_contrast(old, new))}"


def _contrast(old: str, new: str, width: int = 72) -> tuple[str, str]:
    """Cuts two texts so that the first place where they differ stays in view."""
    old, new = redact(old), redact(new)
    if old == new:
        return shorten(old, width), "other credentials"
    same = next((i for i, pair in enumerate(zip(old, new)) if len(set(pair)) > 1), None)
    same = min(len(old), len(new)) if same is None else same
    start = same - 20 if same > width - 20 else 0
    lead = "..." if start else ""
    cut = (shorten(lead + old[start:], width), shorten(lead + new[start:], width))
    if cut[0] == cut[1]:  # They differ in blanks alone.
        return ascii(lead + old[start:][:width]), ascii(lead + new[start:][:width])
    return cut


def _args(facts: Facts) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for step in facts.steps:
        if match := _ARG.fullmatch(step):
            found.setdefault(match[1], []).append(match[2])
        elif step.startswith("ARG "):
            found.setdefault(step[4:], []).append("(unset)")
    return {name: ", ".join(values) for name, values in found.items()}


def _setting_differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    # Another release of a pin has another checksum too, which tells a reader nothing more.
    if "release" in names and "release" in old and "release" in new:
        names = [name for name in names if name != "sha256"]
    locked = [name for name in names if name.startswith("locked ")]
    plain = [_change(name, old.get(name), new.get(name)) for name in names if name not in locked]
    return plain + _lock_differences(locked, old, new)


def _lock_differences(
    names: list[str], old: Mapping[str, str], new: Mapping[str, str]
) -> list[str]:
    if not names:
        return []
    if "locked date" not in old or "locked date" not in new:
        return ["it is now locked" if "locked date" in new else "it is no longer locked"]
    lines = []
    for name in (name for name in names if name not in ("locked date", "locked indexes")):
        verb = "drops" if name not in new else "has other bytes for" if name in old else "adds"
        lines.append(f"the lock {verb} {name.split()[-1].rpartition('/')[2]}")
    return capped(sorted(lines, key=lambda line: line.split()[-1]), 10) or ["the lock changed"]


def _step_differences(old: Facts, new: Facts, explained: set[str]) -> list[str]:
    def comparable(step: str) -> str:
        name = step[4:].partition("=")[0]
        return f"ARG {name}" if step.startswith("ARG ") and name in explained else step

    def text(facts: Facts, index: int) -> str:
        return Step("", shown(facts.steps[index]), 0).filled([ref.name for ref in facts.inputs])

    before, after = list(map(comparable, old.steps)), list(map(comparable, new.steps))
    if before == after:
        return []
    shorter = min(len(before), len(after))
    start = next((i for i in range(shorter) if before[i] != after[i]), shorter)
    end = next((i for i in range(shorter - start) if before[~i] != after[~i]), shorter - start)
    removed, added = len(before) - start - end, len(after) - start - end
    more = " (and more below it)" if max(removed, added) > 1 else ""
    if not added:
        return [f"`{shorten(text(old, start))}` was removed{more}"]
    if not removed:
        return [f"line {new.lines[start]} is new: `{shorten(text(new, start))}`{more}"]
    was, now = _contrast(text(old, start), text(new, start))
    return [f"line {new.lines[start]} changed from `{was}` to `{now}`{more}"]


def _file_differences(before: Facts, after: Facts) -> list[str]:
    old, new = before.files, after.files
    paths = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
    paths.sort(key=lambda path: ".git" in path.split("/"))  # Every commit changes many of those.
    found = []
    for path in paths[:_MOST_FILES]:
        if path not in old or path not in new:
            what = "was added" if path in new else "was removed"
        else:
            was, now = old[path].split(" "), new[path].split(" ")
            only_mode = was[0] == now[0] != "link" and len(was) > 1 and was[2:] == now[2:]
            what = f"changed mode from {was[1]} to {now[1]}" if only_mode else "changed"
        found.append(f"file {shorten(after.known_path(path), 200)} {what}")
    if len(paths) > _MOST_FILES:
        found.append(f"{count(len(paths) - _MOST_FILES, 'more file')} differ")
    return found
