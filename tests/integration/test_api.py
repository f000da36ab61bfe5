"""The examples of docs/api.md."""

import os
import re
import subprocess
import sys

import pytest

import pinwheel
from support import tutorial
from support.engines import ON_CLASSIC
from support.files import ROOT, write
from support.registry import Registry
from support.slow import full
from support.wheel_script import MAKE_WHEEL

PAGE = (ROOT / "docs/api.md").read_text()


@full
def test_the_examples_run(docker_env, tmp_path):
    env = {**os.environ, **docker_env, "PYTHONPATH": os.pathsep.join(sys.path)}
    env["PINWHEEL_CACHE"] = str(tmp_path / "cache")
    files = re.sub("(?m)^pinwheel .*", "", tutorial.STEPS[1][0] + tutorial.STEPS[2][0])
    subprocess.run(["bash", "-euc", files], cwd=tmp_path, check=True)
    write(tmp_path, {"make.py": MAKE_WHEEL.replace('"/k-', '"k-')})
    subprocess.run([sys.executable, "../make.py"], cwd=tmp_path / "demo", check=True)
    program = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    with Registry(tmp_path / "registry") as registry:
        program = program.replace("registry.example.com", registry.host)
        program += "print(first.images[0].digest, release.images[0].digest)"
        said = subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path / "demo", env=env, text=True
        )
        built, published = said.split()[-2:]
        manifest = registry.repository("demo").manifest("1")
    assert published == manifest.digest
    assert built == (manifest.blobs[0]["digest"] if ON_CLASSIC else published)


def test_the_page_has_every_function_of_the_api():
    functions = {name for name in pinwheel.__all__ if name.islower()}
    assert functions == set(re.findall(r"pinwheel\.([a-z_]+)\(", PAGE))


@pytest.mark.parametrize("name", pinwheel.__all__)
def test_each_name_of_the_api_can_be_imported(name):
    assert getattr(pinwheel, name).__name__ == name
