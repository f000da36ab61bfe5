"""After a fault at any moment of a build or a push, the next run gives what a clean one gives.

PINWHEEL_FAULT_INJECTIONS says how many to inject, and PINWHEEL_FAULT_SEED chooses them.
"""

import itertools
import os
import random
import shutil
import time
import uuid
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest

from pinwheel.engine.client import stored_name
from pinwheel.release.image_push import ImageRelease, push_image
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.attachments import attached
from support.disks import own_disk
from support.engines import BUSYBOX, as_users_docker
from support.faults import FAULTS
from support.files import commit, write
from support.nested import Pants
from support.relay import relay
from support.runs import EPOCH, Child, Outcome, Runner
from support.slow import full
from support.team import empty, new_team
from support.traffic import id_of

SEED = os.environ.get("PINWHEEL_FAULT_SEED", "0")
INJECTIONS = int(os.environ.get("PINWHEEL_FAULT_INJECTIONS", 0))
# Without a number, one of each family that needs no start of Pants.
QUICK = [
    *((name, 0) for name in ("kill_job", "stop_store", "corrupt_shared_entry", "edit_source")),
    *(
        pytest.param(name, 0, marks=full)
        for name in ("kill_engine", "lose_builder", "fill_local_store", "delete_blob")
    ),
]

DOCKERFILE = """
    FROM scratch AS lib-src

    FROM {base} AS part-build
    RUN --network=none --mount=from=lib-src,target=/src mkdir /out && cp /src/lib.c /out/
    COPY note /
    RUN --network=none cat /note /out/lib.c > /out/part
    FROM scratch AS part
    COPY --from=part-build /out/ /

    FROM {base} AS app
    COPY --link --from=part / /opt/
"""
BUILD = f"""
    dockerfile_stages(name="s", build_args={{"SOURCE_DATE_EPOCH": "{EPOCH}"}})
    release_image(name="app", stage=":s#app", repository="app", image_tags=["1"])
"""


def injections():
    """Round by round. Pants is slow to start, so it drives every third round only."""
    for number in itertools.count():
        for name, fault in FAULTS.items():
            if not fault.pants or number % 3 == 0:
                yield name, number


class World:
    def __init__(self, team, engine, folder):
        self.team, self.folder, self.injected = team, folder, Counter()
        self.seconds = {}  # By kind of run: how long the last whole one built, and pushed.
        lib = commit(folder / "lib", {"lib.c": "lib"})
        self.files = {
            "Dockerfile": DOCKERFILE.format(base=team.add_base(engine, BUSYBOX, team.far)),
            "BUILD": BUILD,
            "lib/BUILD": "source_pin()",
            "lib/pin.toml": f'repo = "{folder}/lib"\ncommit = "{lib}"',
            "note": "new",
        }
        self.warm = team.new_store()
        old = Runner(folder / "old", team.one, {**self.files, "note": "old"}, **self.warm)
        new = Runner(folder / "new", team.two, self.files)
        self.clean = {"old": old.run().digest, "new": new.run().digest}
        env = as_users_docker(team.one, folder / "docker")
        for registry in (team.registry, team.far):
            registry.log_in(folder / "docker")
        self.pants = Pants(write(folder / "pants", self.files), folder / "state", env)
        self.pants.configure('pins = ["*/pin.toml"]')


@pytest.fixture(scope="module")
def world(engine, tmp_path_factory):
    with new_team(tmp_path_factory.mktemp("team")) as team:
        world = World(team, engine, tmp_path_factory.mktemp("world"))
        with world.pants:
            yield world
    for name in (*FAULTS, "through Pants"):
        print(
            f"\n{name:<22}",
            *(f"{p} {world.injected[name, p]:<3}" for p in ("build", "push")),
            end="",
        )


class PantsRun:
    def __init__(self, scene):
        self.pants = scene.pants
        shutil.rmtree(self.pants.root / "dist", ignore_errors=True)
        self.process = self.pants.start(
            f"--pinwheel-cache-dir={scene.runner.settings.cache_dir}",
            f"--pinwheel-shared-store={scene.store['shared_store']}",
            f"--pinwheel-registries={[name.rpartition('/')[0] for name in scene.names]}",
            *("--pinwheel-shared-store-write", "--pinwheel-publish-despite-unlocked"),
            *("publish", "//:app"),
        )

    def is_running(self):
        return self.process.poll() is None

    def wait(self):
        output = "".join(self.process.communicate(timeout=600))
        return Outcome(error=output if self.process.returncode else "")


