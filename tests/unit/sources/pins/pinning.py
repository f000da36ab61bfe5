"""A workspace with one pin, `p/pin.toml`, and a cache of its own."""

import os
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinwheel.bump import pin_holders
from pinwheel.sources.context import tree
from pinwheel.sources.git.command import Remotes
from pinwheel.sources.pins import resolution
from pinwheel.sources.pins.fetch import fetch
from pinwheel.sources.pins.pin_file import load_pin


class Workspace:
    def __init__(self, root):
        self.root, self.repo, self.patches = root, root / "repo", {}
        self.remotes = Remotes(root, root / "git", pause=0)

    def configure(self, **settings):
        self.remotes = replace(self.remotes, **settings)

    def scratch(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def pin(self, text):
        files = {f"p/patches/{name}": data for name, data in self.patches.items()}
        return load_pin("p/pin.toml", {"p/pin.toml": os.fsencode(text), **files})

    def fetch(self, pin, indexes=()):
        pin = self.pin(pin) if isinstance(pin, str) else pin
        return fetch(pin, self.remotes, indexes, self.scratch())

    def files(self, pin, indexes=()):
        root = self.fetch(pin, indexes)
        paths = {name: root / name for name in tree.walk(root)}
        return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}

    def lock(self, text, also=()):
        data = os.fsencode(text)
        return os.fsdecode(
            resolution.locked(self.pin(text), data, self.remotes, (), self.scratch(), also)
        )

    def moves(self, text, to, indexes=()):
        pin, store = self.pin(text), SimpleNamespace(scratch=lambda: nullcontext(self.scratch()))
        session = SimpleNamespace(remotes=self.remotes, indexes=indexes, store=store)
        return pin_holders.prepare(
            session, pin, pin_holders.Scope([]), {pin.file: os.fsencode(text)}, to
        )

    def bump(self, text, to, indexes=()):
        """With the pin file's new text."""
        moves = self.moves(text, to, indexes)
        return replace(moves.bumps[0], data=next(iter(moves.files.values()), os.fsencode(text)))

    def cached(self):
        (found,) = (path for path in self.remotes.cache.iterdir() if path.is_dir())
        return found


def at(commit, repo="../repo", more=""):
    return f'repo = "{repo}"\ncommit = "{commit}"\n{more}'


@pytest.fixture(name="ws")
def workspace(tmp_path, monkeypatch):
    """Git's configuration is the file `gitconfig`, which does not exist yet."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(tmp_path)
