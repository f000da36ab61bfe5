"""What went to and from a registry, and what the images there hold."""

import re

from pinwheel.engine.client import stored_name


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


def layers(repository, reference):
    return [layer["digest"] for layer in repository.manifest(reference).json["layers"]]


def read(engine, image_id, path):
    return engine.run("run", "--rm", "--network=none", stored_name(image_id), "cat", path)
