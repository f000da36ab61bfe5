"""What one publish adds to an image's other documents: its commit, its names and its tests."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from pinwheel.builds.image_tests import skipped_for_gpu
from pinwheel.git.command import run_git
from pinwheel.oci.manifests import digest_of
from pinwheel.provenance import cyclonedx, listing, slsa
from pinwheel.provenance.documents import Document

FORMAT = 1
MEDIA_TYPE = "application/vnd.pinwheel.release+json"


@dataclass(frozen=True)
class TestRun:
    name: str
    passed: bool
    cases: int = 0
    skipped: int = 0  # Those for want of a GPU too.
    skipped_for_gpu: int = 0
    gpus: str = ""  # Those of the machine that ran it.
    platform: str = ""  # Where the image is one of several.

    __test__ = False

    @classmethod
    def of(cls, name: str, status: int, report: bytes, gpus: str, platform: str = "") -> TestRun:
        """`report` is JUnit's."""
        cases, skipped = (len(re.findall(tag, report)) for tag in (rb"<testcase ", rb"<skipped "))
        return cls(name, not status, cases, skipped, skipped_for_gpu(report), gpus, platform)

    @property
    def proves_something(self) -> bool:
        return self.passed and self.cases > self.skipped


@dataclass(frozen=True)
class ReleaseRecord:
    """It holds no time, so that publishing again adds nothing."""

    commit: str = ""  # Of the repository that built it. Empty where that is not known.
    dirty: bool = False
    names: Sequence[str] = ()
    tests: Sequence[TestRun] = ()
    pins: Sequence[listing.Record] = ()
    bill: str = ""  # The digest of its bill of materials.

    @classmethod
    def of_checkout(
        cls, checkout: Path, names: Sequence[str], tests: Sequence[TestRun] = ()
    ) -> ReleaseRecord:
        head = run_git("-C", checkout, "rev-parse", "--verify", "--quiet", "HEAD").stdout
        status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
        changes = run_git("-C", checkout, *status, GIT_OPTIONAL_LOCKS="0")
        is_dirty = bool(head and (changes.stdout or changes.returncode))
        return cls(head.decode().strip(), is_dirty, names, sorted(tests, key=repr))

    def document(self, digest: str, others: Sequence[Document]) -> Document:
        """The pins are repeated here, so that a search need not read whole statements."""
        by_type = {document.media_type: document.data for document in others}
        pins = slsa.pins_in(by_type.get(slsa.MEDIA_TYPE, b""), digest) or []
        bill = digest_of(by_type[cyclonedx.MEDIA_TYPE]) if cyclonedx.MEDIA_TYPE in by_type else ""
        whole = {"format": FORMAT, "digest": digest, **asdict(replace(self, pins=pins, bill=bill))}
        data = json.dumps(whole, indent=2, sort_keys=True).encode() + b"\n"
        searched = ("name", *listing.FIELDS, *listing.LISTS)
        brief = [{"args": {}, **{n: pin[n] for n in searched if pin.get(n)}} for pin in pins]
        summary = json.dumps({**whole, "tests": [], "pins": brief}, sort_keys=True)
        return Document(".release.json", MEDIA_TYPE, data, summary)

    @classmethod
    def read(cls, whole: Any, digest: str) -> ReleaseRecord | None:
        """None unless it is a sound record of this digest. Whoever can push may have written it."""
        try:
            if (whole["format"], whole["digest"]) != (FORMAT, digest):
                return None
            found = cls.from_json(whole)
            texts = [found.commit, found.bill, *found.names, *(one.name for one in found.tests)]
            numbers = [
                n for one in found.tests for n in (one.cases, one.skipped, one.skipped_for_gpu)
            ]
            is_sound = all(isinstance(text, str) for text in texts) and {*map(type, numbers)} <= {
                int
            }
            return found if is_sound and all(map(listing.is_record, found.pins)) else None
        except (KeyError, TypeError, AttributeError):
            return None

    @classmethod
    def from_json(cls, whole: Mapping[str, Any]) -> ReleaseRecord:
        tests = [TestRun(**_known(TestRun, test)) for test in whole["tests"]]
        return cls(**{**_known(cls, whole), "tests": tests})


def _known(kind: type, whole: Mapping[str, Any]) -> dict[str, Any]:
    """A later release may add fields."""
    return {one.name: whole[one.name] for one in fields(kind) if one.name in whole}
