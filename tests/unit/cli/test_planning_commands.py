"""`keys`, `impact`, `graph`, `lint` and `fix`, as a person runs them."""

import re
from pathlib import Path

import pytest

from pinwheel.cache.history import History, PastBuild
from pinwheel.cache.local import Store
from support.cli import attempt, pinwheel
from support.files import commit, git, replace, write
from support.monolith import MONOLITH

FILE = "my app/Dockerfile"
MATRIX = ("--matrix", "GPU=a,b,c")


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    root = tmp_path / "repo"
    commit(root, {FILE: MONOLITH, "my app/src/k.c": "1", "my app/README": "1"})
    monkeypatch.chdir(root)
    monkeypatch.setenv("PINWHEEL_CACHE", str(tmp_path / "cache"))
    return root


def impact(*flags):
    return pinwheel("impact", FILE, "--format", "json", *flags).json


def rebuilt(*flags):
    return [(row["stage"], *row["args"].values()) for row in impact(*flags)["rebuild"]]


def test_keys_lists_what_the_target_needs():
    stages = pinwheel("keys", FILE, "--format", "json").json["stages"]
    assert [(s["name"], s["needs"]) for s in stages] == [
        ("sdk", []),
        ("b", ["sdk"]),
        ("sources", []),
        ("stage-5", ["b", "sources"]),
    ]
    assert pinwheel("keys", FILE, "--target", "SDK").stdout == f"{stages[0]['key']}  sdk\n"


def test_set_over_a_matrix():
    found = impact("--set", "MORI_COMMIT=m2", "--public-arg=MORI_*", *MATRIX)
    assert [(row["stage"], row["args"], row["reason"]) for row in found["rebuild"]] == [
        ("stage-5", {"GPU": gpu}, "ARG MORI_COMMIT changed from m1 to m2") for gpu in "abc"
    ]
    assert {"stage": "sources", "args": {}} in found["reuse"]
    assert rebuilt("--set", "MORI_COMMIT=m1") == []


def test_scoping_shows_in_the_steps_that_run_again():
    for flags, again in (((), 4), (("--scoped-arg", "MORI_COMMIT"), 2)):
        (row,) = impact("--set", "MORI_COMMIT=m2", *flags)["rebuild"]
        assert row["runs"] == {"again": again, "all": 4}


def test_since_selects_only_what_an_edit_reaches(repo):
    replace(FILE, "# The transport.", "# Another comment.\n")
    write(repo, {"my app/README": "2", "elsewhere": "2"})
    assert rebuilt(*MATRIX) == []

    replace(FILE, "> /sdk", "> /sdk2")
    commit(repo)
    assert rebuilt(*MATRIX) == []
    assert rebuilt("--since", "HEAD~", *MATRIX) == [
        *(("sdk", "b"), ("b", "b"), ("stage-5", "b"), ("sdk", "c"), ("c", "c"), ("stage-5", "c"))
    ]
    last = impact("--since", "HEAD~")["rebuild"][-1]
    assert last["chain"] == ["sdk", "b", "stage-5"]
    assert last["reason"].startswith("sdk: line 6 changed from `RUN echo RAN sdk")
    jobs = pinwheel("impact", FILE, "--since", "HEAD~", *MATRIX, "--format", "github").json
    assert jobs == {"include": [{"target": "", "GPU": "b"}, {"target": "", "GPU": "c"}]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Path("my app/src/k.c").write_text("2"), "file src/k.c changed"),
        (lambda: Path("my app/src/k.c").chmod(0o755), "file src/k.c changed mode from 644 to 755"),
        (lambda: Path("my app/src/new").touch(), "file src/new was added"),
        (lambda: Path("my app/.dockerignore").write_text("**/*.c"), "file src/k.c was removed"),
    ],
)
def test_since_names_the_file(change, cause):
    change()
    first, last = impact()["rebuild"]
    assert (first["stage"], first["reason"]) == ("sources", cause)
    assert last["runs"] == {"again": 3, "all": 4}


def test_without_an_old_plan_everything_rebuilds(repo):
    git(repo, "mv", FILE, "my app/other")
    commit(repo)
    git(repo, "mv", "my app/other", FILE)
    found = impact()
    assert found["reuse"] == []
    assert found["rebuild"][0]["reason"].startswith("there is no plan at HEAD (my app/Dockerfile")


def test_a_cell_that_becomes_another_is_still_a_job():
    replace(FILE, "FROM $BASE AS a", "FROM $BASE AS a\nFROM a AS d")
    commit(".")
    replace(FILE, "FROM sdk AS b", "FROM $BASE AS b")
    flags = ("--matrix", "GPU=a,b")
    assert rebuilt(*flags) == []
    jobs = pinwheel("impact", FILE, *flags, "--format", "github").json["include"]
    assert [job["GPU"] for job in jobs] == ["b"]


