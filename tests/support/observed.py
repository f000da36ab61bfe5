"""What a build has left in a registry, an engine or a file, without what differs between any two."""

import io
import json
import subprocess
import tarfile

from support.layers import entries_in

_CREATED = "org.opencontainers.image.created"
_TIME = 7  # Its place in an entry of `entries_in`.


def files_in(archive):
    found = entries_in(archive).items()
    return {name: (*entry[:_TIME], *entry[_TIME + 1 :]) for name, entry in found}


def image(manifest, read_blob):
    """An image or an index. `read_blob` gives a blob or a manifest by its digest."""
    if "manifests" in manifest:
        entries = [one for one in manifest["manifests"] if one["platform"]["os"] != "unknown"]
        images = {
            "/".join(one["platform"].values()): (
                one.get("annotations"),
                image(json.loads(read_blob(one["digest"])), read_blob),
            )
            for one in entries
        }
        # For its default provenance, buildx wraps even one image in an index.
        if len(images) == 1 < len(manifest["manifests"]):
            return next(iter(images.values()))[1]
        return {"type": manifest["mediaType"], "notes": manifest.get("annotations"), **images}
    config, files = json.loads(read_blob(manifest["config"]["digest"])), {}
    for layer in manifest["layers"]:
        files.update(files_in(read_blob(layer["digest"])))
    types = [one["mediaType"] for one in (manifest, manifest["config"], *manifest["layers"])]
    return {
        "types": types,
        "notes": manifest.get("annotations"),
        "config": {name: config.get(name) for name in ("config", "os", "architecture", "variant")},
        "files": files,
    }


def in_registry(repository, references):
    def read(digest):
        return repository.read_blob(digest) or repository.manifest(digest).data

    return {one: image(repository.manifest(one).json, read) for one in references}


def in_layout(files):
    """`files` are those of an OCI layout, by path."""

    def read(digest):
        return files[f"blobs/{digest.replace(':', '/')}"]

    def entry(one):
        notes = one.get("annotations") or {}
        whole = image(json.loads(read(one["digest"])), read)
        return {**notes, _CREATED: _CREATED in notes}, one.get("platform"), whole

    return {
        "entries": [entry(one) for one in json.loads(files["index.json"])["manifests"]],
        "names": [one["RepoTags"] for one in json.loads(files.get("manifest.json", "[]"))],
    }


def in_archive(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        files = {one.name: tar.extractfile(one).read() for one in tar if one.isreg()}
    return in_layout(files) if "oci-layout" in files else files_in(data)


def in_folder(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    return in_layout(files) if "oci-layout" in files else files


def in_engine(engine, name):
    """None if it has no image of that name. No engine promises any media type."""
    if engine.image(name) is None:
        return None
    details = json.loads(engine.run("image", "inspect", name))[0]
    container = engine.run("create", "--pull=never", name, "unused").strip()
    try:
        argv = [engine.docker, "export", container]
        archive = subprocess.run(argv, env=engine.env, capture_output=True, check=True).stdout
    finally:
        engine.run("rm", container)
    fields = {name: details.get(name) for name in ("Config", "Os", "Architecture")}
    return {**fields, "layers": len(details["RootFS"]["Layers"]), "files": files_in(archive)}
