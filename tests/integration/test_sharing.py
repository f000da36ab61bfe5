"""What machines gain from each other, counted in a real registry's log."""

import json
import re
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import pytest

from pinwheel import disk
from pinwheel.cache.shared import SharedStore
from pinwheel.engine import pool
from pinwheel.errors import RegistryError
from pinwheel.execute import image_transfers
from pinwheel.execute.stage_wheels import WheelSpec, build_wheel
from pinwheel.oci import helper_tags
from pinwheel.oci.repository import MANIFEST, Manifest
from support.buildgrid import buildgrid
from support.building import steps_that_ran
from support.drivers import ON_DRIVER, own_builder_only
from support.engines import ON_CLASSIC, as_users_docker, containerd_only
from support.files import commit, write
from support.nested import Pants
from support.relay import relay
from support.runs import EPOCH, Runner
from support.servers import serve
from support.slow import full
from support.team import COMPONENTS, empty
from support.traffic import Traffic, id_of, layers, manifest_of, read
from support.wheel_script import MAKE_WHEEL

RELEASE = {
    "Dockerfile": """
        FROM scratch AS lib-src

        FROM {base} AS wheel-build
        COPY make_wheel.py /
        RUN --network=none --mount=from=lib-src,target=/src echo RAN wheel && python3 /make_wheel.py
        FROM scratch AS wheel
        COPY --from=wheel-build /*.whl /

        FROM {base} AS app
        COPY --link --from=wheel / /opt/
        COPY --link note /
    """,
    "BUILD": """
        dockerfile_stages(name="s")
        release_image(name="app", stage=":s#app", repository="app")
        kernel_wheel(name="wheel", stage=":s#wheel", local="rocm1000")
        image_test(name="t", source="test_app.py", image=":app")
    """,
    "test_app.py": """
        import glob, uuid

        def test_has_the_wheel():
            print("TESTED", uuid.uuid4())
            assert glob.glob("/opt/*.whl")
    """,
    "3rdparty/lib/BUILD": "source_pin()",
    "3rdparty/lib/pin.toml": 'repo = "{repo}"\ncommit = "{commit}"',
    "note": "one",
}
TEST = ("test", "--test-output=all", "--pinwheel-test-args=-s")


@pytest.fixture
def address(tmp_path):
    with buildgrid(tmp_path / "buildgrid") as address:
        yield address


@full
def test_runners_with_pants(team, store, address, tmp_path):
    values = {"base": team.python, "repo": tmp_path / "lib"}
    values["commit"] = commit(tmp_path / "lib", {"lib.c": "one"})
    files = {name: text.format(**values) for name, text in RELEASE.items()}

    def runner(name, engine, may_write):
        folder = tmp_path / name
        root = write(folder / f"checkout of {name}", {**files, "make_wheel.py": MAKE_WHEEL})
        env = as_users_docker(engine, folder / "home/.docker")
        team.registry.log_in(env["DOCKER_CONFIG"])
        # Only the launcher's installed Pants is in common.
        env.update(HOME=str(folder / "home"), PINWHEEL_CACHE=str(disk.default_cache()))
        return Pants(root, folder / "state", env).configure(
            f'shared_store = "{store["shared_store"]}"\nshared_store_write = {json.dumps(may_write)}',
            named_caches_dir=str(folder / "named"),
            remote_store_address=address,
            remote_cache_read=True,
            remote_cache_write=may_write,
        )

    def tested(outcome):
        (mark,) = set(re.findall(r"TESTED ([\w-]+)", outcome.stderr))
        return mark

    def containers_on(engine, since):
        until = f"--until={time.time()}"
        return engine.run("events", f"--since={since}", until, "--filter=event=start").count("\n")

    with runner("first", team.one, True) as first:
        cold = first("package", *TEST, "::")
        assert (cold.steps, "Warning" in cold.stderr) == (["wheel"], False), cold.stderr
        digest = first.digest("app")

        with runner("second", team.two, False) as second:
            (tmp_path / "lib").rename(tmp_path / "out of reach")
            with Traffic(team.registry) as traffic:
                warm = second("package", *TEST, "::")
            assert (warm.built, list(second.logs.glob("*"))) == ([], [])
            assert "Another machine ran this test" in warm.stderr
            assert (traffic.pulled, traffic.writes) == (set(), [])
            assert team.two.run("images", "--all", "--quiet") == ""
            assert id_of(team.repository(store).manifest(second.digest("app"))) == digest
            ours, theirs = (next(p.root.glob("dist/*.whl")) for p in (first, second))
            assert ours.read_bytes() == theirs.read_bytes()

        # The test host gets the image from the store, and without one from our engine.
        host = f"--pinwheel-test-host={team.privates[1].host}"
        for flags in ([], ["--pinwheel-shared-store="]):
            empty(team.two)
            started = time.time()
            with Traffic(team.registry) as traffic:
                outcome = first(host, *flags, *TEST, "--force", "//:t")
            assert tested(outcome) != tested(cold)
            assert [containers_on(one, started) for one in (team.one, team.two)] == [0, 1]
            assert bool(traffic.pulled) == (not flags)
            assert team.two.run("ps", "--all", "--quiet") == ""

        write(first.root, {"note": "two"})
        team.one.untag("app:latest")  # Else the new image would be pulled, to keep that tag right.
        builders = f"--pinwheel-builders={ {team.privates[1].host: 1} }"
        outcome = first(builders, "package", "//:app")
        assert (outcome.built, "Warning" in outcome.stderr) == (["//:s#app"], False)
        assert team.one.image(first.digest("app")) is None

        # That leaves two images unneeded with their records, and the first one's packages and pass.
        write(first.root, {"note": "three"})
        assert "Removed 6 items" in first("store", "--shared", "--max-size=0").stdout


