import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinwheel.dockerfile import words
from support.properties import seeded

SEEDED = seeded(300)
ENV = {"A": "gfx950-rocm720", "P": "a/b/c.tar.gz", "EMPTY": "", "STAR": "a*b", "LINES": "a\nab"}


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("${A%-*}", "gfx950"),
        ("${P%.*} ${P%%.*}", "a/b/c.tar a/b/c"),
        ("${P#*/} ${P##*/}", "b/c.tar.gz c.tar.gz"),
        ("${A#???}", "950-rocm720"),
        (r"${STAR#a\*}", "b"),
        (r"${P/\//-} ${P//\//-}", r"a-b/c.tar.gz a-b-c.tar.gz"),
        ("${A/r*m/x}", "gfx950-x720"),
        ("${A//?/x}", "x" * 14),
        ("${A//*/x}", "x"),
        ("${A//950/'$q|$1|${1}|$$|$0|${0}x|$0x|$'}", "gfx|||$|950|950x||$-rocm720"),
        ("${A/950/'$0'}", "gfx$0-rocm720"),
        ("${LINES/a*b/x}", "a\nx"),
        ("${EMPTY-d}|${EMPTY:-d}|${NONE-d}", "|d|d"),
        ("${EMPTY+d}|${EMPTY:+d}|${NONE+d}", "d||"),
        ("${A:+:$A}", ":gfx950-rocm720"),
    ],
)
def test_operators(word, value):
    assert words.expand(word, ENV.get) == value


def test_the_escape_character_can_be_a_backtick():
    assert words.expand(r"c:\dir`$A", ENV.get, "`") == r"c:\dir$A"


@SEEDED
@given(st.text(), st.sampled_from("\\`"))
def test_a_quoted_value_expands_to_itself(value, escape):
    assert words.expand(words.quote(value), ENV.get, escape) == value


@SEEDED
@given(st.text("ab", max_size=6), st.text("ab*?", min_size=1, max_size=4))
def test_trimming_agrees_with_trying_every_cut(value, pattern):
    cuts = range(len(value) + 1)
    prefixes = [value[cut:] for cut in cuts if fnmatch.fnmatchcase(value[:cut], pattern)] or [value]
    suffixes = [value[:cut] for cut in cuts if fnmatch.fnmatchcase(value[cut:], pattern)] or [value]
    found = [words.expand(f"${{V{op}{pattern}}}", lambda _: value) for op in ("#", "##", "%%", "%")]
    assert found == [prefixes[0], prefixes[-1], suffixes[0], suffixes[-1]]


def test_many_stars_do_not_backtrack():
    assert words.expand("${V##" + "*a" * 40 + "b}", lambda _: "a" * 5000) == "a" * 5000
