"""apt starts one download method for each host, and all write to one recording."""

import subprocess
from importlib import resources
from pathlib import Path

import pytest


@pytest.mark.skipif(not Path("/usr/lib/apt/methods/copy").exists(), reason="needs apt")
def test_the_messages_to_several_methods_are_recorded_whole(tmp_path):
    script = resources.files("pinwheel.packages").joinpath("scripts/record-method.sh")
    (method := tmp_path / "copy").write_bytes(script.read_bytes())
    sent, methods = [], []
    for host in "abcd":
        fields = "".join(f"Field-{number}: {host * 40}\n" for number in range(12))
        sent += (own := [f"699 Unknown\nURI: {host}/{number}\n{fields}" for number in range(150)])
        (tmp_path / host).write_text("".join(f"{message}\n" for message in own))
    for host in "abcd":
        with (tmp_path / host).open() as messages:
            given = {"stdin": messages, "stdout": subprocess.DEVNULL}
            methods.append(
                subprocess.Popen(["sh", method], env={"PINWHEEL_RECORD": tmp_path}, **given)
            )
    for one in methods:
        one.wait()
    recorded = (tmp_path / "apt").read_text().split("\n\n")[:-1]
    assert sorted(f"{message}\n" for message in recorded) == sorted(sent)
