import os

import pytest

from pinwheel.dockerfile.stage import FileRead
from pinwheel.errors import InputError
from pinwheel.sources.context.contexts import Contexts
from pinwheel.sources.context.kept_copy import KeptCopy
from pinwheel.sources.context.symlinks import unreadable_links
from support.files import commit, write

FILES = ["a.txt", "b.md", ".hidden", "d/a.txt", "d/e/b.md", "d/e/keep.md", "sp ace/é.txt"]


def selected(root, read, ignore=None):
    write(root, dict.fromkeys(FILES, "x"))
    if ignore is not None:
        write(root, {"Dockerfile.dockerignore": ignore})
    found = Contexts.of(root, "Dockerfile", ".")(read)
    return {path for path, entry in found.items() if not entry.startswith("folder")} - {
        "Dockerfile.dockerignore"
    }


@pytest.mark.parametrize(
    ("read", "files"),
    [
        (FileRead("../../d/./e/"), {"d/e/b.md", "d/e/keep.md"}),
        (FileRead("*.txt", "wildcard"), {"a.txt"}),
        (FileRead("*.txt"), set()),
        (FileRead("**/*.txt", "wildcard"), {"d/a.txt", "sp ace/é.txt"}),
        (FileRead("[a-b].??", "wildcard"), {"b.md"}),
        (FileRead("[^ab]h*", "wildcard"), {".hidden"}),
        (FileRead("d[^x]a*", "wildcard"), {"d/a.txt"}),
        (FileRead("d[.-0]e[^x]b.md", "wildcard"), {"d/e/b.md"}),
        (FileRead("?/a\\.txt", "wildcard"), {"d/a.txt"}),
        (FileRead("*/a.txt", "parents"), {"d/a.txt"}),
        (FileRead("d/./../a.txt", "parents"), {"d/a.txt"}),
        (FileRead("d/**/k*", "parents"), {"d/e/keep.md"}),
        (FileRead("d/\\w.txt", "parents"), {"d/a.txt"}),
        (FileRead("*.md/./x", "parents"), {"b.md"}),
        (FileRead("d", "wildcard", ("e", "./!e/b.md")), {"d/a.txt", "d/e/b.md"}),
        (FileRead("*.md", "wildcard", ("*.md",)), {"b.md"}),
        (FileRead("**/*.txt", "parents"), {"a.txt", "d/a.txt", "sp ace/é.txt"}),
        (FileRead("d/./**/b.md", "parents"), {"d/e/b.md"}),
        (FileRead("d", "wildcard", ("**/*.md", "!e/keep.md")), {"d/a.txt", "d/e/keep.md"}),
        (FileRead("d", "wildcard", ("*.md",)), {"d/a.txt", "d/e/b.md", "d/e/keep.md"}),
    ],
)
def test_sources(tmp_path, read, files):
    assert selected(tmp_path, read) == files


@pytest.mark.parametrize(
    ("ignore", "dropped"),
    [
        ("*.md", {"b.md"}),
        ("**/*.md\n!**/keep.md", {"b.md", "d/e/b.md"}),
        ("/d/\n!d/e/keep.md", {"d/a.txt", "d/e/b.md"}),
        ("*\n!*.txt\n!sp ace", {"b.md", ".hidden", "d/a.txt", "d/e/b.md", "d/e/keep.md"}),
        ("# a.txt\n  b.md  \n\n", {"b.md"}),
        (b"\xef\xbb\xbfa.txt\r\nsp ace/\xc3\xa9.txt\r\n\tb.md", {"a.txt", "b.md", "sp ace/é.txt"}),
        ("**.md", {"b.md", "d/e/b.md", "d/e/keep.md"}),
        ("*.md\n/!b.md", set()),
        # Docker's regular expression shows through.
        ("\\d/a.txt\n\\w.md", {"b.md"}),
        ("^a*", {"a.txt"}),
        # Docker does not hand down the second `d`, which changed nothing for the folder itself.
        ("d\n!d/a.txt\nd", {"d/e/b.md", "d/e/keep.md"}),
    ],
)
def test_ignore_files(tmp_path, ignore, dropped):
    assert set(FILES) - selected(tmp_path, FileRead("."), ignore) == dropped


