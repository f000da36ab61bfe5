"""`expire` and `store --shared` on registries that delete in different ways, and when cut short."""

import itertools
import shutil
from contextlib import suppress
from uuid import uuid4

import pytest

from pinwheel.errors import RegistryError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session
from pinwheel.execute.store_pruning import Limits, prune
from pinwheel.oci.repository import INDEX, Manifest, descriptor
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.attachments import attach
from pinwheel.release.tag_claims import set_new_tag
from support.cli import attempt, pinwheel
from support.crane import crane
from support.proxy import Answer, TagsFirst, held_by, proxy_for
from support.registry import Registry
from support.slow import full_only
from unit.oci.mock_registry import push_image

REFUSALS = {
    "google": Answer.error(400, "GOOGLE_MANIFEST_DANGLING_TAG"),
    "hub": Answer.error(403, "DENIED"),
}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def proxy(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("PINWHEEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr("pinwheel.release.provenance.attachments._SETTLE_SECONDS", (0, 0))
    with proxy_for(registry) as proxy:
        proxy.log_in(tmp_path)
        yield proxy


def behaviour(registry, kind):
    return TagsFirst(registry, REFUSALS[kind]) if kind in REFUSALS else lambda request: None


def signed(place, tag):
    """An image with a document, and a signature where cosign 2 puts it."""
    image = push_image(place, tag, tag.encode())
    attach(place, image, [Document(".txt", "text/plain", f"about {tag}".encode())])
    push_image(place, image.digest.replace(":", "-") + ".sig", f"signs {tag}".encode())
    return image


def index_of(place, tag, *images):
    entries = [descriptor(image.media_type, image.data) for image in images]
    place.put_manifest(index := Manifest.of(INDEX, manifests=entries))
    set_new_tag(place, index, tag)


def copy_repository(registry, source, target):
    folder = registry.folder / "data/docker/registry/v2/repositories"
    shutil.copytree(folder / source, folder / target)


def assert_live_images_are_whole(before, now):
    """Each image that is left has every document, list and signature that it had."""
    (old_manifests, old_tags), (manifests, tags) = before, now
    for digest, manifest in old_manifests.items():
        if manifest.get("subject", {}).get("digest") in manifests:
            assert digest in manifests
        if digest in manifests:
            assert all(entry["digest"] in manifests for entry in manifest.get("manifests", ()))
            beside = [tag for tag in old_tags if tag.startswith(digest.replace(":", "-"))]
            assert all(tags.get(tag) == old_tags[tag] for tag in beside)


def cut_off(behave, after_writes):
    """The registry takes so many writes, and then no request: as if the client were killed."""
    writes = itertools.count()

    def cut(request):
        cut.happened |= request.method in ("PUT", "DELETE") and next(writes) >= after_writes
        if cut.happened:
            raise ConnectionResetError
        return behave(request)

    cut.happened = False
    return cut


@pytest.mark.parametrize("stride", [29, *full_only(1)])
@pytest.mark.parametrize("kind", ["google", *full_only("debian")])
def test_expire_that_is_cut_off_at_any_write_is_finished_by_the_next_run(
    registry, proxy, nonce, kind, stride
):
    place = registry.repository(nonce)
    signed(place, "a-20200109")
    expected = held_by(registry, nonce)
    inner = signed(place, "a-20200101")
    index_of(place, "a-20200102", inner)
    index_of(place, "a-20200103", inner, inner)
    before = held_by(registry, nonce)
    for writes in itertools.count(step=stride):
        copy_repository(registry, nonce, path := f"{nonce}-{writes}")
        expire = ("expire", f"{proxy.host}/{path}", "--keep=1", "--delete", "--registry-patience=0")
        proxy.behave = cut = cut_off(behaviour(registry, kind), writes)
        assert attempt(*expire).status == int(cut.happened)
        assert_live_images_are_whole(before, held_by(registry, path))
        proxy.behave = behaviour(registry, kind)
        pinwheel(*expire)
        assert held_by(registry, path) == expected
        if not cut.happened:
            break
    assert writes > 15
    assert set(crane("ls", f"{registry.host}/{path}").decode().split()) == set(expected[1])


def test_an_image_that_is_promoted_after_a_run_was_cut_off_keeps_its_documents(
    registry, proxy, nonce
):
    image = signed(registry.repository(nonce), "a-20200101")
    name, before = f"{proxy.host}/{nonce}", held_by(registry, nonce)
    proxy.behave = lambda request: (
        Answer(500) if request.method == "DELETE" and image.digest in request.path else None
    )
    assert attempt("expire", name, "--keep=0", "--delete", "--registry-patience=0").status == 1
    proxy.behave = lambda request: None
    pinwheel("promote", f"{name}:a-20200101", f"{name}:stable")
    pinwheel("expire", name, "--keep=0", "--delete")
    assert held_by(registry, nonce) == (before[0], {**before[1], "stable": image.digest})


@pytest.mark.parametrize("deletes", ["nothing", "only what has no tag"])
def test_a_registry_that_will_not_delete_an_image_keeps_its_signature(
    registry, proxy, nonce, deletes
):
    signed(registry.repository(nonce), "a-20200101")
    manifests, tags = held_by(registry, nonce)
    proxy.behave = TagsFirst(registry, REFUSALS["hub"], deletes_tags=False)
    if deletes == "nothing":
        proxy.behave = lambda request: Answer(405) if request.method == "DELETE" else None
    for _ in range(2):
        output = attempt("expire", f"{proxy.host}/{nonce}", "--keep=0", "--delete")
        assert (output.status, "retention rules" in output.stderr) == (1, True)
    now = held_by(registry, nonce)
    assert manifests.items() <= now[0].items() and tags.items() <= now[1].items()
    assert len(now[1]) - len(tags) == (0 if deletes == "nothing" else 1)


@pytest.mark.parametrize("stride", [13, *full_only(1)])
@pytest.mark.parametrize("kind", ["hub", *full_only("debian")])
def test_pruning_the_shared_store_is_finished_by_the_next_run(
    registry, proxy, engine, nonce, tmp_path, kind, stride
):
    place = registry.repository(nonce)
    signed(place, "release")
    expected = held_by(registry, nonce)
    image = signed(place, f"built-{'a' * 64}")
    place.put_manifest(image, f"image-{image.digest[7:]}")
    push_image(place, f"steps-{'b' * 64}", b"steps")
    before = held_by(registry, nonce)

    def prune_store(path):
        store = {
            "shared_store": f"{proxy.host}/{path}",
            "shared_store_write": True,
            "registry_patience": 0,
        }
        settings = RunSettings(
            workspace=tmp_path,
            cache_dir=tmp_path / "cache",
            logs=tmp_path / "logs",
            run=uuid4().hex,
            **store,
        )
        prune(Session(settings, engine), [], Limits(size=0, shared=True))

    for writes in itertools.count(step=stride):
        copy_repository(registry, nonce, path := f"{nonce}-{writes}")
        proxy.behave = cut = cut_off(behaviour(registry, kind), writes)
        with suppress(RegistryError):
            prune_store(path)
        assert_live_images_are_whole(before, held_by(registry, path))
        proxy.behave = behaviour(registry, kind)
        prune_store(path)
        assert held_by(registry, path) == expected
        if not cut.happened:
            break
    assert writes > 5
