"""Tests that are too slow for CI."""

import os

import pytest

IS_FULL = os.environ.get("PINWHEEL_FULL_REHEARSAL") == "1"

full = pytest.mark.skipif(not IS_FULL, reason="needs PINWHEEL_FULL_REHEARSAL=1")


def full_only(*values):
    return [pytest.param(value, marks=full) for value in values]
