"""What a checkout does to a plan."""

import pytest

from pinwheel.errors import InputError
from pinwheel.release.provenance.listing import as_env
from pinwheel.sources.pins.pin_file import load_pin
from support.planning import plan_of

FILE = "3rdparty/lib/pin.toml"
TEXT = "FROM scratch AS lib-src\nFROM scratch AS app\nCOPY --from=lib-src / /\n"
PIN = load_pin(FILE, {FILE: f'repo = "https://example.com/lib"\ncommit = "{"a" * 40}"'.encode()})


def test_pins_names_the_checkout_and_no_commit():
    plan = plan_of(TEXT, pins=(PIN,), sources={"lib": "/my work/lib"})
    lines = as_env(list(plan.pins.values())).splitlines()
    assert lines == ["LIB_REPO=https://example.com/lib", "LIB_SOURCE='/my work/lib'"]


def test_a_bisection_of_that_pin_is_refused():
    with pytest.raises(InputError, match="each trial would build the same"):
        plan_of(TEXT, pins=(PIN,), sources={"lib": "/lib"}, candidate=PIN)
