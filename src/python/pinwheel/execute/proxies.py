"""The proxies that buildx turns into build args unasked, and the stages that they change."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress

from pinwheel import disk
from pinwheel.dockerfile.scope import is_proxy_arg
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute.results import Result
from pinwheel.graph.stage_groups import StageGroup


def configured() -> object:
    """The proxies of Docker's config.json."""
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((disk.docker_folder() / "config.json").read_bytes()).get("proxies") or {}
    return {}


def declared_args(group: StageGroup, dependencies: Mapping[Ref, Result]) -> set[str]:
    """The ARGs such as NO_PROXY that are in scope, which makes their values inputs."""
    steps = (step for node in group.nodes for step in node.stage.steps if step.keyword == "ARG")
    names = [step.text.removeprefix("ARG ").partition("=")[0] for step in steps]
    names += [arg for ref in group.dependencies for arg in dependencies[ref].args]
    return set(filter(is_proxy_arg, names))


def given_to_declared_args(group: StageGroup, dependencies: Mapping[Ref, Result]) -> set[str]:
    """The ARGs through which a proxy of config.json, with its login, can enter an image."""
    declared = declared_args(group, dependencies)
    return declared if declared and configured() else set()
