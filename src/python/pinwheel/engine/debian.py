"""Programs and a base image from the host's Debian mirror, without installing anything on it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from pinwheel import disk
from pinwheel.errors import BuildError, InputError
from pinwheel.packages import defaults
from pinwheel.text import redact

# An image of this repository is not pulled but made, and its tag is the Debian suite.
BOOTSTRAP_REPOSITORY = "localhost/bootstrap/debian"

NAME_A_MIRROR = "set PINWHEEL_DEBIAN_MIRROR to the URL of a Debian mirror."

_HOST_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def is_bootstrapped(image: str) -> bool:
    return image.startswith(f"{BOOTSTRAP_REPOSITORY}:") and "@" not in image


def locked_name(image: str, lock_hash: str) -> str:
    return f"{image}-locked-{lock_hash[:16]}"


def plain_name(image: str) -> str:
    return re.sub("-locked-[0-9a-f]{16}$", "", image) if is_bootstrapped(image) else image


def suite_of(image: str) -> str:
    return plain_name(image).rpartition(":")[2]


def can_bootstrap() -> bool:
    return bool(host_suite() and shutil.which("perl"))


def host_suite() -> str | None:
    try:
        release = Path("/etc/os-release").read_text()
    except OSError:
        return None
    suite = re.search(r"^VERSION_CODENAME=\"?(\w+)", release, re.MULTILINE)
    return suite[1] if suite and re.search(r"^ID=\"?debian\b", release, re.MULTILINE) else None


def known_mirror() -> str:
    """The Debian mirror that this machine names. Empty if it names none."""
    if given := os.environ.get("PINWHEEL_DEBIAN_MIRROR"):
        return given
    if not (suite := host_suite()):
        return defaults.debians_own_mirror()
    uris = _run(["apt-get", "update", "--print-uris"])
    found = re.search(rf"^'(\w+://\S+)/dists/{suite}/InRelease'", uris, re.MULTILINE)
    return found[1] if found else ""


def mirror() -> str:
    if found := known_mirror():
        return found
    raise InputError("the host's apt sources name no Debian mirror.", NAME_A_MIRROR)


def source_line(url: str, suite: str) -> str:
    """For the sources.list of a base, which has its own keyring."""
    return f"deb [signed-by={_HOST_KEYRING}] {url} {suite} main"


def unpack(packages: Mapping[str, Sequence[str]], root: Path) -> Path:
    """Unpacks packages, given by suite, into `root` unless it exists. Nothing is installed."""
    if root.exists():
        return root
    with disk.locked(root.with_name(f"{root.name}.lock")):
        if root.exists():
            return root
        with disk.scratch_folder(root.parent / "tmp") as scratch:
            tree = scratch / "tree"
            # The host's own keyring may be too old for a later suite, but it can verify a new one.
            own = host_suite() or ""
            wanted = {own: ["debian-archive-keyring", *packages.get(own, ())]}
            wanted.update((suite, list(packages[suite])) for suite in packages.keys() - {own})
            for suite, names in wanted.items():
                keyring = _HOST_KEYRING if suite == own else keyring_in(tree)
                for package in _download(suite, names, keyring, scratch / suite):
                    _run(["dpkg-deb", "--extract", str(package), str(tree)])
            tree.rename(root)
    return root


def keyring_in(root: Path) -> Path:
    return root / _HOST_KEYRING.relative_to("/")


def base_files(suite: str, cache: Path, scratch: Path) -> dict[str, str]:
    """The SHA-256 of each file that `bootstrap` would fetch today, by its path in the mirror."""
    apt = _updated_apt(suite, keyring_in(_mmdebstrap(cache)), scratch)
    options = ["-oAPT::Install-Recommends=false", "-oAcquire::ForceHash=SHA256", "--print-uris"]
    listed = _run([*apt, *options, "--yes", "install", "?essential", "apt"])
    names = re.findall(r"(?m)^'\S+' ([^_\s]+)_", listed)
    # Only `download` prints the hashes.
    listed = _run([*apt, *options, "download", *names], scratch)
    found = re.findall(r"(?m)^'\S+?/(pool/\S+)' \S+ \d+ SHA256:(\w+)", listed)
    return {unquote(path): sha256 for path, sha256 in found}


def _mmdebstrap(cache: Path) -> Path:
    own = host_suite() or ""
    return unpack({own: ["mmdebstrap"]}, cache / "tools" / f"mmdebstrap-{own}")


def bootstrap(suite: str, cache: Path, archive: Path, log: IO[bytes]) -> None:
    """Writes a minimal Debian root file system to `archive`, from today's packages."""
    if not can_bootstrap():
        name = f"{BOOTSTRAP_REPOSITORY}:{suite}"
        raise InputError(
            f"{name} has no lock, and only Debian with perl can choose its packages.",
            f"lock it there, or `docker pull debian:{suite} && docker tag debian:{suite} {name}`.",
        )
    root = _mmdebstrap(cache)
    # The image names its own keyring; ours is only for the first download.
    sources = source_line(mirror(), suite)
    command = [
        *("perl", str(root / "usr/bin/mmdebstrap"), "--variant=apt"),
        '--customize-hook=printf "%s\\n" "$PINWHEEL_SOURCES" > "$1/etc/apt/sources.list"',
    ]
    env = {**os.environ, "PINWHEEL_SOURCES": sources, "TMPDIR": str(archive.parent)}
    origin = sources.replace(str(_HOST_KEYRING), str(keyring_in(root)))
    command += [suite, str(archive), origin]
    if os.geteuid() == 0:  # Its mounts then end with it, even if it is killed.
        command = ["unshare", "--mount", "--propagation=private", *command]
    if subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, umask=0o022
    ).returncode:
        raise BuildError(f"mmdebstrap could not make Debian {suite}.")


def _download(suite: str, names: list[str], keyring: Path, state: Path) -> list[Path]:
    _run([*_updated_apt(suite, keyring, state), "download", *names], state)
    return sorted(state.glob("*.deb"))


def _updated_apt(suite: str, keyring: Path, state: Path) -> list[str]:
    """The command of an apt that knows this suite alone, and has nothing installed."""
    for folder in ("lists/partial", "archives/partial", "parts"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror()} {suite} main\n")
    options = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": state / "parts",
        "APT::Sandbox::User": "root",
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        # The index of a suite that is not yet released expires in a week, sooner than some mirrors.
        "Acquire::Check-Valid-Until": str(suite == host_suite()).lower(),
    }
    apt = ["apt-get", "-q", *(f"-o{name}={value}" for name, value in options.items())]
    _run([*apt, "update"])
    return apt


def _run(argv: list[str], cwd: Path | None = None) -> str:
    result = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        output = redact("\n".join(result.stderr.strip().splitlines()[-5:]))
        raise BuildError(f"{argv[0]} failed:\n{output}", "check the network and the Debian mirror.")
    return result.stdout
