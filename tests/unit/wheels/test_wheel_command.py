from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys

from pinwheel.cli.wheel import register
from pinwheel.wheels import rocm
from unit.wheels.wheel_factory import bundle, library, make_wheel


def run(*words):
    parser = argparse.ArgumentParser()
    register(parser.add_subparsers())
    args = parser.parse_args(["wheel", *map(str, words)])
    return args.run(args)


def test_retag_prints_the_new_path(tmp_path, capsys):
    words = "retag", make_wheel(tmp_path), "--local=rocm1000", "--out", tmp_path, "--platform=auto"
    result = tmp_path / "demo-1.0+rocm1000-py3-none-manylinux_2_5_x86_64.whl"
    assert run(*words) == 0
    assert capsys.readouterr().out == f"{result}\n"
    assert run(*words, "--format=json") == 0
    assert json.loads(capsys.readouterr().out) == {"wheel": str(result)}
    assert result.is_file()


def test_retag_detects_rocm_without_local(tmp_path, monkeypatch):
    (tmp_path / "rocm-7.2.0").mkdir()
    detect = rocm.detect_local
    monkeypatch.setattr("pinwheel.commands.wheel.detect_local", lambda: detect(tmp_path, []))
    assert run("retag", make_wheel(tmp_path), "--out", tmp_path) == 0
    assert (tmp_path / "demo-1.0+rocm720-py3-none-linux_x86_64.whl").is_file()


def test_audit(tmp_path, capsys):
    wheel = make_wheel(tmp_path, {"a.so": library(bundle("gfx942"))})
    problem = "there is no code object for gfx950: the wheel has gfx942"
    assert run("audit", wheel, "--arch=gfx942") == 0
    assert capsys.readouterr().out == f"{wheel}: ok; GPU code: gfx942\n"
    assert run("audit", wheel, "--arch=gfx950", "--arch=gfx942") == 1
    assert capsys.readouterr().out == f"{wheel}: {problem}\n"
    assert run("audit", wheel, "--arch=gfx950", "--format=json") == 1
    expected = {"wheel": str(wheel), "archs": ["gfx942"], "problems": [problem]}
    assert json.loads(capsys.readouterr().out) == expected


def test_start_up_loads_nothing_heavy():
    code = "import sys, pinwheel.cli.wheel; print(*sys.modules)"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert not {"pinwheel.wheels", "elftools", "zstandard", "packaging"} & set(loaded)
