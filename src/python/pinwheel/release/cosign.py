"""Signing an image and its documents, and checking that, through cosign 3."""

from __future__ import annotations

import base64
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinwheel.errors import BuildError, InputError
from pinwheel.oci import endpoints
from pinwheel.release.provenance import cyclonedx, release_record, slsa
from pinwheel.release.provenance.published import Published
from pinwheel.release.provenance.release_record import ReleaseRecord
from pinwheel.text import redact, shorten

RELEASE = "urn:pinwheel:release:v1"
# By the media type of each document, the type of its predicate.
TYPES = {
    slsa.MEDIA_TYPE: "https://slsa.dev/provenance/v1",
    cyclonedx.MEDIA_TYPE: "https://cyclonedx.org/bom",
    release_record.MEDIA_TYPE: RELEASE,
}
# Given these, which name no service, cosign asks none.
_NO_SERVICES = {
    "signing-config": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
    "trusted-root": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
}
_UNSIGNED = ("no signatures found", "no matching", "no valid bundles", "none of the attestations")


@dataclass(frozen=True)
class Verifier:
    key: str = ""  # A public key. Without one, the two that follow must be in the certificate.
    identity: str = ""
    issuer: str = ""
    uses_log: bool = False  # A signature with no key always does.

    def check(self) -> None:
        if bool(self.key) == bool(self.identity) or bool(self.identity) != bool(self.issuer):
            fix = "give --key, or else --certificate-identity and --certificate-oidc-issuer."
            raise InputError("it is not clear whose signature is wanted.", fix)

    def has_signed(self, image: Published) -> bool:
        return self._verify("verify", image) is not None

    def predicates(self, image: Published, kind: str) -> list[Any]:
        """The predicates of this type that are signed for the image."""
        lines = (self._verify("verify-attestation", image, f"--type={kind}") or "").splitlines()
        statements = (json.loads(base64.b64decode(json.loads(line)["payload"])) for line in lines)
        return [one.get("predicate") for one in statements if one["predicateType"] == kind]

    def records(self, image: Published) -> list[ReleaseRecord]:
        found = (
            ReleaseRecord.read(whole, image.digest) for whole in self.predicates(image, RELEASE)
        )
        return list(filter(None, found))

    def _verify(self, command: str, image: Published, *flags: str) -> str | None:
        who = [
            f"--certificate-identity={self.identity}",
            f"--certificate-oidc-issuer={self.issuer}",
        ]
        with _scratch() as scratch:
            who = [f"--key={self.key}"] if self.key else who
            if self.key and not self.uses_log:
                who += ["--insecure-ignore-tlog", _no_services(scratch, "trusted-root")]
            done = _cosign(command, *who, *flags, *_tls_flags(image, scratch), image.place)
        if done.returncode and not any(words in done.stderr for words in _UNSIGNED):
            raise _failure(done)
        return None if done.returncode else done.stdout


@dataclass(frozen=True)
class Signer:
    key: str = ""  # A file or a URI, as for cosign. Without one, it signs with an OIDC identity.
    uses_log: bool = False

    def check(self) -> None:
        """Checks cosign and the key, before anything is pushed."""
        with _scratch() as scratch:
            _succeed("version")
            self._verifier(scratch)

    def sign(self, image: Published) -> None:
        """Signs an image's documents and then the image, so that a signed image has them.

        A key signs nothing twice.
        """
        with _scratch() as scratch:
            own, flags = (
                self._verifier(scratch),
                ["--yes", *([f"--key={self.key}"] if self.key else [])],
            )
            flags += _tls_flags(image, scratch)
            if self.key and not self.uses_log:
                flags += (_no_services(scratch, name) for name in _NO_SERVICES)
            for media_type, kind in TYPES.items():
                wanted = predicates_of(image, media_type)
                signed = own.predicates(image, kind) if own and wanted else []
                for predicate in (one for one in wanted if one not in signed):
                    (file := scratch / "predicate.json").write_text(json.dumps(predicate))
                    _succeed("attest", *flags, f"--type={kind}", f"--predicate={file}", image.place)
            if not (own and own.predicates(image, "https://sigstore.dev/cosign/sign/v1")):
                _succeed("sign", *flags, image.place)

    def _verifier(self, scratch: Path) -> Verifier | None:
        if not self.key:
            return None
        (file := scratch / "key.pub").write_text(_succeed("public-key", f"--key={self.key}"))
        return Verifier(str(file), uses_log=self.uses_log)


def predicates_of(image: Published, media_type: str) -> list[Any]:
    try:
        found = [json.loads(data) for data in image.documents(media_type)]
        return [one["predicate"] for one in found] if media_type == slsa.MEDIA_TYPE else found
    except (ValueError, KeyError, TypeError):
        cause = f"{image.place} has a {media_type} that is not Pinwheel's."
        raise BuildError(cause, "delete that attachment.") from None


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pinwheel-") as folder:
        yield Path(folder)


def _no_services(scratch: Path, name: str) -> str:
    (file := scratch / f"{name}.json").write_text(json.dumps({"mediaType": _NO_SERVICES[name]}))
    return f"--{name}={file}"


def _tls_flags(image: Published, scratch: Path) -> list[str]:
    """Hands cosign what Docker's certs.d has for the image's registry."""
    files, flags = endpoints.certificates(image.repository.name.registry), []
    if authorities := [file.read_bytes() for file in files if file.suffix == ".crt"]:
        (scratch / "authorities.pem").write_bytes(b"\n".join(authorities))
        flags.append(f"--registry-cacert={scratch}/authorities.pem")
    for file in [file for file in files if file.suffix == ".cert"][:1]:
        flags += [
            f"--registry-client-cert={file}",
            f"--registry-client-key={file.with_suffix('.key')}",
        ]
    return flags


def _cosign(*args: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("cosign")):
        raise InputError("cosign is not on PATH.", "install cosign 3.")
    argv = [program, *args]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def _succeed(*args: str) -> str:
    if (done := _cosign(*args)).returncode:
        raise _failure(done)
    return done.stdout


def _failure(done: subprocess.CompletedProcess[str]) -> BuildError:
    said = redact(done.stderr.strip().rpartition("error during command execution: ")[2])
    fix = "check the key, and that COSIGN_PASSWORD holds its password."
    return BuildError(f"cosign {done.args[1]} failed: {shorten(said, 400)}", fix)
