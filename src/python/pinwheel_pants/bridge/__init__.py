"""Every call into Pants' engine, since the way to make one differs between its generations.

Pants reads a rule's calls when the rule is defined, so a helper that awaits must stand above it.
"""

from typing import TYPE_CHECKING

from pants.version import PANTS_SEMVER

from pinwheel.errors import InputError

# mypy runs beside Pants 2.17. A test holds the two modules to the same signatures.
if TYPE_CHECKING or (2, 17, 1) <= PANTS_SEMVER.release < (2, 18):
    from pinwheel_pants.bridge.by_type import *  # noqa: F403
elif PANTS_SEMVER.release >= (2, 32):
    from pinwheel_pants.bridge.by_name import *  # noqa: F403
else:
    raise InputError(
        f"Pinwheel runs on Pants 2.17.1, and on 2.32 and later. This is Pants {PANTS_SEMVER}.",
        "set [GLOBAL].pants_version to one of those, or use the `pinwheel` command alone.",
    )
