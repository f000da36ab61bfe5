"""The flags of buildx that have no effect here, and those that are refused."""

from __future__ import annotations

import argparse

from pinwheel.errors import InputError

_AS_IN_BUILDX = "BuildKit has no use for it"
_NO_LIMITS = "Pinwheel limits no step. A builder can be limited as a whole"
# By the spellings of each flag, why it has no effect.
_SWITCHES = {
    **dict.fromkeys(("--rm", "--force-rm", "--compress", "--squash"), _AS_IN_BUILDX),
    "-D --debug": "the log of each stage has all that BuildKit says",
}
_WITH_VALUES = {
    **dict.fromkeys(("--isolation", "--security-opt"), _AS_IN_BUILDX),
    **dict.fromkeys(("--resource", "-m --memory", "--memory-swap", "-c --cpu-shares"), _NO_LIMITS),
    **dict.fromkeys(("--cpu-period", "--cpu-quota", "--cpuset-cpus", "--cpuset-mems"), _NO_LIMITS),
}


def add(parser: argparse.ArgumentParser) -> None:
    for flags in _SWITCHES:
        parser.add_argument(*flags.split(), dest=flags, action="store_true", help=argparse.SUPPRESS)
    for flags in (*_WITH_VALUES, "--policy"):
        parser.add_argument(*flags.split(), dest=flags, help=argparse.SUPPRESS)


def warnings(args: argparse.Namespace) -> list[str]:
    if getattr(args, "--policy"):
        cause = "Pinwheel cannot obey --policy, since a cached stage asks BuildKit nothing."
        raise InputError(cause, "write the rules in a Dockerfile.rego beside the Dockerfile.")
    given = (pair for pair in {**_SWITCHES, **_WITH_VALUES}.items() if getattr(args, pair[0]))
    return [f"{flags.split()[-1]} has no effect: {why}." for flags, why in given]