@full
def test_a_failure_cancels_no_push(team, store, components, tmp_path):
    """Dependents and tests start before the push of what they need has ended."""
    files = {
        **components,
        "Dockerfile": f"{components['Dockerfile']}\nFROM app AS bad\nRUN --network=none false",
        "BUILD": f"""
            dockerfile_stages(name="s", build_args={{"SOURCE_DATE_EPOCH": "{EPOCH}"}})
            release_image(name="bad", stage=":s#bad")
            release_image(name="tested", stage=":s#tested")
            image_test(name="t", source="test_app.py", image=":tested")
        """,
        "test_app.py": "def test_fails(): assert False",
    }
    files["Dockerfile"] += f"\nFROM {team.python} AS tested\nCOPY other /"
    env = as_users_docker(team.one, tmp_path / "docker")
    team.registry.log_in(env["DOCKER_CONFIG"])
    settings = f'shared_store = "{store["shared_store"]}"\nshared_store_write = true'
    with Pants(write(tmp_path / "a", files), tmp_path / "state", env).configure(settings) as pants:
        assert "stage bad failed" in pants.attempt("package", "//:bad").error
        assert "1 failed" in pants.attempt("test", "//:t").stderr

    other = Runner(tmp_path / "b", team.two, files, shared_store=store["shared_store"])
    outcome = other.run("toolchain", "small", "tested")
    assert (outcome.error, outcome.built) == ("", [])


def test_a_wheel_comes_from_the_store_without_pants_cache(team, store, tmp_path):
    files = {"Dockerfile": "FROM scratch\nCOPY *.whl /"}
    first = Runner(tmp_path / "a", team.one, files, **store)
    script = MAKE_WHEEL.replace('"/k-1.0', f'"{first.root}/k-1.0')
    exec((write(tmp_path, {"script": script}) / "script").read_text(), {})
    spec, image = WheelSpec("wheel", "rocm1000", (), None), first.run().digest
    made = first.job(build_wheel, spec, image, tmp_path / "made")

    second = Runner(tmp_path / "b", team.two, files, shared_store=store["shared_store"])
    got = second.job(build_wheel, spec, image, tmp_path / "got")
    assert (got.identity, got.seconds, team.two.image(image)) == (made.identity, None, None)

    team.registry.blob_file(f"sha256:{made.identity}").write_bytes(b"damaged")
    again = second.job(build_wheel, spec, image, tmp_path / "again")
    assert again.seconds is not None
    for folder in ("got", "again"):
        copy = tmp_path / folder / made.file
        assert copy.read_bytes() == (tmp_path / "made" / made.file).read_bytes()


