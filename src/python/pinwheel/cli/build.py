"""`pinwheel build`, which takes what people type for `docker build`."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pinwheel.cli import build_flags, idle_flags, setting_flags, signing
from pinwheel.cli.parser import add_format, add_list
from pinwheel.errors import InputError
from pinwheel.settings.verbs import PublishSettings
from pinwheel.workspace.bake_files import is_bake_file
from pinwheel.workspace.bake_targets import as_docker_finds_it
from pinwheel.workspace.spec_reader import BuildArguments

if TYPE_CHECKING:
    from pinwheel.commands.build import Build
    from pinwheel.commands.delivery import Delivery

_SWITCHES = {
    "--push": "push each image under its names",
    "--load": "bring each image into the engine under its names, whatever the other outputs",
    "--pull": "pull every base again",
    "--check": "as --call check",
}
_REMOTE = re.compile(r"\w+://|git@|github\.com/")


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "build an image, and reuse every stage whose inputs are the same"
    parser = commands.add_parser("build", help=summary, description=summary)
    text = f"the context's folder, or - for standard input; or {build_flags.FILE}"
    parser.add_argument("path", metavar="PATH", help=text)
    text = "with a context, the Dockerfile, or - for standard input; bake files add up"
    add_list(parser, "-f --file", "FILE", text, dest="files")
    parser.add_argument(
        "--print", dest="call", help=argparse.SUPPRESS
    )  # Its name before buildx 0.15.
    add_flags(parser)
    parser.set_defaults(run=_build)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds those that `build`, `bake` and `compose build` have in common."""
    add_list(parser, "-t --tag", "NAME", "a name, which may hold {flavor}, {arch} and the like")
    add_list(parser, "-o --output", "DIR", "a folder for its files, or as in docker build")
    add_list(parser, "--label", "K=V", "a label, which is put on last and so runs no step again")
    add_list(parser, "--annotation", "K=V", "likewise an annotation; index:K=V for the index")
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    add_list(parser, "--no-cache-filter", "STAGES", "stages to run again, as --refresh does")
    add_list(
        parser,
        "--only-stages",
        "NAMES",
        "build only these, as a job of `impact --runners` names them",
    )
    add_list(parser, "--cache-from", "CACHE", "a registry to read as the shared store")
    add_list(parser, "--cache-to", "CACHE", "one to write; with mode=max, every stage goes there")
    add_list(
        parser, "--attest", "SPEC", "with it, a push attaches a bill of materials and provenance"
    )
    for kind in ("provenance", "sbom"):
        text = f"as --attest type={kind}; default: false"
        parser.add_argument(f"--{kind}", default="", metavar="true|false|SPEC", help=text)
    setting_flags.add(parser, PublishSettings, signing.SIGNING)
    for flag, metavar, text in (
        ("--wheel-dir", "DIR", "write the wheels here, retagged and audited"),
        ("--iidfile", "FILE", "write the image ID here"),
        ("--metadata-file", "FILE", "write the digests and names here, as buildx does"),
        ("--call", "METHOD", "build nothing, and let buildx answer: check, outline or targets"),
    ):
        parser.add_argument(flag, metavar=metavar, help=text)
    parser.add_argument("-q", "--quiet", action="store_true", help="print only the image ID")
    build_flags.add_run_flags(parser)
    add_format(parser, "text", "json")
    idle_flags.add(parser)


def _build(args: argparse.Namespace) -> int:
    with _described_by(args) as given:
        return run(args, given)


def _described_by(args: argparse.Namespace) -> AbstractContextManager[BuildArguments]:
    files = list(filter(None, args.files))
    refuse_remote([args.path, *files])
    if not (files or args.path == "-" or os.path.isdir(args.path)):
        args.file = args.path
        return nullcontext(build_flags.given_by(args))
    if args.context is not None:
        raise InputError("the context is given twice.", "leave out --context.")
    args.context, args.file = (
        args.path,
        files[-1] if files else "",
    )  # As in buildx, the last counts.
    if any(map(is_bake_file, files)):
        for file in (file for file in files if not is_bake_file(file)):
            raise InputError("-f names this and a bake file too.", "give one kind.", file)
        args.file, args.override_file = files[0], [*files[1:], *args.override_file]
    if "-" in (args.path, args.file):
        from pinwheel.cli import standard_input  # Slow to import.

        given = build_flags.given_by(args)
        if args.path == "-":
            return standard_input.with_context(given)
        return nullcontext(standard_input.with_dockerfile(given))
    args.file = as_docker_finds_it(args.file or os.path.join(args.path, "Dockerfile"))
    return nullcontext(build_flags.given_by(args))


