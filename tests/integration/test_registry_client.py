import pytest

from pinwheel.errors import RegistryError
from pinwheel.oci.repository import INDEX, MANIFEST, Manifest, descriptor
from support.registry import Registry
from unit.oci.mock_registry import push_image


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        yield started


@pytest.fixture
def private(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with Registry(tmp_path / "registry", login=True) as started:
        yield started


def test_an_image_is_pushed_read_and_deleted(registry):
    repository = registry.repository("team/app")
    assert (repository.manifest("v1"), repository.tags()) == (None, [])
    image = push_image(repository)
    assert repository.manifest("v1") == repository.manifest(image.digest) == image
    assert repository.is_whole(image)
    assert (repository.tags(), repository.referrers(image.digest)) == (["v1"], None)
    repository.delete_manifest(image.digest)
    assert repository.manifest("v1") is None


def test_a_platform_is_picked_from_an_index(registry):
    repository = registry.repository("platforms")
    images = {arch: push_image(repository, "", arch.encode()) for arch in ("amd64", "arm64")}
    entries = [
        {**descriptor(MANIFEST, image.data), "platform": {"os": "linux", "architecture": arch}}
        for arch, image in images.items()
    ]
    repository.put_manifest(Manifest.of(INDEX, manifests=entries), "v1")
    assert repository.image("v1", "linux/arm64/v8") == images["arm64"]
    assert repository.image("v1", "linux/s390x") is None


def test_within_a_registry_blobs_are_mounted(registry):
    source, target = registry.repository("mount/source"), registry.repository("mount/target")
    image = push_image(source)
    target.copy_blobs(source, image)
    assert target.is_whole(image)
    asked = [(method, path) for method, path, *_ in registry.requests() if "/mount/" in path]
    assert sum("?mount=" in path for _, path in asked) == len(image.blobs)
    assert "GET" not in dict(asked)


def test_a_copy_to_another_registry_needs_its_login(registry, private, tmp_path):
    source, target = registry.repository("copied"), private.repository("copied")
    layer = bytes(range(256)) * 5000
    image = push_image(source, layer=layer)
    with pytest.raises(RegistryError, match=f"(?s)401.*docker login {private.host}"):
        target.copy_blobs(source, image)
    private.log_in(tmp_path)
    target.copy_blobs(source, image)
    assert target.read_blob(image.blobs[1]["digest"]) == layer


def test_damaged_bytes_are_neither_read_nor_copied(registry, private, tmp_path):
    source = registry.repository("damaged")
    image = push_image(source, layer=b"sound")
    layer = image.blobs[1]["digest"]
    registry.blob_file(layer).write_bytes(b"wrong")
    assert source.read_blob(layer) is None
    private.log_in(tmp_path)
    with pytest.raises(RegistryError, match="it has damaged sha256:"):
        private.repository("damaged").copy_blobs(source, image)
    registry.blob_file(image.digest).write_bytes(image.data + b" ")
    assert source.manifest(image.digest) is None
