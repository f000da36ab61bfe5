"""A shared store that is away for a while, or has lost or damaged what it held."""

import itertools
import os
import signal
import time
from urllib.parse import unquote

import pytest

from pinwheel.errors import PinwheelError
from pinwheel.oci.access import RETRY_TIMEOUT_SECONDS
from pinwheel.release.image_push import ImageRelease, push_image
from support.drivers import own_builder_only
from support.engines import containerd_only
from support.proxy import Answer, proxy_for
from support.registry import Registry
from support.runs import Child, Runner
from support.slow import full, full_only
from support.team import empty
from support.traffic import id_of, layers, manifest_of


@pytest.mark.parametrize("seconds", [2, *full_only(30)])
@pytest.mark.parametrize("fault", ["no answer", *full_only("500")])
def test_a_store_that_is_down_in_mid_run_costs_no_rebuild(
    team, components, tmp_path, seconds, fault
):
    with Registry(tmp_path / "registry") as registry, proxy_for(registry) as proxy:
        proxy.log_in(team.docker_config)
        store = {"shared_store": f"{proxy.host}/store", "shared_store_write": True}
        assert Runner(tmp_path / "a", team.one, components, **store).run().warnings == []
        ends, numbers = [], itertools.count()

        def outage(request):
            """It begins once the run has had a record from the store."""
            if "v1-stage-" in request.path and next(numbers) == 1:
                ends.append(time.monotonic() + seconds)
            if ends and time.monotonic() < ends[0]:
                if fault == "no answer":
                    raise ConnectionResetError
                return Answer(500)
            return None

        proxy.behave = outage
        second = Runner(tmp_path / "b", team.two, {**components, "other": "new"}, **store)
        outcome = second.run(registry_patience=RETRY_TIMEOUT_SECONDS)
    assert ends and (outcome.built, outcome.steps, outcome.warnings) == (["app"], [], [])


@own_builder_only("leaves no copy on this machine")
@pytest.mark.parametrize("lost", ["layer", *full_only("record", "image")])
def test_what_the_store_lost_is_shared_again(team, store, components, tmp_path, lost):
    writer, repository = (
        Runner(tmp_path / "a", team.one, components, **store),
        team.repository(store),
    )
    digest = writer.run().digest
    if lost == "layer":
        team.registry.blob_file(layers(repository, digest)[-1]).unlink()
    for tag in repository.tags():
        if tag.startswith({"record": "v1-stage-", "image": f"image-{digest[7:]}"}.get(lost, "/")):
            repository.delete_manifest(repository.digest(tag))
    again = writer.run()
    assert (again.built, again.warnings) == ([], [])
    other = Runner(tmp_path / "b", team.two, components, shared_store=store["shared_store"]).run(
        local=True
    )
    assert (other.built, other.digest, other.warnings) == ([], digest, [])


def test_a_layer_that_is_lost_just_after_its_push_keeps_its_digest(team, components, tmp_path):
    with Registry(tmp_path / "registry") as registry, proxy_for(registry) as proxy:
        proxy.log_in(team.docker_config)
        repository, pushed, lost = registry.repository("store"), [], []

        def lose_a_layer(request):
            """Of each image, when its manifest is first read back."""
            tag = request.path.rpartition("/")[2]
            if request.method == "PUT" and tag.startswith("image-"):
                pushed.append(tag)
            elif tag in pushed and tag not in lost and (manifest := repository.manifest(tag)):
                lost.append(tag)
                registry.blob_file(manifest.blobs[-1]["digest"]).unlink()

        proxy.behave = lose_a_layer
        store = {"shared_store": f"{proxy.host}/store", "shared_store_write": True}
        outcome = Runner(tmp_path / "a", team.one, components, **store).run()
        tag = f"image-{outcome.digest[7:]}"
        manifest = repository.manifest(tag)
        assert (tag in lost, outcome.warnings) == (True, [])
        assert id_of(manifest) == outcome.digest and repository.is_whole(manifest)


