"""The fields of wheels and their index."""

from __future__ import annotations

from pants.core.goals.package import OutputPathField
from pants.engine.target import (
    StringField,
    StringSequenceField,
)
from pants.util.strutil import softwrap


class LocalVersionField(StringField):
    alias = "local"
    required = True
    help = "The local version, such as `rocm1000`, that follows the `+` in the wheel's version."


class ArchitecturesField(StringSequenceField):
    alias = "architectures"
    help = "The GPU architectures for which the wheel must hold code objects."


class PlatformTagField(StringField):
    alias = "platform_tag"
    help = softwrap(
        """
        The wheel's platform tag, or `auto` for the oldest manylinux that its binaries meet. The
        default keeps the tag that it was built with.
        """
    )


class WheelOutputPathField(OutputPathField):
    default = None  # A current Pants has a template here, which names a file.
    help = "The folder below `dist/` for the wheel. The default is `dist/` itself."


class WheelAddressesField(StringSequenceField):
    alias = "wheels"
    required = True
    help = "The addresses of `kernel_wheels` or `kernel_wheel` targets."


class UploadToField(StringField):
    alias = "upload_to"
    required = True
    help = (
        "Where the wheels go: `github:OWNER/REPO` for a release, or a folder from the build root."
    )


class IndexField(StringField):
    alias = "index"
    required = True
    help = "Where the pages go: `git+URL`, or a folder from the build root."


class ReleaseTagField(StringField):
    alias = "release_tag"
    default = "v{version}"
    help = "The release or sub-folder. It may hold the wheel's `{name}` and public `{version}`."


class BaseUrlField(StringField):
    alias = "base_url"
    help = "Where the folder `upload_to` is served. Between two folders, links can be relative."


class BranchField(StringField):
    alias = "branch"
    help = "The branch of the index's git repository. The default is that repository's own."


class IndexPathField(StringField):
    alias = "path"
    help = "The index's root inside its repository or folder."


DESTINATION_FIELDS = (
    *(UploadToField, IndexField, ReleaseTagField),
    *(BaseUrlField, BranchField, IndexPathField),
)
