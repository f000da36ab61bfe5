"""The PEP 691 form of a page, always derived from its HTML."""

from __future__ import annotations

import json
import re

from pinwheel.wheels.index._html import API_VERSION, Link, Page, hashes_in


def file_links(page: Page) -> list[Link]:
    return [x for x in page.links if re.search(r"\.(whl|zip|tgz|tar(\.\w+)?)$", x.name)]


def project(name: str, page: Page) -> bytes:
    return _document(name=name, files=[_file(link) for link in file_links(page)])


def listing(page: Page) -> bytes:
    inner = r"(\./)?\w[\w.-]*/(index\.html)?|[\w-]+"
    names = {link.name for link in page.links if re.fullmatch(inner, link.url)}
    return _document(projects=[{"name": name} for name in sorted(names)])


def is_derived(data: bytes) -> bool:
    """False for a file of the same name that another tool keeps."""
    return data.startswith(_document().removesuffix(b"\n}\n"))


def is_index_page(data: bytes) -> bool:
    """Whether an installer could read it as a page of the index."""
    try:
        return "api-version" in json.loads(data)["meta"]
    except (ValueError, KeyError, TypeError):
        return False


def _file(link: Link) -> dict[str, object]:
    given = link.attributes
    file: dict[str, object] = {"filename": link.name, "url": link.url, "hashes": link.hashes}
    if python := given.get("data-requires-python"):
        file["requires-python"] = python
    # Not also dist-info-metadata, on which some versions of pip crash (PEP 714).
    if metadata := given.get("data-core-metadata") or given.get("data-dist-info-metadata"):
        file["core-metadata"] = hashes_in(metadata) or metadata == "true"
    if "data-yanked" in given:
        file["yanked"] = given["data-yanked"] or True
    return file


def _document(**fields: object) -> bytes:
    meta = {"api-version": API_VERSION, "_generator": "pinwheel"}
    return json.dumps({"meta": meta, **fields}, indent=1).encode() + b"\n"
