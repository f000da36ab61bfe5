"""`pinwheel pins`."""

from __future__ import annotations

import argparse
import json
import sys

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_format
from pinwheel.settings.build import Settings


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "say which pins are in a published image, without pulling it"
    parser = setting_flags.add_registry_command(commands, "pins", summary)
    parser.add_argument("image", metavar="IMAGE", help="a name with a tag or a digest")
    parser.add_argument("--pin", default="", metavar="NAME", help="only this pin, such as mori")
    parser.add_argument("--lock", action="store_true", help="print a nightly's lock instead")
    add_format(parser, "env", "json")
    parser.set_defaults(run=_pins)


def _pins(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    if args.lock:
        print(registry_images.lock_of(setting_flags.alone(args, Settings), args.image), end="")
        return 0
    digest, found = registry_images.pins(setting_flags.alone(args, Settings), args.image, args.pin)
    if args.format == "json":
        result = {"digest": digest, "candidates": [{"pins": pins} for pins in found]}
        print(json.dumps(result, indent=2))
        return 0
    blocks = list(dict.fromkeys(map(registry_images.env_lines, found)))
    if len(blocks) > 1:
        print(f"{len(blocks)} sets of pins gave this same image.", file=sys.stderr)
    print("\n".join(blocks), end="")
    return 0