def test_read_only_access_builds_on_the_store_and_writes_nothing(team, store, components, tmp_path):
    assert Runner(tmp_path / "a", team.one, components, **store).run().warnings == []
    changed = {**components, "small.c": "two\n"}
    builders = {team.privates[0].host: 1}
    reader = Runner(
        tmp_path / "b", team.two, changed, shared_store=store["shared_store"], builders=builders
    )
    with Traffic(team.registry) as traffic:
        outcome = reader.run()
    assert (outcome.steps, outcome.warnings, traffic.writes) == (["small"], [], [])

    team.registry.stop()
    try:  # The image is whole, and does not lean on the registry.
        assert read(team.two, outcome.digest, "/opt/small").startswith("two")
    finally:
        team.registry.start()


@full
@containerd_only("pulls the base, and pushes each layer that it has made again")
def test_a_new_component_pushes_one_layer_and_a_new_tag_none(team, store, tmp_path, nonce):
    text = COMPONENTS.format(base=team.python, compiler=team.busybox, nonce=nonce)
    files = {"Dockerfile": text, "other": nonce}
    release, name = team.registry.repository(nonce), f"{team.registry.host}/{nonce}"
    first = Runner(tmp_path / "a", team.one, {**files, "small.c": "one"}, **store)
    assert first.run(publish=[f"{name}:1"]).digest

    second = Runner(tmp_path / "b", team.two, {**files, "small.c": "two"}, **store)
    with Traffic(team.registry) as traffic:
        outcome = second.run()
    assert (outcome.error, outcome.steps, outcome.warnings) == ("", ["small"], [])
    assert second.run(publish=[f"{name}:2"]).digest == outcome.digest
    old, new = layers(release, "1"), layers(release, "2")
    (replaced,) = (ours for theirs, ours in zip(old, new) if ours != theirs)
    (component,) = layers(team.repository(store), second.run("small").digest)
    assert traffic.pushed == {replaced, component}
    assert not traffic.pulled & set(layers(team.repository(store), first.run("toolchain").digest))

    with Traffic(team.registry) as traffic:
        assert second.run(publish=[f"{name}:3"]).digest == outcome.digest
    written = [("PUT", f"/v2/{nonce}/manifests/{tag}") for tag in (helper_tags.claim("3"), "3")]
    assert (traffic.writes, traffic.pulled) == (written, set(new))  # It is read back.


@containerd_only("shares no steps")
def test_one_stage_reuses_its_steps_on_an_empty_runner(team, store, tmp_path, nonce):
    def files(version):
        text = f"""
            FROM {team.busybox}
            RUN echo RAN slow && echo {nonce} > /slow
            COPY version /
            RUN echo RAN quick && cat /slow /version > /both
        """
        return {"Dockerfile": text, "version": version}

    assert Runner(tmp_path / "a", team.one, files("1"), **store).run().steps == ["quick", "slow"]
    with Traffic(team.registry) as traffic:
        outcome = Runner(
            tmp_path / "b", team.two, files("2"), shared_store=store["shared_store"]
        ).run()
    assert (outcome.steps, outcome.warnings, traffic.writes) == (["quick"], [], [])
    assert read(team.two, outcome.digest, "/both") == f"{nonce}\n2"

    # A cache whose layers are lost costs time, and never the build.
    for digest in traffic.pulled - set(layers(team.registry.repository("bases/busybox"), "1")):
        team.registry.blob_file(digest).write_bytes(b"damaged")
    empty(team.two)
    outcome = Runner(tmp_path / "c", team.two, files("3"), shared_store=store["shared_store"]).run()
    assert read(team.two, outcome.digest, "/both") == f"{nonce}\n3"
    assert (outcome.steps, len(outcome.warnings)) == (["quick", "slow"], 1)


class Gate:
    """Steps call it, and the first `together` of them are held until all of those have."""

    def __init__(self, together):
        self.order, self.inside, self.most = [], 0, 0
        changed = threading.Condition()
        gate = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with changed:
                    gate.order.append(self.path[1:])
                    gate.inside += 1
                    gate.most = max(gate.most, gate.inside)
                    changed.notify_all()
                    changed.wait_for(lambda: len(gate.order) >= together, 120)
                    if len(gate.order) == together:  # One too many would come now.
                        changed.wait_for(lambda: gate.inside > together, 1)
                    gate.inside -= 1
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.handler = Handler


def calling(url, parents):
    steps = (
        f"FROM {base} AS {name}\nRUN wget -qO- {url}/{name}\n" for name, base in parents.items()
    )
    return {"Dockerfile": "".join(steps)}


