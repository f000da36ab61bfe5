"""Our patches to a fetched tree."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git import UNCONFIGURED, complaint, run_git

# Every line of a hunk starts with a blank or a sign, so these can only be a file's header.
_SUBMODULE = re.compile(rb"^(index \w+\.\.\w+|(new|deleted) file mode) 160000\r?$", re.MULTILINE)


class DoesNotApplyError(InputError):
    """A patch, cherry-pick or revert that this commit or release does not take."""


def require_whole(pin: Pin) -> None:
    """Outside a repository, `git apply` passes over a submodule's change and reports success."""
    for name, data in pin.patches if pin.kind == "git" and pin.submodules else ():
        if _SUBMODULE.search(data):
            cause = f"{name} moves, adds or removes a submodule, which a patch cannot do here."
            fix = "list its commit in cherry_picks, or pin a fork that has it."
            raise InputError(cause, fix, pin.file, pin.lines.get("patches", 0))


def apply_all(pin: Pin, root: Path) -> None:
    require_whole(pin)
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
