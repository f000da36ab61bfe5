"""Bisecting the releases of a Python package, in the order of their versions."""

from __future__ import annotations

from dataclasses import replace

from pinwheel.bump.commit_bisection import Verdict
from pinwheel.bump.markdown import code, section
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.pins.package_index import Releases
from pinwheel.text import count


class ReleaseBisection:
    """An end is tried only if the answer would rest on it."""

    def __init__(self, pin: Pin, good: str, bad: str, releases: Releases) -> None:
        self._pin, self._releases = pin, releases
        first, last = releases.choose(good).version, releases.choose(bad).version
        if first >= last:
            cause = f"the good version {first} does not come before the bad one, {last}."
            raise InputError(cause, "give a good version that is older.", pin.file)
        self._versions = [str(one) for one in releases.versions() if first <= one <= last]
        self.good, self.bad = self._versions[0], self._versions[-1]
        self.tried: dict[str, Verdict] = {}

    def next(self) -> str | None:
        """The version to try, until `mark` has judged it. None when there is a result."""
        last_good, *between, first_bad = self._span()
        middle = (len(between) - 1) / 2
        untried = [(abs(i - middle), one) for i, one in enumerate(between) if one not in self.tried]
        if untried:
            return min(untried, key=lambda pair: pair[0])[1]
        return next((end for end in (first_bad, last_good) if end not in self.tried), None)

    def pin_at(self, version: str) -> Pin:
        checksum = self._releases.checksum_of(self._releases.choose(version))
        return replace(self._pin, ref=version, checksum=checksum)

    def mark(self, verdict: Verdict) -> None:
        version = self.next()
        if version is None:
            raise ValueError(f"there is no version left to mark as {verdict}")
        if (version, verdict) in ((self.good, "bad"), (self.bad, "good")):
            given = "good" if version == self.good else "bad"
            cause = f"{self._pin.location} {version} was given as {given}, but is {verdict}."
            raise BuildError(cause, "check the tests, or widen the range.", self._pin.file)
        self.tried[version] = verdict

    def candidates(self) -> list[str]:
        """What can still be the first bad release. In the end one, unless some were skipped."""
        return self._span()[1:]

    def result(self) -> str:
        last_good, left = self._span()[0], self.candidates()
        ends = f"from good {code(self.good)} to bad {code(self.bad)}"
        parts = [
            f"## Bisection of {code(self._pin.name)}",
            f"Tried {len(self.tried)} of {count(len(self._versions), 'release')} "
            f"of {code(self._pin.location)}, {ends}.",
        ]
        if len(left) == 1:
            parts.append(f"The first bad release is {code(left[0])}, after {code(last_good)}.")
        else:
            parts.append(f"Skipped releases hide the answer: the first bad one is of {len(left)}.")
            parts += section("Candidates", [code(version) for version in left])
        return "\n\n".join(parts) + "\n"

    def _span(self) -> list[str]:
        """The versions from the newest that counts as good to the oldest that counts as bad."""
        verdicts = [self.tried.get(version) for version in self._versions]
        start = max((i for i, verdict in enumerate(verdicts) if verdict == "good"), default=0)
        end = verdicts.index("bad") if "bad" in verdicts else len(verdicts) - 1
        return self._versions[start : end + 1]
