"""`pinwheel build`, which takes what people type for `docker build`."""

from __future__ import annotations

import argparse
import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli import build_flags, setting_flags, signing
from pinwheel.cli.parser import add_format, add_list, boolean
from pinwheel.errors import InputError
from pinwheel.settings.verbs import PublishSettings
from pinwheel.workspace.bake_files import is_bake_file

if TYPE_CHECKING:
    from pinwheel.commands.build import Delivery

_SWITCHES = {
    "--push": "push each image under its names",
    "--load": "with --push, also bring an image that only the shared store has into the engine",
    "--pull": "pull every base again",
    "--rm": "does nothing, as in buildx",
    "--force-rm": "does nothing, as in buildx",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build an image, and reuse every stage whose inputs are the same"
    parser = commands.add_parser("build", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help=f"{build_flags.FILE}; or the context's folder")
    parser.add_argument("-f", "--file", metavar="FILE", help="with a folder, the Dockerfile")
    add_list(parser, "-t --tag", "NAME", "a name, which may hold {flavor}, {arch} and the like")
    add_list(parser, "-o --output", "DIR", "a folder for its files, or as in docker build")
    add_list(parser, "--label", "K=V", "a label, which is put on last and so runs no step again")
    add_list(parser, "--annotation", "K=V", "likewise an annotation; index:K=V for the index")
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    parser.add_argument(
        "--provenance",
        type=boolean,
        metavar="true|false",
        help="whether --push attaches a bill of materials and provenance; default: false",
    )
    setting_flags.add(parser, PublishSettings, signing.SIGNING)
    parser.add_argument(
        "--wheel-dir", type=Path, metavar="DIR", help="write the wheels here, retagged and audited"
    )
    parser.add_argument("--iidfile", type=Path, metavar="FILE", help="write the digest here")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only the digest")
    build_flags.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_build)


def _build(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.build import deliver, with_bases_refreshed

    started, style = time.monotonic(), "quiet" if args.quiet else args.progress
    _find_dockerfile(args)
    if args.provenance is False and is_bake_file(args.file):  # As bake's own flag does.
        args.bake_set = [*args.bake_set, "*.attest=type=provenance,disabled=true"]
    projects, (names, delivery) = build_flags.projects_of(args), _delivery(args)
    if args.pull:
        projects = with_bases_refreshed(projects)
    trace = projects[0].settings.trace
    with progress.shown(style, trace) as shown:
        done = deliver(projects, names, delivery, shown)
    progress.print_summary(done.events, started, style, trace)
    if args.iidfile:
        _write(args.iidfile, "\n".join(image.digest for image in done.images))
    if args.format == "json":
        images, wheels = [asdict(image) for image in done.images], [*map(str, done.wheels)]
        print(
            json.dumps(
                {"built": done.built, "reused": done.reused, "images": images, "wheels": wheels},
                indent=2,
            )
        )
    elif not any("dest=-" in output.split(",") for output in delivery.outputs):
        for image in done.images:
            print(
                image.digest
                if args.quiet
                else " ".join([image.digest, *(image.names or [image.node])])
            )
        for wheel in () if args.quiet else done.wheels:
            print(wheel)
    return 0


def _find_dockerfile(args: argparse.Namespace) -> None:
    if "-" in (args.path, args.file) or "://" in args.path:
        raise InputError("Pinwheel builds only from files on disk.", "give a file or a folder.")
    if os.path.isdir(args.path) or args.file:
        if args.context is not None:
            raise InputError("the context is given twice.", "leave out --context.")
        args.context, args.file = args.path, args.file or os.path.join(args.path, "Dockerfile")
    else:
        args.file = args.path


def _delivery(args: argparse.Namespace) -> tuple[list[str], Delivery]:
    from pinwheel.commands.build import Delivery
    from pinwheel.workspace import outputs
    from pinwheel.workspace.stamp import Stamp

    asked = outputs.parse(args.output, args.tag)
    push, load = args.push or asked.push, args.load or asked.load
    stamp = Stamp.of(dict(label.partition("=")[::2] for label in args.label), args.annotation)
    signer = signing.signer_of(args)
    if signer and not push:
        raise InputError("only an image in a registry can be signed.", "give --push.")
    return args.tag or asked.names, Delivery(
        load=load or not push,
        push=push,
        provenance=bool(args.provenance),
        outputs=asked.exports,
        stamp=stamp,
        follows_file=not any(args.output),
        signer=signer,
        wheel_folder=args.wheel_dir,
    )


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text)
    except OSError as error:
        raise InputError(
            f"cannot be written: {error.strerror}.", "check the path.", str(path)
        ) from None