def test_text_gives_causes_and_the_time_of_past_builds(tmp_path):
    History(Store(tmp_path / "cache"), Path(FILE)).record("stage-5", PastBuild("key", 0, 125))
    write(".", {"my app/src/k.c": "2"})
    assert pinwheel("impact", FILE).stdout == (
        "1 open stage, 1 image\n"
        "sources: file src/k.c changed\n"
        "  sources\n"
        "  stage-5  2 min 5 s, 3 of 4 RUNs  after sources\n"
        "Rebuild 2, reuse 1. Expect 2 min 5 s for the 1 with a past build.\n"
        "The longest path takes at least 2 min 5 s.\n"
    )


def test_text_stays_text_in_markdown():
    hostile = "``@all <img src=x> [a](b) | `\n# \x1b[2J https://secret@example.com/"
    flags = ("--set", f"MORI_COMMIT={hostile}", "--public-arg=MORI_COMMIT", "--format=markdown")
    text = pinwheel("impact", FILE, *flags).stdout
    assert "@all <img" in text
    assert not re.search("secret|\x1b", text)
    outside = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", text)
    assert re.fullmatch(r"[\w\s*.,:-]*", outside) and "all" not in outside


def test_a_wider_answer_says_so():
    replace(FILE, "COPY --from=sources /src /src", "COPY $APP_HOME /src")
    (note,) = impact("--context=my app")["notes"]
    assert note.startswith(f"{FILE}:21: $APP_HOME may depend on the base image's ENV")


def test_graph_marks_what_is_rebuilt():
    stages = pinwheel("graph", FILE, "--set", "BASE=other", "--format", "json").json["stages"]
    assert [stage["name"] for stage in stages if not stage["rebuild"]] == ["sources"]
    assert pinwheel("graph", FILE).stdout.startswith("flowchart")
    assert "stage-5" in pinwheel("graph", FILE, "--format", "html").stdout


def test_fix_mends_what_lint_finds_and_gives_the_scoped_keys(repo):
    warn = ("--warn", "base-without-digest")
    found = attempt("lint", FILE, *warn, "--format", "json")
    assert found.status == 1
    assert [f["line"] for f in found.json["findings"] if f["rule"] == "pin-above-steps"] == [18, 19]
    named = ("--scoped-arg=MORI_COMMIT", "--scoped-arg=NIXL_COMMIT")
    scoped = pinwheel("keys", FILE, *named).stdout

    assert all(flag in pinwheel("fix", FILE).stderr for flag in named)
    assert "+ARG MORI_COMMIT=m1" in pinwheel("fix", FILE, *named, "--diff").stdout
    assert git(repo, "status", "--porcelain") == ""
    Path("link").symlink_to(FILE)
    Path(FILE).chmod(0o640)
    assert "link:18: moved MORI_COMMIT below 2 RUN steps." in pinwheel("fix", "link", *named).stdout
    assert "# The transport.\nARG MORI_COMMIT=m1\nRUN echo RAN mori" in Path(FILE).read_text()
    assert Path(FILE).stat().st_mode & 0o777 == 0o640
    assert pinwheel("keys", FILE).stdout == scoped
    assert pinwheel("lint", FILE, *warn).stdout.count("(warning)") == 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("impact", FILE, "--set", "MORI_COMIT=x"), "did you mean MORI_COMMIT?"),
        (("impact", FILE, "--set", "MORI_COMMIT"), "is not NAME=VALUE"),
        (("impact", FILE, "--set", "GPU=a", *MATRIX), "GPU is in --matrix"),
        (("impact", FILE, "--since", "nowhere"), "git knows no revision nowhere"),
        (("keys", FILE, "--matrix", f"GPU={','.join(map(str, range(2000)))}"), "limit of 1024"),
        (("keys", FILE, "--target", "source"), "did you mean sources?"),
        (("keys", FILE, "--context", "nowhere"), "nowhere: the build context is not a folder"),
        (("keys", "my app/src"), "my app/src: there is no Dockerfile below it"),
        (("keys", FILE, "--platform=linux/amd64,a b"), "'a b' is no platform"),
        (("fix", FILE, "--scoped-arg", "MORI"), "no ARG and no pin declares"),
        (("lint", FILE, "--warn", "floating"), "there is no lint rule floating"),
    ],
)
def test_bad_input_gets_one_message(args, message):
    output = attempt(*args)
    assert (output.status, output.stdout) == (2, "")
    assert message in output.stderr


