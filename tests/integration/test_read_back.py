"""A push or a promotion that reports a release has left one that others can pull."""

import os
from collections import Counter
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import pytest

from pinwheel.oci.repository import INDEX, Manifest, descriptor
from support.cli import attempt, pinwheel
from support.crane import crane
from support.engines import containerd_only
from support.files import commit, write
from support.proxy import held_by
from support.registry import Registry
from support.slow import full, full_only


@pytest.fixture
def registry(docker_env, tmp_path, monkeypatch, nonce):
    """A new registry, with a checkout to build as the current folder."""
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("pinwheel.release.provenance.attachments._SETTLE_SECONDS", (0, 0))
    files = {"Dockerfile": "FROM scratch\nCOPY file /", "file": os.urandom(100_000)}
    commit(write(tmp_path / "repo", files))
    monkeypatch.chdir(tmp_path / "repo")
    with Registry(tmp_path / "registry") as registry:
        yield registry


def largest_blob(registry):
    return max(registry.folder.glob("data/**/blobs/*/*/*/data"), key=os.path.getsize)


def damage(file):
    """It keeps its size, and a JSON file stays one."""
    data = file.read_bytes()
    file.write_bytes(data.replace(b"sha256", b"sha255", 1) if b"sha256" in data else data[::-1])


@contextmanager
def damaged(file):
    sound = file.read_bytes()
    damage(file)
    yield
    file.write_bytes(sound)


def pull(name):
    """crane checks each blob against its digest."""
    with TemporaryDirectory() as folder:
        crane("pull", "--format=oci", name, folder)


def push(*names, flags=()):
    tags = (f"--tag={name}" for name in names)
    return attempt("build", ".", "--push", "--registry-patience=0", *tags, *flags)


@containerd_only("pushes only gzip")
def test_a_layer_that_is_damaged_in_the_store_is_not_released_and_then_replaced(registry):
    store = (f"--shared-store={registry.host}/store", "--shared-store-write")
    pinwheel("build", ".", *store)
    damage(largest_blob(registry))
    output = push(f"{registry.host}/app:1", flags=store)
    assert (output.status, "cannot be pulled" in output.stderr) == (1, True), output.stderr
    assert "1" not in held_by(registry, "app")[1]
    output = push(f"{registry.host}/app:1", flags=store)
    assert output.status == 0, output.stderr
    pull(f"{registry.host}/app:1")


@pytest.mark.parametrize("name", ["other:latest", *full_only("app:1", "app:2", "app:latest")])
def test_a_damaged_layer_that_the_registry_already_has_gets_no_name(registry, name):
    assert push(f"{registry.host}/app:1").status == 0
    damage(largest_blob(registry))
    with pytest.raises(AssertionError, match="checksum"):
        pull(f"{registry.host}/app:1")
    output = push(f"{registry.host}/{name}")
    assert (output.status, "cannot be pulled" in output.stderr) == (1, True), output.stderr
    repository, tag = name.split(":")
    assert (tag in held_by(registry, repository)[1]) == (name == "app:1")


@full
def test_a_damaged_document_fails_the_push_that_attaches_it(registry):
    flags = ("--provenance=true",)
    assert push(f"{registry.host}/app:1", flags=flags).status == 0
    manifests = held_by(registry, "app")[0].values()
    (bill,) = (one for one in manifests if "cyclonedx" in one.get("artifactType", ""))
    damage(registry.blob_file(bill["layers"][0]["digest"]))
    output = push(f"{registry.host}/app:2", flags=flags)
    assert (output.status, "cannot be pulled" in output.stderr) == (1, True), output.stderr
    assert "2" not in held_by(registry, "app")[1]


@full
def test_an_index_with_a_damaged_layer_gets_no_name(registry):
    flags = ("--platform=linux/amd64,linux/arm64",)
    assert push(f"{registry.host}/app:1", flags=flags).status == 0
    pull(f"{registry.host}/app:1")
    damage(largest_blob(registry))
    output = push(f"{registry.host}/app:2", flags=flags)
    assert (output.status, "cannot be pulled" in output.stderr) == (1, True), output.stderr
    assert "2" not in held_by(registry, "app")[1]


def test_a_layer_is_read_once_for_all_names_and_platforms_of_a_run(registry):
    flags = (f"--shared-store={registry.host}/store", "--shared-store-write")
    flags += ("--platform=linux/amd64,linux/arm64",)
    pinwheel("build", ".", *flags)
    registry.requests()
    names = (f"{registry.host}/{name}" for name in ("app:1", "app:latest", "other:1"))
    assert push(*names, flags=flags).status == 0
    reads = Counter(
        path.rpartition("/")[2]
        for method, path, _, size in registry.requests()
        if method == "GET" and size > 100_000
    )
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("target", ["app", *full_only("other")])
def test_promote_sets_no_name_while_any_blob_or_manifest_is_damaged(registry, target):
    assert push(f"{registry.host}/app:1", flags=("--provenance=true",)).status == 0
    place = registry.repository("app")
    image = place.manifest("1")
    place.put_manifest(
        Manifest.of(INDEX, manifests=[descriptor(image.media_type, image.data)]), "2"
    )
    manifests, tags = held_by(registry, "app")
    documents = [digest for digest, manifest in manifests.items() if "subject" in manifest]
    parts = {tags["2"], image.digest, *documents}
    for digest in (image.digest, *documents):
        parts.update(blob["digest"] for blob in place.manifest(digest).blobs)
    assert len(parts) == 11
    promote = ("promote", f"{registry.host}/app:2", f"{registry.host}/{target}:stable")
    for digest in sorted(parts):
        with damaged(registry.blob_file(digest)):
            assert attempt(*promote, "--registry-patience=0").status != 0, digest
        assert registry.repository(target).digest("stable") is None
    pinwheel(*promote)
    pull(f"{registry.host}/{target}:stable")
