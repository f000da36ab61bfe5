"""The environment variables that change what buildx builds.

Each is turned into a part of the plan, and so of the keys, or is refused. `Engine.env` withholds
them all from Pinwheel's own calls of buildx.
"""

from __future__ import annotations

from collections.abc import Mapping

from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.engine.flag_values import BOOLEANS
from pinwheel.errors import InputError

_PLATFORM = "DOCKER_DEFAULT_PLATFORM"
_EPOCH = "SOURCE_DATE_EPOCH"
_GIT_LABELS = "BUILDX_GIT_LABELS"
_SOURCE_POLICY = "EXPERIMENTAL_BUILDKIT_SOURCE_POLICY"
_DEFAULT_POLICY = "BUILDX_DEFAULT_POLICY"
_NO_BAKE_VARIABLES = "BUILDX_BAKE_DISABLE_VARS_ENV_LOOKUP"

# All that `default_platform`, `default_build_args` and `refusals` read.
NAMES = (_PLATFORM, _EPOCH, _GIT_LABELS, _SOURCE_POLICY, _DEFAULT_POLICY)


def default_platform(env: Mapping[str, str]) -> str:
    """The platform of a Dockerfile that is given none; bake does not read this variable.

    Empty if unset.
    """
    text = env.get(_PLATFORM)
    return ",".join(listed_platforms([text], f"${_PLATFORM}")) if text else ""


def default_build_args(env: Mapping[str, str]) -> dict[str, str]:
    """The build args that buildx gives a Dockerfile.

    Any other value wins. Bake puts them among a target's `args` itself.
    """
    return {_EPOCH: env[_EPOCH]} if env.get(_EPOCH) else {}


def refusals(env: Mapping[str, str]) -> tuple[InputError, ...]:
    """An error for each variable that is in force and that a build could not obey."""
    fixes = {}
    if env.get(_GIT_LABELS) == "full" or _is_true(env, _GIT_LABELS):
        fixes[_GIT_LABELS] = "unset it, and give the labels with --label or an image's `labels`."
    if env.get(_SOURCE_POLICY):
        fixes[_SOURCE_POLICY] = (
            "unset it. Fix bases with `pinwheel lock`, replace one with --build-context, "
            "and deny sources in a Dockerfile.rego."
        )
    if _is_true(env, _DEFAULT_POLICY):
        fixes[_DEFAULT_POLICY] = "unset it, and write the rules that you need in a Dockerfile.rego."
    cause = "this variable changes what buildx builds, and Pinwheel cannot obey it."
    return tuple(InputError(cause, fix, f"${name}") for name, fix in fixes.items())


def is_read_by_bake(name: str) -> bool:
    """Whether a variable can change what `bake --print` gives for a file that does not name it."""
    return name.startswith(("BUILDX_", "COMPOSE_")) or name in (
        _EPOCH,
        _PLATFORM,
        "HOME",
        "SSH_AUTH_SOCK",
    )


def require_bake_variables(env: Mapping[str, str]) -> None:
    """Pinwheel gives a bake file's variable a new value through the environment."""
    if _is_true(env, _NO_BAKE_VARIABLES):
        cause = "with this set, --set cannot reach a variable of the bake file."
        raise InputError(cause, "unset it.", f"${_NO_BAKE_VARIABLES}")


def _is_true(env: Mapping[str, str], name: str) -> bool:
    """buildx takes what is no boolean for false."""
    return BOOLEANS.get(env.get(name, ""), False)
