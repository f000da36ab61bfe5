"""Find the installed ROCm, to name a wheel's local version after it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path

from pinwheel.errors import InputError

__all__ = ["detect_local"]

_SDK = "rocm-sdk-core"
_FIX = "name the local version, such as --local rocm1000."


def detect_local(opt: Path = Path("/opt"), python_path: Sequence[str] | None = None) -> str:
    """The installed ROCm as a local version (`rocm720`), from `opt`/rocm* or the pip SDK.

    Raises InputError unless there is exactly one version.
    """
    found: dict[tuple[int, ...], str] = {}
    for text, place in _installations(opt, sys.path if python_path is None else python_path):
        if match := re.match(r"(\d+)\.(\d+)\.(\d+)", text):
            found.setdefault(tuple(map(int, match.groups())), f"{match[0]} ({place})")
    if not found:
        raise InputError(f"found no ROCm version in {opt}/rocm* or a {_SDK} package", _FIX)
    if len(found) > 1:
        listed = ", ".join(found[version] for version in sorted(found))
        raise InputError(f"found several ROCm versions: {listed}", _FIX)
    [((major, minor, patch), description)] = found.items()
    local = f"rocm{major}{minor}{patch}"
    # Without dots, 7.1.10 would take the name of 7.11.0.
    if patch > 9:
        raise InputError(f"{local} would be ambiguous for ROCm {description}", _FIX)
    return local


def _installations(opt: Path, python_path: Sequence[str]) -> Iterator[tuple[str, str]]:
    sites = list(python_path)
    # ROCm's newer packages install to /opt/rocm/core-<version>.
    for folder in sorted([*opt.glob("rocm*"), *opt.glob("rocm/core-*")]):
        if not folder.is_dir():
            continue
        real = folder.resolve()
        try:
            yield (real / ".info/version").read_text(errors="replace").strip(), str(folder)
        except OSError:
            yield real.name.partition("-")[2], str(folder)
        # /opt/rocm may link into the pip SDK of an environment other than the running one.
        if real.name.startswith("_rocm_sdk"):
            sites.append(str(real.parent))
    for sdk in distributions(name=_SDK, path=sites):
        yield sdk.version or "", f"{_SDK} in {sdk.locate_file('')}"
