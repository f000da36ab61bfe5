"""The bill of materials, in CycloneDX 1.6."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from pinwheel.release.provenance import listing, purls
from pinwheel.release.provenance.materials import Material, Subject

MEDIA_TYPE = "application/vnd.cyclonedx+json"

_TYPES = {"pin": "library", "base": "container", "package": "library"}


def bill(subject: Subject, materials: Sequence[Material]) -> dict[str, Any]:
    components = [_component(material) for material in materials]
    inside = [item["bom-ref"] for item in components if item["scope"] == "required"]
    found = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": _subject(subject),
            "tools": {"components": [{"type": "application", "name": "pinwheel"}]},
        },
        "components": components,
        "dependencies": [{"ref": "subject", "dependsOn": inside}],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(found, sort_keys=True))
    return {**found, "serialNumber": serial.urn}


def _subject(subject: Subject) -> dict[str, Any]:
    if subject.kind == "image":
        kind, name, version = "container", subject.name, subject.digest
        purl = purls.of_image(name, version)
    else:
        kind, name, version = "library", *subject.name.split("-")[:2]
        purl = purls.of_python(name, version, file_name=subject.name)
    facts = [("dockerfile", subject.dockerfile), ("stage", subject.nodes[-1].name)]
    return {
        "bom-ref": "subject",
        "type": kind,
        "name": name,
        "version": version,
        "purl": purl,
        "hashes": _hashes(subject.digest.removeprefix("sha256:")),
        "properties": _properties([*facts, ("plan-key", subject.plan_key)]),
    }


def _component(material: Material) -> dict[str, Any]:
    pin, is_package = material.pin, material.role == "package"
    url, patches = purls.url_of(pin), pin.get("patches", ())
    facts = [
        ("role", material.role),
        *(("stage", stage) for stage in material.stages),
        *((name, pin.get(name, "")) for name in listing.FIELDS),
        *((f"arg:{name}", arg) for name, arg in pin.get("args", {}).items()),
        *(("patch", f"{patch['path']} sha256:{patch['sha256']}") for patch in patches),
        ("wheel", pin.get("wheel", "")),
        *(("cherry_pick", commit) for commit in pin.get("cherry_picks", ())),
        *(("revert", commit) for commit in pin.get("reverts", ())),
        ("tree", material.tree),
    ]
    diffs = [{"type": "unofficial", "diff": {"url": quote(patch["path"])}} for patch in patches]
    link = {"type": "vcs" if pin.get("kind") == "git" else "distribution", "url": url}
    identity = [material.role, material.name, material.purl or material.version]
    found = {
        "bom-ref": " ".join(identity),
        "type": _TYPES[material.role],
        "name": material.name.partition("/")[2] if is_package else material.name,
        "version": material.version,
        "purl": material.purl,
        "scope": "excluded" if material.build_only else "required",
        "hashes": _hashes(material.sha256),
        "externalReferences": url and [link],
        "pedigree": diffs and {"patches": diffs},
        "properties": _properties(facts),
    }
    return {key: value for key, value in found.items() if value}


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}] if sha256 else []


def _properties(facts: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": f"pinwheel:{name}", "value": value} for name, value in facts if value]
