"""What build-push/action.yml runs: `pinwheel build`, with docker/build-push-action's inputs."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from pinwheel.cli import signals
from pinwheel.cli.main import main as pinwheel
from pinwheel.engine.flag_values import format_attributes

# By input, its flag. A list has an entry on each line. In some, commas separate entries too.
_LISTS = {
    "annotations": "--annotation",
    "attests": "--attest",
    "build-args": "--build-arg",
    "build-contexts": "--build-context",
    "cache-from": "--cache-from",
    "cache-to": "--cache-to",
    "labels": "--label",
    "ulimit": "--ulimit",
}
_LISTS_WITH_COMMAS = {
    "add-hosts": "--add-host",
    "allow": "--allow",
    "no-cache-filters": "--no-cache-filter",
    "platforms": "--platform",
    "ssh": "--ssh",
    "tags": "--tag",
}
# Each has the name of its flag.
_SINGLE_VALUES = (
    *("builder", "call", "cgroup-parent", "file", "load", "network", "no-cache", "provenance"),
    *("pull", "push", "sbom", "shm-size", "target"),
)
# An entry in quotes can span lines, and doubles its own quotes.
_ENTRY = re.compile(r'^[ \t]*"((?:[^"]|"")*)"[ \t]*$|^(.+)$', re.MULTILINE)
_DEFAULT_CONTEXT = re.compile(r"\{\{ *defaultContext *\}\}(?::|$)")


def main() -> int:
    inputs = json.loads(os.environ.pop("INPUTS"))  # No program of the build needs the secrets.
    signals.raise_on_sigterm()
    with tempfile.TemporaryDirectory(dir=os.environ.get("RUNNER_TEMP")) as folder:
        id_file, metadata_file = Path(folder, "id"), Path(folder, "metadata.json")
        results = (f"--iidfile={id_file}", f"--metadata-file={metadata_file}")
        context = _in_checkout(inputs["context"].strip()) or "."
        status = pinwheel(
            [
                "build",
                *_flags(inputs),
                *_secret_flags(inputs, Path(folder)),
                *results,
                "--",
                context,
            ]
        )
        if metadata_file.exists():
            metadata = metadata_file.read_text()
            digest = json.loads(metadata).get("containerimage.digest", "")
            _set_outputs(imageid=id_file.read_text(), digest=digest, metadata=metadata)
    return status


def _flags(inputs: Mapping[str, str]) -> Iterator[str]:
    for name, flag in _LISTS.items():
        for entry in _entries(inputs[name]):
            yield f"{flag}={_in_checkout(entry) if name == 'build-contexts' else entry}"
    for name, flag in _LISTS_WITH_COMMAS.items():
        yield from (f"{flag}={entry}" for entry in _parts(inputs[name]))
    # Their quotes are buildx's to read.
    lines = (line.strip() for line in inputs["outputs"].splitlines())
    yield from (f"--output={line}" for line in lines if line and not line.startswith("#"))
    yield from (
        f"--{name}={inputs[name].strip()}" for name in _SINGLE_VALUES if inputs[name].strip()
    )
    yield from shlex.split(inputs["flags"])


def _secret_flags(inputs: Mapping[str, str], folder: Path) -> Iterator[str]:
    sources = {
        "value": _entries(inputs["secrets"], strips=False),
        "env": _parts(inputs["secret-envs"]),
        "src": _entries(inputs["secret-files"]),
    }
    for source, entries in sources.items():
        for number, (name, _, value) in enumerate(entry.partition("=") for entry in entries):
            if not value:  # As in a fork, which gets no secrets. A stray line may be one itself.
                print("::warning::A secret has no value, and is left out.")
                continue
            if source == "value":
                (file := folder / f"secret-{number}").write_text(value)
            attributes = {"src": str(file)} if source == "value" else {source: value}
            yield f"--secret={format_attributes({'id': name.strip(), **attributes})}"


def _entries(text: str, strips: bool = True) -> list[str]:
    found = (
        match[1].replace('""', '"') if match[1] is not None else match[2]
        for match in _ENTRY.finditer(text.replace("\r\n", "\n"))
        if not match[0].startswith("#") and match[0].strip()
    )
    return [entry.strip() if strips else entry for entry in found]


def _parts(text: str) -> list[str]:
    return [part.strip() for entry in _entries(text) for part in entry.split(",") if part.strip()]


def _in_checkout(text: str) -> str:
    """Docker's action would have BuildKit fetch the repository. Pinwheel reads the checkout."""
    return _DEFAULT_CONTEXT.sub("./", text)


def _set_outputs(**outputs: str) -> None:
    end = uuid.uuid4().hex
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())


if __name__ == "__main__":
    sys.exit(main())
