"""`pinwheel promote` and `expire`, which change a registry."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from functools import partial

from pinwheel.cli import setting_flags, signing
from pinwheel.cli.parser import add_format, add_list
from pinwheel.settings.build import Settings
from pinwheel.settings.verbs import PublishSettings
from pinwheel.text import count


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "give a published image more names, in any registry, or move a tag back"
    promote = setting_flags.add_registry_command(commands, "promote", summary)
    promote.add_argument("image", metavar="IMAGE", help=signing.IMAGE)
    promote.add_argument("names", nargs="+", metavar="NAME", help="a repository and a tag")
    for flag, text in (
        ("--require-tests", "only if a test passed, and none failed when it last ran"),
        ("--require-gpu", "only if they passed on a GPU, with none skipped for want of one"),
    ):
        promote.add_argument(flag, action="store_true", help=text)
    signing.add_verifier_flags(promote, "--require-signature")
    setting_flags.add(promote, PublishSettings, signing.SIGNING)
    add_format(promote, "text", "json")
    promote.set_defaults(run=_promote)

    summary = "list the old nightlies of a repository, whose tags end in a date, or delete them"
    expire = setting_flags.add_registry_command(commands, "expire", summary)
    expire.add_argument("repository", metavar="REPOSITORY", help="a name with no tag")
    expire.add_argument("--older-than", metavar="AGE", help="such as 30d")
    expire.add_argument("--keep", type=int, metavar="N", help="spare the last N of each series")
    add_list(expire, "--match", "GLOB", "only tags like this")
    expire.add_argument("--delete", action="store_true", help="without it, nothing is changed")
    add_format(expire, "text", "json")
    expire.set_defaults(run=_expire)


def _promote(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    is_checked = args.public_key or args.certificate_identity or args.certificate_oidc_issuer
    verifier = signing.verifier_of(args) if is_checked else None
    signer = signing.signer_of(args)
    say = partial(print, file=sys.stderr if args.format == "json" else sys.stdout, flush=True)
    required = registry_images.Requirements(args.require_tests, args.require_gpu, verifier)
    settings = setting_flags.alone(args, Settings)
    digest, moves = registry_images.promote(settings, args.image, args.names, required, signer, say)
    if args.format == "json":
        print(json.dumps({"digest": digest, "names": [*map(asdict, moves)]}, indent=2))
    return 0


def _expire(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    rules = (args.older_than, args.keep, args.match)
    found = registry_images.expire(
        setting_flags.alone(args, Settings), args.repository, *rules, args.delete
    )
    if args.format == "json":
        whole = {"deleted": args.delete, "expired": found.doomed, "spared": found.spared}
        print(json.dumps(whole, indent=2))
        return 0
    verb = "deleted" if args.delete else "would delete"
    sys.stdout.writelines(f"{verb} {tag} {digest}\n" for tag, digest in found.doomed.items())
    sys.stdout.writelines(
        f"kept {tag}, whose image {by} needs\n" for tag, by in found.spared.items()
    )
    if found.doomed and not args.delete:
        print(f"Give --delete to remove {count(len(found.doomed), 'tag')}.", file=sys.stderr)
    return 0