@pytest.mark.parametrize("old", ["m1", "https://me:old@example.com/r"])
def test_no_part_of_a_long_password_is_shown(old):
    new = f"MORI_COMMIT=https://me:{'S3' * 200}@example.com/r"
    (row,) = impact("--build-arg", f"MORI_COMMIT={old}", "--set", new, "--public-arg=*")["rebuild"]
    assert row["reason"] == "ARG MORI_COMMIT changed (its value is withheld)"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("LIB_COMMIT=def", "ARG LIB_COMMIT changed from abc to def"),
        (
            "LIB_REPO=https://example.com/t/token/lib",
            "ARG LIB_REPO changed (its value is withheld)",
        ),
        ("OTHER_COMMIT=def", "ARG OTHER_COMMIT changed (its value is withheld)"),
    ],
)
def test_of_a_pin_in_args_only_the_commit_is_shown(repo, change, reason):
    text = "FROM scratch\nARG LIB_REPO=https://example.com/lib LIB_COMMIT=abc OTHER_COMMIT=abc"
    (repo / FILE).write_text(text)
    assert [row["reason"] for row in impact("--set", change)["rebuild"]] == [reason]


def test_a_wrong_context_shows_in_a_note():
    assert (
        f"Note: {FILE}:13: the context has no src." in pinwheel("keys", FILE, "--context=.").stderr
    )


def test_a_locale_that_would_hide_file_names_is_refused(monkeypatch):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "ascii")
    assert "set PYTHONUTF8=1" in attempt("keys", FILE).stderr


@pytest.mark.parametrize("flags", [["linux/amd64,linux/arm64"], ["linux/amd64", "linux/arm64"]])
def test_each_of_several_platforms_has_the_keys_that_it_has_alone(flags):
    def keys(*platforms):
        stages = pinwheel(
            "keys", FILE, "--format=json", *(f"--platform={one}" for one in platforms)
        )
        return {stage["name"]: stage["key"] for stage in stages.json["stages"]}

    both = keys(*flags)
    for arch in ("amd64", "arm64"):
        alone = {f"{name}/linux_{arch}": key for name, key in keys(f"linux/{arch}").items()}
        assert alone.items() <= both.items()


def test_the_context_is_not_guessed_where_no_missing_file_would_tell(repo):
    write(repo, {FILE: "FROM a\nRUN --mount=target=/src make -C /src"})
    output = attempt("impact", FILE)
    assert (output.status, "--context 'my app' or --context ." in output.stderr) == (2, True)
    assert pinwheel("impact", FILE, "--context=.").stderr == ""


@pytest.mark.parametrize(
    ("name", "status"), [("MORI_COMIT", 2), ("mori_commit", 2), ("RUST_COMMIT", 0), ("OTHER", 0)]
)
def test_a_misspelt_build_arg_is_refused_and_another_files_is_not(name, status):
    output = attempt("keys", FILE, f"--build-arg={name}=1")
    assert output.status == status
    assert f"no ARG declares {name}" in output.stderr


def test_a_target_that_only_pants_can_read_gets_no_answer_without_it(repo):
    write(repo, {"pants.toml": "", "my app/BUILD": "dockerfile_stages(build_args=computed())"})
    output = attempt("impact", FILE)
    assert (output.status, output.stdout) == (2, "")
    assert "my app/BUILD:1: only Pants can" in output.stderr
    assert attempt("impact", FILE, "--plain").status == 0


def test_a_folder_gets_no_answer_that_leaves_out_one_of_its_dockerfiles(repo):
    commit(repo, {"images/good/Dockerfile": "FROM a", "images/bad/Dockerfile": "FROM a\nCPY a b"})
    output = attempt("impact", "images")
    assert (output.status, "images/bad/Dockerfile:2" in output.stderr) == (2, True)
    assert attempt("impact", "images", "--target=images/good/Dockerfile").status == 0


def test_fix_leaves_an_arg_that_a_copied_script_reads(repo):
    text = "FROM a\nARG A_REF\nARG B_REF\nCOPY . /\nRUN /get.sh\nRUN echo $A_REF $B_REF\n"
    write(repo, {FILE: text, "my app/get.sh": 'git checkout "$A_REF"'})
    output = pinwheel("fix", FILE, "--scoped-arg=A_REF", "--scoped-arg=B_REF")
    assert "A_REF stays, since my app/get.sh reads it" in output.stderr
    moved = text.replace("ARG B_REF\n", "").replace("RUN echo", "ARG B_REF\nRUN echo")
    assert Path(FILE).read_text() == moved


def test_an_arg_that_only_looks_like_buildkits_reaches_its_own_stages(repo):
    text = "ARG BUILDKIT_VERSION=1\nFROM a AS tool\nFROM b:$BUILDKIT_VERSION AS last\nCOPY --from=tool / /"
    write(repo, {FILE: text})
    assert rebuilt("--set=BUILDKIT_VERSION=2") == [("last",)]
    assert rebuilt("--set=BUILDKIT_SANDBOX_HOSTNAME=h") == [("tool",), ("last",)]


def test_the_history_does_not_crowd_out_the_real_cause(repo):
    commit(repo, {"Dockerfile": "FROM a\nCOPY . /"})
    commit(repo, {"z.c": "1"})
    (row,) = pinwheel("impact", "Dockerfile", "--since=HEAD~", "--format=json").json["rebuild"]
    assert row["causes"][0] == "file z.c was added"
