"""Which input of a node differs from its last build, or else why that build ran."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from pinwheel.cache.history import History, PastBuild
from pinwheel.graph import causes
from pinwheel.graph.comparison import Keyed
from pinwheel.text import redact


@dataclass(frozen=True)
class Answer:
    state: Literal["unbuilt", "changed", "unchanged"]
    summary: str
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()  # What cannot be known without a build.


def as_text(answers: Mapping[str, Answer]) -> str:
    rows = (
        [f"{address} {one.summary}", *one.reasons, *(f"Note: {note}" for note in one.notes)]
        for address, one in answers.items()
    )
    return "".join("\n  ".join(row) + "\n" for row in rows)


def as_json(answers: Mapping[str, Answer]) -> str:
    rows = [{"address": address, **asdict(answer)} for address, answer in answers.items()]
    return json.dumps({"targets": rows}, indent=2) + "\n"


def why(node: str, keyed: Keyed, history: History) -> Answer:
    stages = (needed.stage for needed in keyed.plan.closure([node]))
    downloading = (stage for stage in stages if any(step.downloads for step in stage.steps))
    notes = dict.fromkeys(note for stage in downloading for note in stage.notes)
    return replace(_from_history(node, keyed, history), notes=tuple(notes))


def _from_history(node: str, keyed: Keyed, history: History) -> Answer:
    current = keyed.own_facts or {facts.key: facts for facts in keyed.facts.values()}

    def differences(old: str, new: str) -> list[str]:
        found = causes.why(node, old, new, lambda key: current.get(key) or history.facts(key))
        return [redact(change.reason) for change in found]

    key, builds = keyed.key(node), history.builds(node)
    if not builds:
        return Answer("unbuilt", "has no build on record in this checkout.")
    last = builds[0]
    if last.plan_key != key:
        summary = f"differs from its last build, of {_when(last)}"
        if same := next((past for past in builds if past.plan_key == key), None):
            summary += f", and is as it was built on {_when(same)}"
        return Answer("changed", f"{summary}:", differences(last.plan_key, key))

    summary = f"is as it was last built, on {_when(last)}."
    if len(builds) == 1:
        return Answer("unchanged", f"{summary} That is its first build on record.")
    reasons = differences(builds[1].plan_key, key)
    if last.seconds is None:
        return Answer("unchanged", f"{summary} That reused a stored result, despite:", reasons)
    reasons = reasons or _unplanned_reasons(builds[1], last)
    return Answer("unchanged", f"{summary} That build ran because:", reasons)


def _unplanned_reasons(before: PastBuild, last: PastBuild) -> list[str]:
    """Why a build ran although its plan key was that of the one before."""
    if last.refreshed:
        return ["it was asked to refresh"]
    if last.part_of:
        return [f"it is a part of {last.part_of}, which was built"]
    other = [name for name, now in last.needs.items() if before.needs.get(name, now) != now]
    return [f"{name} had other content" for name in other] or ["its stored result was gone"]


def _when(build: PastBuild) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(build.at))
