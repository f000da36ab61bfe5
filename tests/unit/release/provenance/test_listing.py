import json
import subprocess
from dataclasses import replace

import pytest

from pinwheel.errors import InputError
from pinwheel.release.provenance.listing import as_env, as_json
from unit.release.provenance.subjects import COMMIT, MORI, MPI4PY, SHA


def test_a_variable_is_named_after_the_build_arg_or_else_the_pin():
    assert as_env([MPI4PY, MORI, MORI]).splitlines() == [
        f"MORI_REPO={MORI.location}",
        "MORI_REF=main",
        f"MORI_COMMIT={COMMIT}",
        "MPI4PY_PACKAGE=mpi4py",
        "MPI4PY_VERSION=4.1.2",
        f"MPI4PY_SHA256={SHA}",
    ]
    assert "SGL_BRANCH=main\n" in as_env([replace(MORI, args={"ref": "SGL_BRANCH"})])


@pytest.mark.parametrize("arg", ["PATH", "A_REF;exit 1;B", "PROMPT_COMMAND"])
def test_a_shell_takes_names_and_values_as_data(arg):
    ref = "a'; exit 1 #\n$(exit 1) `b` \\"
    lines = as_env([replace(MORI, name="3d-lib", ref=ref, args={"ref": arg})])
    argv = ["sh", "-euc", 'eval "$1"; printf %s "$_3D_LIB_REF"', "sh", lines]
    assert subprocess.check_output(argv, text=True) == ref


def test_no_value_hides_another():
    other = replace(MORI, name="mori/rocm7.2", checksum=SHA[:40])
    commits = [line for line in as_env([other, MORI]).splitlines() if "COMMIT" in line]
    assert commits == [f"MORI_COMMIT={COMMIT}", f"MORI_COMMIT_ROCM7_2={SHA[:40]}"]
    assert f"MORI_COMMIT={SHA[:40]}\n" in as_env([other])
    with pytest.raises(InputError, match="MORI_COMMIT two values"):
        as_env([MORI, replace(other, name="mori")])


def test_json_has_no_login_and_invents_no_commit():
    pin = replace(MORI, location="https://me:secret@example.com/mori", checksum="", patches=())
    fields = {"repo": "https://example.com/mori", "ref": "main", "args": MORI.args, "patches": []}
    assert json.loads(as_json([pin])) == {"pins": [{"name": "mori", "kind": "git", **fields}]}
