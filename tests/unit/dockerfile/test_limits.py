"""Patterns and expansions that are within each single limit, and once took years or gigabytes."""

import random

import pytest

from pinwheel.dockerfile import patterns
from support.cli import attempt
from support.files import write

TOKENS = ("*", "*", "**", "**/", "?", "a", "b", "/", "[^a]", "[ab]", "\n", "\\*")


def test_a_pattern_of_many_stars_matches_what_its_regular_expression_does():
    """On paths this short, Python's own matcher still answers."""
    dice, matches = random.Random(1), 0
    for _ in range(1500):
        text = "".join(dice.choices(TOKENS, k=dice.randint(3, 8)))
        pattern = patterns._compile(text, deep=dice.random() < 0.8)
        for _ in range(0 if pattern.is_simple else 30):
            path = "".join(dice.choices("aab//\n*", k=dice.randint(0, 8)))
            expected = bool(pattern.regex.fullmatch(path))
            assert pattern.fullmatch(path) == expected, (text, path)
            matches += expected
    assert matches > 500


@pytest.mark.parametrize(
    ("dockerfile", "ignored"),
    [
        ("COPY . /", "*_" * 11 + "*.tmp"),
        ("COPY . /", "**/a_*/" * 5 + "**/x"),
        ("COPY " + "*_" * 11 + "*.tmp /", ""),
        ("COPY --exclude=" + "*_" * 11 + "*.tmp . /", ""),
    ],
)
def test_a_pattern_that_almost_matches_ends(tmp_path, dockerfile, ignored):
    files = {"Dockerfile": f"FROM scratch\n{dockerfile}", ".dockerignore": ignored}
    write(tmp_path, {**files, "a_" * 120: "", "a_/" * 150 + "f": ""})
    assert attempt("keys", tmp_path / "Dockerfile").status == 0


def test_too_many_patterns_are_refused(tmp_path):
    ignored = "".join(f"{number}\n" for number in range(patterns.MAX_PATTERNS + 1))
    write(tmp_path, {"Dockerfile": "FROM scratch\nCOPY . /", ".dockerignore": ignored})
    output = attempt("keys", tmp_path / "Dockerfile")
    assert (output.status, f":{patterns.MAX_PATTERNS + 1}: " in output.stderr) == (2, True)


DOUBLING = "ARG A0=xxxxxxxx\n" + "".join(f"ARG A{n + 1}=$A{n}$A{n}\n" for n in range(13))


@pytest.mark.parametrize(
    "text",
    [
        f"FROM scratch\n{DOUBLING}" + "".join(f"ENV E{n}=${{A13}}x\n" for n in range(1000)),
        f"FROM scratch\n{DOUBLING}" + "".join(f"ENV E{n}=${{A13##*x}}\n" for n in range(1000)),
        DOUBLING + "".join(f"ARG E{n}=${{A13}}x\n" for n in range(1000)) + "FROM scratch",
        f"FROM scratch AS s0\n{DOUBLING}"
        + "".join(f"FROM s{n} AS s{n + 1}\nENV E{n}=$A13\n" for n in range(1000)),
    ],
    ids=["values", "trimmed", "global", "stages"],
)
def test_expansion_has_a_total_limit(tmp_path, text):
    output = attempt("keys", write(tmp_path, {"Dockerfile": text}) / "Dockerfile")
    assert (output.status, "more than the limit of 32 MiB" in output.stderr) == (2, True)
