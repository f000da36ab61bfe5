"""`pinwheel sign` and `verify`, and their flags, which other commands have too."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from pinwheel.cli import options
from pinwheel.cli.flags import add_format
from pinwheel.errors import BuildError

if TYPE_CHECKING:
    from pinwheel.publishing.signing import Signer, Verifier

IMAGE = "a name with a tag or a digest"


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    sign = options.add_registry_command(commands, "sign", "sign an image and its documents")
    sign.add_argument("image", metavar="IMAGE", help=IMAGE)
    add_signer_flags(sign)
    sign.set_defaults(run=_sign)

    verify = options.add_registry_command(commands, "verify", "check an image's signatures")
    verify.add_argument("image", metavar="IMAGE", help=IMAGE)
    add_verifier_flags(verify, "--key")
    _add_log_flag(verify)
    add_format(verify, "text", "json")
    verify.set_defaults(run=_verify)


def add_signer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", default="", help="cosign's private key; default: sign keyless")
    _add_log_flag(parser)


def add_verifier_flags(parser: argparse.ArgumentParser, key: str) -> None:
    parser.add_argument(key, dest="public_key", default="", metavar="KEY", help="a public key")
    for name in ("identity", "oidc-issuer"):
        text = f"for a keyless signature, its {name.rpartition('-')[2]}"
        parser.add_argument(f"--certificate-{name}", default="", metavar="TEXT", help=text)


def _add_log_flag(parser: argparse.ArgumentParser) -> None:
    text = "use Sigstore's public log with a key too"
    parser.add_argument("--transparency-log", action="store_true", help=text)


def signer_of(args: argparse.Namespace) -> Signer:
    from pinwheel.publishing.signing import Signer

    return Signer(args.key, args.transparency_log)


def verifier_of(args: argparse.Namespace) -> Verifier:
    from pinwheel.publishing.signing import Verifier

    who = (args.public_key, args.certificate_identity, args.certificate_oidc_issuer)
    (found := Verifier(*who, args.transparency_log)).check()
    return found


def _sign(args: argparse.Namespace) -> int:
    from pinwheel.commands.promote import sign_all
    from pinwheel.provenance.published import Published

    sign_all(image := Published.named(args.image, options.access_of(args)), signer_of(args))
    print(f"signed {image.place}")
    return 0


def _verify(args: argparse.Namespace) -> int:
    from pinwheel.provenance.published import Published
    from pinwheel.publishing.signing import TYPES, predicates_of

    verifier, image = verifier_of(args), Published.named(args.image, options.access_of(args))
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