@containerd_only("pushes only gzip")
def test_a_damaged_layer_is_replaced_for_the_whole_team(team, store, components, tmp_path, nonce):
    digest = Runner(tmp_path / "a", team.one, components, **store).run().digest
    file = team.registry.blob_file(layers(team.repository(store), digest)[-1])
    file.write_bytes(file.read_bytes()[::-1])
    healer = Runner(tmp_path / "b", team.two, components, **store).run(local=True)
    assert healer.built == ["app"] and "is damaged" in "".join(healer.warnings)

    empty(team.one)
    names = [f"{registry.host}/{nonce}:1" for registry in (team.registry, team.far)]
    fresh = Runner(tmp_path / "c", team.one, components, shared_store=store["shared_store"]).run(
        publish=names
    )
    assert (fresh.error, fresh.built, fresh.warnings) == ("", [], [])
    for name in names:
        empty(team.two)
        assert team.two.run("run", "--rm", "--network=none", name, "cat", "/opt/other") == nonce


@full
@containerd_only("pushes only gzip")
def test_a_publish_that_meets_a_damaged_layer_says_so_and_the_next_succeeds(
    team, store, components, tmp_path, nonce
):
    digest = Runner(tmp_path / "a", team.one, components, **store).run().digest
    file = team.registry.blob_file(layer := layers(team.repository(store), digest)[-1])
    file.write_bytes(file.read_bytes()[::-1])
    fresh, name = (
        Runner(tmp_path / "b", team.two, components, **store),
        f"{team.far.host}/{nonce}:1",
    )
    assert f"it has damaged {layer}" in fresh.run(publish=[name]).error
    assert fresh.run(publish=[name]).error == ""
    empty(team.two)
    assert team.two.run("run", "--rm", "--network=none", name, "cat", "/opt/other") == nonce


def test_a_job_killed_before_it_records_leaves_nothing_after_pruning(
    team, tmp_path, nonce, monkeypatch
):
    files = {"Dockerfile": "FROM scratch\nCOPY note /", "note": nonce}
    runner = Runner(tmp_path, team.one, files)
    with monkeypatch.context() as patch:
        patch.setattr(
            "pinwheel.execute.stage_cache.StageRecord.__init__",
            lambda *_: os.kill(os.getpid(), signal.SIGKILL),
        )
        assert Child(runner.run).wait() is None
    assert team.one.run("images", "--all", "--quiet")
    runner.tidy(size=0)
    assert team.one.run("images", "--all", "--quiet") == ""


@pytest.mark.parametrize("lost", ["configuration", *full_only("layer")])
@own_builder_only("leaves no copy on this machine")
def test_a_blob_that_is_lost_at_any_moment_of_a_publish_comes_back(
    team, components, tmp_path, lost
):
    """It is not taken for a damaged one, which would get another digest."""
    with Registry(tmp_path / "registry") as registry, proxy_for(registry) as proxy:
        proxy.log_in(team.docker_config)
        store = {"shared_store": f"{proxy.host}/store", "shared_store_write": True}
        runner = Runner(tmp_path / "a", team.one, components, **store)
        digest = runner.run().digest
        blob = manifest_of(registry.repository("store"), digest).blobs[-(lost == "layer")]["digest"]
        file, errors = registry.blob_file(blob), []

        for at in itertools.count():
            requests = itertools.count()

            def lose(request, at=at, requests=requests):
                if blob in unquote(request.path) and next(requests) == at:
                    file.unlink()

            release = ImageRelease(digest, [f"{proxy.host}/release-{at}:1"], ())
            proxy.behave = lose
            try:
                runner.job(push_image, release)
            except PinwheelError as error:
                errors.append(str(error))
            proxy.behave = lambda _: None
            again = runner.run(publish=release.names)
            assert (again.digest, again.built, again.warnings) == (digest, [], [])
            published = registry.repository(f"release-{at}")
            assert id_of(published.manifest("1")) == digest and published.has_sound_blob(blob)
            if next(requests) <= at:
                break
    assert errors and not any("damaged" in error for error in errors)


def test_a_damaged_configuration_can_be_published_once_it_is_deleted(
    team, store, components, tmp_path, nonce
):
    """No other compression gives it another digest, so the error asks for that."""
    runner = Runner(tmp_path / "a", team.one, components, **store)
    digest, name = runner.run().digest, f"{team.registry.host}/{nonce}:1"
    file = team.registry.blob_file(manifest_of(team.repository(store), digest).blobs[0]["digest"])
    file.write_bytes(file.read_bytes()[::-1])
    assert "damaged" in runner.run(publish=[name]).error
    assert "delete the layer from the registry" in runner.run(publish=[name]).error
    file.unlink()
    again = runner.run(publish=[name])
    assert (again.digest, again.built, again.warnings) == (digest, [], [])
    assert id_of(team.registry.repository(nonce).manifest("1")) == digest
