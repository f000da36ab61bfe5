"""The settings of `[pinwheel]`, which say how to build."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pinwheel import disk
from pinwheel.settings.declarations import SettingGroup, setting

RETRY_TIMEOUT_SECONDS = 60.0
_ENV_VARS = (
    *("HOME", "PATH", "TMPDIR", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH"),
    *("DOCKER_TLS_VERIFY", "DBUS_SESSION_BUS_ADDRESS", "PINWHEEL_DEBIAN_MIRROR"),
    *("GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
    *("SSL_CERT_DIR", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "no_proxy", "NETRC", "BUILDX_CONFIG", "KUBECONFIG"),
    "DOCKER_AUTH_CONFIG",
    # For credential helpers.
    *("AWS_*", "AZURE_*", "CLOUDSDK_*", "GOOGLE_*", "GNUPGHOME", "PASSWORD_STORE_DIR"),
)


def place_from(text: str, folder: Path = Path()) -> str:
    """A path made absolute, from `folder`. A URL, and the empty text, stay as they are."""
    is_path = text and "://" not in text
    return str(folder.absolute() / os.path.expanduser(text)) if is_path else text


def _checkout(text: str) -> str:
    """A flag's folder starts at the working folder, and not at the root."""
    pin, equals, folder = text.partition("=")
    return pin + equals + place_from(folder)