@full
def test_builders_keep_to_their_limits(team, store, tmp_path):
    gate, names = Gate(together=3), ("a", "b", "c", "d")
    builders = {"local": 1, team.privates[1].host: 2}
    with serve(gate.handler) as url:
        files = calling(url, dict.fromkeys(names, team.busybox))
        runner = Runner(tmp_path, team.one, files, builders=builders, **store)
        outcome = runner.run(*names)
    assert (outcome.error, outcome.warnings, outcome.built) == ("", [], list(names))
    assert (gate.most, sorted(gate.order)) == (3, list(names))
    here = {name for name, image in zip(names, outcome.images) if not image.place}
    assert len(here & set(gate.order[:3])) == 1
    shared = SharedStore(store["shared_store"])
    assert all(shared.get("time", f"Dockerfile {name}")["seconds"] > 0 for name in names)


@full
def test_the_longest_path_goes_first(team, store, tmp_path):
    for name, seconds in {"short": 10, "long": 50, "head": 1, "tail": 100}.items():
        SharedStore(store["shared_store"]).put("time", f"Dockerfile {name}", {"seconds": seconds})
    gate, limits = Gate(together=0), {team.privates[1].host: 1}
    parents = {**dict.fromkeys(("short", "long", "head"), team.busybox), "tail": "head"}
    with serve(gate.handler) as url, ThreadPoolExecutor() as threads:
        runner = Runner(tmp_path, team.one, calling(url, parents), **store)
        turns = runner.settings.cache_dir / "turns"
        with pool.turn(turns, limits, 0):
            run = threads.submit(runner.run, "short", "long", "tail", builders=limits)
            while len(list(turns.glob("waiting_*"))) < 3 and not run.done():
                time.sleep(0.05)
        assert (run.result().error, run.result().warnings) == ("", [])
    assert [name for name in gate.order if name != "tail"] == ["head", "long", "short"]


def test_of_the_stages_that_wait_for_a_slot_the_longest_goes_first(team, store, tmp_path):
    seconds = {"a": 20, "b": 50, "c": 10, "d": 60, "e": 30}
    for name in seconds:
        record = {"seconds": seconds[name]}
        SharedStore(store["shared_store"]).put("time", f"Dockerfile {name}", record)
    gate = Gate(together=1)
    with serve(gate.handler) as url:
        files = calling(url, dict.fromkeys(seconds, team.busybox))
        outcome = Runner(tmp_path, team.one, files, **store).run(*seconds, jobs=1)
    first, *others = gate.order  # The first found the slot free.
    assert (outcome.error, gate.most) == ("", 1)
    assert others == [name for name in "dbeac" if name != first]


def test_a_failing_step_on_a_builder_is_not_tried_elsewhere(team, store, tmp_path):
    files = {"Dockerfile": f"FROM {team.busybox}\nRUN echo RAN once && exit 3"}
    outcome = Runner(tmp_path, team.one, files, **store).run(builders={team.privates[1].host: 1})
    assert outcome.error.startswith("Dockerfile:2: stage stage-0 failed: the command exited with")
    assert outcome.warnings == []


def test_what_was_built_while_the_store_was_down_reaches_it_later(team, components, tmp_path):
    store = {"shared_store": f"{team.far.host}/{uuid.uuid4().hex}", "shared_store_write": True}
    runner = Runner(tmp_path / "a", team.one, components, **store)
    team.far.stop()
    try:
        outcome = runner.run("small")
    finally:
        team.far.start()
    assert outcome.built == ["small"]
    assert [text.partition(":")[0] for text in outcome.warnings] == ["The shared store is not used"]

    # As if only the last job of a run had reached the store.
    last = runner.run(shared_store="", shared_store_write=False).images[0]
    runner.job(image_transfers.share, "stage", last.build_key)
    assert runner.run().built == []
    other = Runner(tmp_path / "b", team.two, components, **store).run()
    assert (other.built, other.digest) == ([], last.identity)


