"""The GPUs and RDMA devices of the machine that an engine runs on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pinwheel.engine.buildx import csv_field
from pinwheel.engine.client import Engine, stored_name
from pinwheel.errors import BuildError
from pinwheel.text import shorten

RDMA_DEVICES = "/dev/infiniband"
_UNKNOWN = "unknown"
_DOCKER_FAILED = 125
_IS_MISSING = re.compile("no such file|does not exist|not a device node")


@dataclass(frozen=True)
class Hardware:
    """What a machine can give a container."""

    gpus: tuple[str, ...] = ()  # The architecture of each, in ROCm's order.
    has_rdma: bool = False

    def names_for(self, arch: str) -> str:
        """The GPUs that an image of this architecture gets. Empty if there are none."""
        return ",".join(sorted({self.gpus[index] for index in self.indexes_for(arch)}))

    def indexes_for(self, arch: str) -> list[int]:
        wanted = amd_arch(arch)
        fits = (not wanted or amd_arch(gpu) in ("", wanted) for gpu in self.gpus)
        return [index for index, it_fits in enumerate(fits) if it_fits]


def amd_arch(name: str) -> str:
    """As in gfx942, without features. Empty for a name of another kind."""
    found = re.match(r"gfx[0-9a-f]+", name)
    return found[0] if found else ""


def arch_of(target_version: str) -> str:
    """The name for a number of the kernel's, such as 90402."""
    number = int(target_version)
    return f"gfx{number // 10_000}{number // 100 % 100:x}{number % 100:x}"


def of_this_machine(devices: Sequence[str], topology: str) -> Hardware:
    has_gpus = devices and all(Path(device).exists() for device in devices)
    files = Path(topology).glob("*/properties") if has_gpus else ()
    nodes = {file.parent.name: file.read_text() for file in files}
    return Hardware(_gpus_in(nodes) if has_gpus else (), Path(RDMA_DEVICES).exists())


def of_host(
    engine: Engine, image_id: str, devices: Sequence[str], topology: str, asks_for_rdma: bool
) -> Hardware:
    """Reads another machine's in a container of an image that it has."""

    def output(script: str, *flags: str) -> str | None:
        """None if the machine lacks what the flags name. Empty for an image with no shell."""
        run = ("run", "--rm", "--pull=never", "--network=none", "--entrypoint=/bin/sh", *flags)
        done = engine.attempt(*run, stored_name(image_id), "-c", script)
        if done.returncode and "/bin/sh" not in done.stderr and _IS_MISSING.search(done.stderr):
            return None
        if done.returncode == _DOCKER_FAILED:
            raise BuildError(f"docker run failed on the test host: {shorten(done.stderr, 400)}")
        return done.stdout

    has_rdma = asks_for_rdma and output(":", f"--device={RDMA_DEVICES}") is not None
    if not devices or output(":", *(f"--device={device}" for device in devices)) is None:
        return Hardware((), has_rdma)
    mount = f"--mount=type=bind,readonly,{csv_field('source', topology)},target=/pinwheel"
    each_line = 'while read -r line; do echo "$node $line"; done < "$node/properties"'
    listed = output(f"cd /pinwheel && for node in *; do {each_line}; done", mount) or ""
    nodes = dict(re.findall(r"(?m)^(\d+) (gfx_target_version .*)", listed))
    return Hardware(_gpus_in(nodes), has_rdma)


def _gpus_in(nodes: dict[str, str]) -> tuple[str, ...]:
    """`nodes` has the properties of each node of the topology. A CPU's version is 0."""
    text = "\n".join(nodes[name] for name in sorted(nodes, key=lambda name: (len(name), name)))
    return tuple(map(arch_of, re.findall(r"gfx_target_version ([1-9]\d*)", text))) or (_UNKNOWN,)
