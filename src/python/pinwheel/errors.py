"""The errors that a person sees: a place, a cause and a fix, never a traceback."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable, Sequence
from typing import Any


class PinwheelError(Exception):
    exit_status = 1
    shell: tuple[str, ...] = ()  # The command that opens a shell where it happened.
    was_announced = False  # It was shown when it happened, before the run had ended.
    events: Sequence[Any] = ()  # Each `execute.summary.Event` of the run that it ended.

    def __init__(self, cause: str, fix: str = "", file: str = "", line: int = 0) -> None:
        # Passing every field up lets the error be pickled across the worker's boundary.
        super().__init__(cause, fix, file, line)
        self.cause, self.fix, self.file, self.line = cause, fix, file, line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        text = f"{place}: {self.cause}" if place else self.cause
        return f"{text}\nFix: {self.fix}" if self.fix else text


class InputError(PinwheelError):
    """A file, argument or machine that Pinwheel cannot work with."""

    exit_status = 2


class BuildError(PinwheelError):
    """A build, fetch or check that ran and failed."""


class WrongBytesError(BuildError):
    """A source has a file of the locked name, with another hash."""


class UnavailableError(BuildError):
    """The error for a locked file that no source has."""


class RegistryError(BuildError):
    """A registry that does not answer, or refuses."""


class RegistryRefusedError(RegistryError):
    """A registry that understood a request, and would refuse it again."""

    status = 0
    codes: tuple[str, ...] = ()  # Those of the OCI specification, such as DIGEST_INVALID.


class RegistryDeniedError(RegistryRefusedError):
    """A registry that answers 401 or 403 to our login."""


class ImmutableTagError(RegistryError):
    """A registry that will not move a tag."""


class DamagedBlobError(RegistryError):
    """A blob whose bytes are not those that its digest names."""

    digest = registry = ""


class RegistryUnavailableError(RegistryError):
    """A failure that may pass, such as a connection that was refused or cut."""

    registry = ""
    retry_after = 0.0  # In seconds.


class RegistryBusyError(RegistryUnavailableError):
    """A registry that answers with 429 or 5xx, which says nothing of what it holds."""


class RegistryFaultError(RegistryBusyError):
    """A registry that answers with 500, as one also does for a single damaged entry."""


FULL_DISK_FIX = "free some space. `pinwheel store --max-size` prunes what Pinwheel keeps."


def from_os_error(error: OSError) -> BuildError:
    """The message for a file operation that failed through no fault of the input."""
    place = str(error.filename or "")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BuildError(f"the disk is full: {error.strerror}.", FULL_DISK_FIX, place)
    return BuildError(f"{error.strerror or error}.", "", place)


def suggest(word: str, known: Iterable[str]) -> str:
    """A fix for a misspelt name: the nearest known one, else the list of them."""
    names = sorted(set(known))
    folded = {name.lower(): name for name in names}
    near = difflib.get_close_matches(word[:200].lower(), list(folded)[:2000], n=1, cutoff=0.75)
    if near:
        return f"did you mean {folded[near[0]]}?"
    if not names:
        return "remove it."
    return f"use one of {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
