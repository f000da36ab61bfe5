"""Base images: getting them into the engine, and checking what a plan had to assume of them."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.engine import debian, image_import, transfers, whole_pulls
from pinwheel.engine.client import Engine, Image
from pinwheel.engine.images import WORKING_PREFIX
from pinwheel.engine.log import Log
from pinwheel.errors import BuildError, InputError, RegistryError
from pinwheel.oci import layouts, names
from pinwheel.oci.access import Access
from pinwheel.text import shorten


def acquire(
    engine: Engine,
    name: str,
    platform: str,
    cache: Path,
    scratch: Path,
    log: Log,
    access: Access | None = None,
) -> Image:
    repository, _, suite = name.rpartition(":")
    if repository == debian.BOOTSTRAP_REPOSITORY:
        try:
            debian.bootstrap(suite, cache, scratch / "base.tar", log.file)
        except BuildError as error:
            raise BuildError(error.cause + log.excerpt(), error.fix) from None
        engine.run("import", '--change=CMD ["bash"]', str(scratch / "base.tar"), name)
    else:
        if "@" in name and not engine.has_containerd_store:
            _free_digest(engine, name, platform)
        pull = partial(_pull, engine, name, platform, log)
        transfers.with_retries(name, access or Access(), pull)
        image = engine.keep(name)
        with suppress(RegistryError):  # The engine may reach a registry that our client cannot.
            whole_pulls.complete(engine, image, name, platform, access or Access(), scratch)
        return image
    return engine.keep(name)


def from_layout(engine: Engine, name: str, folder: Path, platforms: Sequence[str]) -> Image:
    """Loads the image of an OCI layout whose digest ends the name."""
    if len(platforms) > 1:
        cause = f"one build reads this layout for {' and '.join(platforms)}."
        raise InputError(cause, "push it to a registry, and give docker-image://.", str(folder))
    files = layouts.image_in(folder, name.partition("@")[2], platforms[0])
    working_name = WORKING_PREFIX + uuid.uuid4().hex
    image_import.load_whole(engine, files, working_name)
    try:
        return engine.keep(working_name, is_private=True)
    finally:
        engine.untag(working_name)


def _free_digest(engine: Engine, name: str, platform: str) -> None:
    """The classic store gives a digest to one platform's image, and refuses to pull another's."""
    image = engine.image(name)
    if image and normal_platform(image.exact_platform) != normal_platform(platform):
        engine.keep(name)  # Or it would go with its last name.
        engine.untag(name)


def _pull(engine: Engine, name: str, platform: str, log: Log) -> None:
    if log.run([engine.docker, "pull", f"--platform={platform}", "--", name], engine.env):
        cause = f"cannot pull the image {shorten(name, 200)}.{log.excerpt()}"
        said, fix = log.tail().strip(), "check the name, the network and `docker login`."
        raise transfers.failure(names.parse(name).registry, said.rpartition("\n")[2], cause, fix)


def complete(engine: Engine, name: str, image_id: str, platforms: Iterable[str]) -> None:
    """Pulls more platforms of an index. BuildKit reports one that is still missing."""
    parsed = names.parse(name)
    for platform in () if parsed.is_local else platforms:
        engine.attempt("pull", f"--platform={platform}", f"{parsed.repository}@{image_id}")


def check_triggers(image: Image, name: str, dockerfile: str, line: int) -> None:
    """Refuses triggers that would read what the stage's key does not hold."""
    for trigger in image.triggers:
        if re.match(r"\s*(ADD|ARG|COPY)\s|\s*RUN\s.*--mount", trigger, re.IGNORECASE):
            raise InputError(
                f"the base image runs `ONBUILD {shorten(trigger)}`, which the plan could not know.",
                f'add onbuild_images=["{name}"] to the dockerfile_stages target.',
                dockerfile,
                line,
            )