class Scene:
    """An empty runner, with a store that is empty or holds an older version."""

    def __init__(self, world, name, number, choices, folder, stack):
        self.world, self.team, self.clean, self.pants = world, world.team, world.clean, world.pants
        self.fault, self.random, self.folder, self.after = FAULTS[name], choices, folder, stack
        # The other faults need the digest that the run itself gave, or kill a process group.
        can_use_pants = not self.fault.harmless and name != "kill_job"
        self.by_pants = self.fault.pants or (can_use_pants and number % 3 == 2)
        self.mend = stack.enter_context(ExitStack())
        team = self.team
        empty(team.one)
        empty(team.two)
        is_warm = choices.random() < 0.5 and name != "edit_source"
        self.store = team.new_store(world.warm if is_warm else None)
        self.disk = stack.enter_context(own_disk(folder / "disk", "16m"))
        builders = {team.privates[1].host: 1, "local": 1} if name == "lose_builder" else {}
        self.runner = self.new_runner("runner", team.one, cache_dir=self.disk, builders=builders)
        self.kind = (self.by_pants, bool(builders))
        self.release = f"releases/{uuid.uuid4().hex}/app"
        self.names = [f"{one.host}/{self.release}:1" for one in (team.registry, team.far)]
        self.repositories = [
            team.folder_of(name)
            for name in (self.store["shared_store"], *(n[:-2] for n in self.names))
        ]
        self.allowed, self.local = {self.clean["new"]}, False

    def new_runner(self, name, engine, **settings):
        return Runner(self.folder / name, engine, self.world.files, **self.store, **settings)

    def start(self):
        if self.by_pants:
            return PantsRun(self)
        return Child(partial(self.runner.run, publish=self.names, local=self.local))

    def play(self, phase, fraction):
        """The phase in which the fault came. None if the run was over first."""
        if self.by_pants:  # Until the daemon is up, there is no build to hit.
            self.pants("list", "//:app")
        self.team.registry.requests()
        seconds = self.world.seconds.get(self.kind) or self.world.seconds.get((False, False))
        self.run, began, hit = self.start(), {"build": time.monotonic()}, None
        while not hit and self.run.is_running():
            now = time.monotonic()
            if "push" not in began and self.release in self.team.registry.log.read_text():
                began["push"] = now
            is_due = seconds and phase in began and now >= began[phase] + fraction * seconds[phase]
            if is_due and self.fault.inject(self) is not False:
                hit = list(began)[-1]
            time.sleep(0.01)
        self.outcome = self.run.wait()
        if not hit:
            assert not self.outcome.error
            pushing = began.get("push", now)
            self.world.seconds[self.kind] = {
                "build": pushing - began["build"],
                "push": now - pushing,
            }
        return hit

    def check(self):
        if self.outcome and self.outcome.images:
            assert self.outcome.images[0].identity in self.allowed
        elif self.fault.harmless:
            pytest.fail(f"it cost the build: {self.outcome}")
        self.mend.close()

        outcome, digest = self.start().wait(), self.clean["new"]
        assert not outcome.error, outcome
        for name in self.names:
            repository = self.team.repository({"shared_store": name})
            manifest = repository.manifest(repository.name.tag)
            assert id_of(manifest) == digest
            assert all(repository.read_blob(blob["digest"]) for blob in manifest.blobs)
        if self.team.one.image(stored_name(digest)):
            run = ("run", "--rm", "--pull=never", "--network=none", stored_name(digest))
            assert self.team.one.run(*run, "cat", "/opt/part") == "newlib"
        if not self.fault.loses:
            later = self.new_runner("later", self.team.two).run(shared_store_write=False)
            assert (later.digest, later.built) == (digest, [])


@pytest.mark.parametrize(
    ("name", "number"),
    [*itertools.islice(injections(), INJECTIONS)] or QUICK,
)
def test_the_next_run_is_as_a_clean_one(world, name, number, tmp_path):
    choices = random.Random(f"{SEED} {name} {number}")
    # Each fault comes in both phases by turns.
    phase = ("build", "push")[(number + random.Random(f"{SEED} {name}").randrange(2)) % 2]
    fraction = choices.random()
    for attempt in range(8):
        with ExitStack() as stack:
            scene = Scene(world, name, number, choices, tmp_path / str(attempt), stack)
            if hit := scene.play(phase, fraction * 0.8 ** max(0, attempt - 1)):
                scene.check()
                world.injected[name, hit] += 1
                world.injected["through Pants", hit] += scene.by_pants
                return
    pytest.fail("every run was over before its fault")


@full
@pytest.mark.parametrize("way", ["links", "engine", "copy"])
def test_a_publish_that_is_killed_at_each_request_can_be_run_again(
    world, way, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "pinwheel.release.provenance.attachments._SETTLE_SECONDS", (0, 0)
    )  # No rivals.
    team, digest, victim = world.team, world.clean["old"], {}
    documents = [Document(".json", "application/json", b"[1]")] * (way == "links")

    def on_request():
        if victim and next(victim["requests"]) == victim["at"]:
            victim["child"].kill()

    with relay(team.registry, on_request) as registry:
        registry.log_in(team.docker_config)
        path = world.warm["shared_store"].partition("/")[2]
        hosts = {"links": registry.host, "copy": team.registry.host}
        runner = Runner(tmp_path, team.one, {**world.files, "note": "old"})
        empty(team.one)
        if way == "engine":
            assert runner.run().digest == digest
        shared = f"{hosts[way]}/{path}" if way in hosts else ""

        for at in itertools.count():
            name = f"killed/{way}-{at}"
            release = ImageRelease(digest, [f"{registry.host}/{name}:1"], (), documents)
            publish = partial(runner.job, push_image, release, shared_store=shared)
            child = Child(lambda publish=publish: publish() or "whole", held=True)
            victim.update(child=child, at=at, requests=itertools.count())
            child.release()
            was_killed = child.wait() is None
            victim["at"] = None

            repository = team.registry.repository(name)
            manifest = repository.manifest("1")
            assert manifest is None or repository.is_whole(manifest)
            publish()
            manifest = repository.manifest("1")
            assert id_of(manifest) == digest and repository.is_whole(manifest)
            found = attached(repository, manifest.digest, "application/json")
            assert [*found] == [b"[1]"] * len(documents)
            if not was_killed:
                break
    print(f"\n{way}: killed at each of {at} requests")
    assert at > 10