def test_a_link_that_is_named_is_followed_inside_the_context(tmp_path):
    for name, target in {"l": "m", "m": "/d/e", "up": "../../../etc", "loop": "loop"}.items():
        os.symlink(target, tmp_path / name)
    assert selected(tmp_path, FileRead("l/b.md")) == {"l", "m", "d/e/b.md"}
    assert selected(tmp_path, FileRead("up")) == {"up"}
    assert selected(tmp_path, FileRead("loop")) == {"loop"}


def test_parents_keys_the_folders_above_a_match_and_follows_links_up_to_the_pivot(tmp_path):
    write(tmp_path, dict.fromkeys(FILES, "x"))
    os.symlink("d", tmp_path / "l")
    files = Contexts.of(tmp_path, "Dockerfile", ".")
    assert set(files(FileRead("l*/./**/b.md", "parents"))) == {"l", "d", "d/e", "d/e/b.md"}


def test_a_wildcard_enters_no_link_but_follows_one_that_it_matches(tmp_path):
    os.symlink("d/e", tmp_path / "l")
    assert selected(tmp_path, FileRead("l*/b.md", "wildcard")) == set()
    assert selected(tmp_path, FileRead("l*", "wildcard")) == {"l", "d/e/b.md", "d/e/keep.md"}


@pytest.mark.parametrize(("name", "ignore"), [("a^b", "a^*"), ("new\nline/x.o", "**/*.o")])
def test_what_docker_fails_to_ignore_is_keyed(tmp_path, name, ignore):
    write(tmp_path, {name: "x"})
    assert name in selected(tmp_path, FileRead("."), ignore)


def test_a_link_inside_a_copied_folder_is_not_followed(tmp_path):
    write(tmp_path, {"only/f": ""})
    os.symlink("../d", tmp_path / "only/l")
    assert selected(tmp_path, FileRead("only")) == {"only/f", "only/l"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[a", "unfinished"),
        ("!", "not followed"),
        ("*a" * 20, "limit of 12"),
        ("[*]", "misreads"),
        ("bin\\obj", "refuses"),
    ],
)
def test_a_bad_ignore_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"dockerignore:2: .*{cause}"):
        selected(tmp_path, FileRead("."), f"fine\n{line}")


def test_a_private_copy_has_the_same_entries_and_times(tmp_path):
    root = write(tmp_path / "w", dict.fromkeys(FILES, "x"))
    os.symlink("d", root / "l")
    os.utime(root / "a.txt", (1, 1))
    (root / "d/e").chmod(0o500)
    files, reads = Contexts.of(root, "Dockerfile", "."), [FileRead("a.txt"), FileRead("l")]
    copy = files.copied_to(KeptCopy(tmp_path / "copy"), reads, [], 0, {})
    assert [copy(read) for read in reads] == [files(read) for read in reads]
    for path in copy.folder(None).root.rglob("*"):
        original = root / path.relative_to(copy.folder(None).root)
        assert path.lstat().st_mtime_ns == original.lstat().st_mtime_ns
    assert not (copy.folder(None).root / "b.md").exists()


def test_links_that_leave_or_loop_are_found(tmp_path):
    commit(tmp_path, {"a/file": "", "b/file": "", ".gitignore": "ignored"})
    commit(tmp_path / "clone")
    sound = {"a/near": "file", "a/gone": "nothing", "to-c": "c", "ignored": "/etc"}
    odd = {"null": "/dev/null", "a/up": "../..", "a/self": ".", "one": "two", "two": "one"}
    odd.update({"a/b": "../b", "b/a": "../a", "clone/null": "/dev/null"})
    (tmp_path / "c").mkdir()
    for name, target in {**sound, **odd}.items():
        os.symlink(target, tmp_path / name)
    assert unreadable_links(tmp_path) == sorted(odd)
