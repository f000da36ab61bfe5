"""Every input gives a result or an error with a place, a cause and a fix."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinwheel.dockerfile import syntax
from pinwheel.dockerfile.normal import normal_form
from pinwheel.errors import InputError
from support.planning import keys_of, load
from support.properties import seeded

EXAMPLES = int(os.environ.get("PINWHEEL_FUZZ_EXAMPLES", 600))
SEEDED = seeded(EXAMPLES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "1: the file has no instructions"),
        (b"ARG A", "1: the file has no stage"),
        (b"RUN x", "1: RUN comes before the first FROM"),
        (b"FROM a\n\nCOPPY a b", "3: COPPY is not an instruction.\nFix: did you mean COPY?"),
        (b"FROM a\nRUN a\n  && b", "3: && is not an instruction.\nFix: if it continues"),
        (b"FROM a # why", "1: FROM a # why is malformed"),
        (b"FROM a AS 1st", "1: 1st cannot name a stage"),
        (b"FROM $BASE", "1: FROM $BASE expands to nothing"),
        (b"FROM a\nCOPY x", "2: COPY needs a source and a destination"),
        (b"FROM a\nENV A=1 B", "2: ENV has no = in B"),
        (b"FROM a\nARG A = 1", "2: ARG has a blank name"),
        (b'FROM a\nENV A="1', "2: cannot expand"),
        (b"ARG A=${B:?give B}\nFROM a", "1: cannot expand ${B:?give"),
        (b"FROM a\nRUN <<EOF\nx\n EOF", "2: the heredoc EOF never ends"),
        (b"FROM a\nCMD [1]", "2: a JSON array here can hold only strings"),
        (b"FROM a\nCOPY --from=7 a b", "2: there is no stage 7"),
        (b"FROM a\nARG S\nCOPY --from=$S a b", "3: BuildKit expands no variable in from="),
        (b"FROM a AS x\nCOPY --from=x a b", "2: stages need each other in a cycle: x -> x."),
        (
            b"FROM a\nCOPY --from=y a b\nFROM a AS y",
            "2: stage stage-0 reads y, which is defined after",
        ),
        (b"FROM a\nONBUILD ONBUILD RUN x", "2: ONBUILD cannot trigger ONBUILD"),
        (b"# escape=x\nFROM a", "1: x cannot be the escape character"),
        ("FROM a\n".encode("utf-16"), "1: the file is saved as UTF-16"),
        (b"FROM a\rRUN b\r", "1: lines end in CR alone"),
        (b"FROM a\nRUN \0", "2: the file holds a NUL byte"),
        (b"FROM a\nENV A=" + b"${A:-" * 60 + b"}" * 60, "deeper than the limit of 50"),
        (b"FROM a\nCMD " + b"[" * 100_000, "2: a JSON array here can hold only strings"),
        (b"FROM scratch\nENV A=aa\n" + b"ENV A=$A$A\n" * 64, "more than the limit of 128 KiB"),
        (b"FROM a\n" + b"#" * (4 << 20), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(InputError) as caught:
        keys_of(text)
    assert message in str(caught.value)
    assert caught.value.file == "Dockerfile"
    assert caught.value.fix


PIECES = [
    *(f"\n{word} " for word in ("FROM", "RUN", "COPY", "ADD", "ARG", "ENV", "ONBUILD", "CMD")),
    *("\nLABEL ", "\nHEALTHCHECK ", "ONBUILD ", "COPY ", "\nFROM a AS b\n", "\nFROM b\n", " AS "),
    *(
        "--from=",
        "--mount=",
        "type=bind,",
        "from=",
        "--parents ",
        "--exclude=",
        "--platform=",
        "--",
    ),
    *("${", "}", "$", ":-", ":?", "%%", "#", "/", "*", "**", "?", "[", "]", '["a"', ",", "="),
    *("<<", "<<-", "EOF", "\nEOF\n", "\\", "\\\n", "`", "'", '"', " ", "\t", "\r\n", "\n", "\v"),
    *("a", "b", "0", "A=", "..", "é", "\u2028", "\xa0", "\x1c", "\\ud800", "https://h/x.git"),
    *("\nARG A", " B=$A", "${A//a/", "${A+b}", "$0", "/./", "[^a]", "[/-0]", "^", "!", "\\d"),
    *("\nCOPY a", "\nCOPY --parents a", "\nCOPY --exclude=a", " a /", "\nONBUILD ARG A="),
]
HEADS = ["FROM a AS b", "FROM scratch", "# escape=`\nFROM a", "# syntax=x/y\n", "ARG A", ""]
HEADS += ["ARG A\nFROM a${A+b} AS b", "# check=a\n# escape=`\nFROM scratch AS b"]
texts = st.builds(
    lambda head, body: (head + "".join(body)).encode(),
    st.sampled_from(HEADS),
    st.lists(st.sampled_from(PIECES), max_size=25),
)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    (folder / "a").write_text("a")
    return folder


@SEEDED
@given(data=texts | st.binary(max_size=40).map(b"FROM a\n".__add__))
def test_any_input_gives_keys_or_a_located_error(context, data):
    try:
        assert keys_of(data, context=context)
    except InputError as error:
        assert error.file == "Dockerfile"
        assert 1 <= error.line <= data.count(b"\n") + 1
        assert error.fix


@SEEDED
@given(texts)
def test_the_normal_form_parses_to_itself_and_swallows_nothing(data):
    try:
        dockerfile = load(data)
    except InputError:
        return
    escape = dockerfile.escape
    for instruction in (item for stage in dockerfile.stages for item in stage.body):
        text = normal_form(instruction, escape)
        again, after = syntax.parse(f"# escape={escape}\n{text}\nUSER next", "f").instructions
        assert (normal_form(again, escape), after.args) == (text, ("next",))
        assert again.heredocs == instruction.heredocs
