import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinwheel.cache.pruning import Item, doomed, parse_age, parse_size, table
from pinwheel.errors import InputError
from support.properties import seeded


def item(size, used, is_needed=False, kind="images"):
    return Item(kind, size, used, is_needed, lambda: None)


def test_ages_and_sizes():
    assert [*map(parse_age, ("0m", "90m", " 2 h", "30d", "1w"))] == [0, 5400, 7200, 2592000, 604800]
    assert [*map(parse_size, ("0", "12b", "1.5k", "200GB", "2 tb"))] == [0, 12, 1500, 2e11, 2e12]


@pytest.mark.parametrize("parse", [parse_age, parse_size])
@pytest.mark.parametrize("text", ["", "-1m", "m", "1y", "1e3m", "1GiB", "1m2", "9" * 5000 + "m"])
def test_anything_else_is_refused(parse, text):
    with pytest.raises(InputError, match="write a number"):
        parse(text)


def test_the_least_recently_used_go_until_the_rest_fits():
    needed, old, middle, new = item(50, 0, True), item(10, 1), item(10, 2), item(10, 3)
    items = [new, needed, old, middle]
    assert doomed(items, None, None) == doomed(items, 1, 80) == []
    assert doomed(items, 2, None) == doomed(items, None, 79) == [old]
    assert doomed(items, 2, 60) == doomed(items, 3, 79) == [old, middle]
    assert doomed(items, None, 0) == [old, middle, new]


small = st.integers(0, 20)


@seeded(100)
@given(st.lists(st.builds(item, small, small, st.booleans())), small, st.integers(0, 100))
def test_both_limits_are_met_with_nothing_needed_and_no_more_than_it_takes(items, before, most):
    gone = doomed(items, before, most)
    left = [one for one in items if one not in gone]
    spare, size = [one for one in left if not one.is_needed], sum(one.size for one in left)
    assert not any(one.is_needed for one in gone)
    assert all(one.used >= before for one in spare)
    assert size <= most or not spare
    assert not gone or gone[-1].used < before or size + gone[-1].size > most


def test_the_table_shows_what_is_left():
    items = [item(2 * 10**9, 0, True), item(5 * 10**6, 0), item(1500, 0, kind="records")]
    assert table("store", items, items[1:2]).splitlines() == [
        "store",
        "  images                 1     2.0 GB  1 needed",
        "  records                1     1.5 kB  0 needed",
        "  Removed 1 item of 5.0 MB.",
    ]
