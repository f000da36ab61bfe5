"""Tests that are too slow for CI."""

import os

import pytest

full = pytest.mark.skipif(
    os.environ.get("PINWHEEL_FULL_REHEARSAL") != "1", reason="needs PINWHEEL_FULL_REHEARSAL=1"
)


def full_only(*values):
    return [pytest.param(value, marks=full) for value in values]
