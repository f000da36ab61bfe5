"""Writers that give one repository the same blob at the same time.

Docker's registry keeps a small file for each blob of a repository, and empties it before it writes
it again. A manifest that arrives in that moment is refused, as if the blob were missing.
"""

import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pinwheel.cache.shared import SharedStore
from pinwheel.errors import RegistryRefusedError
from pinwheel.oci.repository import EMPTY, MANIFEST, Manifest
from support.relay import relay
from support.runs import Runner
from support.slow import full
from support.team import COMPONENTS, empty


@contextmanager
def refusing_each_manifest_once(team):
    """Gives the registry, and the manifests that have met a rival."""
    met, emptied, lock = [], {}, threading.Lock()

    def as_a_rival(request):
        for link, digest in emptied.items():
            link.write_text(digest)
        emptied.clear()
        put = re.match(rb"PUT /v2/(\S+)/manifests/(\S+)", request)
        # Each push of BuildKit has a tag of its own.
        if put and (name := re.sub(rb"built-\w+", b"built", put[0]).decode()) not in met:
            met.append(name)
            folder = team.folder_of(f"{team.registry.host}/{put[1].decode()}")
            for link in folder.glob("_layers/*/*/link"):
                emptied[link] = f"sha256:{link.parent.name}"
                link.write_text("")

    def one_at_a_time(request):
        with lock:
            as_a_rival(request)

    with relay(team.registry, answer=one_at_a_time) as registry:
        registry.log_in(team.docker_config)
        yield registry, met


@pytest.mark.parametrize("builder", ["local", pytest.param("another engine", marks=full)])
def test_a_rival_costs_neither_the_shared_store_nor_a_publish(team, store, tmp_path, builder):
    text = COMPONENTS.format(base=team.busybox, compiler=team.busybox, nonce=uuid.uuid4().hex)
    files = {"Dockerfile": text, "small.c": "small", "other": "other"}
    builders = {} if builder == "local" else {team.privates[1].host: 1}
    with refusing_each_manifest_once(team) as (registry, met):
        shared = store["shared_store"].replace(team.registry.host, registry.host)
        release = f"{registry.host}/releases/{uuid.uuid4().hex}:1"
        outcome = Runner(tmp_path / "first", team.one, files, **store).run(
            publish=[release], shared_store=shared, builders=builders, registry_patience=60
        )
    assert (outcome.error, outcome.warnings) == ("", [])
    assert [name for name in met if "/releases/" in name]
    empty(team.two)
    later = Runner(tmp_path / "later", team.two, files, shared_store=store["shared_store"]).run()
    assert (later.digest, later.built) == (outcome.digest, [])


@full
def test_runners_fill_a_new_scratch_store_side_by_side(team, store):
    keys = [str(number) for number in range(8)]
    for key in keys:
        SharedStore(store["shared_store"], writes=True).put("pin", key, {"key": key})
    for _ in range(20):
        scratch = team.new_store()["shared_store"]
        runners = [SharedStore(scratch, writes=True, trusted=store["shared_store"]) for _ in keys]
        with ThreadPoolExecutor(len(keys)) as pool:
            found = pool.map(lambda runner, key: runner.get("pin", key), runners, keys)
        assert [*found] == [{"key": key} for key in keys]


def test_a_manifest_whose_blob_is_really_missing_is_refused_at_once(team, store):
    manifest = Manifest.of(MANIFEST, config=EMPTY, layers=[EMPTY])
    team.registry.requests()
    with pytest.raises(RegistryRefusedError, match="MANIFEST_BLOB_UNKNOWN"):
        team.repository(store).put_manifest(manifest, "1")
    assert [status for _, _, status, _ in team.registry.requests()].count(400) == 1
