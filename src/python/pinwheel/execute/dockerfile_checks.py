"""`# check=error=true`: BuildKit's checks, on the user's own file.

The file that BuildKit builds is a rendered one, which would fail other checks than this does.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinwheel.dockerfile.stage import CHECK_ARG, Ref
from pinwheel.dockerfile.syntax import makes_warnings_errors, physical_lines
from pinwheel.errors import BuildError
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.linked_images import BY_TARGET
from pinwheel.text import encode, shorten
from pinwheel.workspace.build_spec import variants
from pinwheel.workspace.project import Project

_NO_CHECKS = ("unknown flag: --call", "unsupported subrequest", "unsupported request")


def are_errors(project: Project, node: str) -> bool:
    settings = project.plan.nodes[node].stage.settings
    return makes_warnings_errors(settings.get(f"build arg {CHECK_ARG}", settings.get("check", "")))


@dataclass(frozen=True)
class Check:
    """One run of the checks, for one node and the stages that it needs."""

    project: Project
    node: str

    @property
    def images(self) -> dict[str, Ref]:
        """By each name of an image in the file, what Pinwheel takes for it."""
        nodes = self.project.plan.closure([self.node])
        pairs = (pair for node in nodes for pair in zip(node.stage.inputs, node.inputs))
        return {written.name: taken for written, taken in pairs if taken.is_image}

    def has_passed(self, session: Session) -> bool:
        return session.store.has("check", self._key(session))

    def run(self, session: Session, places: Mapping[Ref, str]) -> None:
        """`places` names each image that only Pinwheel could give. BuildKit finds the others."""
        project, engine = self.project, session.engine
        dockerfile = project.spec.dockerfile
        if dockerfile.frontend and session.settings.offline:
            session.warnings.append(
                f"{dockerfile.path} is not checked: that takes its `# syntax=` image."
            )
            return
        with session.store.scratch() as scratch:
            (scratch / "Dockerfile").write_bytes(encode(self._text))
            (scratch / "Dockerfile.dockerignore").write_bytes(self._ignore_file)
            done = engine.attempt_buildx(
                *("build", "--call=check,format=json", f"--builder={engine.builder}"),
                *(f"--file={scratch}/Dockerfile", *self._flags, *self._contexts(places)),
                *("--progress=quiet", "--", str(project.workspace / project.context)),
            )
        try:
            answer = json.loads(done.stdout)
        except ValueError:
            if not any(words in done.stderr for words in _NO_CHECKS):
                said = shorten(done.stderr.rpartition("ERROR: ")[2], 400)
                raise BuildError(f"it cannot be checked: {said}", "", dockerfile.path) from None
            answer = {}  # This Docker has no checks, and so ignores the directive.
            if dockerfile.frontend:  # Its own frontend would not.
                session.warnings.append(
                    f"{dockerfile.path} is not checked: that takes buildx 0.15."
                )
        if warnings := sorted(answer.get("warnings") or (), key=_line):
            first, *others = (
                f"{one['ruleName']}: {shorten(one['detail'], 300)}." for one in warnings
            )
            more = "".join(
                f"\n{dockerfile.path}:{_line(one)}: {text}"
                for one, text in zip(warnings[1:], others)
            )
            fix = "correct it, or add the rule to `# check=skip=`."
            raise BuildError(first + more, fix, dockerfile.path, _line(warnings[0]))
        if not answer.get("buildError"):  # Else the build itself will report that.
            session.store.put("check", self._key(session), {"passed": True})

    def _key(self, session: Session) -> str:
        images = sorted((name, ref.name) for name, ref in self.images.items())
        checker = session.engine.version(), session.engine.buildx
        return digest("check", self._text, self._ignore_file.hex(), self._flags, images, checker)

    @property
    def _text(self) -> str:
        """The file, with a name for the node's stage if it has none.

        Without a target, BuildKit would also check the stages that a build leaves out.
        """
        dockerfile, label = (
            self.project.spec.dockerfile,
            self.project.plan.nodes[self.node].stage.name,
        )
        lines = physical_lines(dockerfile.text)
        for header in (
            one.header for one in dockerfile.stages if one.label == label and not one.name
        ):
            word = "as" if lines[header.line - 1].lstrip().startswith("from") else "AS"
            lines[header.end_line - 1] = f"{lines[header.end_line - 1].rstrip()} {word} {label}\n"
        return "".join(lines)

    @property
    def _ignore_file(self) -> bytes:
        project = self.project
        for path in (f"{project.plan.dockerfile}.dockerignore", f"{project.context}/.dockerignore"):
            with suppress(OSError):
                return (project.workspace / path).read_bytes()
        return b""

    @property
    def _flags(self) -> list[str]:
        project, node = self.project, self.project.plan.nodes[self.node]
        every = variants(project.spec, project.overrides)
        own = next((one for one in every if node.labels.items() <= one.labels.items()), every[0])
        return [
            *(f"--build-arg={name}={value}" for name, value in sorted(own.invocation.args.items())),
            f"--target={node.stage.name}",
            f"--platform={next(iter(node.platforms), node.stage.source_platform)}",
        ]

    def _contexts(self, places: Mapping[Ref, str]) -> list[str]:
        taken = {name: places.get(ref, ref.name) for name, ref in self.images.items()}
        values = {
            name: f"docker-image://{own}"
            for name, own in taken.items()
            if own != name and not name.startswith(BY_TARGET) and "@" not in name
        }
        for name, ref in self.project.spec.contexts.items():
            folder = Path(self.project.workspace, ref.name)
            if ref.kind == "folder" and folder.is_dir():
                values[name] = str(folder)
            elif ref.name in taken:
                values[name] = f"docker-image://{taken[ref.name]}"
        return [f"--build-context={name}={value}" for name, value in values.items()]


def _line(warning: Mapping[str, Any]) -> int:
    ranges = (warning.get("location") or {}).get("ranges") or [{}]
    return int(ranges[0].get("start", {}).get("line", 0))
