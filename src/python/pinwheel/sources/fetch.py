"""A pin to its verified tree of files. This happens before BuildKit, never inside it."""

from __future__ import annotations

from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources import archive, git, tree
from pinwheel.text import redact, shorten


def require_locked(pin: Pin) -> None:
    if pin.checksum:
        return
    ref = shorten(pin.ref)
    fix = "set sha256."
    if pin.kind == "git":
        fix = (
            f"set commit to all 40 digits; `git ls-remote {redact(pin.location)} {ref}` gives them."
        )
    cause = f"the pin {pin.name} is unlocked: {ref} can move, so it plans but does not build."
    raise InputError(cause, fix, pin.file, pin.lines.get("ref", 0))


def fetch(
    pin: Pin, workspace: Path, git_cache: Path, indexes: tuple[str, ...], scratch: Path
) -> Path:
    """Returns a folder inside `scratch`."""
    require_locked(pin)
    root = scratch / "tree"
    root.mkdir()
    writer = tree.TreeWriter(root, pin.file)
    if pin.kind == "git":
        git.export(pin, workspace, git_cache, writer)
    else:
        archive.export(pin, indexes, scratch, writer)
    writer.finish()
    top = list(root.iterdir())
    if pin.kind != "git" and len(top) == 1 and top[0].is_dir() and not top[0].is_symlink():
        root = top[0]
    git.apply_patches(pin, root)
    tree.normalise_modes(root)
    return root
