"""The Pants backend. It maps targets and goals onto the `pinwheel` library."""

# First, so that an unsupported Pants is named before an import from it can fail.
from pinwheel_pants import bridge as bridge
