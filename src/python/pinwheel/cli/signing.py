"""`pinwheel sign` and `verify`, and their flags, which other commands have too."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_format
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import PublishSettings

if TYPE_CHECKING:
    from pinwheel.commands.registry_images import Signer, Verifier

IMAGE = "a name with a tag or a digest"
SIGNING = ("sign", "sign_key", "transparency_log")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    sign = setting_flags.add_registry_command(commands, "sign", "sign an image and its documents")
    sign.add_argument("image", metavar="IMAGE", help=IMAGE)
    setting_flags.add(sign, PublishSettings, ["sign_key", "transparency_log"])
    sign.set_defaults(run=_sign)

    verify = setting_flags.add_registry_command(commands, "verify", "check an image's signatures")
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
    """The signer that the flags ask for, if any."""
    settings = setting_flags.alone(args, PublishSettings)
    if not (settings.sign or settings.sign_key):
        return None
    from pinwheel.commands.registry_images import Signer

    return Signer(settings.sign_key, settings.transparency_log)


def verifier_of(args: argparse.Namespace) -> Verifier:
    from pinwheel.commands.registry_images import Verifier

    who = (args.public_key, args.certificate_identity, args.certificate_oidc_issuer)
    uses_log = setting_flags.alone(args, PublishSettings).transparency_log
    (found := Verifier(*who, uses_log)).check()
    return found


def _sign(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    signer = signer_of(args) or registry_images.Signer()
    print("signed", registry_images.sign(setting_flags.alone(args, Settings), args.image, signer))
    return 0


def _verify(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    image = registry_images.verify(
        setting_flags.alone(args, Settings), args.image, verifier_of(args)
    )
    if args.format == "json":
        print(json.dumps({"digest": image.digest, "documents": image.documents}, indent=2))
    else:
        print(f"{image.place} is signed.")
        for row in image.documents:
            print(f"  {'signed' if row['signed'] else 'NOT SIGNED'}: {row['type']}")
    return int(not all(row["signed"] for row in image.documents))
