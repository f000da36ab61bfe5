"""What a team has: two engines, and a registry with a login that holds the bases and the stores."""

import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

from pinwheel.engine import discovery
from pinwheel.engine.client import stored_name
from pinwheel.engine.private import PrivateEngine
from pinwheel.execute import image_transfers
from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from support import drivers
from support.disks import own_disk
from support.engines import private_engine, unavailable
from support.registry import Registry

COMPONENTS = """
    FROM {base} AS toolchain
    RUN echo RAN toolchain && echo {nonce} > /toolchain

    FROM {compiler} AS small-build
    COPY small.c /
    RUN --network=none echo RAN small && mkdir /out && echo {nonce} | cat /small.c - > /out/small
    FROM scratch AS small
    COPY --from=small-build /out/ /

    FROM toolchain AS app
    COPY --link --from=small / /opt/
    COPY --link other /opt/
"""


def prune_build_cache(engine, which="--all"):
    done = engine.attempt_buildx("prune", f"--builder={engine.builder}", "--force", which)
    assert done.returncode == 0, done.stderr
    drivers.prune_builder_beside(engine, which)


def empty(engine):
    """Leaves it as a new runner's."""
    if images := engine.run("images", "--all", "--quiet").split():
        engine.attempt("rmi", "--force", *set(images))
    engine.run("builder", "prune", "--all", "--force")
    drivers.prune_builder_beside(engine)
    assert engine.run("images", "--all", "--quiet") == ""


class Team:
    def __init__(self, folder, stack, daemons):
        self.folder = folder
        self.docker_config = folder / "docker"
        stack.enter_context(mock.patch.dict(os.environ, DOCKER_CONFIG=str(self.docker_config)))
        self.registry, self.far = (Registry(folder / name, True) for name in ("registry", "far"))
        for registry in (self.registry, self.far):
            stack.enter_context(own_disk(registry.folder / "data", "1g"))
            stack.enter_context(registry).log_in(self.docker_config)
        self.privates = [
            stack.enter_context(
                private_engine(stack.enter_context(own_disk(folder / name, "2g")), daemon=daemon)
            )
            for name, daemon in zip(("one", "two"), daemons)
        ]
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(PrivateEngine.start, self.privates))
        self.one, self.two = (private.engine for private in self.privates)

    def add_base(self, engine, image, registry=None):
        """Its name in our registry."""
        name = f"{(registry or self.registry).host}/bases/{image.rpartition('/')[2]}"
        image_id = engine.image(image).id
        assert engine.image(stored_name(image_id))
        try:
            image_transfers.push(engine, image_id, name)
        finally:
            engine.run("rmi", name)
        return name

    def new_store(self, like=None):
        """The settings for an empty store, or for a copy of another."""
        name = f"{self.registry.host}/stores/{uuid.uuid4().hex[:12]}"
        if like:
            shutil.copytree(self.folder_of(like["shared_store"]), self.folder_of(name))
        return {"shared_store": name, "shared_store_write": True}

    def repository(self, store):
        return Repository(names.parse(store["shared_store"]))

    def folder_of(self, repository):
        host, _, path = repository.partition("/")
        registry = self.far if host == self.far.host else self.registry
        return registry.folder / "data/docker/registry/v2/repositories" / path


@contextmanager
def new_team(folder, daemons=(None, None)):
    if not discovery.can_be_private():
        unavailable("the private engine needs root on Debian")
    with ExitStack() as stack:
        yield Team(folder, stack, daemons)
