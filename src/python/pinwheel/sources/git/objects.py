"""A cached repository's objects. Git trusts what is on its disk, so each is hashed here."""

from __future__ import annotations

import hashlib
import io
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pinwheel.errors import BuildError
from pinwheel.sources.git.command import UNCONFIGURED, environment


class DamagedError(BuildError):
    @classmethod
    def at(cls, repo: Path) -> DamagedError:
        cause = "this cached repository is damaged, also when fetched anew."
        return cls(cause, "check the disk, and the original with `git fsck`.", str(repo))


class Objects:
    def __init__(self, repo: Path, questions: IO[bytes], answers: IO[bytes]) -> None:
        self._repo, self._questions, self._answers = repo, questions, answers

    def copy(self, sha: str, file: IO[bytes]) -> bytes:
        """Returns the object's kind."""
        with suppress(BrokenPipeError):  # Then no answer comes either.
            os.write(self._questions.fileno(), f"{sha}\n".encode())
        header = self._answers.readline().split()
        if len(header) != 3:
            raise DamagedError.at(self._repo)
        kind, left = header[1], int(header[2])
        hasher = hashlib.sha1(b"%s %d\0" % (kind, left))
        while left and (chunk := self._answers.read(min(left, 1 << 20))):
            hasher.update(chunk)
            left -= file.write(chunk)
        if hasher.hexdigest() != sha:
            raise DamagedError.at(self._repo)
        self._answers.read(1)
        return kind

    def read(self, sha: str) -> bytes:
        self.copy(sha, content := io.BytesIO())
        return content.getvalue()

    def tree(self, sha: str) -> bytes:
        """The entries of a tree, or of the tree of a commit or a tag."""
        while self.copy(sha, content := io.BytesIO()) != b"tree":
            sha = content.getvalue().split(maxsplit=2)[1].decode()
        return content.getvalue()


@contextmanager
def objects_of(repo: Path) -> Iterator[Objects]:
    command, pipe = ["git", "--git-dir", str(repo), "cat-file", "--batch"], subprocess.PIPE
    env = environment(**UNCONFIGURED)
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env
    ) as git:
        assert git.stdin and git.stdout
        yield Objects(repo, git.stdin, git.stdout)
