"""Every call into Pants' engine, since the way to make one differs between its generations."""

from pinwheel_pants.bridge.by_type import *  # noqa: F403
