"""The backend's options."""

from __future__ import annotations

from enum import Enum

from pants.option.option_types import (
    ArgsListOption,
    BoolOption,
    EnumOption,
    SkipOption,
    StrListOption,
    StrOption,
)
from pants.option.subsystem import Subsystem
from pants.util.strutil import softwrap

from pinwheel.lint.findings import RULES


class EngineChoice(Enum):
    AUTO = "auto"
    SYSTEM = "system"
    PRIVATE = "private"


class Pinwheel(Subsystem):
    options_scope = "pinwheel"
    name = "Pinwheel"
    help = "Caches every Dockerfile stage, source pin, wheel and image test as a node of one graph."

    # Not a list option, to which `--pinwheel-flavors=rocm10` would append.
    flavors = StrOption(
        default="all",
        help=softwrap(
            """
            The flavors that `package`, `test` and `publish` act on: any of their spellings,
            separated by commas, or `all`. Goals that build nothing always see every flavor.
            """
        ),
    )
    build_args = StrListOption(
        help=softwrap(
            """
            `NAME=VALUE` build args that override those of BUILD, flavor and pin files. A name that
            no Dockerfile and no pin declares is an error.
            """
        ),
    )
    pins = StrListOption(
        default=["3rdparty/*/pin.toml"],
        help="Globs, from the build root, that find the files of `source_pin` targets.",
    )
    refresh = StrListOption(
        help=softwrap(
            """
            Open stages to run again and base images to pull again, by name, or `all`. Nothing else
            makes Pinwheel look for newer packages or a newer base.
            """
        ),
    )
    engine = EnumOption(
        default=EngineChoice.AUTO,
        help=softwrap(
            """
            `system` is the engine that `docker` reaches. `private` is Pinwheel's own, for root on
            Debian. `auto` is the first if there is one, else the second.
            """
        ),
    )
    cache_dir = StrOption(
        default=None,
        advanced=True,
        help=softwrap(
            """
            Where the store, fetched sources and the private engine live. The default is
            `$PINWHEEL_CACHE`, else `pinwheel` in the user's cache folder.
            """
        ),
    )
    env_vars = StrListOption(
        default=[
            *("HOME", "PATH", "TMPDIR", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"),
            *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH"),
            *("DOCKER_TLS_VERIFY", "DBUS_SESSION_BUS_ADDRESS", "PINWHEEL_DEBIAN_MIRROR"),
            *("GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
            *("SSL_CERT_DIR", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
            *("http_proxy", "https_proxy", "no_proxy"),
        ],
        advanced=True,
        help=softwrap(
            """
            The environment, as `NAME` or `NAME=VALUE`, of git, docker and their credential
            helpers. It is in no key and reaches no RUN, except by `secrets`.
            """
        ),
    )
    secrets = StrListOption(
        advanced=True,
        help=softwrap(
            """
            Values for BuildKit's `--secret`, such as `id=token,src=/run/token`. They are in no key.
            For `env=NAME`, add the name to `env_vars`.
            """
        ),
    )
    ssh = StrListOption(advanced=True, help="Values for BuildKit's `--ssh`, such as `default`.")
    tailor = BoolOption(
        default=True, advanced=True, help="Whether `tailor` adds targets for Dockerfiles and pins."
    )


class ImageTests(Subsystem):
    options_scope = "pinwheel-test"
    name = "pytest in images"
    help = "Runs `image_test` targets."

    skip = SkipOption("test")
    args = ArgsListOption(example="-k test_import -x", passthrough=True)
    gpu_devices = StrListOption(
        default=["/dev/kfd", "/dev/dri"],
        advanced=True,
        help=softwrap(
            """
            The machine has a GPU if all of these exist. Containers then get them; otherwise tests
            marked `gpu` are skipped.
            """
        ),
    )


class Linter(Subsystem):
    options_scope = "pinwheel-lint"
    name = "Pinwheel's Dockerfile rules"
    help = "Finds inputs that float, and pins that rerun more than they must."

    skip = SkipOption("lint")
    warn = StrListOption(help=f"The rules whose findings do not fail, of: {', '.join(RULES)}.")


class Fixer(Subsystem):
    options_scope = "pinwheel-fix"
    name = "Pinwheel's ARG mover"
    help = "Moves each of a Dockerfile's `scoped_args` down to the first step that names it."

    skip = SkipOption("fix")
