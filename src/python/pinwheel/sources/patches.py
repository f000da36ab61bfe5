"""Our patches to a fetched tree."""

from __future__ import annotations

import os
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git import UNCONFIGURED, complaint, run_git


class DoesNotApplyError(InputError):
    """A patch, cherry-pick or revert that this commit or release does not take."""


def apply_all(pin: Pin, root: Path) -> None:
    for name, data in pin.patches:
        if failure := _apply(root, data):
            cause = f"{name} does not apply to {pin.checksum[:12]}: {failure}."
            fix = "make the patch anew against this source, or drop it."
            if not _apply(root, data, "--reverse", "--check"):
                fix = "drop it: the source already has this change."
            elif b"\r\n" in data:
                fix += " It has CRLF line endings: check that the source has them too."
            raise DoesNotApplyError(cause, fix, pin.file, pin.lines.get("patches", 0))


def _apply(root: Path, patch: bytes, *options: str) -> str:
    # With no repository, not even one that the source holds, nothing converts or filters a file.
    command = ("-C", str(root), "apply", "--whitespace=nowarn", *options, "-")
    result = run_git(*command, stdin=patch, GIT_DIR=os.devnull, **UNCONFIGURED)
    return (complaint(result) or "git failed") if result.returncode else ""
