"""The settings that belong to one verb."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pinwheel.settings.build import place_from
from pinwheel.settings.declarations import SettingGroup, setting


@dataclass(frozen=True)
class TestSettings(SettingGroup):
    """Where and how image tests run."""

    SCOPE = "pinwheel-test"
    __test__ = False  # Or pytest would collect this class where a test imports it.

    args: Sequence[str] = setting(
        (), "Arguments for pytest, such as `-k import -x`.", "--pytest-args TEXT"
    )
    host: str = setting(
        "",
        """A Docker host that runs all tests, such as `ssh://gpu-1`, or several with commas. It
        takes the place of `[pinwheel].test_hosts`.""",
        "--test-host URL",
    )
    host_gpus: str = setting(
        "",
        """The GPUs of the engine that runs the tests, such as `gfx942`, where they cannot be read:
        for an image with no shell, or an engine outside the container that Pinwheel runs in.""",
        "--test-host-gpus NAMES",
    )
    gpu_devices: Sequence[str] = setting(
        ("/dev/kfd", "/dev/dri"),
        """The machine has a GPU if all of these exist. Containers then get them; otherwise tests
        marked `gpu` are skipped.""",
        is_advanced=True,
    )
    gpu_topology: str = setting(
        "/sys/class/kfd/kfd/topology/nodes",
        "The folder in which the kernel of a test's host lists its GPUs.",
        is_advanced=True,
    )
    force: bool = setting(
        False,
        "Run a test that has passed before too. In Pants, `--test-force`.",
        "--force",
        in_pants=False,
    )


@dataclass(frozen=True)
class PublishSettings(SettingGroup):
    """How `publish` treats images and wheels."""

    SCOPE = "pinwheel-publish"

    dry_run: bool = setting(
        False,
        "Only list what would be published. It builds nothing and needs no network.",
        "--dry-run",
    )
    move_tags: bool = setting(
        False, "Move a tag that already names another image. `latest` always moves.", "--move-tags"
    )
    despite_tests: bool = setting(
        False, "Publish an image although its tests fail, or did not run.", "--despite-tests"
    )
    despite_unlocked: bool = setting(
        False, "Publish although a base image is not locked to a digest.", "--despite-unlocked"
    )
    require_gpu: bool = setting(
        True,
        """Refuse an image if one of its tests was skipped for want of a GPU. Turn it off to publish
        an image that is tested on a GPU later.""",
        "--no-require-gpu",
    )
    keep_going: bool = setting(
        False,
        "Publish the other images and indexes when one fails. The run fails all the same.",
        "--keep-going",
    )
    only: Sequence[str] = setting(
        (),
        "Repositories, or their starts such as `docker.io/rocm`. No other name is pushed.",
        "--only REPOSITORY",
    )
    sign: bool = setting(False, "Sign each image and its documents, through cosign.", "--sign")
    sign_key: str = setting(
        "",
        "cosign's private key, to sign with. Without one, `sign` is keyless.",
        "--key KEY",
        from_flag=place_from,
    )
    transparency_log: bool = setting(
        False, "Use Sigstore's public log with a key too.", "--transparency-log"
    )


@dataclass(frozen=True)
class LintSettings(SettingGroup):
    """Which findings of `lint` fail it."""

    SCOPE = "pinwheel-lint"

    warn: Sequence[str] = setting((), "The rules whose findings do not fail.", "--warn RULE")


@dataclass(frozen=True)
class StoreSettings(SettingGroup):
    """What `store` prunes."""

    SCOPE = "store"

    older_than: str = setting(
        "", "Prune what was not used for this long, such as `30d`.", "--older-than AGE"
    )
    max_size: str = setting(
        "", "Prune the least recently used until the rest fits, such as `200GB`.", "--max-size SIZE"
    )
    shared: bool = setting(False, "Prune the shared store instead of this machine's.", "--shared")
    dry_run: bool = setting(
        False, "Only say what would be removed, and what would stay.", "--dry-run"
    )


@dataclass(frozen=True)
class BisectSettings(SettingGroup):
    """What `bisect` searches."""

    SCOPE = "bisect"

    pin: str = setting(
        "",
        "The pin's name or folder. In Pants, its address, or with `arg` a `dockerfile_stages`.",
        "--pin PIN",
    )
    arg: str = setting(
        "", "For a pin that is an ARG of a Dockerfile, the ARG's name.", "--arg NAME"
    )
    good: str = setting("", "A commit, tag or version at which the tests pass.", "--good REF")
    bad: str = setting("", "One at which they fail. The default is the pin's own.", "--bad REF")
    broken_is_bad: bool = setting(
        False,
        "Count a commit that does not build as bad, instead of skipping it.",
        "--broken-is-bad",
    )


@dataclass(frozen=True)
class BumpSettings(SettingGroup):
    """Where `bump` moves a pin."""

    SCOPE = "bump"

    to: str = setting(
        "",
        "A tag, a branch, a full or short commit, or a Python release's version or `latest`.",
        "--to REF",
    )
    check: bool = setting(
        False,
        "Change nothing; list the pins that are behind their ref or the latest release.",
        "--check",
    )
    arch: str = setting("", "Act on the pin that this architecture has of its own.", "--arch NAME")
    arg: str = setting(
        "", "For a pin that is an ARG of a Dockerfile, the ARG's name.", "--arg NAME"
    )
    repo: str = setting("", "That ARG's repository, if no `<NAME>_REPO` gives it.", "--repo URL")
