"""What went to and from a registry, and what the images there hold."""

import re

from pinwheel.engine.client import stored_name
from support.engines import ON_CLASSIC


class Traffic:
    """What a registry was asked inside a `with`."""

    def __init__(self, registry):
        self.registry = registry

    def __enter__(self):
        self.registry.requests()
        return self

    def __exit__(self, *_):
        rows = self.registry.requests()
        # A 401 is only the call for the login, and the request comes again.
        self.writes = [row[:2] for row in rows if row[0] not in ("GET", "HEAD") and row[2] != 401]
        self.pulled = self._layers(rows, "GET", r"/blobs/(sha256:\w+)")
        self.pushed = self._layers(rows, "PUT", r"[?&]digest=(sha256(?::|%3A)\w+)")

    def _layers(self, rows, wanted, pattern):
        paths = (path for verb, path, status, _ in rows if verb == wanted and status < 300)
        digests = {d.replace("%3A", ":") for path in paths for d in re.findall(pattern, path)}
        # Configurations and documents are JSON.
        return {d for d in digests if self.registry.blob_file(d).read_bytes()[:1] != b"{"}


def id_of(manifest):
    """What the engines call its image."""
    return manifest.json["config"]["digest"] if ON_CLASSIC else manifest.digest


def manifest_of(repository, image_id):
    """In a shared store."""
    return repository.manifest(f"image-{image_id.removeprefix('sha256:')}")


def layers(repository, reference):
    is_id = ON_CLASSIC and reference.startswith("sha256:")
    manifest = manifest_of(repository, reference) if is_id else repository.manifest(reference)
    return [layer["digest"] for layer in manifest.json["layers"]]


def read(engine, image_id, path):
    return engine.run("run", "--rm", "--network=none", stored_name(image_id), "cat", path)
