"""A folder that, served, is a Python package index."""

import hashlib
import html
from pathlib import Path


def add_release(index, file, *, yanked=False, requires_python="", with_hash=True):
    """Lists a file that already lies in its project's folder."""
    name = Path(file).name
    fragment = f"#sha256={hashlib.sha256(Path(file).read_bytes()).hexdigest()}" if with_hash else ""
    marks = ' data-yanked=""' if yanked else ""
    if requires_python:
        marks += f' data-requires-python="{html.escape(requires_python)}"'
    with (Path(index) / Path(file).parent.name / "index.html").open("a") as page:
        page.write(f'<a href="{name}{fragment}"{marks}>{name}</a><br>\n')
    return file
