"""The choice between Pants' generations, with a stand-in for Pants that has only a version."""

import ast
import subprocess
import sys

import pytest

from support.files import ROOT, write

BRIDGE = ROOT / "src/python/pinwheel_pants/bridge"


def signatures(name):
    nodes = ast.parse((BRIDGE / name).read_text()).body
    functions = (n for n in nodes if isinstance(n, (ast.FunctionDef, ast.AsyncFunctionDef)))
    return {
        node.name: (type(node), ast.unparse(node.args), ast.unparse(node.returns))
        for node in functions
        if not node.name.startswith("_")
    }


def test_both_modules_offer_the_same_calls():
    assert "execute" in signatures("by_type.py")
    assert signatures("by_name.py") == signatures("by_type.py")


REFUSAL = "Pinwheel runs on Pants 2.17.1, and on 2.32 and later. This is Pants {}."


@pytest.mark.parametrize(
    ("version", "said"),
    [
        *(("2.17.1", "by_type.py"), ("2.32.0rc1", "by_name.py"), ("3.0.0", "by_name.py")),
        *((version, REFUSAL.format(version)) for version in ("2.17.0", "2.18.0.dev1", "2.31.2")),
    ],
)
def test_the_version_chooses_a_module_or_is_refused(tmp_path, version, said):
    text = f"from packaging.version import Version\nPANTS_SEMVER = Version({version!r})"
    write(tmp_path, {"pants/__init__.py": "", "pants/version.py": text})
    paths = [str(tmp_path), str(ROOT / "src/python"), *sys.path]
    code = f"import sys; sys.path[:] = {paths}; import pinwheel_pants.register"
    # A chosen module fails at its first import from Pants, and the traceback names it.
    assert (
        said in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
