"""`pinwheel inspect`, `diff` and `find`, which only read a registry."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel import disk
from pinwheel.cli import registry_flags
from pinwheel.cli.parser import add_format, add_list
from pinwheel.cli.signing import IMAGE
from pinwheel.errors import BuildError, InputError
from pinwheel.text import capped, count, shorten

if TYPE_CHECKING:
    from pinwheel.release.provenance.release_record import ReleaseRecord
    from pinwheel.sources.pins.at_hand import Sources


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    inspect = registry_flags.add_command(commands, "inspect", "say where an image came from")
    inspect.add_argument("image", metavar="IMAGE", help=IMAGE)
    inspect.add_argument("--sbom", action="store_true", help="print its bill of materials")
    add_format(inspect, "text", "json")
    inspect.set_defaults(run=_inspect)

    diff = registry_flags.add_command(commands, "diff", "say how two published images differ")
    diff.add_argument("images", nargs=2, metavar="IMAGE", help="the older, and then the newer")
    add_format(diff, "text", "json", "markdown")
    diff.set_defaults(run=_diff)

    find = registry_flags.add_command(commands, "find", "list the tags that hold something")
    find.add_argument("repository", metavar="REPOSITORY", help="a name with no tag")
    add_list(find, "--pin", "PIN=COMMIT", "a pin at this commit, ref or version")
    add_list(find, "--contains", "PIN=FIX", "a pull request such as #509, or a commit")
    add_list(find, "--package", "NAME[=VERSION]", "a package; the version may hold a *")
    add_list(find, "--match", "GLOB", "only tags like this")
    find.add_argument("--no-cache", action="store_true", help="read each bill of materials anew")
    add_format(find, "text", "json")
    find.set_defaults(run=_find)
    for parser in (inspect, diff):
        parser.add_argument("--platform", default="", help="of an index; default: this machine's")
    for parser in (diff, find):
        add_list(parser, "--source", "PIN=DIR", "a clone that has the pin's history")


def _sources(args: argparse.Namespace) -> Sources:
    from pinwheel.cache.local import Store
    from pinwheel.sources.pins.at_hand import Sources
    from pinwheel.workspace import checkouts

    return Sources(checkouts.parse(args.source, Path()), Store(disk.default_cache()).git_cache)


def _inspect(args: argparse.Namespace) -> int:
    from pinwheel.release.provenance.published import Published

    whole = Published.named(args.image, registry_flags.access_of(args))
    image = whole.on(args.platform)
    if args.sbom:
        sys.stdout.buffer.write(image.bill(next(iter(image.records), None)))
        return 0
    if not image.records:
        fix = "publish it with Pinwheel, or copy it with `pinwheel promote`."
        raise BuildError(f"{args.image} has no provenance from Pinwheel.", fix)
    platforms = {name: one.digest for name, one in whole.platforms.items() if name}
    if args.format == "json":
        releases = [asdict(record) for record in image.records]
        print(
            json.dumps(
                {"digest": whole.digest, "platforms": platforms, "releases": releases}, indent=2
            )
        )
    else:
        print(whole.place, *(f"  {name}  {digest}" for name, digest in platforms.items()), sep="\n")
        sys.stdout.writelines(f"{line}\n" for record in image.records for line in _lines(record))
    return 0


def _lines(record: ReleaseRecord) -> list[str]:
    from pinwheel.release.provenance import listing

    edits = " with uncommitted changes" if record.dirty else ""
    rows = [f"Published as {name}" for name in record.names]
    rows += [f"Pin {pin['name']}: {listing.position(pin)}" for pin in record.pins]
    for test in record.tests:
        skipped = f", {test.skipped} skipped ({test.skipped_for_gpu} for a GPU)" * bool(
            test.skipped
        )
        machine = f"on {test.gpus}" if test.gpus else "with no GPU"
        verdict = "passed" if test.passed else "FAILED" if test.failed else "ran no case"
        rows.append(f"Test {test.name}: {verdict} {machine}, {count(test.cases, 'case')}{skipped}")
    rows += [] if record.tests else ["No test is on record."]
    head = f"Built from {shorten(record.commit) or 'an unknown commit'}{edits}"
    return [head, *(f"  {shorten(row, 300)}" for row in rows)]


def _diff(args: argparse.Namespace) -> int:
    from pinwheel.release.diff import diff
    from pinwheel.release.diff_report import FORMATS
    from pinwheel.release.provenance.published import Published

    access = registry_flags.access_of(args)
    old, new = (Published.named(image, access).on(args.platform) for image in args.images)
    sys.stdout.write(FORMATS[args.format](diff(old, new, _sources(args))))
    return 0


def _find(args: argparse.Namespace) -> int:
    from pinwheel.cache.local import Store
    from pinwheel.oci.repository import Repository
    from pinwheel.release.find import Query, Search
    from pinwheel.release.provenance.published import repository_name

    if not (args.pin or args.contains or args.package):
        raise InputError("there is nothing to look for.", "give --pin, --contains or --package.")
    pins = [text.partition("=")[::2] for text in args.pin]
    fixes = [text.rpartition("=")[::2] for text in args.contains]
    packages = [text.replace("==", "=").partition("=")[::2] for text in args.package]
    repository = Repository(repository_name(args.repository), registry_flags.access_of(args))
    search = Search(repository, Store(disk.default_cache()), _sources(args))
    answers = search.run(Query(pins, fixes, packages, args.match), args.no_cache)
    found = [answer for answer in answers if answer.holds]
    unknown = [answer.tag for answer in answers if answer.holds is None]
    if args.format == "json":
        tags = [{"tag": answer.tag, "digest": answer.digest} for answer in found]
        print(json.dumps({"tags": tags, "unknown": unknown}, indent=2))
        return 0
    sys.stdout.writelines(f"{answer.tag}\n" for answer in found)
    if unknown:
        cause = "their provenance is missing, or their history is not at hand (see --source)"
        print(f"Note: {', '.join(capped(unknown, 5))} may hold it too: {cause}.", file=sys.stderr)
    return 0
