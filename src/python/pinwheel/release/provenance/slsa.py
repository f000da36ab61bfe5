"""The in-toto statement with SLSA v1 provenance, and the pins that one lists."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pinwheel.release.provenance import listing, purls
from pinwheel.release.provenance.materials import Material, Subject, build_args

MEDIA_TYPE = "application/vnd.in-toto+json"
BUILD_TYPE = "urn:pinwheel:build-type:stage:v1"


def _locked_files(subject: Subject) -> list[dict[str, Any]]:
    locks = (lock for node in subject.nodes for lock in (*node.base_locks.values(), node.lock))
    files = {(f"{f.kind}/{f.name}", f.sha256) for lock in locks if lock for f in lock.files}
    notes = {"role": "locked file"}
    return [{"name": n, "digest": {"sha256": s}, "annotations": notes} for n, s in sorted(files)]


def statement(subject: Subject, materials: Sequence[Material]) -> dict[str, Any]:
    root = subject.nodes[-1]
    stages = [{"name": n.name, "needs": n.dependencies, "open": n.is_open} for n in subject.nodes]
    definition = {
        "buildType": BUILD_TYPE,
        "externalParameters": {
            "dockerfile": subject.dockerfile,
            "target": root.stage.name,
            "platform": root.stage.platform,
            "labels": dict(root.labels),
            "args": build_args(subject),
        },
        "internalParameters": {"planKey": subject.plan_key, "stages": stages},
        "resolvedDependencies": [found for item in materials for found in _descriptors(item)]
        + _locked_files(subject),
    }
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": subject.name, "digest": _digest_set(subject.digest)}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": definition,
            "runDetails": {"builder": {"id": "urn:pinwheel:builder"}},
        },
    }


def pins_in(data: bytes, digest: str) -> list[listing.Record] | None:
    """The pins that a statement lists. None unless it is a statement of ours about this digest."""
    try:
        found = json.loads(data)
        definition = found["predicate"]["buildDefinition"]
        is_about = any(item["digest"] == _digest_set(digest) for item in found["subject"])
        if not is_about or definition["buildType"] != BUILD_TYPE:
            return None
        notes = [item["annotations"] for item in definition["resolvedDependencies"]]
        pins = [note["pin"] for note in notes if note["role"] == "pin"]
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return pins if all(map(listing.is_record, pins)) else None


def _digest_set(digest: str) -> dict[str, str]:
    algorithm, _, value = digest.partition(":")
    return {algorithm: value}


def _descriptors(material: Material) -> Iterator[dict[str, Any]]:
    pin, url = material.pin, purls.url_of(material.pin)
    if url and pin["kind"] == "git":
        url = f"git+{url}@{material.version}"
    notes = {
        "role": material.role,
        "version": material.version,
        "buildOnly": material.build_only,
        "stages": material.stages,
        "pin": pin,
        "tree": material.tree,
    }
    digest = _filled({"sha256": material.sha256, "gitCommit": pin.get("commit")})
    names = {"name": material.name, "uri": url or material.purl}
    yield _filled({**names, "digest": digest, "annotations": _filled(notes)})
    for patch in pin.get("patches", ()):
        own = {"role": "patch", "of": material.name}
        yield {"name": patch["path"], "digest": {"sha256": patch["sha256"]}, "annotations": own}


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
