"""docs/tutorial.md, with a base image that is on this machine."""

import re

from support.engines import PYTHON
from support.files import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text().replace("python:3.12-slim", PYTHON)


def steps_of(page):
    """Each script, and the lines that the page shows of its output."""
    return re.findall(r"```sh\n((?:(?!```).)*)```\n\n```text\n(.*?)```", page, re.DOTALL)


STEPS = steps_of(PAGE)
assert len(STEPS) == PAGE.count("```sh")


def shows(line, output):
    pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
    return re.search(f"(?m)^{pattern}$", output)
