"""docs/tutorial.md, with a base image that is on this machine."""

import re
import subprocess
import sys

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


def follow(page, folder, env):
    """Runs a page's scripts in one shell, and looks for each line that it shows of their output."""
    steps = steps_of(page)
    assert len(steps) == page.count("```sh")
    start = f'pinwheel() {{ "{sys.executable}" -m pinwheel "$@"; }}\n'
    script = start + "echo NEXT STEP; echo NEXT STEP >&2\n".join(script for script, _ in steps)
    options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "text": True}
    done = subprocess.run(["bash", "-euc", script], capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    # Docker carries a container's two streams apart. Merged, bash's prompt could land in any line.
    streams = (text.split("NEXT STEP") for text in (done.stdout, done.stderr))
    for (_, shown), stdout, stderr in zip(steps, *streams):
        output = f"{stdout}\n{stderr}"
        for line in shown.splitlines():
            assert shows(line, re.sub("(?m)^ +", "", output)), f"{line}\n{output}"
