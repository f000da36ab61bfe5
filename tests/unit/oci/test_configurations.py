import pytest

from pinwheel.oci.configurations import dated

EPOCH, DATE = 1_000_000_000, "2001-09-09T01:46:40Z"


@pytest.mark.parametrize(
    ("created", "is_later"),
    [
        ("2001-09-09T01:46:40.922172352Z", True),
        ("2001-09-08T18:46:41-07:00", True),
        ("2030-01-01T00:00:00Z", True),
        ("2001-09-09T01:46:39.9Z", False),
        ("2001-09-09T03:46:39+02:00", False),
    ],
)
def test_history_above_the_base_is_dated_back_in_any_time_zone(created, is_later):
    config = {"rootfs": {}, "history": [{"created": created}, {"created": created}]}
    base, own = dated(config, ["base", "own"], 1, EPOCH)["history"]
    assert (base["created"], own["created"]) == (created, DATE if is_later else created)
