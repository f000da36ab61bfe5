"""Tags that end in a date.

That date is a nightly's age. An image's own time is fixed, or is that of an earlier build with the
same bytes.
"""

from __future__ import annotations

import calendar
import re
import time
from contextlib import suppress
from typing import NamedTuple

DAY = 86400

# A version at its start is no part of a series, which goes on across releases.
_NIGHTLY = re.compile(r"(?:v?\d+\.[\w.]+(?:-|$))?(.*?)-?(?<![^-])(20\d{6})")


class Nightly(NamedTuple):
    series: str
    ended: int  # When its day did.


def parse(tag: str) -> Nightly | None:
    if found := _NIGHTLY.fullmatch(tag):
        with suppress(ValueError):
            return Nightly(found[1], calendar.timegm(time.strptime(found[2], "%Y%m%d")) + DAY)
    return None
