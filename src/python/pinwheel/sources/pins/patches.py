"""Our patches to a fetched tree."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.git.command import UNCONFIGURED, complaint, run_git

# Every line of a hunk starts with a blank or a sign, so these can only be a file's header.
_SUBMODULE = re.compile(rb"^(index \w+\.\.\w+|(new|deleted) file mode) 160000\r?$", re.MULTILINE)
_MAIL = re.compile(rb"^(?=From [0-9a-f]{40,64} \w{3} \w{3} )", re.MULTILINE)
_ENCODED = re.compile(rb"^Content-Transfer-Encoding: (base64|quoted-p)", re.MULTILINE | re.I)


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
    commits = [(name, commit) for name, patch in pin.patches for commit in _commits_in(patch)]
    for name, data in commits:
        if failure := _apply(root, data):
            cause = f"{name} does not apply to {pin.checksum[:12]}: {failure}."
            fix = "make the patch anew against this source, or drop it."
            if not _apply(root, data, "--reverse", "--check"):
                fix = "drop it: the source already has this change."
            elif b"\r\n" in data:
                fix += " It has CRLF line endings: check that the source has them too."
            raise DoesNotApplyError(cause, fix, pin.file, pin.lines.get("patches", 0))


def has_mails(pin: Pin) -> bool:
    """Whether a patch is more than `git apply` can take at once."""
    return any(len(_MAIL.findall(data)) > 1 or _ENCODED.search(data) for _, data in pin.patches)


def _commits_in(patch: bytes) -> Iterator[bytes]:
    """The commits of a patch, as `git am` takes them.

    Given all at once, `git apply` can miss a later deletion.
    """
    for mail in filter(None, _MAIL.split(patch)) if _MAIL.match(patch) else [patch]:
        if _ENCODED.search(mail):
            yield _decoded(mail)
        elif mail == patch or re.search(rb"^(diff -|--- )", mail, re.MULTILINE):
            yield mail  # Else it is a cover letter, or an empty commit.


def _decoded(mail: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "message"), Path(folder, "patch")
        run_git("mailinfo", *files, stdin=mail, GIT_DIR=os.devnull, **UNCONFIGURED)
        return files[1].read_bytes() if files[1].exists() else mail


def _apply(root: Path, patch: bytes, *options: str) -> str:
    # With no repository, not even one that the source holds, nothing converts or filters a file.
    command = ("-C", str(root), "apply", "--whitespace=nowarn", *options, "-")
    result = run_git(*command, stdin=patch, GIT_DIR=os.devnull, **UNCONFIGURED)
    return (complaint(result) or "git failed") if result.returncode else ""
