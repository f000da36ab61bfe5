"""`pinwheel inspect`, `diff` and `find`, which only read a registry."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from pinwheel.cli import setting_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.cli.signing import IMAGE
from pinwheel.settings.build import Settings
from pinwheel.text import capped, count, shorten

if TYPE_CHECKING:
    from pinwheel.commands.registry_images import ReleaseRecord


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    inspect = setting_flags.add_registry_command(
        commands, "inspect", "say where an image came from"
    )
    inspect.add_argument("image", metavar="IMAGE", help=IMAGE)
    inspect.add_argument("--sbom", action="store_true", help="print its bill of materials")
    add_format(inspect, "text", "json")
    inspect.set_defaults(run=_inspect)

    diff = setting_flags.add_registry_command(
        commands, "diff", "say how two published images differ"
    )
    diff.add_argument("images", nargs=2, metavar="IMAGE", help="the older, and then the newer")
    add_format(diff, "text", "json", "markdown")
    diff.set_defaults(run=_diff)

    find = setting_flags.add_registry_command(commands, "find", "list the tags that hold something")
    find.add_argument("repository", metavar="REPOSITORY", help="a name with no tag")
    add_list(find, "--pin", "PIN=COMMIT", "a pin at this commit, ref or version")
    add_list(find, "--contains", "PIN=FIX", "a pull request such as #509, or a commit")
    add_list(find, "--package", "NAME[=VERSION]", "a package; the version may hold a *")
    add_list(find, "--match", "GLOB", "only tags like this")
    find.add_argument("--no-cache", action="store_true", help="read each bill of materials anew")
    add_format(find, "text", "json")
    find.set_defaults(run=_find)
    inspect.add_argument("--platform", default="", help="of an index; default: this machine's")
    diff.add_argument("--platform", default="", help="of an index; default: each")
    for parser in (diff, find):
        add_list(parser, "--source", "PIN=DIR", "a clone that has the pin's history")


def _settings(args: argparse.Namespace) -> Settings:
    clones, no_cache = getattr(args, "source", ()), getattr(args, "no_cache", False)
    return replace(setting_flags.alone(args, Settings), source=clones, cache=not no_cache)


def _inspect(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    if args.sbom:
        sys.stdout.buffer.write(
            registry_images.bill_of_materials(_settings(args), args.image, args.platform)
        )
        return 0
    image = registry_images.inspect(_settings(args), args.image, args.platform)
    if args.format == "json":
        releases = [asdict(record) for record in image.releases]
        whole = {"digest": image.digest, "platforms": image.platforms, "releases": releases}
        print(json.dumps(whole, indent=2))
    else:
        print(image.place, *(f"  {name}  {own}" for name, own in image.platforms.items()), sep="\n")
        sys.stdout.writelines(f"{line}\n" for record in image.releases for line in _lines(record))
    return 0


def _lines(record: ReleaseRecord) -> list[str]:
    from pinwheel.commands import registry_images

    edits = " with uncommitted changes" if record.dirty else ""
    rows = [f"Published as {name}" for name in record.names]
    rows += [f"Pin {pin['name']}: {registry_images.position(pin)}" for pin in record.pins]
    for test in record.tests:
        skipped = ""
        if test.skipped:
            skipped = f", {test.skipped} skipped ({test.skipped_for_gpu} for a GPU)"
        machine = f"on {test.gpus}" if test.gpus else "with no GPU"
        verdict = "passed" if test.passed else "FAILED" if test.failed else "ran no case"
        rows.append(f"Test {test.name}: {verdict} {machine}, {count(test.cases, 'case')}{skipped}")
    rows += [] if record.tests else ["No test is on record."]
    head = f"Built from {shorten(record.commit) or 'an unknown commit'}{edits}"
    return [head, *(f"  {shorten(row, 300)}" for row in rows)]


def _diff(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    old, new = args.images
    sys.stdout.write(registry_images.diff(_settings(args), old, new, args.platform, args.format))
    return 0


def _find(args: argparse.Namespace) -> int:
    from pinwheel.commands import registry_images

    pins = [text.partition("=")[::2] for text in args.pin]
    fixes = [text.rpartition("=")[::2] for text in args.contains]
    packages = [text.replace("==", "=").partition("=")[::2] for text in args.package]
    query = registry_images.Query(pins, fixes, packages, args.match)
    answers = registry_images.find(_settings(args), args.repository, query)
    found = [answer for answer in answers if answer.holds]
    unknown = [answer.tag for answer in answers if answer.holds is None]
    partly = {answer.tag: answer.only_on for answer in found if answer.only_on}
    if args.format == "json":
        tags = [{"tag": answer.tag, "digest": answer.digest} for answer in found]
        print(json.dumps({"tags": tags, "only_on": partly, "unknown": unknown}, indent=2))
        return 0
    sys.stdout.writelines(f"{answer.tag}\n" for answer in found)
    for tag, platforms in partly.items():
        print(f"Note: {tag} is known to hold it only on {', '.join(platforms)}.", file=sys.stderr)
    if unknown:
        cause = "their provenance is missing, or their history is not at hand (see --source)"
        print(f"Note: {', '.join(capped(unknown, 5))} may hold it too: {cause}.", file=sys.stderr)
    return 0
