import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pinwheel.errors import RegistryError
from pinwheel.oci.repository import INDEX, MANIFEST, Manifest, descriptor, digest_of
from pinwheel.oci.transport import Transport
from pinwheel.release.provenance import attachments
from pinwheel.release.provenance.attached_files import documents
from pinwheel.release.provenance.attachments import attach
from support.cli import attempt, pinwheel
from support.registry import Registry
from unit.oci.mock_registry import push_image
from unit.release.provenance.subjects import COMMIT, MORI, subject

OTHER = "12" * 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("attachments")) as registry:
        yield registry


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(attachments, "_SETTLE_SECONDS", (0, 0))


class Published:
    def __init__(self, server):
        self.repository = server.repository(uuid.uuid4().hex)
        self.image = push_image(self.repository)
        self.name = f"{self.repository.name.repository}:v1"
        self.tag = self.image.digest.replace(":", "-")

    def attach(self, commit=COMMIT, **fields):
        of = subject(mori=replace(MORI, checksum=commit), digest=self.image.digest, **fields)
        attach(self.repository, self.image, documents(of))
        return documents(of)

    def state(self):
        index = self.repository.manifest(self.tag)
        manifests = [self.repository.manifest(entry["digest"]) for entry in index.manifests]
        assert all(map(self.repository.is_whole, manifests))
        return index, sorted(self.repository.tags())

    def commits(self):
        found = pinwheel("pins", self.name, "--pin=mori", "--format=json").json
        assert found["digest"] == self.image.digest
        return [pin["commit"] for candidate in found["candidates"] for pin in candidate["pins"]]


@pytest.fixture
def published(server):
    return Published(server)


def spy(monkeypatch, before):
    """Calls `before` with the method and the path of each request."""
    send = Transport.send_once

    def watched(self, method, path, *rest, **named):
        before(method, path)
        return send(self, method, path, *rest, **named)

    monkeypatch.setattr(Transport, "send_once", watched)


def test_documents_refer_to_the_image_and_are_written_once(published, monkeypatch):
    own = published.attach()
    index, tags = published.state()
    assert (published.repository.manifest("v1"), tags) == (published.image, [published.tag, "v1"])
    assert {entry["artifactType"] for entry in index.manifests} == {d.media_type for d in own}
    for entry in index.manifests:
        refers_to = published.repository.manifest(entry["digest"]).json["subject"]
        assert refers_to == descriptor(MANIFEST, published.image.data)
    methods = set()
    spy(monkeypatch, lambda method, _: methods.add(method))
    published.attach()
    assert methods == {"GET", "HEAD"}


def test_a_list_that_a_rival_overwrote_is_mended(published, monkeypatch):
    published.attach(OTHER)
    rivals, _ = published.state()
    published.repository.delete_manifest(rivals.digest)
    pending = [rivals]

    def overwrite(_):
        if pending:
            published.repository.put_manifest(pending.pop(), published.tag)

    monkeypatch.setattr(attachments.time, "sleep", overwrite)
    published.attach()
    assert (pending, published.commits()) == ([], [OTHER, COMMIT])


def test_two_that_read_the_same_list_lose_nothing(published, monkeypatch):
    published.attach()
    barrier, turn, own = threading.Barrier(2, timeout=60), threading.Lock(), threading.local()
    put = published.repository.put_manifest

    def collide(manifest, tag=""):
        is_first = tag and not vars(own)
        if is_first:
            own.has_written = True
            barrier.wait()
        with turn:
            put(manifest, tag)
        if is_first:
            barrier.wait()

    monkeypatch.setattr(published.repository, "put_manifest", collide)
    with ThreadPoolExecutor() as pool:
        list(pool.map(published.attach, ["a" * 40, "b" * 40]))
    assert published.commits() == [COMMIT, "a" * 40, "b" * 40]


def test_a_tag_that_is_not_a_list_is_left_alone(published):
    published.repository.put_manifest(published.image, published.tag)
    with pytest.raises(RegistryError, match="not a list of attachments"):
        published.attach()
    assert published.repository.manifest(published.tag) == published.image


def test_pins_gives_each_candidate_once_and_pulls_no_layer(published, monkeypatch):
    published.attach()
    published.attach(plan_key="another")
    assert f"MORI_COMMIT={COMMIT}\nMPI4PY_" in pinwheel("pins", published.name).stdout
    published.attach(OTHER)
    paths = []
    spy(monkeypatch, lambda _, path: paths.append(path))
    output = pinwheel("pins", published.name, "--pin", "mori")
    blocks = [block.splitlines()[-1] for block in output.stdout.split("\n\n")]
    assert blocks == [f"MORI_COMMIT={OTHER}", f"MORI_COMMIT={COMMIT}"]
    assert output.stderr == "2 sets of pins gave this same image.\n"
    assert not [path for path in paths for blob in published.image.blobs if blob["digest"] in path]


def test_pins_looks_into_an_index(published):
    published.attach()
    index = Manifest.of(INDEX, manifests=[descriptor(MANIFEST, published.image.data)])
    published.repository.put_manifest(index, "v1")
    assert f"MORI_COMMIT={COMMIT}" in pinwheel("pins", published.name).stdout


def test_pins_says_what_is_missing(server, published):
    def failure(*args):
        output = attempt("pins", *args)
        assert not output.stdout
        return f"{output.status} {output.stderr}"

    assert failure(f"{published.name}0").startswith("2 the registry has no image")
    assert failure("localhost/app").startswith("2 localhost/app is in no registry")
    assert failure(published.name).startswith(f"1 {published.name} has no provenance")
    _, statement = published.attach(plan_key="to be damaged")
    assert "did you mean mori?" in failure(published.name, "--pin=MoRI")
    server.blob_file(digest_of(statement.data)).write_bytes(statement.data[::-1])
    assert failure(published.name).startswith("1 the attachment")
