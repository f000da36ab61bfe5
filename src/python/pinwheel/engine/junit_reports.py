"""The JUnit report of an image test, and the notes that Pinwheel adds at its end.

A pass is stored with its `Report`, so that must hold all that a release asks about it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from xml.sax.saxutils import quoteattr

_NOTE = re.compile(r"<!-- pinwheel (\w+)=(\S+) -->")


@dataclass(frozen=True)
class Report:
    """What one run of a test file or a command did. It is all zeros where there is no report."""

    cases: int
    skipped: int  # Expected failures and those for want of a GPU too.
    skipped_for_gpu: int
    gpu_cases: int  # Those marked `gpu`, deselected ones too.
    gpu_cases_passed: int
    ended: str

    @classmethod
    def parse(cls, xml: bytes) -> Report:
        # What a test prints is escaped, so it cannot look like a tag or a comment.
        text = xml.decode(errors="replace")
        notes = _NOTE.findall(text)  # Each role of a test adds its own.
        return cls(
            cases=text.count("<testcase "),
            skipped=text.count("<skipped "),
            skipped_for_gpu=len(
                re.findall('<skipped [^>]*message="this machine has no GPU"', text)
            ),
            gpu_cases=sum(int(value) for name, value in notes if name == "gpu_cases"),
            gpu_cases_passed=sum(int(value) for name, value in notes if name == "gpu_cases_passed"),
            ended=dict(notes).get("ended", ""),
        )

    @property
    def no_case_ran(self) -> bool:
        return self.cases <= self.skipped


def of_one_case(name: str, outcome: str, status: int) -> str:
    """The report of a command, or of a test file whose own report is not at hand."""
    inside = {"failed": f'<failure message="status {status}"/>', "skipped": '<skipped message=""/>'}
    counts = f'failures="{int(outcome == "failed")}" skipped="{int(outcome == "skipped")}"'
    return (
        f'<testsuites><testsuite name="pinwheel" tests="1" errors="0" {counts}>'
        f"<testcase name={quoteattr(name)}>{inside.get(outcome, '')}</testcase>"
        "</testsuite></testsuites>"
    )


def joined(reports: Mapping[str, str]) -> str:
    """One report for several. Each suite is named after its key, which is a plain word."""
    suites = (
        re.sub(r'(<testsuite (?:[^>]* )?name=")[^"]*', rf"\g<1>{name}", report)
        for name, report in reports.items()
    )
    inner = re.sub(r"<\?xml [^>]*>|</?testsuites[^>]*>", "", "".join(suites))
    return f"<testsuites>{inner}</testsuites>"


def now() -> str:
    """The time, in a form that sorts as text."""
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")


def note_end(report: Path) -> None:
    """Adds the time by this machine's clock, since a test can replace its own."""
    if report.exists():
        with report.open("a") as file:
            file.write(f"<!-- pinwheel ended={now()} -->\n")
