"""`user.*` attributes that a step sets, held against `docker build`. No layer of BuildKit's has one.

The step that sets them changes no time, so each of its values gives the same layers.
"""

import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

from support.engines import PYTHON
from support.files import write
from support.slow import full
from support.team import prune_build_cache

SEE = (
    "python3 -c \"import os; print([os.getxattr('{0}', n) for n in os.listxattr('{0}')])\" > /seen"
)
SEALED = "RUN --network=none"
READS = {
    "parent": f"FROM set AS parent\n{SEALED} {SEE.format('/out/f')}",
    "folder": f"FROM {PYTHON} AS folder\n"
    f"{SEALED} --mount=from=set,source=/out,target=/m {SEE.format('/m/f')}",
    "root": f"FROM {PYTHON} AS root\n{SEALED} --mount=from=set,target=/m {SEE.format('/m/out/f')}",
    "copy": f"FROM {PYTHON} AS copied\nCOPY --from=set /out /got\nRUN true\n"
    f"FROM copied AS copy\n{SEALED} {SEE.format('/got/f')}",
    "component": "FROM scratch AS files\nCOPY --from=set /out /\n"
    f"FROM {PYTHON} AS component\nCOPY --from=files / /got\n{SEALED} {SEE.format('/got/f')}",
}
VALUES = ("1", "2", "", "1")


def setting(nonce, run):
    return f"""
FROM {PYTHON} AS set
{run} mkdir /out; echo {nonce} > /out/f
ARG VALUE
{run} python3 -B -c "import os; '$VALUE' and os.setxattr('/out/f', 'user.x', b'$VALUE')"
"""


@pytest.mark.parametrize(
    ("run", "flags"),
    [
        ("RUN", ()),
        pytest.param(SEALED, (), marks=full),
        pytest.param("RUN", ("--build-arg=SOURCE_DATE_EPOCH=1000",), marks=full),
    ],
)
def test_each_kind_of_reader_sees_the_value_of_this_build(machine, nonce, run, flags):
    text = setting(nonce, run) + "\n".join(READS.values()) + "\nFROM scratch\n"
    text += "".join(f"COPY --from={name} /seen /{name}\n" for name in READS)
    write(machine.folder, {"Dockerfile": text})
    for value in VALUES:
        seen = machine.files_by_pinwheel(f"--build-arg=VALUE={value}", *flags)
        assert seen == machine.files_by_docker(f"--build-arg=VALUE={value}", *flags)
        assert {*seen.values()} == {f"{[value.encode()] if value else []}\n".encode()}


def attributes_in(archive):
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        return {one.name: one.pax_headers for one in tar}


def test_an_output_of_the_stage_itself_has_the_value_of_this_build(machine, nonce, tmp_path):
    mount = f"RUN --mount=type=cache,id={nonce},target=/kept"
    write(machine.folder, {"Dockerfile": setting(nonce, mount)})
    for value in "12":
        output = f"--output=type=tar,dest={tmp_path}/files.tar"
        machine.pinwheel("build", f"--build-arg=VALUE={value}", output, ".")
        found = attributes_in((tmp_path / "files.tar").read_bytes())
        assert found["out/f"] == {"SCHILY.xattr.user.x": value}


def test_an_output_has_the_value_of_this_build(machine, nonce, tmp_path):
    write(
        machine.folder,
        {"Dockerfile": setting(nonce, "RUN") + "FROM scratch\nCOPY --from=set /out /"},
    )
    for value in VALUES:
        found = []
        for command in (machine.pinwheel, machine.docker):
            output = f"--output=type=tar,dest={tmp_path}/files.tar"
            command("build", "--network=host", f"--build-arg=VALUE={value}", output, ".")
            found.append(attributes_in((tmp_path / "files.tar").read_bytes()))
        assert found[0] == found[1] == {"f": {"SCHILY.xattr.user.x": value} if value else {}}
    argv = [sys.executable, "-m", "pinwheel", "build", "--build-arg=VALUE=3", "--output=-", "."]
    piped = subprocess.check_output(argv, cwd=machine.folder, env=machine.pinwheel_env)
    assert attributes_in(piped) == {"f": {"SCHILY.xattr.user.x": "3"}}


def test_a_prune_loses_none(whole_team, team_machine, nonce):
    text = setting(nonce, "RUN") + f"FROM set AS app\nARG ROUND\n{SEALED} {SEE.format('/out/f')}\n"
    text = text.replace(PYTHON, whole_team.python) + "FROM scratch\nCOPY --from=app /seen /"
    write(team_machine.folder, {"Dockerfile": text})
    for number in range(2):
        flags = ("--build-arg=VALUE=1", f"--build-arg=ROUND={number}")
        assert team_machine.files_by_pinwheel(*flags) == {"seen": b"[b'1']\n"}
        prune_build_cache(whole_team.one)


def test_an_output_after_a_prune_has_what_a_stored_stage_left_in_a_cache_mount(
    whole_team, team_machine, nonce
):
    mount = f"--mount=type=cache,id={nonce},target=/kept"
    text = f"""
FROM {whole_team.python} AS fill
RUN {mount} echo {nonce} > /kept/f
FROM fill AS set
RUN {mount} cp -r /kept /out && python3 -c "import os; os.setxattr('/out', 'user.x', b'1')"
FROM scratch
COPY --from=set /out /
"""
    write(team_machine.folder, {"Dockerfile": text})
    for _ in range(2):
        assert team_machine.files_by_pinwheel() == {"f": f"{nonce}\n".encode()}
        prune_build_cache(whole_team.one)


def test_an_output_of_two_platforms_has_them_in_each_folder(machine, nonce, tmp_path):
    text = setting(nonce, "RUN").replace("FROM", "FROM --platform=$BUILDPLATFORM")
    write(machine.folder, {"Dockerfile": f"{text}FROM scratch\nCOPY --from=set /out /"})
    flags = ("--platform=linux/amd64,linux/arm64", "--build-arg=VALUE=1")
    machine.pinwheel("build", *flags, f"--output=type=tar,dest={tmp_path}/files.tar", ".")
    found = attributes_in((tmp_path / "files.tar").read_bytes())
    assert found["linux_amd64/f"] == found["linux_arm64/f"] == {"SCHILY.xattr.user.x": "1"}
