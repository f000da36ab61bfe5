"""Git pins: a commit's files exactly as committed, with its submodules."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import subprocess
from pathlib import Path
from typing import IO

from pinwheel.disk import locked
from pinwheel.errors import BuildError, InputError
from pinwheel.graph.nodes import Pin
from pinwheel.sources.tree import TreeWriter
from pinwheel.text import redact, shorten

_DEEPEST_SUBMODULE = 16
# A hook or a CI job may have pointed these at the user's own repository.
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT_DIRECTOR.*)"
)


def run_git(
    *args: str | Path, stdin: bytes = b"", **env: str
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *map(str, args)], input=stdin, capture_output=True, env=_environment(**env)
        )
    except FileNotFoundError:
        raise InputError("git is not on PATH.", "install git.") from None


def complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    lines = result.stderr.decode(errors="replace").strip().splitlines()
    fatal = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines or [""]
    return shorten(redact(re.sub("^(fatal|error): ", "", fatal[0])), 300).rstrip(".")


def _environment(**extra: str) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
    return {
        **kept,
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "LC_ALL": "C",
        **extra,
    }


def export(pin: Pin, workspace: Path, cache: Path, writer: TreeWriter) -> None:
    url = pin.location
    if _is_path(url):
        url = os.path.normpath((workspace / pin.file).parent / url)
    _Exporter(pin, cache, writer).export(url, pin.checksum, "", 0, is_trusted=True)


def apply_patches(pin: Pin, root: Path) -> None:
    for name, data in pin.patches:
        # Without a repository or a configuration, nothing converts line endings.
        result = run_git(
            *("-C", root, "apply", "--whitespace=nowarn", "-"),
            stdin=data,
            GIT_CEILING_DIRECTORIES=str(root.resolve().parent),
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
        )
        if result.returncode:
            cause = f"{name} does not apply to {pin.checksum[:12]}: {complaint(result)}."
            fix = "make the patch anew against this source, or drop it."
            if b"\r\n" in data:
                fix += " It has CRLF line endings: check that the source has them too."
            raise InputError(cause, fix, pin.file, pin.lines.get("patches", 0))


def _is_path(url: str) -> bool:
    return ":" not in url.split("/")[0]


class _Exporter:
    def __init__(self, pin: Pin, cache: Path, writer: TreeWriter) -> None:
        self.pin, self.cache, self.writer = pin, cache, writer

    def export(self, url: str, commit: str, prefix: str, depth: int, is_trusted: bool) -> None:
        repo = self.cache / hashlib.sha256(os.fsencode(url)).hexdigest()[:32]
        with locked(repo.with_suffix(".lock")):
            self.fetch(repo, url, commit, prefix, is_trusted)
            submodules = self.write_files(repo, commit, prefix)
            urls = _submodule_urls(repo, commit) if submodules else {}
        for path, inner_commit in submodules:
            self.writer.path(prefix + path).mkdir(exist_ok=True)
            if not self.pin.submodules or path not in urls:
                continue
            if depth == _DEEPEST_SUBMODULE:
                cause = f"submodules nest deeper than the limit of {depth}."
                raise InputError(cause, "set submodules = false.", self.pin.file)
            # A remote repository must not pull this machine's own files into an image.
            is_local = is_trusted and (_is_path(url) or url.startswith("file:"))
            inner_url = _resolve(url, urls[path])
            self.export(inner_url, inner_commit, f"{prefix}{path}/", depth + 1, is_local)

    def fetch(self, repo: Path, url: str, commit: str, prefix: str, is_trusted: bool) -> None:
        # The ref is written last, so a killed fetch cannot pass for a whole one.
        done = f"refs/pinwheel/{commit}"
        git = ("--git-dir", repo, "-c", "protocol.ext.allow=never", "-c", "gc.auto=0")
        if not run_git(*git, "show-ref", "--verify", "--quiet", done).returncode:
            return
        for stale in repo.rglob("*.lock"):  # We hold the lock, so these are a dead git's.
            stale.unlink()
        run_git("init", "--bare", "--quiet", "--template=", repo)
        fetch = (*git, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
        trust = str(int(is_trusted))
        what = f"submodule {prefix[:-1]} at {redact(url)}" if prefix else redact(url)
        if run_git(*fetch, "--depth=1", "--", url, commit, GIT_PROTOCOL_FROM_USER=trust).returncode:
            # Some servers give no bare commit, and the dumb protocol nothing shallow.
            deepen = ["--unshallow"] if (repo / "shallow").exists() else []
            everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            result = run_git(
                *fetch, *deepen, "--prune", "--", url, *everything, GIT_PROTOCOL_FROM_USER=trust
            )
            if result.returncode:
                fix = "check the URL, the network and your git credentials."
                cause = f"cannot fetch {what}: {complaint(result)}."
                raise BuildError(cause, fix, self.pin.file, self.pin.lines.get("repo", 0))
        if run_git(*git, "update-ref", done, f"{commit}^{{commit}}").returncode:
            fix = "check the commit, and that it has been pushed to that repository."
            line = self.pin.lines.get("commit", 0)
            raise InputError(f"there is no commit {commit} in {what}.", fix, self.pin.file, line)

    def write_files(self, repo: Path, commit: str, prefix: str) -> list[tuple[str, str]]:
        """From the objects, not by a checkout, which attributes and configuration would alter."""
        listing = run_git("--git-dir", repo, "ls-tree", "-r", "-z", commit)
        if listing.returncode:
            raise _damaged(repo)
        submodules = []
        command = ["git", "--git-dir", str(repo), "cat-file", "--batch"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_environment()) as objects:
            for row in filter(None, listing.stdout.split(b"\0")):
                head, _, name = os.fsdecode(row).partition("\t")
                mode, kind, sha = head.split()
                if kind == "commit":
                    submodules.append((name, sha))
                    continue
                path = self.writer.path(prefix + name)
                with path.open("wb") as file:
                    if not _copy_blob(objects, sha, file):
                        objects.kill()
                        raise _damaged(repo)
                path.chmod(0o755 if mode == "100755" else 0o644)
                if mode == "120000":
                    self.writer.link(prefix + name, os.fsdecode(path.read_bytes()))
                    path.unlink()
        return submodules


def _copy_blob(objects: subprocess.Popen[bytes], sha: str, file: IO[bytes]) -> bool:
    assert objects.stdin and objects.stdout
    objects.stdin.write(f"{sha}\n".encode())
    objects.stdin.flush()
    header = objects.stdout.readline().split()
    if len(header) != 3:
        return False
    left = int(header[2])
    hasher = hashlib.sha1(b"blob %d\0" % left)
    while left and (chunk := objects.stdout.read(min(left, 1 << 20))):
        hasher.update(chunk)
        left -= file.write(chunk)
    objects.stdout.read(1)
    return hasher.hexdigest() == sha


def _damaged(repo: Path) -> BuildError:
    return BuildError("this cached repository is damaged.", "delete it and run again.", str(repo))


def _submodule_urls(repo: Path, commit: str) -> dict[str, str]:
    result = run_git("--git-dir", repo, "config", "--blob", f"{commit}:.gitmodules", "-z", "--list")
    values = dict(row.partition("\n")[::2] for row in os.fsdecode(result.stdout).split("\0"))
    return {
        path: values[url]
        for key, path in values.items()
        if key.endswith(".path") and (url := key.removesuffix("path") + "url") in values
    }


def _resolve(parent: str, url: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    host = re.match(r"\w+://[^/]*|[^/]*:|", parent)
    assert host
    return host[0] + posixpath.normpath(posixpath.join(parent[host.end() :] or "/", url))
