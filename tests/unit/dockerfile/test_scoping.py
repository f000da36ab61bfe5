"""Where a scoped ARG goes, and that `fix` writes exactly that."""

import codecs
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinwheel.dockerfile import arg_moves
from pinwheel.dockerfile.rewrite import with_scoped_args
from pinwheel.errors import InputError
from support.planning import keys_of, load
from support.properties import seeded


def fixed(text, *names):
    data = textwrap.dedent(text).lstrip("\n").encode()
    result, _ = with_scoped_args(data, "Dockerfile", names)
    assert keys_of(result) == keys_of(data, scoped_args=names)
    assert with_scoped_args(result, "Dockerfile", names) == (result, [])
    return result.decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("ARG A=1|RUN x|RUN y $A|RUN z", "RUN x|ARG A=1|RUN y $A|RUN z"),
        ("ARG A|RUN x $AB $B_A|RUN getenv('A')", "RUN x $AB $B_A|ARG A|RUN getenv('A')"),
        ("ARG A|RUN x|RUN <<E|echo $A|E", "RUN x|ARG A|RUN <<E|echo $A|E"),
        ("ARG A|RUN x|COPY --chown=$A a b", "RUN x|ARG A|COPY --chown=$A a b"),
        ("ARG A|ARG B|RUN x|RUN $B $A", "RUN x|ARG A|ARG B|RUN $B $A"),
        ("ARG A|ARG B=$A|RUN x|RUN $B", "RUN x|ARG A|ARG B=$A|RUN $B"),
        ("ARG A=1|RUN x|ARG A=2|RUN y|RUN $A", "RUN x|RUN y|ARG A=2|RUN $A"),
        ('ARG A="v"|RUN x|ARG A|RUN $A', 'RUN x|ARG A="v"|RUN $A'),
        ("ARG A=1|RUN x|FROM s|ARG C A|RUN $A", "RUN x|FROM s|ARG A=1|ARG C|RUN $A"),
        ("ARG A=1|RUN x|ARG A=${A}2|RUN $A", "RUN x|ARG A=1|ARG A=${A}2|RUN $A"),
        ("ARG C=1 A='2 3' D|RUN x|RUN $A", "ARG C=1 D|RUN x|ARG A='2 3'|RUN $A"),
        ("ARG A=$C|RUN x|ENV C=2|RUN y|RUN $A", "RUN x|ARG A=$C|ENV C=2|RUN y|RUN $A"),
        ("ARG A|RUN x|ENV ${N}=2|RUN y|RUN $A", "RUN x|ARG A|ENV ${N}=2|RUN y|RUN $A"),
        # Into the children that name it, and into no other.
        (
            "ARG A=1|RUN x|FROM s AS b|RUN y|RUN $A|FROM s|RUN z|FROM b|RUN $A",
            "RUN x|FROM s AS b|RUN y|ARG A=1|RUN $A|FROM s|RUN z|FROM b|RUN $A",
        ),
        ("ARG A|RUN x|FROM ${N:-s}|RUN y|RUN $A", "RUN x|ARG A|FROM ${N:-s}|RUN y|RUN $A"),
        ("ENV A=0|ARG A=1|RUN x|FROM s|RUN $A", "ENV A=0|RUN x|ARG A=1|FROM s|RUN $A"),
        # A cached clone would lack the new commit, unless the step that checks it out fetches.
        (
            "ARG A|RUN x|RUN git clone u|RUN y|RUN git -C u checkout $A",
            "RUN x|ARG A|RUN git clone u|RUN y|RUN git -C u checkout $A",
        ),
        (
            "ARG A|RUN git clone u|RUN git fetch && git checkout $A",
            "RUN git clone u|ARG A|RUN git fetch && git checkout $A",
        ),
        # Comments.
        ("# why A|ARG A|ARG C|RUN x|# use|RUN $A", "ARG C|RUN x|# why A|ARG A|# use|RUN $A"),
        ("# pins|ARG A|ARG C|RUN x|RUN $A", "# pins|ARG C|RUN x|ARG A|RUN $A"),
        ("RUN w||# pins|ARG A|ARG B||RUN x|RUN $A$B", "RUN w||RUN x|# pins|ARG A|ARG B|RUN $A$B"),
        ("ARG C \\|# inner|  A|RUN x|RUN $A", "# inner|ARG C|RUN x|ARG A|RUN $A"),
    ],
)
def test_an_arg_stops_above_the_first_step_that_names_it(before, after):
    def whole(text):
        return "FROM image AS s\n" + text.replace("|", "\n") + "\n"

    assert fixed(whole(before), "A", "B") == whole(after)


@pytest.mark.parametrize(
    "body", ["ARG A|RUN make", "ARG A|COPY a b|RUN $A", "ARG A|ENV B=$A|RUN x|RUN $A"]
)
def test_an_arg_stays_if_nothing_names_it_or_no_run_is_spared(body):
    text = "FROM image\n" + body.replace("|", "\n")
    assert fixed(text, "A") == text


def test_a_file_keeps_its_mark_its_line_endings_and_its_odd_bytes():
    def saved(*lines):
        return codecs.BOM_UTF8 + b"\r\n".join(lines)

    data = saved(b"FROM image", b"\targ  A=1 C", b"# caf\xe9", b"RUN x", b"RUN $A")
    expected = saved(b"FROM image", b"ARG C", b"# caf\xe9", b"RUN x", b"ARG A=1", b"RUN $A")
    assert with_scoped_args(data, "Dockerfile", ["A"])[0] == expected


def test_a_move_counts_the_steps_that_it_spares():
    dockerfile = load("FROM image\nARG A\nRUN x\nCOPY a b\nRUN y\nRUN $A\n")
    assert arg_moves.arrange(dockerfile, ["A"]).moves == [arg_moves.Move("A", 2, 2, (6,))]


def test_an_arg_follows_a_long_chain_of_stages():
    chain = "".join(f"FROM s{n} AS s{n + 1}\nRUN x\n" for n in range(5000))
    dockerfile = load(f"FROM image AS s0\nARG A\n{chain}RUN $A\n")
    assert arg_moves.arrange(dockerfile, ["A"]).moves == [arg_moves.Move("A", 2, 5000, (10_003,))]


def test_too_many_pins_above_too_many_steps_are_refused():
    names = [f"P{n}" for n in range(1000)]
    lines = ["FROM image", *(f"ARG {n}" for n in names), *(f"RUN ${n}" for n in names)]
    with pytest.raises(InputError, match=r"Dockerfile:\d+: .* limit of 500,000 steps"):
        arg_moves.arrange(load("\n".join(lines)), set(names))


LINES = [
    *("ARG A", "ARG A=1", "ARG B=$A", "ARG C=$B A=2", "ARG \\\n B=3", "ENV C=$A", "ENV B=4", ""),
    *(
        "RUN x",
        "RUN y",
        "RUN $A",
        "RUN $B",
        "RUN <<E\n# $C\nE",
        "# note",
        "# about A",
        "WORKDIR /w",
    ),
    *("FROM s", "FROM s AS t", "FROM t", "FROM ${N:-s}", "ONBUILD RUN $B"),
]


@seeded(300)
@given(st.lists(st.sampled_from(LINES), min_size=4, max_size=16))
def test_fix_and_scoping_agree_and_lose_no_comment(lines):
    text = "\n".join(["FROM image AS s", *lines])
    result = fixed(text, "A", "B")
    for comment in ("# note", "# about A"):
        assert result.count(comment) >= text.count(comment)
