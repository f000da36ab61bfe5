"""What one publish adds to an image's other documents: its commit, its names and its tests."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from pinwheel.engine import junit_reports
from pinwheel.engine.hardware import arch_of
from pinwheel.oci.manifests import digest_of
from pinwheel.release.provenance import cyclonedx, listing, slsa
from pinwheel.release.provenance.attached_files import Document
from pinwheel.sources.git.command import run_git

FORMAT = 1
MEDIA_TYPE = "application/vnd.pinwheel.release+json"


@dataclass(frozen=True)
class TestRun:
    """One run of an image test. It passed, failed, or had all of its cases skipped."""

    name: str
    passed: bool
    cases: int = 0
    skipped: int = 0  # Those for want of a GPU too.
    skipped_for_gpu: int = 0
    gpus: str = ""  # Those of the machine that ran it.
    platform: str = ""  # Where the image is one of several.
    all_skipped: bool = False
    gpu_cases: int = 0  # Those marked `gpu`, deselected ones too.
    gpu_cases_passed: int = 0
    ended: str = ""  # In UTC. A cached run keeps its time. Empty where that is not known.

    __test__ = False

    @classmethod
    def of(cls, name: str, status: int, parsed: junit_reports.Report, gpus: str) -> TestRun:
        return cls(
            name=name,
            passed=status == 0 and not parsed.no_case_ran,
            cases=parsed.cases,
            skipped=parsed.skipped,
            skipped_for_gpu=parsed.skipped_for_gpu,
            gpus=gpus,
            all_skipped=status == 0 and parsed.no_case_ran,
            gpu_cases=parsed.gpu_cases,
            gpu_cases_passed=parsed.gpu_cases_passed,
            ended=parsed.ended or junit_reports.now(),  # A run that timed out has no report.
        )

    @classmethod
    def from_json(cls, whole: Mapping[str, Any]) -> TestRun:
        run = cls(**_known(cls, whole))
        if re.fullmatch(r"\d+(,\d+)*", run.gpus):  # Older records have the kernel's numbers.
            run = replace(run, gpus=",".join(sorted({*map(arch_of, run.gpus.split(","))})))
        if run.passed and run.cases <= run.skipped:  # As records without `all_skipped` have it.
            return replace(run, passed=False, all_skipped=True)
        return run

    @property
    def failed(self) -> bool:
        return not (self.passed or self.all_skipped)


@dataclass(frozen=True)
class ReleaseRecord:
    """One publish of an image. It has no time of its own, so publishing again adds nothing."""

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
        return replace(self, pins=pins, bill=bill).as_document(digest)

    def as_document(self, digest: str) -> Document:
        whole = {"format": FORMAT, "digest": digest, **asdict(self)}
        data = json.dumps(whole, indent=2, sort_keys=True).encode() + b"\n"
        searched = ("name", *listing.FIELDS, *listing.LISTS)
        brief = [{"args": {}, **{n: pin[n] for n in searched if pin.get(n)}} for pin in self.pins]
        summary = json.dumps({**whole, "tests": [], "pins": brief}, sort_keys=True)
        return Document(".release.json", MEDIA_TYPE, data, summary)

    @classmethod
    def read(cls, whole: Any, digest: str) -> ReleaseRecord | None:
        """Reads a record, if it is a sound one of this digest.

        Whoever can push may have written it.
        """
        try:
            if (whole["format"], whole["digest"]) != (FORMAT, digest):
                return None
            found = cls.from_json(whole)
            texts, numbers = [found.commit, found.bill, *found.names], []
            for run in found.tests:
                texts += [run.name, run.gpus, run.platform, run.ended]
                numbers += [run.cases, run.skipped, run.skipped_for_gpu]
                numbers += [run.gpu_cases, run.gpu_cases_passed]
            is_sound = {*map(type, texts)} <= {str} and {*map(type, numbers)} <= {int}
            return found if is_sound and all(map(listing.is_record, found.pins)) else None
        except (KeyError, TypeError, AttributeError):
            return None

    @classmethod
    def from_json(cls, whole: Mapping[str, Any]) -> ReleaseRecord:
        tests = [TestRun.from_json(test) for test in whole["tests"]]
        return cls(**{**_known(cls, whole), "tests": tests})


def _known(kind: type, whole: Mapping[str, Any]) -> dict[str, Any]:
    """A later release may add fields."""
    return {one.name: whole[one.name] for one in fields(kind) if one.name in whole}
