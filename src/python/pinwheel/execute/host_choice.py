"""Which Docker hosts run an image's tests."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Callable
from urllib.parse import urlsplit

from pinwheel.engine import containers, discovery, hardware
from pinwheel.engine.client import Engine
from pinwheel.engine.hardware import Hardware
from pinwheel.errors import BuildError, InputError
from pinwheel.execute import image_transfers
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.workspace.container_needs import Needs

# Brings an image to an engine, and gives its id there. None if the image cannot be had.
Bring = Callable[[Session, Engine], "str | None"]


@dataclass(frozen=True)
class Host:
    """An engine that has the image of a test."""

    url: str  # Empty for the run's own engine.
    engine: Engine
    image_id: str
    hardware: Hardware

    @property
    def address(self) -> str:
        """By which containers on other hosts reach it."""
        parts = urlsplit(self.url)
        if found := parts.fragment or parts.hostname:
            return found
        raise InputError(f"{self.url} has no address.", "add one, as in URL#10.0.0.1.")


def urls_for(settings: RunSettings, arch: str) -> list[str]:
    """Empty where the tests run on the run's own engine."""
    listed = settings.tests.host or settings.test_hosts.get(arch, ())
    return re.findall(r"[^\s,]+", listed) if isinstance(listed, str) else list(listed)


def answering(session: Session, arch: str, image: str = "") -> Iterator[tuple[str, Engine]]:
    """The engines for an architecture that answer, with their URLs. Raises if none does.

    Each image has its own order. So images spread over the hosts, and few must pull each.
    """
    urls, silent = urls_for(session.settings, arch), []
    for url in sorted(urls, key=lambda url: digest(image, url)) or [""]:
        engine = discovery.other(session.engine, url.partition("#")[0]) if url else session.engine
        if engine.version() is None:
            silent.append(url)
            continue
        session.warnings += [f"No engine answers at the test host {one}." for one in silent]
        urls, silent = [one for one in urls if one not in silent], []
        yield url, engine
    if silent == [""]:
        raise BuildError("the engine went away.", "start it, and run again.")
    if silent and len(silent) == len(urls):
        option = "[pinwheel-test].host" if session.settings.tests.host else "[pinwheel].test_hosts"
        raise BuildError(f"no engine answers at {' or '.join(silent)}.", f"check {option}.")


def require_engines(session: Session) -> None:
    for arch in list(session.settings.test_hosts) or [""]:
        next(answering(session, arch))


def expected(settings: RunSettings, arch: str, needs: Needs) -> list[Hardware] | None:
    """What a test's hosts should have, for finding its pass before any of them pulls the image.

    None where only a host can tell.
    """
    tests, urls = settings.tests, urls_for(settings, arch)
    count = needs.hosts if len(urls) >= needs.hosts else 1
    if tests.host_gpus:
        return [Hardware(tuple(re.findall(r"[^\s,]+", tests.host_gpus)), True)] * count
    if not urls:
        return [hardware.of_this_machine(tests.gpu_devices, tests.gpu_topology)]
    return [Hardware((own,), True)] * count if (own := hardware.amd_arch(arch)) else None


def choose(
    session: Session, arch: str, needs: Needs, image: str, bring: Bring
) -> list[Host] | None:
    """As many hosts as a test needs, or else one. None if the image cannot be had."""
    settings, tests, found = session.settings, session.settings.tests, []
    count = needs.hosts if len(urls_for(settings, arch)) >= needs.hosts else 1
    for url, engine in answering(session, arch, image):
        if (image_id := bring(session, engine)) is None:
            return None
        if (known := expected(settings, arch, needs)) and (tests.host_gpus or not url):
            has = known[0]
        else:
            has = hardware.of_host(
                engine, image_id, tests.gpu_devices, tests.gpu_topology, needs.rdma
            )
        if url and not tests.host and hardware.amd_arch(arch) and not has.names_for(arch):
            cause = f"{url} is a test host for {arch}, but has {has.names_for('') or 'no GPU'}."
            raise BuildError(cause, "correct [pinwheel].test_hosts.")
        found.append(Host(url, engine, image_id, has))
        if len(found) == count:
            return found
    cause = (
        f"a test needs {count} hosts for {arch or 'its image'}, and {len(found)} of them answer."
    )
    raise BuildError(cause, "check the test hosts.")


def bring_built(image_id: str, session: Session, engine: Engine) -> str | None:
    """A `Bring` for an image of this run, once it is given its id."""
    if image_transfers.load(session, image_id, engine):
        return image_id
    if engine.is_other and session.engine.stored_image(image_id):
        containers.send(session.engine, engine, image_id)
        return image_id
    return None
