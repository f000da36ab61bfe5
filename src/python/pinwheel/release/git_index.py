"""An index in a git repository, read from its objects and changed with no checkout."""

from __future__ import annotations

import os
import posixpath
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from time import sleep, time
from urllib.parse import unquote

from pinwheel.errors import BuildError, InputError
from pinwheel.release.github_api import token_for
from pinwheel.sources.git.command import complaint, run_git
from pinwheel.wheels.index import urls
from pinwheel.wheels.index.files import HTML
from pinwheel.wheels.index.pages import Change, Tree

_MOST_RACES = 100
_MOST_REFUSALS = 4
_HELPER = (
    """!f() { printf 'username=%s\\npassword=%s\\n' "$PINWHEEL_USER" "$PINWHEEL_SECRET"; }; f"""
)


def split_login(url: str) -> tuple[str, str]:
    """The URL without its credentials, and those as USER:PASSWORD."""
    if "://" not in url:
        return url, ""
    parts = urls.split(url, "the index")
    if parts.scheme in ("http", "https"):
        login, _, host = parts.netloc.rpartition("@")
        return parts._replace(netloc=host).geturl(), login
    if parts.password is not None:
        raise InputError("the index's URL has a password that git cannot use.", "remove it.")
    return url, ""


class GitIndex:
    def __init__(self, url: str, branch: str, root: str, clone: Path) -> None:
        self._url, login = split_login(url)
        self._root, self._clone, self._tip = root, clone, ""
        self._files: dict[str, tuple[str, str]] = {}
        self._options, self._env = _credentials(self._url, login)
        if branch:
            self._git("create a clone of", "init", "--bare", "--template=")
        else:
            shallow = ("--bare", "--template=", "--no-local", "--no-tags", "--depth=1")
            self._git("read", "clone", *shallow, "--", self._url, clone)
            branch = self._git("read", "symbolic-ref", "HEAD").removeprefix("refs/heads/")
        self._ref = f"refs/heads/{branch}"
        self._refresh()

    def read(self, path: str) -> bytes | None:
        full = above = posixpath.join(self._root, path)
        mode, blob = self._files.get(full, ("100644", ""))
        while (above := posixpath.dirname(above)) and mode.startswith("100"):
            mode = mode if self._files.get(above, ("040000",))[0] == "040000" else ""
        if not mode.startswith("100"):  # A commit would silently replace what is in the way.
            cause = "a link, file, folder or submodule is in this page's way."
            raise InputError(cause, "move it, or give the index another path.", self.shown(path))
        return self._check("read", self._run("cat-file", "blob", blob)) if blob else None

    def children(self, folder: str) -> list[str]:
        parent = posixpath.join(self._root, folder).rstrip("/")
        pages = (posixpath.dirname(x) for x in self._files if x.endswith(f"/{HTML}"))
        return [name for above, name in map(posixpath.split, pages) if above == parent]

    def shown(self, path: str) -> str:
        return f"{self._url}/{posixpath.join(self._root, path)}"

    def update(self, edit: Callable[[Tree], Change]) -> Change:
        """Pushes one commit. If the branch has moved, makes the edit anew on its tip."""
        self._refresh()
        refusals = 0
        for races in range(_MOST_RACES):
            change = edit(self)
            if not change.files:
                return change
            self._commit(change)
            result = self._run("push", "--no-verify", "--", self._url, f"refs/new:{self._ref}")
            if not result.returncode:
                return change
            sleep(random.uniform(0, min(0.05 * 2**races, 2)))
            refusals = 0 if self._refresh() else refusals + 1
            if refusals == _MOST_REFUSALS:
                break
        raise self._failure("push to", result)

    def _refresh(self) -> bool:
        """Whether the branch has moved."""
        rows = self._git("read", "ls-remote", "--", self._url, self._ref).splitlines()
        tip = next((row.split()[0] for row in rows if row.split()[1] == self._ref), "")
        if tip == self._tip:
            return False
        self._tip, self._files = "", {}
        if tip:
            refspec = f"+{self._ref}:refs/tip"
            self._git("read", "fetch", "--no-tags", "--depth=1", "--", self._url, refspec)
            self._tip = self._git("read", "rev-parse", "refs/tip")
            for row in filter(None, self._git("read", "ls-tree", "-rtz", self._tip).split("\0")):
                head, _, name = row.partition("\t")
                mode, _, blob = head.split()
                self._files[name] = mode, blob
        return True

    def _commit(self, change: Change) -> None:
        def data(content: bytes) -> bytes:
            return b"data %d\n%b\n" % (len(content), content)

        who = self._run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT").stdout
        who = who or b"Pinwheel <pinwheel@localhost> %d +0000\n" % time()
        message = "\n".join(["Update the wheel index", "", *change.changed])
        stream = [b"commit refs/new\ncommitter ", who, data(f"{message.strip()}\n".encode())]
        if self._tip:
            stream.append(f"from {self._tip}\n".encode())
        for path, content in change.files.items():
            full = posixpath.join(self._root, path)
            mode = self._files.get(full, ("100644",))[0]
            stream += [os.fsencode(f"M {mode} inline {full}\n"), data(content)]
        self._check("commit to", self._run("fast-import", "--force", stdin=b"".join(stream)))

    def _run(self, *args: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        settings = ("gc.auto=0", "maintenance.auto=false", "protocol.ext.allow=never")
        stall = ("http.lowSpeedLimit=1", "http.lowSpeedTime=300")
        options = [word for each in (*settings, *stall, *self._options) for word in ("-c", each)]
        return run_git("--git-dir", self._clone, *options, *args, stdin=stdin, **self._env)

    def _git(self, doing: str, *args: str | Path) -> str:
        return os.fsdecode(self._check(doing, self._run(*args))).rstrip("\n")

    def _check(self, doing: str, result: subprocess.CompletedProcess[bytes]) -> bytes:
        if result.returncode:
            raise self._failure(doing, result)
        return result.stdout

    def _failure(self, doing: str, result: subprocess.CompletedProcess[bytes]) -> BuildError:
        if secret := self._env.get("PINWHEEL_SECRET"):
            result.stderr = result.stderr.replace(os.fsencode(secret), b"***")
        # A push ends with "failed to push some refs", and gives its reason before that.
        reasons = [x for x in result.stderr.splitlines() if x.startswith(b" ! ")]
        result.stderr = b"\n".join(reasons).lstrip(b" !") or result.stderr
        fix = "check the URL, the network, your git credentials and the branch's protection."
        return BuildError(f"cannot {doing} {self._url}: {complaint(result)}.", fix)


def _credentials(url: str, login: str) -> tuple[list[str], dict[str, str]]:
    """A helper for this host alone. Git would carry an extra header along a redirect."""
    user, has_password, secret = (unquote(part) for part in login.partition(":"))
    if login and not has_password:  # A token may stand in the user's place.
        user, secret = "x-access-token", user
    elif not login and "://" in url:
        user, secret = "x-access-token", token_for(url)
    if not secret:
        return [], {}
    key = f"credential.{'/'.join(url.split('/')[:3])}.helper"
    # The empty value drops the user's own helpers, one of which might store the secret.
    return [f"{key}=", f"{key}={_HELPER}"], {"PINWHEEL_USER": user, "PINWHEEL_SECRET": secret}
