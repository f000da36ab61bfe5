"""A user's command as the arguments of a container.

As in a Dockerfile, text is for `/bin/sh -c`, and a list is a program with its arguments.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from pinwheel.engine.client import Engine, stored_name
from pinwheel.errors import BuildError, InputError
from pinwheel.text import shorten

_SHELL = "/bin/sh"
# The statuses of `docker run` for its own failure, and for a program that it cannot start.
_DOCKER_FAILED, _CANNOT_START = 125, (126, 127)
_OPERATORS = ("&&", "||", "|")
# Text that a shell would only split into words and unquote.
_PLAIN_COMMAND = re.compile(
    r"""
    (?! [ \t]* \w+= )                       # It does not start with an assignment.
    (?: [^|&;<>()$`\\"'*?\[\#~!{}\r\n]      # A character with no meaning, or a blank.
      | (?<=[\w/]) [\#~!]                   # These have none inside a word.
      | \\ [^\n]
      | ' [^']* '
      | " (?: [^"$`\\] | \\ [^$`\n] )* "
    )+
    \n*
    """,
    re.VERBOSE,
)


def check(command: str | Sequence[str]) -> None:
    """Refuses a command that would succeed without running all that it seems to."""
    if isinstance(command, str):
        if all(line.strip()[:1] in ("", "#") for line in command.split("\n")):
            raise InputError(f"the command {command!r} runs nothing.", "name a program.")
    elif operators := [word for word in command if word in _OPERATORS]:
        raise InputError(
            f"no shell reads a list of arguments, so `{operators[0]}` and what follows it would "
            f"be arguments of `{command[0]}`.",
            "give the three arguments `sh`, `-c` and the whole command.",
        )


def describe(command: str | Sequence[str]) -> str:
    """The command as its user would type it."""
    return command if isinstance(command, str) else shlex.join(command)


def arguments(
    engine: Engine, image_id: str, command: str | Sequence[str], platform: str = ""
) -> list[str]:
    """The program and arguments that run the command in this image."""
    if not isinstance(command, str):
        return list(command)
    if _has_shell(engine, image_id, platform):
        return [_SHELL, "-c", command]
    if not _PLAIN_COMMAND.fullmatch(command):
        raise InputError(
            f"the command {command!r} needs a shell, and the image has no {_SHELL}.",
            "give one program and its arguments, with any special character in single quotes.",
        )
    return shlex.split(command)


def _has_shell(engine: Engine, image_id: str, platform: str) -> bool:
    probe = engine.attempt(
        *("run", "--rm", "--pull=never", "--network=none"),
        *([f"--platform={platform}"] if platform else []),
        *(f"--entrypoint={_SHELL}", stored_name(image_id), "-c", ":"),
    )
    if probe.returncode == _DOCKER_FAILED:
        raise BuildError(f"docker run failed: {shorten(probe.stderr, 400)}")
    return probe.returncode not in _CANNOT_START
