"""Several containers of one test, which find each other and end together."""

from __future__ import annotations

import itertools
import secrets
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager

from pinwheel.engine.client import Engine, stored_name
from pinwheel.errors import BuildError
from pinwheel.text import shorten

_SECONDS_BETWEEN_KILLS = 0.5
_FIRST_PORTS = range(20_000, 30_000, 10)  # Below those that Linux and Kubernetes hand out.
_turns = itertools.count(secrets.randbelow(len(_FIRST_PORTS)))


def first_port() -> int:
    """The first of ten ports for one test, since those on several hosts share the hosts' ports.

    No two tests of a run have the same, and two runs do only by chance.
    """
    return _FIRST_PORTS[next(_turns) % len(_FIRST_PORTS)]


@contextmanager
def shared_network(engine: Engine, image_id: str, network: str, *flags: str) -> Iterator[str]:
    """A value of --network by which containers of one engine share their loopback.

    A network of Docker's would add a bridge to the host, and outlive a run that is killed.
    """
    name = f"pinwheel-network-{uuid.uuid4().hex}"
    run = ("run", "--rm", "--interactive", "--pull=never", "--label=pinwheel=test", *flags)
    # It ends when its input closes, which that does even if we are killed.
    holder = ("--entrypoint=/bin/sh", stored_name(image_id), "-c", "echo; read -r _")
    with subprocess.Popen(
        [engine.docker, *run, f"--name={name}", f"--network={network}", *holder],
        env=engine.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout
        if not process.stdout.readline():
            said = shorten(process.communicate()[1].decode(errors="replace"), 400)
            cause = f"cannot make a network for the roles of a test: {said}"
            raise BuildError(cause, "check that the image has /bin/sh.")
        yield f"container:{name}"


def first_failure(
    runs: Sequence[Future[int]], passing: Sequence[int], engines: Sequence[Engine], label: str
) -> Future[int] | None:
    """Waits for all runs. Once one has failed, it kills the containers that have the label."""
    pending = set(runs)
    failure: Future[int] | None = None
    while pending:
        # A container that starts late is killed in a later round.
        done, pending = wait(pending, _SECONDS_BETWEEN_KILLS if failure else None, FIRST_COMPLETED)
        failed = (run for run in done if run.exception() or run.result() not in passing)
        failure = failure or next(failed, None)
        for engine in engines if failure and pending else ():
            if running := engine.attempt("ps", "--quiet", f"--filter=label={label}").stdout.split():
                engine.attempt("kill", *running)
    return failure
