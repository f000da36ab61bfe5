"""Every call into Pants' engine, since the way to make one differs between its generations.

Pants reads a rule's calls when the rule is defined, so a helper that awaits must stand above it.
"""

from pinwheel_pants.bridge.by_type import *  # noqa: F403
