"""`diff`: how two published images differ, from their documents and configurations."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from pinwheel.dockerfile.platforms import main_platform
from pinwheel.errors import BuildError
from pinwheel.release.provenance import listing
from pinwheel.release.provenance.published import Published, packages_in
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.sources.pins import commit_log
from pinwheel.sources.pins.at_hand import Sources


@dataclass(frozen=True)
class Change:
    name: str
    old: str | None
    new: str | None
    # Of a pin whose history is at hand.
    added: Sequence[commit_log.Commit] | None = None
    removed: Sequence[commit_log.Commit] | None = None


@dataclass(frozen=True)
class Difference:
    old: Published
    new: Published
    source: Change  # Of the repository that built them.
    pins: Sequence[Change]
    packages: Sequence[Change]
    settings: Sequence[Change]
    added_layers: Sequence[Mapping[str, Any]]
    removed_layers: Sequence[Mapping[str, Any]]
    pull_bytes: int
    # Docker's classic store also pulls each layer that lies above a new one.
    classic_pull_bytes: int
    notes: Sequence[str]
    # Of two indexes, the fields above are for one platform, and these for the rest that both have.
    platform: str = ""
    other_platforms: Sequence[Difference] = ()


def diff(old: Published, new: Published, sources: Sources) -> Difference:
    """Compares two images, or each platform of two indexes."""
    if "" in old.platforms and "" in new.platforms:
        return _of_images(old, new, sources)
    was, now = ({n or one.platform: one for n, one in x.platforms.items()} for x in (old, new))
    notes = [f"Only the first has {name}." for name in was if name not in now]
    notes += [f"Only the second has {name}." for name in now if name not in was]
    if not (both := [name for name in now if name in was]):
        found = _of_images(old.on(), new.on(), sources)
        return replace(found, notes=[*notes, *found.notes])
    each = {n: replace(_of_images(was[n], now[n], sources), platform=n) for n in both}
    main = each.pop(main_platform(both))
    return replace(main, notes=[*notes, *main.notes], other_platforms=list(each.values()))


def _of_images(old: Published, new: Published, sources: Sources) -> Difference:
    notes: list[str] = []
    before, after = _record(old, notes), _record(new, notes)
    pins: list[Change] = []
    packages: list[Change] = []
    if before and after:
        pins = _pin_changes(before, after, sources)
        packages = _changes(_packages(old, before), _packages(new, after))
    was, now = ({layer["digest"]: layer for layer in one.manifest.blobs[1:]} for one in (old, new))
    added = [layer for digest, layer in now.items() if digest not in was]
    pairs = zip(old.manifest.blobs[1:], new.manifest.blobs[1:])
    shared = len(list(takewhile(lambda pair: pair[0]["digest"] == pair[1]["digest"], pairs)))
    return Difference(
        old,
        new,
        Change("commit", _source(before), _source(after)),
        pins,
        packages,
        _changes(_settings(old), _settings(new)),
        added,
        [layer for digest, layer in was.items() if digest not in now],
        sum(layer["size"] for layer in added),
        sum(layer["size"] for layer in new.manifest.blobs[1 + shared :]),
        notes,
    )


def _record(image: Published, notes: list[str]) -> ReleaseRecord | None:
    if not image.records:
        notes.append(f"{image.place} has no provenance, so no pin and no package is compared.")
    sets = len({json.dumps(record.pins, sort_keys=True) for record in image.records})
    if sets > 1:
        notes.append(f"{sets} sets of pins gave {image.place}, and one of them is compared.")
    return next(iter(image.records), None)


def _source(record: ReleaseRecord | None) -> str | None:
    return f"{record.commit}{'-dirty' * record.dirty}" if record and record.commit else None


def _packages(image: Published, record: ReleaseRecord) -> dict[str, str]:
    return {name: " ".join(its) for name, its in packages_in(image.bill(record)).items()}


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[Change]:
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return [Change(name, old.get(name), new.get(name)) for name in names]


def _pin_changes(old: ReleaseRecord, new: ReleaseRecord, sources: Sources) -> list[Change]:
    before, after = ({listing.own_name(pin): pin for pin in one.pins} for one in (old, new))
    found = []
    for change in _changes(
        *({n: listing.position(p) for n, p in o.items()} for o in (before, after))
    ):
        was, now = (one.get(change.name, {}) for one in (before, after))
        ends = (was.get("commit", ""), now.get("commit", ""))
        if all(ends) and (repo := sources.history(change.name, now.get("repo", ""), *ends)):
            ranges = ("..".join(ends), "..".join(reversed(ends)))
            change = Change(change.name, *ends, *(commit_log.commits(repo, one) for one in ranges))
        found.append(change)
    for name in sorted(before.keys() & after.keys()):
        found += _changes(_edits(name, before[name]), _edits(name, after[name]))
    return found


def _edits(name: str, pin: listing.Record) -> dict[str, str]:
    """What a pin does to its commit."""
    found = {
        f"{name} {kind}": " ".join(pin[kind])
        for kind in ("cherry_picks", "reverts")
        if pin.get(kind)
    }
    try:
        return {
            **found,
            **{f"{name} {one['path']}": str(one["sha256"]) for one in pin.get("patches", ())},
        }
    except (KeyError, TypeError):
        raise BuildError(f"the record of the pin {name} is damaged.", "publish again.") from None


def _settings(image: Published) -> dict[str, str]:
    config = dict(image.config.get("config") or {})
    pairs = (text.partition("=") for text in config.pop("Env", None) or ())
    found = {f"ENV {name}": value for name, _, value in pairs}
    found.update((f"LABEL {n}", value) for n, value in (config.pop("Labels", None) or {}).items())
    notes = image.manifest.json.get("annotations") or {}
    found.update((f"annotation {name}", value) for name, value in notes.items())
    found.update((name, json.dumps(value)) for name, value in config.items() if value)
    return {**found, "platform": f"{image.config.get('os')}/{image.config.get('architecture')}"}
