"""The fields of image tests."""

from __future__ import annotations

import posixpath

from pants.core.goals.test import TestExtraEnvVarsField, TestTimeoutField
from pants.engine.target import (
    BoolField,
    MultipleSourcesField,
    SingleSourceField,
    StringField,
    StringSequenceField,
)
from pants.source.filespec import FilespecMatcher
from pants.util.strutil import softwrap

from pinwheel.builds.image_tests import conftests_of


class ImageTestSourceField(SingleSourceField):
    expected_file_extensions = (".py",)
    required = False
    expected_num_files = range(2)  # type: ignore[assignment]
    help = "The pytest file. Each `conftest.py` beside it or above it comes along."

    @property
    def conftests(self) -> list[str]:
        return conftests_of(self.file_path) if self.value else []

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        """Pants finds a file's owners by this, so an edit of a conftest.py selects the test."""
        return FilespecMatcher([self.file_path, *self.conftests] if self.value else [], ())


class ImageTestCommandField(StringSequenceField):
    alias = "command"
    help = softwrap(
        """
        In place of `source`, a command that must exit with 0. It replaces the image's ENTRYPOINT,
        and starts among the files of `dependencies` if there are any.
        """
    )


class ImageAddressField(StringField):
    alias = "image"
    required = True
    help = "The address of the `release_image` or `dockerfile_stage` to run in."


class ImageTestTimeoutField(TestTimeoutField):
    help = "Seconds after which the container is ended. The default is `[test].timeout_default`."


class ImageTestEnvField(TestExtraEnvVarsField):
    help = softwrap(
        """
        `NAME=VALUE`, or `NAME` for the host's value: variables for the tests. Of
        `[test].extra_env_vars` they get only those that bring nothing of the host.
        """
    )


class NetworkField(BoolField):
    alias = "network"
    default = False
    help = "Whether the tests can reach the network. Without it they have only loopback."


class ImageTestSourcesField(MultipleSourcesField):
    default = ("test_*.py", "*_test.py")
    expected_file_extensions = (".py",)
    help = "Globs of pytest files."


class ImageAddressesField(StringSequenceField):
    alias = "images"
    required = True
    help = "The addresses of `release_images` or `release_image` targets."


class ConftestSourcesField(MultipleSourcesField):
    help = "None. With the conftest.py among them, `tailor` would give it no Python target."

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        return FilespecMatcher([posixpath.join(self.address.spec_path, "conftest.py")], ())
