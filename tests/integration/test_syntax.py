"""The parser against BuildKit itself: a file gives the same image here as there, or both refuse it.

Pinwheel hands BuildKit only what it has parsed, so a misreading shows in the image.
"""

import json
import subprocess

import pytest

from pinwheel.engine.client import stored_name
from pinwheel.errors import PinwheelError
from support.files import write

WORDS = [
    *("$A", "${A}x", "$Ax", "${EMPTY:-d}", "${EMPTY-d}", "${UNSET-d}", "${A:+p}", "${EMPTY+p}"),
    *("${UNSET:-${A}}", "'$A'", '"$A"', r"\$A", r'"\$A"', r'"a\"b"', r"'a\'", r"a\ b", "a$"),
    *("$1", "$$", '""', "a''b", "\"'$A'\"", r'"a\nb"', "é$Aé", "${PATHS#*/}", "${PATHS%%/*}"),
]
GOOD = {
    "words": "ARG A=1 EMPTY= PATHS=x/y/z\n"
    + "".join(f"LABEL k{n}={w}\n" for n, w in enumerate(WORDS)),
    "lines": (
        '  label a=1 \\\n# a comment\n\n  b=2 \\  \n c=#3\nENV OLD  two  words\r\nENV x="a \\\n b"\n'
        "\tEXPOSE 80 53/udp\nSTOPSIGNAL\t9\nUSER 1:2\nLABEL last=1 \\"
    ),
    "forms": (
        'SHELL ["/s", "-x"]\nCMD [\'a\', "b"]\nENTRYPOINT ["a", "\\u00e9\\t"]\nVOLUME ["/a b"]\nVOLUME /c /d\n'
        "HEALTHCHECK --interval=5s --retries=2 CMD  a  b\nONBUILD COPY a \\\n/b\nMAINTAINER  me  too"
    ),
    "escape": '# escape=`\n@LABEL a=c:\\dir `\n  b="q`"q" c=`$X',
    "late directive": "\n# escape=`\n@LABEL a=1 \\\n b=`",
}
BAD = ["LABLE a=1", "ENV A", "LABEL a=${B", 'LABEL a="1', "SHELL sh", "CMD [1]", "ONBUILD FROM a"]


def config(engine, name):
    return json.loads(engine.run("image", "inspect", name))[0]["Config"]


def save(workspace, text):
    head, _, body = text.rpartition("@")
    (workspace.root / "Dockerfile").write_bytes(f"{head}FROM scratch\nCOPY a /\n{body}".encode())
    write(workspace.root, {"a": ""})


def by_buildkit(engine, folder, name):
    argv = [*engine.buildx, "build", f"--builder={engine.builder}", f"--tag={name}", folder]
    return subprocess.run(argv, env=engine.env, capture_output=True, text=True)


@pytest.mark.parametrize("name", GOOD)
def test_the_image_is_buildkits(engine, workspace, nonce, name):
    save(workspace, GOOD[name])
    done = by_buildkit(engine, workspace.root, tag := f"localhost/{nonce}")
    assert done.returncode == 0, done.stderr
    expected = config(engine, tag)
    engine.run("rmi", tag)
    assert config(engine, stored_name(workspace.build().identity)) == expected


@pytest.mark.parametrize("text", BAD)
def test_both_refuse(engine, workspace, nonce, text):
    save(workspace, text)
    assert by_buildkit(engine, workspace.root, f"localhost/{nonce}").returncode
    with pytest.raises(PinwheelError, match="Dockerfile:3"):
        workspace.build()
