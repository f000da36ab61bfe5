"""A lock fails closed, and moves with the pins."""

import json

from support.files import commit, replace, write
from support.lock_fixtures import *  # noqa: F403
from support.lock_fixtures import PIP, SOURCE, release_newer
from support.locking import INSTALLER
from support.slow import full

pytestmark = full

MEND = "`pinwheel lock`"


def test_a_flavor_is_bound_once_it_has_been_locked(project):
    flavor = 'format = 1\nimages = ["app"]\n[args]\nNAME = "{}"'
    files = {f"flavors/{name}.toml": flavor.format(name) for name in ("one", "two")}
    project.write(f"FROM {INSTALLER} AS app\nARG NAME\nRUN echo $NAME", files)
    flags = ("Dockerfile", "--flavor-file=flavors/one.toml", "--flavor-file=flavors/two.toml")
    project.pinwheel("lock", *flags, "--flavors=one")
    assert project.locked["flavors"] == {"one": "locked", "two": "open"}
    project.pinwheel("build", *flags, "--flavors=two")

    (project.root / "flavors/one.toml").rename(project.root / "flavors/three.toml")
    renamed = ("Dockerfile", "--flavor-file=flavors/three.toml", flags[2], "--flavors=three")
    assert MEND in project.pinwheel("build", *renamed, status=2).stderr


def test_a_new_flavor_gets_the_lock_of_a_stage_that_it_shares(project, packages):
    flavor = 'format = 1\nimages = ["app"]\n[args]\nNAME = "{}"'
    names = {"new": "alpha", "old": "alpha", "other": "beta"}
    files = {f"flavors/{name}.toml": flavor.format(package) for name, package in names.items()}
    project.write(f"FROM {INSTALLER} AS app\nARG NAME\nRUN pip install -i URL/simple $NAME", files)
    flags = ("Dockerfile", *(f"--flavor-file={file}" for file in files))
    project.pinwheel("lock", *flags, "--flavors=old")
    release_newer(packages)
    project.pinwheel("lock", *flags, "--flavors=new")
    assert project.locked["files"]["app/new"] == project.locked["files"]["app/old"]


def test_a_lock_of_format_2_builds_and_binds_and_keeps_its_files(project, packages):
    project.write(
        f"FROM {INSTALLER} AS app\nCOPY list /\nRUN pip install $(cat /list)",
        {"list": "-i URL/simple alpha"},
    )
    project.lock()
    whole = project.locked
    del whole["files"]["app"]["steps"]
    whole["files"]["app"]["requests"] = (
        "d82b73b9da07d9d0"  # What release 3c850c5 writes for this stage.
    )
    write(project.root, {"Dockerfile.lock": json.dumps({**whole, "format": 2})})
    release_newer(packages)
    project.build("--offline")
    replace(project.root / "Dockerfile", "pip install", "pip install --pre")
    assert MEND in project.pinwheel("build", "Dockerfile", status=2).stderr
    assert project.lock("--format=json").json["moved"] == {}
    assert (project.locked["format"], len(project.locked["files"]["app"]["steps"])) == (3, 1)


def test_a_stage_gets_what_its_parent_no_longer_installs(project, packages):
    packages.deb("friendly", "1.0", Recommends="libtool")
    install = "RUN apt-get update && apt-get install -y --install-recommends"
    parent = f"FROM {INSTALLER} AS parent\n{SOURCE}\n{install} tool"
    project.write(f"{parent}\nFROM parent AS child\n{install} friendly")
    project.lock()
    packages.deb("tool", "2.0")  # It needs libtool no more.
    moved = project.lock("--update=tool", "--format=json").json["moved"]
    assert moved["child"] == ["deb/libtool: none -> 1.0~rc+1"]


PINNED = f"""
    FROM scratch AS tool-src
    FROM {INSTALLER} AS list-build
    RUN --network=none --mount=from=tool-src,target=/src sort /src/needs > /requirements.txt
    FROM scratch AS list
    COPY --from=list-build /requirements.txt /
    FROM {INSTALLER} AS app
    RUN --mount=from=list,target=/in {PIP} -r /in/requirements.txt || true
    FROM app AS last
    COPY --from=tool-src / /tool
"""


def test_a_bump_locks_again_what_its_pin_reaches_and_a_nightly_has_that_lock(
    project, packages, repository, tmp_path
):
    upstream = tmp_path / "upstream"
    commit(upstream, {"needs": "alpha\n"})
    pin = f'format = 1\nrepo = "{upstream}"\nref = "main"\ncontext = "tool-src"\n'
    project.write(PINNED, {"3rdparty/tool/pin.toml": pin, "pants.toml": ""})
    project.lock()
    release_newer(packages)
    packages.wheel("delta", "1.0")

    commit(upstream, {"README": "The same needs."})
    assert (
        "None has moved."
        in project.pinwheel("bump", "tool", "--to=main", "-f", "Dockerfile").stdout
    )

    commit(upstream, {"needs": "alpha\ndelta\n"})
    before = (project.root / "3rdparty/tool/pin.toml").read_text()
    project.pinwheel("bump", "tool", "--to=main", "-f", "Dockerfile", "--no-packages")
    assert (
        "Dockerfile:7: app has changed" in project.pinwheel("build", "Dockerfile", status=2).stderr
    )

    write(project.root, {"3rdparty/tool/pin.toml": before})
    report = project.pinwheel("bump", "tool", "--to=main", "-f", "Dockerfile").stdout
    assert "### Locked packages\n\n- `app`: `pypi/delta: none -> 1.0`\n" in report
    project.build("--offline")
    assert project.run("python3 -c 'import beta, delta; print(beta.VERSION)'") == "1.0"

    name = f"{repository}-nightly:1"
    project.pinwheel(
        "build", "Dockerfile", "--push", "--provenance=true", "--nightly=20260102", "-t", name
    )
    assert project.pinwheel("pins", name, "--lock").json == project.locked
