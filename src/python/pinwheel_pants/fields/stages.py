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
from pants.source.filespec import FilespecMatcher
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
    help = "The Dockerfile, or with `bake_target` a bake or compose file: in this folder or below."


class BakeTargetField(StringField):
    alias = "bake_target"
    help = softwrap(
        """
        A target of the bake file, or a service of the compose file, that is the `source`. It gives
        the Dockerfile, context, stage, build args, contexts, platforms, secrets, tags and labels.
        Its paths start at this folder, and its variables come from the environment.
        """
    )


class ContextField(StringField):
    alias = "context"
    default = "."
    help = softwrap(
        """
        The build context. Where it lies above this folder, as `..` does, Pants' `--changed-since`
        selects the stages that copy from there for any change in it. `impact` stays exact.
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
    help = softwrap(
        """
        Named contexts: a folder, `docker-image://NAME`, or the address of an image or a stage,
        which starts with `//` or `:`.
        """
    )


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
    help = softwrap(
        """
        The platform to build for, such as `linux/amd64`. The default is
        `$DOCKER_DEFAULT_PLATFORM`, or this machine's.
        """
    )


class PlatformsField(StringSequenceField):
    alias = "platforms"
    help = softwrap(
        """
        Several platforms. A stage that differs between them gets an address for each, such as
        `#app/linux_arm64`, and `#app` stands for all of them. `publish` pushes one index.
        """
    )


class OuterSourcesField(MultipleSourcesField):
    alias = "paths"
    help = "The files and folders that it owns. As sources, `tailor` would pass them over."

    @property
    def globs(self) -> tuple[str, ...]:
        return ()

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        paths = self.value or ()
        globs = [glob for p in paths for glob in (["**"] if p == "." else [p, f"{p}.*", f"{p}/**"])]
        return FilespecMatcher(globs, ())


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
