"""Wheels for an index, and what an index holds, read apart from the code under test."""

import hashlib
import zipfile
from html.parser import HTMLParser

from unit.wheels.wheel_factory import make_wheel, unpack


def wheel(folder, version="1.0+rocm1000", code=b"answer = 42\n", python=">=3.9"):
    """The same arguments give the same bytes."""
    metadata = f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\nRequires-Python: {python}\n"
    files = {"demo/__init__.py": code, f"demo-{version}.dist-info/METADATA": metadata.encode()}
    path = make_wheel(folder, files, version=version, tag="py3-none-any")
    members = unpack(path)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def snapshot(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def anchors(text):
    found = []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag != "script"
            if tag == "a":
                found.append(dict(attributes))

    Parser().feed(text)
    return found


def hrefs(text):
    return [anchor["href"] for anchor in anchors(text)]
