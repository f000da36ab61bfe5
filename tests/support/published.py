"""Small images with Pinwheel's documents, put straight into a registry; and cosign."""

import json
import os
import subprocess
from dataclasses import replace

from pinwheel.release.provenance.attached_files import documents
from pinwheel.release.provenance.attachments import attach
from pinwheel.release.provenance.release_record import ReleaseRecord
from support.conda import conda_program
from support.crane import crane
from unit.oci.mock_registry import push_image
from unit.release.provenance.subjects import MORI, subject


def publish(repository, tag, content=None, mori=MORI, tests=(), has_record=True, **fields):
    """Without its record, it is as release 5fcd5df published it."""
    config = {"os": "linux", "architecture": "amd64", "config": {"Env": [f"A={content or tag}"]}}
    image = push_image(repository, tag, (content or tag).encode(), json.dumps(config).encode())
    found = documents(replace(subject(mori=mori, **fields), digest=image.digest))
    if has_record:
        record = ReleaseRecord("c0" * 20, False, [f"{repository.name.repository}:{tag}"], tests)
        found.append(record.document(image.digest, found))
    attach(repository, image, found)
    return image


def digests(repository):
    """By tag, as crane sees them."""
    tags = crane("ls", repository).decode().split()
    return {tag: crane("digest", f"{repository}:{tag}").decode().strip() for tag in tags}


class Cosign:
    """With a key of its own, and no service of Sigstore's."""

    def __init__(self, folder):
        self.program = conda_program("cosign", "3.0")
        folder.mkdir(parents=True, exist_ok=True)
        self.key, self.public_key, self.root = (
            folder / n for n in ("cosign.key", "cosign.pub", "root")
        )
        path = f"{self.program.parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {"PATH": path, "COSIGN_PASSWORD": "word"}
        self.root.write_text(
            '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
        )
        assert (
            self._run("generate-key-pair", f"--output-key-prefix={folder}/cosign").returncode == 0
        )

    def accepts(self, image, attestation=""):
        command = ("verify-attestation", f"--type={attestation}") if attestation else ("verify",)
        flags = (
            f"--key={self.public_key}",
            "--insecure-ignore-tlog",
            f"--trusted-root={self.root}",
        )
        return self._run(*command, *flags, image).returncode == 0

    def _run(self, *args):
        return subprocess.run(
            [self.program, *args], env={**os.environ, **self.env}, capture_output=True
        )
