"""Files and git repositories for tests."""

import os
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
}


def write(root, files):
    """Text is dedented; bytes are written as they are."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
    return Path(root)


def replace(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def git(repo, *args):
    command = ["git", "-C", str(repo), "-c", "protocol.file.allow=always", *map(str, args)]
    return subprocess.run(
        command, env=GIT_ENV, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(repo, files=None):
    """Makes the repository if need be, and returns the new commit."""
    Path(repo).mkdir(parents=True, exist_ok=True)
    write(repo, files or {})
    if not Path(repo, ".git").exists():
        git(repo, "init", "--quiet", "--initial-branch=main")
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--allow-empty", "--message=change")
    return git(repo, "rev-parse", "HEAD")
