"""The faults. Each acts on a scene in mid-run, and returns False while it has nothing to act on.

`scene.mend` takes what puts the world right before the next run.
"""

import json
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from pinwheel.oci.repository import Manifest
from support.files import write
from support.processes import kill_daemon
from support.runs import Child

FAULTS = {}


@dataclass(frozen=True)
class Fault:
    inject: object
    harmless: bool = False  # The build that it hits must succeed.
    loses: bool = False  # The shared store may be the poorer for it.
    pants: bool = False


def fault(**traits):
    return lambda inject: FAULTS.setdefault(inject.__name__, Fault(inject, **traits))


@fault()
def kill_job(scene):
    # Alone, it leaves its docker running beside the next run.
    scene.run.kill(group=scene.random.random() < 0.7)


@fault(pants=True)
def kill_client(scene):
    scene.run.process.kill()


@fault(pants=True)
def kill_pantsd(scene):
    scene.pants.__exit__()


def _kill(scene, private):
    kill_daemon(private, everything=scene.random.random() < 0.5)
    scene.mend.callback(private.start)


@fault()
def kill_engine(scene):
    _kill(scene, scene.team.privates[0])


@fault(harmless=True)
def lose_builder(scene):
    _kill(scene, scene.team.privates[1])


def _stop(scene, registry):
    registry.stop()
    scene.mend.callback(registry.start)


@fault(harmless=True)
def stop_store(scene):
    _stop(scene, scene.team.registry)


@fault()
def stop_registry(scene):
    _stop(scene, scene.team.far)


def _fill(scene, mount):
    def resize(size):
        argv = ["mount", f"-oremount,size={size}", mount]
        return not subprocess.run(argv, capture_output=True).returncode

    usage = shutil.disk_usage(mount)
    scene.mend.callback(resize, usage.total)
    return resize(max(usage.used, 4096))


@fault()
def fill_local_store(scene):
    return _fill(scene, scene.disk)


@fault(harmless=True, loses=True)
def fill_shared_store(scene):
    # The registry keeps the empty files that it could not write, and answers 500 for them.
    scene.after.callback(_drop_empty_files, scene.team.registry.folder / "data")
    scene.names = scene.names[1:]
    return _fill(scene, scene.team.registry.folder / "data")


def _drop_empty_files(folder):
    for path in folder.glob("docker/registry/v2/blobs/*/*/*/data"):
        if not path.stat().st_size:
            path.unlink()


@fault()
def delete_image(scene):
    images = sorted(set(scene.team.one.run("images", "--all", "--quiet", "--no-trunc").split()))
    return (
        bool(images)
        and not scene.team.one.attempt("rmi", "-f", scene.random.choice(images)).returncode
    )


def _delete(scene, pattern):
    found = sorted(path for folder in scene.repositories for path in folder.glob(pattern))
    if found:
        shutil.rmtree(scene.random.choice(found).parent, ignore_errors=True)
    return bool(found)


@fault(loses=True)
def delete_blob(scene):
    return _delete(scene, "_layers/sha256/*/link")


@fault(loses=True)
def delete_tag(scene):
    return _delete(
        scene, scene.random.choice(["_manifests/tags/*/current", "_manifests/revisions/*/*/link"])
    )


def _damaged(random, data):
    at = random.randrange(len(data))
    return random.choice([data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], b"[]"])


@fault(harmless=True)
def corrupt_local_entry(scene):
    paths = sorted((scene.runner.settings.cache_dir / "store").glob("*/*/**/[!.]*"))
    with suppress(FileNotFoundError):
        if files := [path for path in paths if path.is_file() and path.stat().st_size]:
            path = scene.random.choice(files)
            path.write_bytes(_damaged(scene.random, path.read_bytes()))
            return True
    return False


@fault(harmless=True, loses=True)
def corrupt_shared_entry(scene):
    repository = scene.team.repository(scene.store)
    tags = [tag for tag in repository.tags() if tag.startswith("v1-stage-")]
    if not tags or not (manifest := repository.manifest(tag := scene.random.choice(tags))):
        return False
    record = json.loads(manifest.json["annotations"]["pinwheel.record"])
    how = scene.random.choice(["record", "manifest", "layer"])
    if how == "record":  # It names another image that is there.
        data = manifest.data.replace(record["value"]["image"].encode(), scene.clean["old"].encode())
        repository.put_manifest(Manifest(manifest.media_type, data), tag)
        return True
    digest = manifest.digest
    if how == "layer":
        digest = repository.manifest(record["value"]["image"]).blobs[-1]["digest"]
        # Only a pull can find this out, and the registry takes no second copy of a blob.
        scene.names, scene.local = scene.names[1:], True
    file = scene.team.registry.blob_file(digest)
    scene.after.callback(file.write_bytes, data := file.read_bytes())
    file.write_bytes(_damaged(scene.random, data))
    return True


@fault(harmless=True)
def second_build(scene):
    # On this machine, or on another.
    other = scene.random.choice([scene.runner, scene.new_runner("rival", scene.team.two)])
    logs = other.settings.logs.with_name("rival logs")
    rival = Child(lambda: other.run(publish=scene.names, logs=logs))

    def both_succeeded():
        assert [rival.wait().digest, scene.outcome.digest] == [scene.clean["new"]] * 2

    scene.mend.callback(both_succeeded)


@fault(harmless=True)
def edit_source(scene):
    def follows_the_edit_and_its_undoing():
        assert scene.runner.run().digest == scene.clean["old"]
        write(scene.runner.root, {"note": "new"})
        scene.names = [f"{name}-again" for name in scene.names]

    # Whole, so that the run has only two versions to choose from.
    (write(scene.runner.root.parent, {"note": "old"}) / "note").replace(scene.runner.root / "note")
    scene.allowed.add(scene.clean["old"])
    scene.mend.callback(follows_the_edit_and_its_undoing)