@own_builder_only("pushes each image as a part of its build")
def test_no_build_waits_for_an_upload(team, store, tmp_path, nonce):
    names = ["first", "second", "third"]
    stages = zip([team.busybox, *names], names)
    text = "".join(f"FROM {on} AS {name}\nRUN echo RAN {name} {nonce}\n" for on, name in stages)
    runner, built_by_then = Runner(tmp_path, team.one, {"Dockerfile": text}, **store), []

    def hold_first_upload(request):
        has_begun = steps_that_ran(runner.settings.logs)
        if request.startswith(b"POST") and has_begun and not built_by_then:
            deadline = time.monotonic() + 60
            while len(ran := steps_that_ran(runner.settings.logs)) < len(names):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.1)
            built_by_then.append(len(ran))

    with relay(team.registry, answer=hold_first_upload) as slow:
        slow.log_in(team.docker_config)
        shared = store["shared_store"].replace(team.registry.host, slow.host)
        outcome = runner.run(*names, jobs=1, shared_store=shared, registry_patience=60)
    assert (outcome.built, outcome.warnings, built_by_then[0]) == (names, [], len(names))


def test_a_login_that_is_refused_costs_a_warning(team, store, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "no login"))
    outcome = Runner(tmp_path, team.one, {"Dockerfile": "FROM scratch\nCOPY . /"}, **store).run()
    (warning,) = outcome.warnings
    assert team.one.image(outcome.digest)
    assert "401" in warning and "docker login" in warning


RANDOM = "RUN cat /proc/sys/kernel/random/uuid > /download"


@pytest.mark.parametrize("failing", [b"/manifests/", b"/manifests/v1-stage-"], ids=["all", "one"])
def test_a_failed_look_up_replaces_nothing_of_the_team(team, store, tmp_path, failing):
    files = {"Dockerfile": f"FROM {team.busybox}\n{RANDOM}"}
    digest = Runner(tmp_path / "a", team.one, files, **store).run().digest
    with relay(team.registry, answer=lambda data: failing in data and 500) as flaky:
        flaky.log_in(team.docker_config)
        shared = store["shared_store"].replace(team.registry.host, flaky.host)
        assert (
            Runner(tmp_path / "b", team.two, files, **store).run(shared_store=shared).digest
            != digest
        )
    assert (
        Runner(tmp_path / "c", team.one, files, shared_store=store["shared_store"]).run().digest
        == digest
    )


@own_builder_only("reads its bases from the shared store")
def test_a_base_whose_registry_is_busy_is_not_copied(team, store, tmp_path):
    statuses = []
    with relay(team.registry, answer=lambda _: statuses and statuses[0]) as origin:
        origin.log_in(team.docker_config)
        base = team.busybox.replace(team.registry.host, origin.host)
        team.one.run("pull", base)
        copy = SharedStore(store["shared_store"]).image_tag(team.one.image(base).id)
        runner = Runner(tmp_path, team.one, {"Dockerfile": f"FROM {base}\nENV A=1"}, **store)
        statuses.append(429)
        assert "left for a later run to share" in "".join(runner.run().warnings)
        statuses.clear()
        assert runner.run().warnings == []
    tags = team.repository(store).tags()
    assert copy not in tags
    assert any(tag.startswith("v1-origin-") for tag in tags)


def test_a_refresh_by_the_team_outdates_each_machines_steps(team, store, tmp_path):
    def run(runner, text, **settings):
        write(runner.root, {"Dockerfile": f"FROM {team.busybox} AS s\n{RANDOM}\nRUN echo {text}"})
        return read(runner.engine, runner.run(local=True, **settings).digest, "/download")

    one, two = (
        Runner(tmp_path / "a", team.one, {}, **store),
        Runner(tmp_path / "b", team.two, {}, **store),
    )
    old, new = run(one, "1"), run(two, "2", refresh=("s",))
    # The classic store shares no steps, so it runs them again.
    assert (later := run(one, "3")) != old and (later == new or ON_CLASSIC)


@full
def test_a_tag_follows_an_image_that_another_machine_built(team, store, tmp_path):
    files = {
        "Dockerfile": f"FROM {team.busybox}\nCOPY note /",
        "BUILD": f"""
            dockerfile_stages(name="s", build_args={{"SOURCE_DATE_EPOCH": "{EPOCH}"}})
            release_image(name="app", stage=":s", repository="localhost/app")
        """,
        "note": "old",
    }
    env = as_users_docker(team.one, tmp_path / "docker")
    team.registry.log_in(env["DOCKER_CONFIG"])
    pants = Pants(write(tmp_path / "repo", files), tmp_path / "state", env)
    with pants.configure(f'shared_store = "{store["shared_store"]}"'):
        pants("package", "//:app")
        assert Runner(tmp_path / "b", team.two, {**files, "note": "new"}, **store).run().digest
        write(pants.root, {"note": "new"})
        assert pants("package", "//:app").built == []
    argv = ("run", "--rm", "--network=none", "--pull=never", "localhost/app", "cat", "/note")
    assert team.one.run(*argv) == "new"


