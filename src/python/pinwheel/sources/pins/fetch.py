"""A pin to its verified tree of files. This happens before BuildKit, never inside it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from pinwheel.errors import BuildError, InputError
from pinwheel.graph.keys import digest, pin_facts
from pinwheel.graph.nodes import Pin
from pinwheel.sources.context import tree
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins import commit_log, patches, picks
from pinwheel.sources.pins.export import export
from pinwheel.sources.pins.git_cache import using
from pinwheel.sources.pins.logins import without_login
from pinwheel.sources.pins.origin import Origin
from pinwheel.text import count, shorten

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\s"
)
_LARGEST_LFS_POINTER = 1024


def require_locked(pin: Pin) -> None:
    if pin.checksum:
        return
    ref = shorten(pin.release or pin.ref)
    fix = "set sha256."
    if pin.kind == "python":
        fix = "run `pants generate-lockfiles` to write its sha256, or `pants bump --to=VERSION`."
    if pin.kind == "git":
        url = without_login(pin.location, pin.file)
        fix = f"set commit to all 40 digits; `git ls-remote {url} {ref}` gives them."
    cause = f"the pin {pin.name} is unlocked: {ref} can move, so it plans but does not build."
    raise InputError(cause, fix, pin.file, pin.lines.get("ref", 0))


def record_key(pin: Pin) -> str:
    """What to store a fetched tree under: its key, and the checks that it passed."""
    checks = (pin.trees.get(pin.checksum), sorted(pin.contains), pin.lfs_pointers)
    return digest("fetched", pin_facts(pin).key, *checks)


def fetch(pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path) -> Path:
    """Returns a folder inside `scratch`."""
    require_locked(pin)
    require_fixes(pin, remotes)
    root, _ = unpatched(pin, remotes, indexes, scratch)
    root = with_picks(pin, remotes, root, scratch)
    patches.apply_all(pin, root)
    tree.normalise_modes(root)
    return root


def with_picks(pin: Pin, remotes: Remotes, root: Path, scratch: Path) -> Path:
    """The files after the pin's cherry-picks and reverts. `root` holds them from before."""
    if not pin.cherry_picks and not pin.reverts:
        return root
    commit = using(Origin.of(pin, remotes), lambda repo: picks.edited_commit(repo, pin))
    (scratch / "picked").mkdir()
    return unpatched(replace(pin, checksum=commit), remotes, (), scratch / "picked")[0]


def require_fixes(pin: Pin, remotes: Remotes) -> None:
    if not pin.contains:
        return
    if missing := using(Origin.of(pin, remotes), lambda repo: commit_log.missing_fixes(repo, pin)):
        lacks = "; and ".join(f"{fix}, which {why}" for fix, why in missing.items())
        fix = "move to a commit that has it, or take it out of contains."
        if any(name.startswith("#") for name in missing):
            fix += " If no commit's message names the pull request, list its commit instead."
        cause = f"{pin.name} at {pin.checksum[:12]} must contain {lacks}."
        raise BuildError(cause, fix, pin.file, pin.lines.get("contains", 0))


def unpatched(
    pin: Pin, remotes: Remotes, indexes: tuple[str, ...], scratch: Path
) -> tuple[Path, str]:
    """A folder inside `scratch` and its hash, which is the recorded one if there is one."""
    root = scratch / "tree"
    root.mkdir()
    writer = tree.TreeWriter(root, pin.file)
    try:
        if pin.kind == "git":
            export(Origin.of(pin, remotes), pin.checksum, writer)
        else:
            from pinwheel.sources.pins import tarballs  # Slow to import, and a hit needs none.

            tarballs.export(pin, remotes, indexes, scratch, writer)
        writer.finish()
    except OSError as error:
        name = shorten(str(error.filename2 or error.filename or "").removeprefix(f"{root}/"), 200)
        cause = f"cannot write {name or 'the source'}: {error.strerror or error}."
        raise BuildError(cause, "check the disk, and that path in the source.", pin.file) from None
    top = list(root.iterdir())
    if pin.kind != "git" and len(top) == 1 and top[0].is_dir() and not top[0].is_symlink():
        root = top[0]
    tree.normalise_modes(root)
    _refuse_lfs(pin, root)
    found = tree.source_hash(root)
    if found != (recorded := pin.trees.get(pin.checksum, found)):
        cause = f"the files of {pin.checksum[:12]} have the hash {found}, not {recorded}."
        fix = (
            "if you changed submodules, delete this line and lock again; else distrust the source."
        )
        raise BuildError(cause, fix, pin.file, pin.lines.get(pin.checksum, 0))
    return root, found


def _refuse_lfs(pin: Pin, root: Path) -> None:
    if pin.lfs_pointers:
        return
    if names := sorted(name for name in tree.walk(root) if _is_lfs_pointer(root / name)):
        cause = (
            f"the source keeps {count(len(names), 'file')} in Git LFS, which Pinwheel does not "
            f"fetch: {shorten(', '.join(names), 200)}."
        )
        fix = "if the build does not read them, set lfs_pointers = true; else pin a whole archive."
        raise InputError(cause, fix, pin.file, pin.lines.get("repo", 0))


def _is_lfs_pointer(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_LFS_POINTER:
        return False
    return bool(_LFS_POINTER.match(path.read_bytes()))
