"""`pinwheel run`."""

from __future__ import annotations

import argparse
import os
from functools import partial
from typing import Any

from pinwheel.cli import build_flags
from pinwheel.errors import InputError
from pinwheel.workspace import loading

# Those of `docker run`, but for --platform, --pull and --quiet, and for -c and -h as short forms.
_WITH_VALUES = """
    --add-host --annotation -a,--attach --blkio-weight --blkio-weight-device --cap-add --cap-drop
    --cgroup-parent --cgroupns --cidfile --cpu-period --cpu-quota --cpu-rt-period --cpu-rt-runtime
    --cpu-shares --cpus --cpuset-cpus --cpuset-mems --detach-keys --device --device-cgroup-rule
    --device-read-bps --device-read-iops --device-write-bps --device-write-iops --dns --dns-option
    --dns-search --domainname --entrypoint -e,--env --env-file --expose --gpus --group-add
    --health-cmd --health-interval --health-retries --health-start-interval --health-start-period
    --health-timeout --hostname --ip --ip6 --ipc --isolation --kernel-memory -l,--label --label-file
    --link --link-local-ip --log-driver --log-opt --mac-address -m,--memory --memory-reservation
    --memory-swap --memory-swappiness --mount --name --net,--network --network-alias --oom-score-adj
    --pid --pids-limit -p,--publish --restart --runtime --security-opt --shm-size --stop-signal
    --stop-timeout --storage-opt --sysctl --tmpfs --ulimit -u,--user --userns --uts -v,--volume
    --volume-driver --volumes-from -w,--workdir
"""
_SWITCHES = """
    -d,--detach --init -i,--interactive --no-healthcheck --oom-kill-disable --privileged
    -P,--publish-all --read-only --rm --sig-proxy -t,--tty
"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build a stage, and open a shell in it"
    parser = commands.add_parser(
        "run", help=summary, description=summary, conflict_handler="resolve"
    )
    parser.epilog = "It also takes the flags of `docker run`, such as -v, -e and --shm-size."
    parser.add_argument("file", metavar="FILE", help=build_flags.FILE)
    parser.add_argument("-c", "--command", metavar="TEXT", help="run this shell command, and exit")
    build_flags.add_run_flags(parser)
    # A flag that a build has too is here the container's, and so changes no key.
    parser.set_defaults(run=_run, add_host=[], ulimit=[], shm_size="", cgroup_parent="")
    hidden: dict[str, Any] = {"dest": "docker_flags", "default": [], "help": argparse.SUPPRESS}
    for names in (word.split(",") for word in _WITH_VALUES.split()):
        spelled = partial("{}={}".format, names[-1])
        parser.add_argument(*names, action="append", type=spelled, **hidden)
    for names in (word.split(",") for word in _SWITCHES.split()):
        parser.add_argument(*names, action="append_const", const=names[-1], **hidden)


def _run(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.run import check, container

    wanted = build_flags.selected_nodes(args)
    project = loading.only_one(list(wanted), args.file)
    if len(nodes := wanted[project]) != 1:
        cause = f"a container is of one stage, and there are {len(nodes)}."
        raise InputError(cause, f"name one, as in --target {nodes[0]}.")
    if args.command is not None:
        check(args.command)
    with progress.run_of(args, wanted) as run:
        ready = run.call(container, project, nodes[0], args.command or (), args.docker_flags)
    os.execvpe(ready.argv[0], ready.argv, {**os.environ, **ready.env})