def refuse_remote(paths: Sequence[str]) -> None:
    if any(_REMOTE.match(path) and not os.path.exists(path) for path in paths):
        cause = "Pinwheel keys each file that a build reads, so it builds nothing from a URL."
        raise InputError(cause, "check it out, and give its folder.")


def run(args: argparse.Namespace, given: BuildArguments) -> int:
    """Builds what is `given`, and does with it what the flags of `add_flags` say."""
    from pinwheel.cli import progress
    from pinwheel.cli.displays import display_for
    from pinwheel.commands.build import deliver

    started, warnings = time.monotonic(), idle_flags.warnings(args)
    if (method := "check" if args.check else args.call or "build") != "build":
        from pinwheel.commands.buildx_calls import call_buildx

        return call_buildx(given, [f"--call={method}"])
    delivery = _delivery(args, warnings)
    if args.iidfile:  # Or a failed build would leave the ID of an earlier one.
        _write(Path(args.iidfile), None)
    projects = build_flags.projects_of(args, given)
    display, trace = (
        display_for("quiet" if args.quiet else args.progress),
        projects[0].settings.trace,
    )
    with progress.shown(display, trace):
        done = deliver(projects, delivery, display.job, display.say)
    progress.print_summary(display, done.events, started, trace)
    if args.iidfile:
        _write(Path(args.iidfile), "\n".join(done.docker_ids))
    if args.metadata_file:
        is_one = len(done.metadata) == 1 and not is_bake_file(given.dockerfile)
        metadata = next(iter(done.metadata.values())) if is_one else done.metadata
        _write(Path(args.metadata_file), json.dumps(metadata, indent=2))
    if not done.used_stdout:
        _print_results(args, done)
    return 0


def _delivery(args: argparse.Namespace, warnings: Sequence[str]) -> Delivery:
    from pinwheel.commands.delivery import Delivery
    from pinwheel.workspace import attestations
    from pinwheel.workspace.stamp import Stamp

    return Delivery(
        names=args.tag,
        load=args.load,
        push=args.push,
        outputs=args.output,
        stamp=Stamp.of(dict(label.partition("=")[::2] for label in args.label), args.annotation),
        attestations=attestations.from_flags(args.attest, args.provenance, args.sbom),
        pull=args.pull,
        no_cache_stages=args.no_cache_filter,
        cache_from=args.cache_from,
        cache_to=args.cache_to,
        wants_docker_ids=bool(args.iidfile or args.quiet),
        wants_metadata=bool(args.metadata_file),
        follows_file=True,
        signer=signing.signer_of(args),
        wheel_folder=Path(args.wheel_dir) if args.wheel_dir else None,
        stages=[name for text in args.only_stages for name in text.split()],
        warnings=warnings,
    )


def _print_results(args: argparse.Namespace, done: Build) -> None:
    if args.format == "json":
        images, wheels = [asdict(image) for image in done.images], [*map(str, done.wheels)]
        whole = {"built": done.built, "reused": done.reused, "images": images, "wheels": wheels}
        print(json.dumps({**whole, "unlocked": done.unlocked}, indent=2))
    elif args.quiet:
        sys.stdout.writelines(f"{one}\n" for one in done.docker_ids)
    else:
        for image in done.images:
            print(image.digest, *(image.names or [image.node]))
        sys.stdout.writelines(f"{wheel}\n" for wheel in done.wheels)


def _write(path: Path, text: str | None) -> None:
    """With no text, it removes the file."""
    try:
        if text is not None:
            path.write_text(text)
        elif path.is_file() and not path.is_symlink():
            path.unlink()
    except OSError as error:
        raise InputError(
            f"cannot be written: {error.strerror}.", "check the path.", str(path)
        ) from None
