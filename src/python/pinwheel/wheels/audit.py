"""Check that a wheel is what its name says, and has code for the GPUs that it is meant for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pinwheel.wheels._archive import open_wheel
from pinwheel.wheels._contents import Contents, read_contents
from pinwheel.wheels._gfx import Target, processor_in
from pinwheel.wheels._metadata import disagreements
from pinwheel.wheels._platform import unmet

__all__ = ["Report", "audit"]


@dataclass(frozen=True)
class Report:
    problems: tuple[str, ...]
    """One line for each fault; empty when the wheel is sound."""
    archs: tuple[str, ...]
    """The processors that have a code object anywhere in the wheel, sorted."""


def audit(wheel: Path, archs: Sequence[str] = ()) -> Report:
    """Find every fault of a wheel that should run on `archs`.

    Raises InputError for a malformed architecture, or a file that is not safely a wheel at all.
    """
    gpus = dict.fromkeys(map(Target.parse, archs))
    with open_wheel(wheel) as archive:
        problems = list(disagreements(archive))
        contents = read_contents(archive, host=True, gpu=True)
    problems += contents.record.problems + contents.unreadable
    for platform in archive.name.platforms:
        problems += unmet(platform, contents.binaries)
    problems += (
        f"{path} has its GPU code in .kpack files, which the audit cannot read"
        for path, binary in contents.binaries.items()
        if binary.has_kpack and gpus
    )
    found = {t for bundles in contents.gpu_code.values() for bundle in bundles for t in bundle}
    for gpu in gpus:
        if any(target.runs_on(gpu) for target in found):
            problems += _gaps(gpu, contents)
        else:
            has = ", ".join(sorted(map(str, found))) or "no GPU code"
            problems.append(f"there is no code object for {gpu}: the wheel has {has}")
    return Report(tuple(problems), tuple(sorted({target.processor for target in found})))


def _gaps(gpu: Target, contents: Contents) -> Iterator[str]:
    """HIP loads each source file's bundle by itself, so one without the GPU fails at a launch."""
    for path, bundles in contents.gpu_code.items():
        # Loose code objects, and a library such as ops_gfx942.so, are chosen at run time.
        named = processor_in(path)
        if path not in contents.binaries or (named and not Target(named).runs_on(gpu)):
            continue
        lacking = sum(not any(target.runs_on(gpu) for target in bundle) for bundle in bundles)
        if lacking:
            yield f"{path} has no code object for {gpu} in {lacking} of {len(bundles)} bundles"
