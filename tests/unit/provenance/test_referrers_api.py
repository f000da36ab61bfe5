import json

import pytest

from pinwheel.provenance import slsa
from pinwheel.provenance.attachments import attach, attached
from pinwheel.provenance.documents import documents
from unit.oci.mock_registry import WithReferrers, mock, push_image
from unit.provenance.subjects import subject


def test_a_registry_with_the_api_gets_no_tag_and_nothing_twice():
    state = WithReferrers()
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
