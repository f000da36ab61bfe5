"""The fields of pins and stages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pants.engine.fs import GlobMatchErrorBehavior, PathGlobs
from pants.engine.target import (
    Dependencies,
    DictStringToStringField,
    DictStringToStringSequenceField,
    MultipleSourcesField,
    SingleSourceField,
    StringField,
    StringSequenceField,
)
from pants.util.strutil import softwrap


class InferredDependenciesField(Dependencies):
    help = "Addresses of targets that this one depends on, beside those that are inferred."


class PinSourcesField(MultipleSourcesField):
    default = ("pin.toml", "patches/**")
    default_glob_match_error_behavior = GlobMatchErrorBehavior.ignore
    help = "The pin's file and its patches."


class DockerfileSourceField(SingleSourceField):
    default = "Dockerfile"
    required = False
    help = "The Dockerfile, in this folder or below it."


class ContextField(StringField):
    alias = "context"
    default = "."
    help = softwrap(
        """
        The build context: this folder or one below it. Pants lets a target own only such files,
        and stages must own what they copy for `--changed-since` to select them.
        """
    )


class FlavorFilesField(StringSequenceField):
    alias = "flavors"
    help = "Globs of flavor files. Each flavor says which stages it builds, and for what."


class TargetStagesField(StringSequenceField):
    alias = "targets"
    help = "Without flavors, generate only these stages and those that they need."


class BuildArgsField(DictStringToStringField):
    alias = "build_args"
    help = softwrap(
        """
        Build args. With flavors, a value may hold `{flavor}`, `{flavor_tag}`, `{local}`, `{base}`,
        `{arch}`, `{arch_tag}` and `{archs}` (a wheel's architectures, joined by `;`). An arg whose
        placeholder has no value, as `{arch}` has none for a wheel, is not passed.
        """
    )


class NamedContextsField(DictStringToStringField):
    alias = "contexts"
    help = "Named contexts: a folder below this one, or `docker-image://NAME`."


class InputsField(DictStringToStringSequenceField):
    alias = "inputs"
    help = softwrap(
        """
        Named contexts that other backends make, such as `{"app": ["src/app:bin"]}`. Each holds the
        outputs of its targets: a package at its path below `dist/`, and plain or generated files
        at their paths from the build root. A stage is keyed by the content of what it reads there.
        """
    )


class PlatformField(StringField):
    alias = "platform"
    help = "The platform to build for, such as `linux/amd64`. The default is this machine's."


class OnbuildImagesField(StringSequenceField):
    alias = "onbuild_images"
    help = softwrap(
        """
        Base images whose ONBUILD triggers read the context or build args. Stages that start from
        one are keyed by the whole context. A build tells you when an image belongs here.
        """
    )


class ScopedArgsField(StringSequenceField):
    alias = "scoped_args"
    help = softwrap(
        """
        ARGs to withhold from the steps above the first one that names them, so that a new value
        does not rerun those steps. `fix` writes the same move into the Dockerfile.
        """
    )


class CompilerCachesField(StringSequenceField):
    alias = "compiler_caches"
    help = softwrap(
        """
        The ids of cache mounts, such as `ccache`, whose new entries a writer saves to the shared
        store, and which every machine restores before a stage compiles. They are in no key.
        """
    )


class StageSourcesField(MultipleSourcesField):
    default_glob_match_error_behavior = GlobMatchErrorBehavior.ignore
    help = "The Dockerfile, flavor files and context files that the stage reads. Generated."

    def path_globs(self, unmatched_build_file_globs: Any) -> PathGlobs:  # type: ignore[misc]
        # Some name what could come to exist. Pants obeys the setting above only for default globs.
        quiet = replace(unmatched_build_file_globs, error_behavior=GlobMatchErrorBehavior.ignore)
        return super().path_globs(quiet)
