"""`pinwheel sign` and `verify`, and their flags, which other commands have too."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from pinwheel.cli import registry_flags, setting_flags
from pinwheel.cli.parser import add_format
from pinwheel.errors import BuildError
from pinwheel.settings.verbs import PublishSettings

if TYPE_CHECKING:
    from pinwheel.release.cosign import Signer, Verifier

IMAGE = "a name with a tag or a digest"
SIGNING = ("sign", "sign_key", "transparency_log")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    sign = registry_flags.add_command(commands, "sign", "sign an image and its documents")
    sign.add_argument("image", metavar="IMAGE", help=IMAGE)
    setting_flags.add(sign, PublishSettings, ["sign_key", "transparency_log"])
    sign.set_defaults(run=_sign)

    verify = registry_flags.add_command(commands, "verify", "check an image's signatures")
    verify.add_argument("image", metavar="IMAGE", help=IMAGE)
    add_verifier_flags(verify, "--key")
    setting_flags.add(verify, PublishSettings, ["transparency_log"])
    add_format(verify, "text", "json")
    verify.set_defaults(run=_verify)


def add_verifier_flags(parser: argparse.ArgumentParser, key: str) -> None:
    parser.add_argument(key, dest="public_key", default="", metavar="KEY", help="a public key")
    for name in ("identity", "oidc-issuer"):
        text = f"for a keyless signature, its {name.rpartition('-')[2]}"
        parser.add_argument(f"--certificate-{name}", default="", metavar="TEXT", help=text)


def signer_of(args: argparse.Namespace) -> Signer | None:
    """None unless a flag asks for a signature."""
    settings = setting_flags.alone(args, PublishSettings)
    if not (settings.sign or settings.sign_key):
        return None
    from pinwheel.release.cosign import Signer

    return Signer(settings.sign_key, settings.transparency_log)


def verifier_of(args: argparse.Namespace) -> Verifier:
    from pinwheel.release.cosign import Verifier

    who = (args.public_key, args.certificate_identity, args.certificate_oidc_issuer)
    uses_log = setting_flags.alone(args, PublishSettings).transparency_log
    (found := Verifier(*who, uses_log)).check()
    return found


def _sign(args: argparse.Namespace) -> int:
    from pinwheel.release.cosign import Signer
    from pinwheel.release.promote import sign_all
    from pinwheel.release.provenance.published import Published

    sign_all(
        image := Published.named(args.image, registry_flags.access_of(args)),
        signer_of(args) or Signer(),
    )
    print(f"signed {image.place}")
    return 0


def _verify(args: argparse.Namespace) -> int:
    from pinwheel.release.cosign import TYPES, predicates_of
    from pinwheel.release.provenance.published import Published

    verifier, image = verifier_of(args), Published.named(args.image, registry_flags.access_of(args))
    if not verifier.has_signed(image):
        raise BuildError(f"{image.place} lacks that signature.")
    rows = []
    for one in image.platforms.values():
        for media_type, kind in TYPES.items():
            attached = predicates_of(one, media_type)
            signed = verifier.predicates(one, kind) if attached else []
            rows += [{"digest": one.digest, "type": kind, "signed": p in signed} for p in attached]
    if args.format == "json":
        print(json.dumps({"digest": image.digest, "documents": rows}, indent=2))
    else:
        print(f"{image.place} is signed.")
        for row in rows:
            print(f"  {'signed' if row['signed'] else 'NOT SIGNED'}: {row['type']}")
    return int(not all(row["signed"] for row in rows))
