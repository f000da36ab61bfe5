"""The fields of images, some of which wheels share."""

from __future__ import annotations

from pants.core.goals.package import OutputPathField
from pants.engine.target import (
    DictStringToStringField,
    StringField,
    StringSequenceField,
)
from pants.util.strutil import softwrap


class StageAddressField(StringField):
    alias = "stage"
    required = True
    help = softwrap(
        """
        The address of a `dockerfile_stage`, such as `:stages#final`. That of a `dockerfile_stages`,
        such as `:stages`, means whichever of its stages is the last.
        """
    )


class FlavorField(StringField):
    alias = "flavor"
    help = "The flavor that this belongs to. It is left out unless `[pinwheel].flavors` has it."


class ArchField(StringField):
    alias = "arch"
    help = "The architecture, one of its flavor's, that this was built for."


class StagesAddressField(StringField):
    alias = "dockerfile"
    required = True
    help = "The address of a `dockerfile_stages` target that has flavors."


class StageNameField(StringField):
    alias = "stage"
    required = True
    help = "The name of a stage. There is a target for each flavor that lists it."


class RepositoryField(StringField):
    alias = "repository"
    help = "The image's repository. The default is the target's name."


class RegistriesField(StringSequenceField):
    alias = "registries"
    help = softwrap(
        """
        Prefixes for the repository, such as `registry.example.com/team`. `publish` pushes to each,
        and skips an image that has none.
        """
    )


class ImageTagsField(StringSequenceField):
    alias = "image_tags"
    default = ("latest",)
    help = softwrap(
        """
        The image's tags. They may hold `{flavor}`, `{flavor_tag}`, `{arch}` and `{arch_tag}`, and
        `{version}`. A tag never causes a build.
        """
    )


class NightlyRepositoriesField(StringSequenceField):
    alias = "nightly_repositories"
    help = "Under `[pinwheel].nightly`, the repositories that take the place of `repository`."


class VersionFromField(StringField):
    alias = "version_from"
    help = "The name of the pin whose version is `{version}`, unless `[pinwheel].version` is set."


class LabelsField(DictStringToStringField):
    alias = "labels"
    help = softwrap(
        """
        Labels that are put on the finished image, so a new value runs no step and no test again.
        Values may hold `{git_commit}`, `{git_date}` and the placeholders of `image_tags`.
        """
    )


class AnnotationsField(DictStringToStringField):
    alias = "annotations"
    help = "As `labels`, for the manifest. A name that starts with `index:` is for the index."


NAMING_FIELDS = (
    *(RepositoryField, RegistriesField, ImageTagsField),
    *(NightlyRepositoriesField, VersionFromField, LabelsField, AnnotationsField),
)


class ImageOutputPathField(OutputPathField):
    default = None  # A current Pants has a template here, which names a file.
    help = softwrap(
        """
        The folder below `dist/` for the `.image.json` file, which is named after the target's
        address. The default is `dist/` itself.
        """
    )


class FilesOutputPathField(OutputPathField):
    default = None
    help = "The folder below `dist/`. The default is named after the target's address."
