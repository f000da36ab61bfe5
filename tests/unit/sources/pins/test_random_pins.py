"""Random repositories and patches, against `git clone --recurse-submodules` and `git am`."""

import os
from random import Random

import pytest

from pinwheel.sources.context import tree
from support.files import commit, git, write
from unit.sources.pins.pinning import (
    at,
    workspace,  # noqa: F401
)

SEEDS = int(os.environ.get("PINWHEEL_PIN_SEEDS", "6"))
NAMES = ("a.c", "with space", "é", "dir/b", "dir/deep/c", '"quoted"', "-dash")
SETTINGS = (
    *("update = none", "update = merge", "Update = none", "update = none\nupdate = checkout"),
    *("branch = .", "shallow = true", "ignore = dirty", "fetchRecurseSubmodules = false", ""),
)


def change_files(rng, repo):
    for name in rng.sample(NAMES, 3):
        path, kind = repo / name, rng.choice(("text", "crlf", "binary", "link", "mode", "move"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "mode" and path.is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o111)
        elif kind == "move" and os.path.lexists(path):
            path.rename(repo / rng.choice([name for name in NAMES if "/" not in name]))
        else:
            path.unlink(missing_ok=True)
            line = f"{rng.random()}"
            data = {"crlf": f"{line}\r\n", "binary": f"\0{line}"}.get(kind, f"{line} \nend")
            path.symlink_to(line) if kind == "link" else path.write_bytes(data.encode())


def random_repository(rng, repo, depth=0):
    commit(repo)
    change_files(rng, repo)
    links, sections = {}, []
    for number in range(rng.randrange(not depth, 3 - depth)):
        inner, path = repo.with_name(f"{repo.name}{number}"), f"third party/{number}"
        links[path] = random_repository(rng, inner, depth + 1)
        commit(inner, {"later": ""})
        url = rng.choice((f"../{inner.name}", f"./../{inner.name}/", inner, inner.as_uri()))
        name = rng.choice((path, f"lib.{number}.path"))
        sections.append(f'[submodule "{name}"]\npath = {path}\nurl = {url}\n{rng.choice(SETTINGS)}')
        (repo / path).mkdir(parents=True)
    sections.append(rng.choice(("", '[submodule "gone"]\npath = gone\nurl = ../nowhere')))
    write(repo, {".gitmodules": "\n".join(sections) + "\n"})
    git(repo, "add", "--all")
    for path, sha in links.items():
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{sha},{path}")
    return commit(repo)


def entries(root):
    names = (name for name in tree.walk(root) if ".git" not in name.split("/"))
    return {name: tree.entry(str(root / name)) for name in names}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_pin_has_the_files_that_git_gives(ws, seed):
    rng = Random(seed)
    pinned = random_repository(rng, ws.repo)
    git(ws.root, "clone", "--recurse-submodules", ws.repo, "clone")
    for number in range(rng.randrange(3)):
        commits = rng.randint(1, 3)
        for _ in range(commits):
            change_files(rng, ws.repo)
            commit(ws.repo, {"news": f"{rng.random()}\n"})
        patch = ws.root / f"{number}.patch"
        git(ws.repo, "format-patch", f"-{commits}", f"--output={patch}")
        git(ws.root / "clone", "am", "--keep-cr", patch)
        ws.patches[patch.name] = patch.read_bytes()
    listed = [f"patches/{name}" for name in ws.patches]
    assert entries(ws.fetch(at(pinned, more=f"patches = {listed}"))) == entries(ws.root / "clone")
