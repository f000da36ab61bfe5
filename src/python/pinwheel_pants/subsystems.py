"""The backend's options."""

from __future__ import annotations

from enum import Enum

from pants.option.option_types import (
    ArgsListOption,
    BoolOption,
    DictOption,
    EnumOption,
    FloatOption,
    SkipOption,
    StrListOption,
    StrOption,
)
from pants.option.subsystem import Subsystem
from pants.util.strutil import softwrap

from pinwheel.lint.findings import RULES
from pinwheel.oci.access import PATIENCE_SECONDS
from pinwheel.project.options import COMPILER_CACHE_SIZE, DEFAULT_PINS, GPU_DEVICES

DEFAULT_ENV_VARS = [
    *("HOME", "PATH", "TMPDIR", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH"),
    *("DOCKER_TLS_VERIFY", "DBUS_SESSION_BUS_ADDRESS", "PINWHEEL_DEBIAN_MIRROR"),
    *("GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
    *("SSL_CERT_DIR", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "no_proxy", "NETRC", "BUILDX_CONFIG", "KUBECONFIG"),
    # For credential helpers.
    *("AWS_*", "AZURE_*", "CLOUDSDK_*", "GOOGLE_*", "GNUPGHOME", "PASSWORD_STORE_DIR"),
]


class CompressionChoice(Enum):
    ZSTD = "zstd"
    GZIP = "gzip"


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
    arch = StrOption(
        default="all",
        help=softwrap(
            """
            The architectures of those flavors that `package`, `test` and `publish` act on: names
            or tags, separated by commas, or `all`. A wheel stays if it has code for one of them.
            """
        ),
    )
    build_args = StrListOption(
        help=softwrap(
            """
            `NAME=VALUE` build args that override those of BUILD, flavor and pin files. A name that
            no Dockerfile and no pin declares is an error. So is building with another value for
            one that a flavor or an architecture binds.
            """
        ),
    )
    public_args = StrListOption(
        help=softwrap(
            """
            Build args whose values may be shown and shared, by name or by a pattern such as
            `*_VERSION`. Any other value from a flag or the environment is kept out of reports
            and provenance, and its stages out of the shared store.
            """
        ),
    )
    pins = StrListOption(
        default=list(DEFAULT_PINS),
        help="Globs, from the build root, that find the files of `source_pin` targets.",
    )
    refresh = StrListOption(
        help=softwrap(
            """
            Stages to run again, by name or address, and base images to pull again. Commas separate
            them. `all` is every base, and each stage with the network, a secret or an SSH agent.
            """
        ),
    )
    cache = BoolOption(default=True, help="Whether results are reused. Off, every step runs again.")
    source = StrListOption(
        help=softwrap(
            """
            `PIN=DIR`: a working checkout that stands in for a pin, with its edits and submodules
            and less what git ignores. Such a run shares nothing, and `publish` refuses it.
            """
        ),
    )
    shell_on_failure = BoolOption(
        default=False,
        help=softwrap(
            """
            Prepare a shell at a RUN that fails, with its mounts, ARGs and working folder. `run`
            opens it, and the other goals print the command that does.
            """
        ),
    )
    trace = StrOption(default="", help="A file to write the run's jobs to, for Perfetto.")
    version = StrOption(
        default="", help="The `{version}` of image tags. The default is from their `version_from`."
    )
    nightly = StrOption(
        default="",
        help=softwrap(
            """
            A date as `YYYYMMDD`, or `today`. Image tags then end in it, and images go to their
            `nightly_repositories`.
            """
        ),
    )
    nightly_pins = StrListOption(
        help="Git pins whose `version` is `<release>.dev<date>+g<commit>` under `nightly`."
    )
    registries = StrListOption(help="If given, these replace the `registries` of every image.")
    provenance = BoolOption(
        default=False,
        help="Whether `package` also writes each bill of materials and provenance statement.",
    )
    shared_store = StrOption(
        default="",
        help=softwrap(
            """
            A repository in an OCI registry, such as `registry.example.com/team/cache`, through
            which machines share stages, images and wheels.
            """
        ),
    )
    shared_store_write = BoolOption(
        default=False,
        help="Whether results go to the shared store. Leave it off for pull requests.",
    )
    compiler_cache_size = StrOption(
        default=COMPILER_CACHE_SIZE,
        help="The most that the shared store keeps of one stage's `compiler_caches`.",
    )
    compression = EnumOption(
        default=CompressionChoice.ZSTD,
        help="Of the layers of released images. To pull zstd, a client needs Docker 23.",
    )
    load = BoolOption(
        default=False,
        help="Whether `package` pulls an image that only the shared store has into the engine.",
    )
    builders = DictOption[int](
        help=softwrap(
            """
            Where stages are built, each place with its limit on parallel builds: the URL of a
            Docker host, the name of a buildx builder, or `local`. A Docker host needs a shared
            store that can be written.
            """
        ),
    )
    allow = StrListOption(
        help=softwrap(
            """
            What a RUN may ask for beyond its sandbox: `network.host`, `security.insecure` or
            `device`, as for `docker build --allow`.
            """
        ),
    )
    registry_patience = FloatOption(
        default=PATIENCE_SECONDS,
        help="The seconds for which a registry that is down or busy is tried again.",
    )
    mirrors = DictOption[str](
        advanced=True, help="URL prefixes of pins, each with its replacement. They are in no key."
    )
    update = StrListOption(
        help=softwrap(
            """
            Packages, stages or bases that `generate-lockfiles` moves to their newest releases; or
            `all`. Commas separate them. Without it, a lock moves only what an edit needs.
            """
        ),
    )
    offline = BoolOption(
        default=False,
        help="Refuse to give any step the network, be it unlocked or short of a locked file.",
    )
    archive = StrOption(
        default="",
        help="A folder or `oci://NAME:TAG` that `pinwheel-archive` wrote. It is tried first.",
    )
    package_sources = StrListOption(
        help=softwrap(
            """
            Where locked files are sought first: `deb=URL`, `pypi=URL` or `conda=URL`. With
            `snapshot=URL`, in which `@SNAPSHOTID@` stands for the time, a Debian file that has
            left its mirror is sought there, and not in the archives that apt knows of.
            """
        ),
    )
    lock_packages = BoolOption(
        default=True,
        advanced=True,
        help="Whether `generate-lockfiles` builds the open stages to lock their packages.",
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
        default=DEFAULT_ENV_VARS,
        advanced=True,
        help=softwrap(
            """
            The environment, as `NAME`, `PREFIX*` or `NAME=VALUE`, of git, docker and their
            credential helpers. It is in no key and reaches no RUN, except by `secrets`.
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
    host = StrOption(default="", help="A Docker host that runs the tests, such as `ssh://gpu-1`.")
    host_gpus = StrOption(
        default="",
        help=softwrap(
            """
            The GPUs of `host`, or of an engine outside the container that Pants runs in, such as
            `gfx942`. If set, tests get `gpu_devices`, and a pass is cached under this name.
            """
        ),
    )
    gpu_devices = StrListOption(
        default=list(GPU_DEVICES),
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


class Publishing(Subsystem):
    options_scope = "pinwheel-publish"
    help = "How `publish` treats Pinwheel's images and wheels."

    dry_run = BoolOption(
        default=False,
        help="Only list what would be published. It builds nothing and needs no network.",
    )
    move_tags = BoolOption(
        default=False, help="Move a tag that already names another image. `latest` always moves."
    )
    despite_tests = BoolOption(
        default=False, help="Publish an image although its tests fail, or did not run."
    )
    despite_unlocked = BoolOption(
        default=False, help="Publish although a base image is not locked to a digest."
    )
    require_gpu = BoolOption(
        default=True,
        help=softwrap(
            """
            Refuse an image if one of its tests was skipped for want of a GPU. Turn it off to
            publish an image that is tested on a GPU later.
            """
        ),
    )
    keep_going = BoolOption(
        default=False,
        help="Publish the other images and indexes when one fails. The run fails all the same.",
    )
    only = StrListOption(
        help="Repositories, or their starts such as `docker.io/rocm`. No other name is pushed."
    )
    sign = BoolOption(default=False, help="Sign each image and its documents, through cosign.")
    sign_key = StrOption(default="", help="cosign's private key. Without one, `sign` is keyless.")
    transparency_log = BoolOption(default=False, help="Use Sigstore's public log with a key too.")
