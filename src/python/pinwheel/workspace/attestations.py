"""The values of --attest, --provenance and --sbom, and of a bake target's `attest`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pinwheel.engine.flag_values import BOOLEANS, parse_attributes, parse_boolean
from pinwheel.errors import InputError
from pinwheel.text import shorten

_TYPES = ("provenance", "sbom")


@dataclass(frozen=True)
class Attestations:
    """Pinwheel's own documents stand in for buildx's. To ask for one type gives both."""

    is_wanted: Mapping[str, bool] = field(default_factory=dict)  # By the types that are named.
    notes: tuple[str, ...] = ()  # On what has no effect.

    @classmethod
    def of(cls, entries: Iterable[Mapping[str, str]]) -> Attestations:
        """Of two entries for one type, the last counts."""
        last = {entry.get("type", ""): entry for entry in entries}
        is_wanted, notes = {}, []
        for kind, entry in last.items():
            if kind not in _TYPES:
                cause = f"Pinwheel makes no attestation of the type {shorten(kind)!r}."
                raise InputError(cause, "give type=provenance or type=sbom.")
            is_wanted[kind] = not parse_boolean(entry.get("disabled", "false"), "disabled")
            for name in sorted(entry.keys() - {"type", "disabled", "mode"}):
                why = "Pinwheel writes its own documents"
                notes.append(f"{shorten(name)}= of the attestation {kind} has no effect: {why}.")
        return cls(is_wanted, tuple(notes))

    @property
    def are_wanted(self) -> bool:
        return any(self.is_wanted.values())

    @property
    def declined(self) -> list[str]:
        return [kind for kind, is_wanted in self.is_wanted.items() if not is_wanted]

    def below(self, other: Attestations) -> Attestations:
        return Attestations({**self.is_wanted, **other.is_wanted}, (*self.notes, *other.notes))


def from_flags(attest: Iterable[str], provenance: str, sbom: str) -> Attestations:
    entries = [parse_attributes(text) for text in attest if text]
    for kind, text in (("provenance", provenance), ("sbom", sbom)):
        if text in BOOLEANS:
            entries.append({"type": kind, "disabled": str(not BOOLEANS[text])})
        elif text:
            entries.append({**parse_attributes(text), "type": kind})
    return Attestations.of(entries)
