"""The history of a published pin, where this machine has it. Nothing is fetched."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pinwheel.errors import InputError
from pinwheel.sources.git.command import complaint, run_git
from pinwheel.sources.git.objects import DamagedError
from pinwheel.sources.pins.git_cache import cache_name


@dataclass(frozen=True)
class History:
    """Answers as `git_cache.Repository` does, and changes nothing in the repository."""

    path: Path

    def read(self, *args: str) -> str:
        done = run_git("--git-dir", self.path, *args, GIT_NO_LAZY_FETCH="1")
        if done.returncode:
            raise DamagedError.at(self.path)
        return os.fsdecode(done.stdout)

    def require_history(self, commit: str) -> None:
        """Does nothing: the history is here, or `Sources` would not have given this."""

    def has_all_of(self, commit: str) -> bool:
        try:
            roots = self.read("rev-list", "--max-parents=0", "--end-of-options", commit).split()
        except DamagedError:
            return False
        cuts = self.path / "shallow"
        return not (cuts.is_file() and {*roots} & {*cuts.read_text().split()})


class Sources:
    def __init__(self, checkouts: Mapping[str, str], cache: Path) -> None:
        """Finds the repositories on this machine.

        `checkouts` is by pin. `cache` holds the repositories that builds have fetched.
        """
        self._cache, self._checkouts = cache, {}
        for name, folder in checkouts.items():
            found = run_git("-C", folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
            if found.returncode:
                raise InputError(f"{complaint(found)}.", "give a clone of the pin.", folder)
            self._checkouts[name] = Path(os.fsdecode(found.stdout).removesuffix("\n"))

    def history(self, pin: str, url: str, *commits: str) -> History | None:
        places = (self._checkouts.get(pin), self._cache / cache_name(url))
        histories = (History(place) for place in places if place and place.is_dir())
        return next((one for one in histories if all(map(one.has_all_of, commits))), None)
