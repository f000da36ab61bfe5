"""Each rule on what it must find, and on what it must let pass."""

import time

import pytest

from pinwheel.errors import InputError
from pinwheel.reports.lint.check import lint
from pinwheel.workspace.build_spec import BuildSpec, plan
from support.planning import load

BASE = f"FROM image@sha256:{'0' * 64}\n"
SHA = "ab" * 20
URL = "https://example.com/r.git"


def findings(text, args=None, **spec):
    planned = BuildSpec(load(text.encode()), **spec)
    return lint(planned, plan(planned, args or {}), args or {})


def found(body, **options):
    return [(f.line, f.rule) for f in findings(BASE + body, **options)]


@pytest.mark.parametrize(
    ("body", "ref"),
    [
        (f"RUN git clone {URL}", "its default branch"),
        (f"RUN git clone --depth 1 -b v1.19.x {URL} src", "v1.19.x"),
        (f"ARG B=main\nRUN bash -c 'git clone --branch=${{B}} {URL}; make'", "main"),
        (f"ENV T=v3\nRUN git clone {URL} && cd r && git checkout -f $T", "v3"),
        (f"RUN <<E\n# git checkout {SHA}\ngit -c a=b clone \\\n  {URL}\nE", "its default branch"),
        (f"RUN git clone -b v1 {URL} a; git clone {URL} b; git -C b checkout {SHA}", "v1"),
        (f"RUN git clone {URL} a; git clone -b v2 {URL} b; cd a; git reset --hard {SHA}", "v2"),
        (f"RUN pip install 'x @ git+{URL}@dev'", "dev"),
        (f"ADD {URL}#v1:sub /src", "v1"),
        (f"ADD {URL}?subdir=lib&tag=v4 /src", "v4"),
        (
            f"RUN git init; git remote add up {URL}\nRUN git fetch up dev; git reset FETCH_HEAD",
            "dev",
        ),
        (f"RUN git clone -b v5 {URL}; git init b; cd b; git fetch {URL} {SHA}", "v5"),
        (f"RUN git clone -b v6 {URL} && git checkout -- Makefile", "v6"),
        (f"RUN git clone --branch 20240116 {URL}", "20240116"),
        (f"RUN git clone --branch deadbeef {URL}", "deadbeef"),
        (f"RUN git clone {URL} && cd r && git checkout 20240116", "20240116"),
        (f"RUN git clone {URL} && cd r && git checkout {SHA} && git pull origin dev", "dev"),
        (f"ARG URLREF_R={URL}#main\nRUN ./build.sh", "main"),
    ],
)
def test_a_clone_of_a_branch_or_a_tag(body, ref):
    (finding,) = findings(BASE + body)
    assert finding.rule == "floating-clone"
    assert finding.cause == f"{URL} is cloned at {ref}, which can move."


@pytest.mark.parametrize(
    "body",
    [
        f"ARG C={SHA}\nRUN git clone -b main {URL} && cd r && git checkout $C",
        f"RUN git clone {URL}\nWORKDIR r\nRUN git fetch origin {SHA} && git checkout FETCH_HEAD",
        f"RUN git clone {URL} && git checkout $(cat /pin)",
        f"RUN git clone --revision={SHA} {URL}",
        f"RUN pip install git+{URL}@{SHA}#egg=x",
        f"ADD {URL}#{SHA} /src",
        f"ADD {URL}?tag=v4&checksum={SHA} /src",
        f"RUN git init && git remote add up {URL} && git fetch --depth 1 up {SHA}",
        "ARG TAG_PREFIX=v\nRUN x\nRUN echo $TAG_PREFIX",
        "RUN apt-get install git curl wget && echo curl https://example.com/x",
        "ADD --checksum=sha256:00 https://example.com/x /x",
        "RUN curl -O https://example.com/x && echo '00 x' | sha256sum -c",
        "RUN wget https://example.com/x\nRUN gpg --batch --verify x.asc x",
        "RUN curl http://localhost:8080/health",
        "ENV A_COMMIT_DEFAULT=abc\nARG A_COMMIT\nENV A_COMMIT=${A_COMMIT:-${A_COMMIT_DEFAULT}}",
        "ENV A_COMMIT=abc\nARG A_COMMIT",
        f"ENV GPG_KEY={SHA} A_TAG=''",
        "ARG JOBS=4\nRUN x\nRUN make -j$JOBS",
    ],
)
def test_what_is_pinned_passes(body):
    assert found(body) == []


