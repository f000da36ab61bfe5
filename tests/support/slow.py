"""Tests that are too slow for CI."""

import os


def full(test):
    """The test exists only with PINWHEEL_FULL_REHEARSAL=1."""
    test.__test__ = os.environ.get("PINWHEEL_FULL_REHEARSAL") == "1"
    return test
