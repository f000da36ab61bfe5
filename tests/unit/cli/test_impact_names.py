"""What `impact` calls files and images, and which old files it checks out."""

import os

import pytest

from support.cli import pinwheel
from support.files import commit, git, write


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("PINWHEEL_CACHE", str(tmp_path / "cache"))


def test_a_file_of_a_named_context_has_its_folder():
    commit(".", {"Dockerfile": "FROM scratch\nCOPY --from=scripts . /", "shared/start.sh": "1"})
    write(".", {"shared/start.sh": "2", os.fsdecode(b"shared/caf\xe9"): ""})
    report = pinwheel("impact", "Dockerfile", "--build-context=scripts=shared", "--format=json")
    assert report.json["rebuild"][0]["causes"] == [
        "file shared/caf\\xe9 was added",
        "file shared/start.sh changed",
    ]


def test_only_old_files_that_a_stage_reads_are_checked_out(tmp_path):
    names = ("app/read.bin", "app/ignored.bin", "app/gone/ignored.bin", "models/other.bin")
    files = {"app/Dockerfile": "FROM scratch\nCOPY . /", "app/.dockerignore": "**/ignored.bin"}
    commit(".", {**files, ".gitattributes": "*.bin filter=big", **dict.fromkeys(names, "old")})
    git(".", "rm", "--quiet", "-r", "app/gone")
    commit(".", {name: "new" for name in names if "gone" not in name})
    git(".", "config", "filter.big.smudge", f"echo %f >> {tmp_path}/fetched; cat")
    said = pinwheel("impact", "app/Dockerfile", "--context=app", "--since=HEAD~1").stdout
    assert "file read.bin changed" in said
    assert (tmp_path / "fetched").read_text() == "app/read.bin\n"


@pytest.mark.parametrize("asked", ["c", "c/Dockerfile.app"])
def test_an_image_that_a_neighbour_may_build_is_noted_once(asked):
    app = "FROM localhost/org/app:1.0-base\nENV A=1"
    commit(".", {"c/Dockerfile.base": "FROM scratch\nCOPY f /", "c/f": "", "c/Dockerfile.app": app})
    (note,) = pinwheel("impact", asked, "--format=json").json["notes"]
    assert "localhost/org/app:1.0-base" in note and "c/Dockerfile.base" in note


def test_a_comment_names_each_image_and_folds_a_long_list():
    stages = "".join(f"FROM scratch AS s{number}\nCOPY f /{number}\n" for number in range(20))
    commit(".", {"Dockerfile": stages, "f": "1"})
    write(".", {"f": "2"})
    targets = (f"--target=s{number}" for number in range(20))
    text = pinwheel("impact", "Dockerfile", *targets, "--format=markdown").stdout
    shown, _, folded = (
        text.partition("Images:")[2].partition("</details>")[0].partition("<details>")
    )
    assert (shown.count("- `s"), folded.count("- `s")) == (6, 14)


def test_a_pin_that_is_an_arg_gets_its_commits_unless_its_repository_is_new(tmp_path):
    old, new = (commit(tmp_path / "lib", {"f": text}) for text in "12")
    text = "ARG LIB_REPO=file://{}\nARG LIB_COMMIT={}\nFROM scratch\nARG LIB_COMMIT\nLABEL a=$LIB_COMMIT"
    commit(".", {"Dockerfile": text.format(tmp_path / "lib", old)})
    for place, is_listed in (("lib", True), ("lib/.git", False)):
        write(".", {"Dockerfile": text.format(tmp_path / place, new)})
        said = pinwheel("impact", "Dockerfile", "--format=markdown").stdout
        assert ("Added: 1 commit" in said) == is_listed
