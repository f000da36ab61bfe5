"""A checkout that stands in for a pin must have the submodules that the pin would have."""

import pytest

from support.cli import attempt
from support.files import commit, git, write


@pytest.mark.parametrize("update", ["checkout", "none"])
def test_a_submodule_may_be_empty_only_if_a_clone_leaves_it_so(
    docker_env, tmp_path, monkeypatch, update
):
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    commit(tmp_path / "inner", {"inner.h": "h"})
    commit(lib := tmp_path / "lib", {"a.c": "a"})
    git(lib, "submodule", "--quiet", "add", tmp_path / "inner", "inner")
    git(lib, "config", "--file=.gitmodules", "submodule.inner.update", update)
    files = {
        "3rdparty/lib/pin.toml": f'repo = "{lib}"\ncommit = "{commit(lib)}"\n',
        "Dockerfile": "FROM scratch\nCOPY --from=lib-src / /",
    }
    commit(write(tmp_path / "repo", files))
    monkeypatch.chdir(tmp_path / "repo")
    git(tmp_path, "clone", lib, "plain")
    git(tmp_path, "clone", "--recurse-submodules", lib, "whole")

    def build(clone):
        return attempt("build", ".", f"--source=lib={tmp_path / clone}", f"--output=../{clone}-out")

    assert build("whole").status == 0
    output = build("plain")
    if (tmp_path / "whole/inner/inner.h").exists():
        assert (output.status, "git submodule update" in output.stderr) == (2, True)
    else:
        assert (update, output.status) == ("none", 0)
