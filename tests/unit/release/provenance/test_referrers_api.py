import itertools
import json

import pytest

from pinwheel.oci.repository import MANIFEST, Manifest
from pinwheel.oci.transport import Transport
from pinwheel.release.provenance import attachments, slsa
from pinwheel.release.provenance.attached_files import documents
from pinwheel.release.provenance.attachments import attach, attached
from unit.oci.mock_registry import InMemory, mock, push_image
from unit.release.provenance.subjects import subject


def test_a_registry_with_the_api_gets_no_tag_and_nothing_twice():
    state = InMemory()
    with mock(state) as registry:
        repository = registry.repository()
        image = push_image(repository)
        both = [documents(subject(digest=image.digest, plan_key=key)) for key in "ab"]
        for own in both:
            attach(repository, image, own)
        registry.requests.clear()
        attach(repository, image, both[0])
        assert {request.method for request in registry.requests} == {"GET", "HEAD"}
        found = set(attached(repository, image.digest, slsa.MEDIA_TYPE))
    assert found == {statement.data for _, statement in both}
    assert [name for name in state.manifests if ":" not in name] == ["v1"]


@pytest.mark.parametrize("has_api", [True, False])
def test_a_rerun_after_a_kill_ends_in_the_same_state(has_api, monkeypatch):
    image, own, send = Manifest.of(MANIFEST), documents(subject()), Transport.send_once
    states, writes = [], itertools.count(1)

    def send_or_die(self, method, *rest, **named):
        # A kill before a read leaves what a kill before the next write would.
        if method not in ("GET", "HEAD") and next(writes) == 0:
            raise KeyboardInterrupt
        return send(self, method, *rest, **named)

    monkeypatch.setattr(Transport, "send_once", send_or_die)
    monkeypatch.setattr(attachments, "_SETTLE_SECONDS", (0, 0))
    with mock(lambda request: states[-1](request)) as registry:
        for survived in itertools.count():
            states.append(InMemory(has_api))
            writes = itertools.count(-survived)
            try:
                attach(registry.repository(), image, own)
                break
            except KeyboardInterrupt:
                attach(registry.repository(), image, own)
    assert survived == 8 + (not has_api)  # Two for each of three blobs, two manifests, the list.
    assert states == [states[-1]] * len(states)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (slsa.BUILD_TYPE, "https://example.com/other"),
        ("0" * 64, "1" * 64),
        ('"ref": "main"', '"ref": 1'),
        ('"predicate"', '"payload"'),
        ("{", "["),
    ],
)
def test_only_our_own_statement_about_this_image_is_read(old, new):
    text, digest = documents(subject())[1].data.decode(), subject().digest
    assert "mori" in json.dumps(slsa.pins_in(text.encode(), digest))
    assert slsa.pins_in(text.replace(old, new).encode(), digest) is None