@dataclass(frozen=True)
class Settings(SettingGroup):
    """How to build, and what images are named."""

    SCOPE = "pinwheel"

    # Not a list, to which `--pinwheel-flavors=rocm10` would add.
    flavors: str = setting(
        "all",
        """The flavors to build, test and publish: any of their spellings, separated by commas, or
        `all`. What only plans sees every flavor, unless the command is given this flag.""",
        "--flavors NAMES",
    )
    arch: str = setting(
        "all",
        """The architectures of those flavors: names or tags, separated by commas, or `all`. A wheel
        stays if it has code for one of them.""",
        "--arch NAMES",
    )
    build_args: Sequence[str] = setting(
        (),
        """`NAME=VALUE` build args that override those of BUILD, flavor and pin files. A name that
        no Dockerfile and no pin declares is an error. So is building with another value for one
        that a flavor or an architecture binds.""",
    )
    public_args: Sequence[str] = setting(
        (),
        """Build args whose values may be shown and shared, by name or by a pattern such as
        `*_VERSION`. Any other value from a flag or the environment is kept out of reports and
        provenance, and its stages out of the shared store.""",
        "--public-arg NAME",
    )
    pins: Sequence[str] = setting(
        ("3rdparty/*/pin.toml",), "Globs, from the root, that find the files of pins."
    )
    refresh: Sequence[str] = setting(
        (),
        """Stages to run again, by name or address, and base images to pull again. Commas separate
        them. `all` is every base, and each stage with the network, a secret or an SSH agent.""",
        "--refresh NAME",
    )
    cache: bool = setting(
        True, "Whether results are reused. Off, every step runs again.", "--no-cache"
    )
    source: Sequence[str] = setting(
        (),
        """`PIN=DIR`: a working checkout that stands in for a pin, with its edits and submodules and
        less what git ignores. Such a run shares nothing, and `publish` refuses it.""",
        "--source PIN=DIR",
        from_flag=_checkout,
    )
    keep_going: bool = setting(
        False,
        "After a failure, still build all that does not depend on it. The run fails all the same.",
        "--keep-going",
    )
    shell_on_failure: bool = setting(
        False,
        """Prepare a shell at a RUN that fails, with its mounts, ARGs and working folder. The
        command and `pants run` open it, and the other goals print the command that does.""",
        "--shell-on-failure",
    )
    trace: str = setting(
        "", "A file to write the run's jobs to, for Perfetto.", "--trace FILE", from_flag=place_from
    )
    version: str = setting(
        "",
        "The `{version}` of image tags. The default is from their `version_from`.",
        "--version VERSION",
    )
    nightly: str = setting(
        "",
        """A date as `YYYYMMDD`, or `today`. Image tags then end in it, and images go to their
        `nightly_repositories`.""",
        "--nightly DATE",
    )
    nightly_pins: Sequence[str] = setting(
        (), "Git pins whose `version` is `<release>.dev<date>+g<commit>` under `nightly`."
    )
    registries: Sequence[str] = setting(
        (), "If given, these replace the `registries` of every image.", "--registries PREFIX"
    )
    provenance: bool = setting(
        False,
        "Whether `package` also writes each bill of materials and provenance statement.",
        in_command=False,
    )
    shared_store: str = setting(
        "",
        """A repository in an OCI registry, such as `registry.example.com/team/cache`, through which
        machines share stages, images, wheels and the passes of tests.""",
        "--shared-store REPOSITORY",
    )
    shared_store_write: bool = setting(
        False,
        "Whether results go to the shared store. Leave it off for pull requests.",
        "--shared-store-write",
    )
    scratch_store: str = setting(
        "",
        """A repository in the registry of the shared store, for a run that is not trusted with
        that one. The run reads both, and writes only this.""",
        "--scratch-store REPOSITORY",
    )
    store_size: str = setting(
        "25%",
        """What this machine's store is pruned to, at most once an hour: a size such as `200GB`, or
        a share of the cache's disk. `100%` never prunes it.""",
        "--store-size SIZE",
    )
    compiler_cache_size: str = setting(
        "5GB",
        "The most that the shared store keeps of one stage's compiler caches.",
        "--compiler-cache-size SIZE",
    )
    compression: str = setting(
        "gzip",
        """Of the layers of images that are tagged, pushed or written out. zstd is several times
        faster, and to pull it takes Docker 23.""",
        "--compression",
        choices=("gzip", "zstd"),
    )
    load: bool = setting(
        False,
        "Whether `package` pulls an image that only the shared store has into the engine.",
        in_command=False,
    )
    builders: Mapping[str, int] = setting(
        dict,
        """Where stages are built, each place with its limit on parallel builds: the URL of a Docker
        host, the name of a buildx builder, or `local`. A Docker host needs a shared store that can
        be written.""",
    )
    builder: str = setting(
        "",
        "One buildx builder in place of `builders`. The default is `$BUILDX_BUILDER`.",
        "--builder NAME",
        in_pants=False,
    )
    jobs: int = setting(
        0,
        "How many stages build at once, and likewise uploads and tests. By default, one per core.",
        "-j --jobs N",
        in_pants=False,
    )
    builder_cores: int = setting(
        0,
        """How many compile jobs a builder runs, for the stages that declare theirs. The default is
        one for each of its cores.""",
        "--builder-cores N",
    )
    builder_memory: str = setting(
        "",
        """A builder's memory, such as `64GB`, for the same stages. The default is what its engine
        has, or less in a control group.""",
        "--builder-memory SIZE",
    )
    allow: Sequence[str] = setting(
        (),
        """What a RUN may ask for beyond its sandbox: `network.host`, `security.insecure` or
        `device`, as for `docker build --allow`.""",
        "--allow ENTITLEMENT",
    )
    registry_patience: float = setting(
        RETRY_TIMEOUT_SECONDS,
        "The seconds for which a registry that is down or busy is tried again.",
        "--registry-patience SECONDS",
    )
    indexes: Sequence[str] = setting(
        (),
        "Python indexes. The default is `[python-repos].indexes`, or else the one that pip uses.",
        "--index-url URL",
        in_pants=False,
        replaces=True,
    )
    mirrors: Mapping[str, str] = setting(
        dict,
        "URL prefixes of pins, each with its replacement. They are in no key.",
        is_advanced=True,
    )
    test_hosts: Mapping[str, Sequence[str]] = setting(
        dict,
        """By architecture, the Docker hosts that run the tests of its images, as in
        `{gfx942 = ["ssh://a", "ssh://b"]}`. The others are tested here. Pants would read its flag
        as one of `[pinwheel-test]`, so set it in `pants.toml` or the environment.""",
    )
    update: Sequence[str] = setting(
        (),
        """Packages, stages or bases that locking moves to their newest releases; or `all`. Commas
        separate them. Without it, a lock moves only what an edit needs.""",
        "--update NAME",
    )
    offline: bool = setting(
        False,
        "Refuse to give any step the network, be it unlocked or short of a locked file.",
        "--offline",
    )
    archive: str = setting(
        "",
        "An archive, in a folder or at `oci://NAME:TAG`. It is tried before any other source.",
        "--archive PLACE",
        from_flag=place_from,
    )
    package_sources: Sequence[str] = setting(
        (),
        """Where locked files are sought first: `deb=URL`, `pypi=URL`, `conda=URL`, `cargo=URL` or
        `go=URL`. With `snapshot=URL`, in which `@SNAPSHOTID@` stands for the time, a Debian file
        that has left its mirror is sought there, and not in the archives that apt knows of.""",
        "--package-source KIND=URL",
    )
    unlocked_fallback: Sequence[str] = setting(
        (),
        """Stages and bases that are built with the network if their locked files are gone. The run
        says so, and pushes nothing. For any other, the build fails.""",
        "--unlocked-fallback NAME",
    )
    lock_packages: bool = setting(
        True,
        "Whether `lock` and `bump` build stages to lock their packages.",
        "--no-packages",
        is_advanced=True,
    )
    engine: str = setting(
        "auto",
        """`system` is the engine that `docker` reaches. `private` is Pinwheel's own, for root on
        Debian. `auto` is the first if there is one, else the second.""",
        "--engine",
        choices=("auto", "system", "private"),
    )
    cache_dir: Path = setting(
        disk.default_cache,
        """Where the store, fetched sources and the private engine live. The default is
        `$PINWHEEL_CACHE`, else `pinwheel` in the user's cache folder.""",
        is_advanced=True,
    )
    env_vars: Sequence[str] = setting(
        _ENV_VARS,
        """The environment, as `NAME`, `PREFIX*` or `NAME=VALUE`, of git, docker and their
        credential helpers. It is in no key and reaches no RUN, except by `secrets`.""",
        is_advanced=True,
        in_command=False,
    )
    secrets: Sequence[str] = setting(
        (),
        """Values for BuildKit's `--secret`, such as `id=token,src=/run/token`. They are in no key.
        For `env=NAME` in Pants, add the name to `env_vars`.""",
        "--secret SPEC",
        is_advanced=True,
    )
    ssh: Sequence[str] = setting(
        (), "Values for BuildKit's `--ssh`, such as `default`.", "--ssh SPEC", is_advanced=True
    )
    tailor: bool = setting(
        True,
        "Whether `tailor` adds targets for Dockerfiles and pins.",
        is_advanced=True,
        in_command=False,
    )
