"""The fields of image tests."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Optional, Union

from pants.core.goals.test import TestExtraEnvVarsField, TestTimeoutField
from pants.engine.addresses import Address
from pants.engine.target import (
    BoolField,
    Field,
    IntField,
    InvalidFieldException,
    InvalidFieldTypeException,
    MultipleSourcesField,
    SingleSourceField,
    StringField,
    StringSequenceField,
)
from pants.source.filespec import FilespecMatcher
from pants.util.strutil import softwrap

from pinwheel.commands.run import check
from pinwheel.errors import InputError
from pinwheel.workspace import pytest_inputs
from pinwheel.workspace.targets import TEST_FILES


@dataclass(frozen=True)
class _InputsMatcher:
    """Matches the files that come with a test. Globs cannot leave out all tests but one."""

    test: str

    def matches(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if pytest_inputs.may_be_input(self.test, path)]


class ImageTestSourceField(SingleSourceField):
    expected_file_extensions = (".py",)
    required = False
    expected_num_files = range(2)  # type: ignore[assignment]
    help = softwrap(
        """
        The pytest file. pytest's configuration, each `conftest.py` beside it or above it, and the
        helpers and data in its folder come along.
        """
    )

    @property
    def conftests(self) -> list[str]:
        return pytest_inputs.conftests_of(self.file_path) if self.value else []

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        """Matches the test's inputs.

        Pants finds a file's owners by this, so an edit of the test's data selects the test.
        """
        if not self.value:
            return FilespecMatcher([], ())
        return _InputsMatcher(self.file_path)  # type: ignore[return-value]


class ImageTestCommandField(Field):
    alias = "command"
    value: str | tuple[str, ...] | None
    default = None
    help = softwrap(
        """
        In place of `source`, a command that must exit with 0. As in a Dockerfile, text is run by
        `/bin/sh -c`, and a list is a program and its arguments. It replaces the image's
        ENTRYPOINT, and starts among the files of `dependencies` if there are any.
        """
    )

    @classmethod
    def compute_value(
        cls,
        raw_value: Optional[Union[str, Iterable[str]]],  # noqa: UP007, UP045 - Pants evaluates it.
        address: Address,
    ) -> Optional[Union[str, tuple[str, ...]]]:  # noqa: UP007, UP045
        command = super().compute_value(raw_value, address)
        if command is None:
            return None
        is_list = isinstance(command, (list, tuple)) and all(isinstance(w, str) for w in command)
        if not (is_list or isinstance(command, str)):
            expected = "a string or a list of strings"
            raise InvalidFieldTypeException(address, cls.alias, raw_value, expected_type=expected)
        try:
            check(command)
        except InputError as error:
            raise InvalidFieldException(f"The `command` of {address}: {error}") from None
        return tuple(command) if is_list else str(command)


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


class VolumesField(StringSequenceField):
    alias = "volumes"
    help = softwrap(
        """
        `NAME@VERSION=SOURCE:TARGET`: a folder or a Docker volume of the test's host, such as a
        model's weights, to mount read-only. A pass is kept under the name and the version.
        """
    )


class RdmaField(BoolField):
    alias = "rdma"
    default = False
    help = "Whether the tests get the host's RDMA devices, where it has any."


class SharedMemoryField(StringField):
    alias = "shm_size"
    help = "The size of /dev/shm, such as `16g`."


class IpcField(StringField):
    alias = "ipc"
    help = "`host` or `private`. The default is `host` with a GPU, unless there is a `shm_size`."


class MemlockField(StringField):
    alias = "memlock"
    help = "How much memory a process may lock: a size, or `unlimited`."


class RolesField(StringSequenceField):
    alias = "roles"
    help = "Names, such as `sender`. The test runs in a container for each, all at once."


class HostsField(IntField):
    alias = "hosts"
    default = 1
    help = "Over how many test hosts the roles spread. With too few, they share one and get no GPU."


NEEDS_FIELDS = (
    *(VolumesField, RdmaField, SharedMemoryField, IpcField),
    *(MemlockField, RolesField, HostsField),
)


class ImageTestSourcesField(MultipleSourcesField):
    default = TEST_FILES
    expected_file_extensions = (".py",)
    help = "Globs of pytest files."

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        """Matches the inputs of all its tests.

        For a deleted file, Pants asks the generator and not the tests that it generates.
        """
        globs = []
        for source in self.filespec["includes"]:
            globs.append(posixpath.join(posixpath.dirname(source).partition("**")[0], "**"))
            for folder in PurePosixPath(source).parents:
                globs += [str(folder / name) for name in pytest_inputs.SEARCHED_NAMES]
        return FilespecMatcher(globs, ())


class ImageAddressesField(StringSequenceField):
    alias = "images"
    required = True
    help = "The addresses of `release_images` or `release_image` targets."


class ConftestSourcesField(MultipleSourcesField):
    help = "None. With the conftest.py among them, `tailor` would give it no Python target."

    @property
    def filespec_matcher(self) -> FilespecMatcher:
        folder, names = self.address.spec_path, pytest_inputs.SEARCHED_NAMES
        return FilespecMatcher([posixpath.join(folder, name) for name in names], ())
