"""`pinwheel build`, which takes what people type for `docker build`."""

from __future__ import annotations

import argparse
import csv
import json
import os
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli import options, planning
from pinwheel.cli.flags import add_format, add_list
from pinwheel.errors import InputError

if TYPE_CHECKING:
    from pinwheel.commands.build import Delivery
    from pinwheel.project.project import Project

_SWITCHES = {
    "--push": "push each image under its names",
    "--load": "with --push, also bring an image that only the shared store has into the engine",
    "--no-cache": "run every open stage again; a sealed stage would give the same",
    "--pull": "pull every base again",
    "--rm": "does nothing, as in buildx",
    "--force-rm": "does nothing, as in buildx",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build an image, and reuse every stage whose inputs are the same"
    parser = commands.add_parser("build", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help="a Dockerfile, or the context's folder")
    parser.add_argument("-f", "--file", metavar="FILE", help="with a folder, the Dockerfile")
    add_list(parser, "-t --tag", "NAME", "a name, which may hold {flavor}, {arch} and the like")
    add_list(parser, "-o --output", "DIR", "a folder for its files, or as in docker build")
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    parser.add_argument(
        "--provenance",
        choices=("true", "false"),
        default="false",
        help="whether --push attaches a bill of materials and provenance; default: false",
    )
    parser.add_argument("--iidfile", type=Path, metavar="FILE", help="write the digest here")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only the digest")
    planning.add_build_flags(parser)
    options.add_run_flags(parser)
    add_format(parser, "text", "json")
    parser.set_defaults(run=_build)


def _build(args: argparse.Namespace) -> int:
    from pinwheel.cli import progress
    from pinwheel.commands.build import deliver

    started, style = time.monotonic(), "quiet" if args.quiet else args.progress
    _find_dockerfile(args)
    project, (names, delivery) = _refreshed(options.project_of(args), args), _delivery(args)
    project = replace(project, options=replace(project.options, is_release=delivery.push))
    with progress.shown(style, args.trace) as shown:
        done = deliver(project, names, delivery, shown)
    progress.print_summary(done.events, started, style, args.trace)
    if args.iidfile:
        _write(args.iidfile, "\n".join(image.digest for image in done.images))
    if args.format == "json":
        images = [asdict(image) for image in done.images]
        print(json.dumps({"built": done.built, "reused": done.reused, "images": images}, indent=2))
    elif not any("dest=-" in output.split(",") for output in delivery.outputs):
        for image in done.images:
            print(
                image.digest
                if args.quiet
                else " ".join([image.digest, *(image.names or [image.node])])
            )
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


def _refreshed(project: Project, args: argparse.Namespace) -> Project:
    from pinwheel.project.preflight import floating_bases

    nodes = project.plan.closure(root.node for root in project.roots(project.selected_flavors))
    names = [node.name for node in nodes if args.no_cache and node.stage.is_open]
    # Nothing serves an image that is named localhost/ with no port.
    bases = (name for name in floating_bases(nodes) if not name.startswith("localhost/"))
    names += bases if args.pull else ()
    return replace(project, options=replace(project.options, refresh=[*args.refresh, *names]))


def _delivery(args: argparse.Namespace) -> tuple[list[str], Delivery]:
    """An output that goes to the engine or a registry is ours to make. BuildKit writes the rest."""
    from pinwheel.commands.build import Delivery
    from pinwheel.engine.contents import folder_output

    names, push, load, outputs = list(args.tag), args.push, args.load, []
    for text in args.output:
        fields = dict(field.partition("=")[::2] for field in next(csv.reader([text]), []))
        if "type" not in fields:
            outputs.append("type=tar,dest=-" if text == "-" else folder_output(Path(text)))
        elif "dest" in fields:
            outputs.append(text)
        elif fields["type"] in ("docker", "image", "registry") and fields.keys() <= {
            "type",
            "name",
            "push",
        }:
            names += filter(None, fields.get("name", "").split(","))
            push |= fields["type"] == "registry" or fields.get("push") == "true"
            load |= fields["type"] == "docker"
        else:
            fix = "give a folder, an output with dest=, or type=image with only name= and push=."
            raise InputError(f"Pinwheel cannot make the output {text}.", fix)
    return names, Delivery(load or not push, push, True, args.provenance == "true", outputs)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text)
    except OSError as error:
        raise InputError(
            f"cannot be written: {error.strerror}.", "check the path.", str(path)
        ) from None