@pytest.mark.parametrize(
    "body",
    [
        "ADD https://example.com/x /x",
        "RUN curl -fsSL https://example.com/x | sh",
        'RUN ["/usr/bin/wget", "https://example.com/x"]',
        'RUN sh -c "$(curl https://me:secret@example.com/x)"',
    ],
)
def test_a_download_without_a_checksum(body):
    assert [str(finding) for finding in findings(BASE + body)] == [
        "Dockerfile:2: download-without-checksum: nothing checks what https://example.com/x serves."
        " Fix: use ADD --checksum=sha256:..., or sha256sum -c."
    ]


def test_a_base_without_a_digest_is_found_where_it_is_named():
    text = "ARG B=debian:13\nFROM $B AS a\nFROM a\nRUN x\nCOPY --from=tools:1 / /\nFROM scratch"
    assert [(f.line, f.cause) for f in findings(text)] == [
        (2, "the tag of debian:13 can move."),
        (5, "the tag of tools:1 can move."),
    ]


@pytest.mark.parametrize(
    "body",
    [
        "ENV AITER_COMMIT=v1",
        f'ENV LLVM="{SHA}"',
        "ENV T_COMMIT=${T_COMMIT:-abc}",
        "ENV T_COMMIT_DEFAULT=abc\nENV T_COMMIT=${T_COMMIT:-${T_COMMIT_DEFAULT}}",
    ],
)
def test_a_pin_that_no_build_arg_reaches(body):
    assert found(body) == [(2, "pin-in-env")]


def test_a_pin_above_steps_gives_their_count_unless_it_is_scoped():
    body = "ARG M_COMMIT\nRUN a\nRUN b\nRUN c $M_COMMIT"
    (finding,) = findings(BASE + body)
    assert (finding.line, finding.rule) == (2, "pin-above-steps")
    assert "reruns 2 RUN steps" in finding.cause
    assert "above line 5" in finding.fix
    assert found(body, scoped_args=("M_COMMIT",)) == []


def test_a_build_arg_that_nothing_declares():
    (finding,) = findings(BASE + "ARG VERSION", {"VERSON": "1", "http_proxy": "p"})
    assert (finding.rule, finding.fix) == ("undeclared-build-arg", "did you mean VERSION?")


def test_a_comment_excuses_one_instruction_and_must_name_a_rule():
    add = "ADD https://example.com/x /x\n"
    body = f"# pinwheel: ignore=pin-in-env, download-without-checksum (a key)\n# more\n{add}{add}"
    assert found(body) == [(5, "download-without-checksum")]
    with pytest.raises(InputError, match=r"Dockerfile:2: .*\nFix: did you mean floating-clone"):
        found(f"# pinwheel: ignore=floating-clones\n{add}")


def test_each_child_of_a_stage_sees_its_own_variables():
    clone = f"RUN git clone -b $B {URL}\n"
    text = f"FROM scratch AS s\nENV B=one\nFROM s\nENV B=two\n{clone}FROM s\n{clone}"
    assert [f.cause.split()[4] for f in findings(text)] == ["two,", "one,"]


@pytest.mark.parametrize(
    ("body", "number"),
    [
        ("".join(f"COPY --from=image{n} / /\n" for n in range(10_000)), 10_000),
        (f"RUN git clone {URL} && cd other && git checkout v1\n" * 20_000, 20_000),
        (f"RUN pip install git+{URL}{'a' * 100_000}@=", 1),
        (f"ENV A={'a' * 50_000}\nRUN {'$A ' * 50_000}", 0),
    ],
    ids=["images", "clones", "long-url", "long-values"],
)
def test_a_huge_file_takes_seconds(body, number):
    start = time.process_time()
    assert len(found(body)) == number
    assert time.process_time() - start < 20


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ("ARG DATE\nLABEL built=$DATE\nRUN a\nRUN b", "2 RUN steps"),
        ('ARG DATE\nRUN a\nLABEL a=b "built"="on ${DATE}"', "1 RUN step"),
        ("RUN a\nARG DATE\nLABEL built=$DATE", ""),
        ("ARG DATE\nRUN echo $DATE\nLABEL built=$DATE", ""),
        ("ARG DATE\nENV D=$DATE\nRUN a\nLABEL built=$DATE", ""),
        ("ARG DATE\nRUN a\nLABEL DATE=today", ""),
    ],
)
def test_an_arg_that_only_feeds_a_label(body, runs):
    causes = [one.cause for one in findings(BASE + body) if one.rule == "label-reruns-steps"]
    cause = f"DATE is only named by a LABEL, and a new value reruns {runs}."
    assert causes == ([cause] if runs else [])
