"""Package URLs, by which scanners find a component's advisories."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import quote

from pinwheel.oci import names
from pinwheel.release.provenance.listing import Record


def purl(path: str, version: str, **qualifiers: str) -> str:
    pairs = (f"{key}={quote(value, ':')}" for key, value in sorted(qualifiers.items()) if value)
    query = "&".join(pairs)
    release = f"@{quote(version, ':')}" if version else ""
    return f"pkg:{quote(path)}{release}" + (f"?{query}" if query else "")


def of_image(image: str, digest: str) -> str:
    name = names.parse(image)
    place = "" if name.is_local else name.repository
    return purl(f"oci/{name.path.rpartition('/')[2]}", digest, repository_url=place, tag=name.tag)


def of_python(name: str, version: str, **qualifiers: str) -> str:
    return purl(f"pypi/{name.lower().replace('_', '-')}", version, **qualifiers)


def of_pin(pin: Record) -> str:
    path = f"generic/{pin['name'].partition('/')[0]}"
    if pin["kind"] == "git":
        revision = pin.get("commit") or pin.get("ref", "")
        if github := re.fullmatch(r"\w+://(?:\w+@)?github\.com/(.+?/.+?)(\.git)?/?", url_of(pin)):
            return purl(f"github/{github[1].lower()}", revision)
        return purl(path, revision, vcs_url=url_of(pin) and f"git+{url_of(pin)}@{revision}")
    checksum = f"sha256:{pin['sha256']}" if "sha256" in pin else ""
    if pin["kind"] == "python":
        return of_python(pin["package"], pin.get("version", ""), checksum=checksum)
    return purl(path, "", checksum=checksum, download_url=url_of(pin))


def url_of(pin: Record) -> str:
    """A pin's URL. Empty for a folder or a package's name."""
    location = pin.get("repo") or pin.get("url", "")
    location = re.sub(r"^([\w.@-]+):(?!//)/?", r"ssh://\1/", location)  # As scp writes it.
    return quote(location, "%/:@+~=,;[]") if "://" in location else ""


def of_package(package: str, version: str, vendors: Mapping[str, str]) -> str:
    """A package's purl. Empty where the type needs a vendor and none is known."""
    kind, _, name = package.partition("/")
    if kind == "pypi":
        return of_python(name, version)
    if kind == "conda":
        return purl(package, version)
    if kind not in vendors:
        return ""
    name, _, arch = name.partition(":")
    epoch, _, version = version.rpartition(":") if kind == "rpm" else ("", "", version)
    return purl(f"{kind}/{vendors[kind]}/{name}", version, arch=arch, epoch=epoch)


def vendors_of(packages: Mapping[str, str]) -> dict[str, str]:
    """The vendor of each type of package. The package that owns /etc/os-release tells."""
    found = {
        "deb": "ubuntu" if "ubuntu" in packages.get("deb/base-files", "") else "debian",
        "apk": "wolfi" if "apk/wolfi-baselayout" in packages else "alpine",
    }
    known = "almalinux|azurelinux|centos|fedora|opensuse|redhat|rocky|sles"
    for package in sorted(packages):
        if release := re.match(rf"rpm/({known})(-\w+)?-release", package.lower()):
            found["rpm"] = release[1]
    return found
