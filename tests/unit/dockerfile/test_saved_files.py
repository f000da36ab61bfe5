"""Messages for files that look right in an editor, or are the wrong file altogether."""

import pytest

from pinwheel.errors import InputError
from pinwheel.toml_file import Table
from support.planning import load


def test_a_no_break_space_is_spelt_out():
    with pytest.raises(InputError, match=r"Dockerfile:2: RUN<U\+00A0>MAKE is not an instruction"):
        load("FROM image\nRUN\u00a0make\n".encode())


def test_a_quoted_format_does_not_ask_for_an_upgrade():
    with pytest.raises(InputError, match=r"pin.toml:2: .*\nFix: write format = 1, unquoted"):
        Table.load(b'# a pin\nformat = "1"\n', "pin.toml", 1)


def test_a_huge_toml_file_is_refused_unparsed():
    with pytest.raises(InputError, match=r"pin.toml: .* limit of 256 KiB"):
        Table.load(b"# filler\n" * 30_000, "pin.toml", 1)