def test_pruning_finds_the_image_that_a_refresh_replaced(team, tmp_path):
    text = f"FROM {team.busybox}\nRUN cat /proc/sys/kernel/random/uuid > /new"
    runner = Runner(tmp_path, team.one, {"Dockerfile": text})
    digests = [runner.run().digest, runner.run(refresh=("stage-0",)).digest]
    runner.tidy(size=0)
    assert [bool(team.one.image(digest)) for digest in digests] == [False, True]


@containerd_only("keeps no attestations")
def test_a_base_that_only_an_engine_has_is_shared(team, store, tmp_path):
    """`docker build` makes it an index, with an attestation beside the image."""
    context = write(tmp_path / "base", {"Dockerfile": f"FROM {team.busybox}\nRUN echo own > /own"})
    argv = ["--provenance=true", "--tag=localhost/own:1", "--output=type=image"]
    team.one.run("pull", team.busybox)
    subprocess.run(
        [*team.one.buildx, "build", "-q", "--network=host", *argv, context],
        env=team.one.env,
        check=True,
    )
    files = {
        "Dockerfile": "FROM localhost/own:1\nCOPY note /\nRUN cat /own /note > /both",
        "note": "1",
    }
    assert Runner(tmp_path / "a", team.one, files, **store).run().warnings == []
    outcome = Runner(tmp_path / "b", team.two, {**files, "note": "2"}, **store).run(local=ON_DRIVER)
    assert (read(team.two, outcome.digest, "/both"), outcome.warnings) == ("own\n2", [])


@full
def test_pruning_keeps_what_the_checkout_and_releases_need(team, store, components, tmp_path):
    repository, writer = team.repository(store), Runner(tmp_path / "a", team.one, {}, **store)
    digests = {}
    for version in ("released", "stale", "current"):
        write(writer.root, {**components, "small.c": version})
        names = [f"{store['shared_store']}:release"] * (version == "released")
        digests[version] = writer.run(publish=names).digest
    damaged = {
        "pinwheel.record": '{"value": 1, "key": []}',
        "org.opencontainers.image.created": "?",
    }
    blob = manifest_of(repository, digests["stale"]).blobs[0]
    manifest = Manifest.of(MANIFEST, config=blob, layers=[blob], annotations=damaged)
    repository.put_manifest(manifest, f"v1-stage-{'0' * 64}")

    manifests = [manifest_of(repository, image_id).digest for image_id in digests.values()]

    # This machine has results of its own for the same checkout, on another toolchain.
    current = {**components, "small.c": "current"}
    pruner = Runner(tmp_path / "b", team.two, current, **store)
    assert pruner.run(shared_store="", shared_store_write=False).digest != digests["current"]
    pruner.tidy(age=3600, shared=True)
    assert manifest_of(repository, digests["stale"])
    assert "Removed" in pruner.tidy(size=0, shared=True)
    assert [bool(repository.manifest(digest)) for digest in manifests] == [True, False, True]
    assert repository.manifest("release")

    empty(team.two)
    fresh = Runner(tmp_path / "c", team.two, current, **store)
    outcome = fresh.run()
    assert (outcome.built, outcome.digest) == ([], digests["current"])
    write(fresh.root, {"small.c": "next"})
    assert fresh.run().steps == ["small"]

    # A killed job leaves its working names behind.
    for name in (
        "localhost/pinwheel:building-0",
        f"{store['shared_store']}:image-{digests['stale'][7:]}",
    ):
        team.one.run("tag", digests["stale"], name)
    writer.tidy(size=0)
    assert [bool(team.one.image(digest)) for digest in digests.values()] == [True, False, True]
    assert writer.run().built == []

    team.registry.stop()
    try:
        with pytest.raises(RegistryError):
            pruner.tidy(size=0, shared=True)
    finally:
        team.registry.start()
