"""The `pinwheel` command, run in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

from pinwheel.cli.main import main


@dataclass
class Output:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def attempt(*args):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(arg) for arg in args])
    texts = (stream.detach().getvalue().decode() for stream in (out, err))
    return Output(status, *texts)


def pinwheel(*args):
    output = attempt(*args)
    assert output.status == 0, output.stderr
    return output
