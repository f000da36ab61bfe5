"""Locks of files, through the command, against real apt, pip, uv and micromamba."""

import hashlib
import json
import shutil
from datetime import datetime, timedelta

import pytest

from pinwheel.oci import names
from pinwheel.oci.repository import Repository
from support.conda import conda_program
from support.files import replace, write
from support.lock_fixtures import *  # noqa: F403
from support.lock_fixtures import BOTH, EPOCH, FILES, PIP, SOURCE, VERSIONS, release_newer
from support.locking import INSTALLER
from support.package_servers import Packages
from support.slow import full, full_only


def test_the_locked_image_outlives_its_releases(project, packages):
    project.write(BOTH)
    project.lock()
    assert project.names() == [
        *("alpha-1.0-py3-none-any.whl", "beta-1.0-py3-none-any.whl"),
        *("libtool_1.0~rc+1_all.deb", "tool_1.0_all.deb"),
    ]
    assert "127.0.0.1" not in json.dumps(project.locked)
    release_newer(packages)

    project.forget()  # The sources are found in the Dockerfile.
    first = project.build("--offline", EPOCH)
    assert project.run(VERSIONS) == "1.0~rc+1 1.0"

    packages.remove(*packages.old)
    assert project.build("--offline", EPOCH, "--no-cache") == first
    assert project.said.json["built"]

    project.forget()
    build, fallback = ("build", "Dockerfile", project.no_snapshots), "--unlocked-fallback=app"
    for flags in ([], ["--unlocked-fallback=other"], [fallback, "--offline"]):
        refused = project.pinwheel(*build, *flags, status=1).stderr
        assert "no source has the locked file libtool_1.0~rc+1_all.deb" in refused
    project.build(project.no_snapshots, fallback)
    assert project.said.json["unlocked"] == ["app"]
    assert "NOT LOCKED: app is built with the network" in project.said.stderr
    assert project.run(VERSIONS) == "2.0 2.0"


@pytest.mark.parametrize("index", [0, *full_only(1)])
def test_a_file_with_other_bytes_is_refused_by_name(project, packages, index):
    project.write(BOTH)
    project.lock()
    with packages.old[index].open("ab") as file:
        file.write(b"more")
    packages.index() if index else None
    project.forget()
    said = project.pinwheel("build", "Dockerfile", status=1).stderr
    assert f"{packages.old[index].name} is locked to" in said


def test_a_stage_that_the_lock_does_not_have_is_refused(project):
    project.write(text := f"FROM {INSTALLER} AS app\nRUN true")
    project.lock()
    changed = {
        text.replace("app", "server"): "server uses the network, and the lock has no stage",
        f"{text}\nFROM app AS added\nRUN true": "Dockerfile:3: added uses the network",
        f"{text}\nADD URL/simple/beta/index.html /": "it now downloads with ADD",
        f"{text} && {PIP} beta || true": "Dockerfile:2: app has changed since it was locked",
    }
    for dockerfile, expected in changed.items():
        project.write(dockerfile)
        said = project.pinwheel("build", "Dockerfile", status=2).stderr
        assert expected in said
        assert "`pinwheel lock`" in said
    project.write(f"{text}\nRUN touch /asks-for-nothing")
    project.build("--offline")


DOWNLOADS = (
    "curl -fsSL URL/files/a%2Bb.txt | cat > piped",
    "curl -fsSLO --proto =http,https --retry 3 URL/files/a%2Bb.txt",
    "curl -fsSL -o redirected URL/files/folder",
    "curl -fsS --output asked 'URL/files/tool.sh?token=hunter2'",
    "name=tool; curl -fsSo composed URL/files/$name.sh",
    "wget -qO- URL/files/tool.sh | sh",
    "wget -q --tries 3 -P deep/er URL/files/a%2Bb.txt URL/files/tool.sh",
    "wget -nv -O named URL/files/tool.sh && wget -q --output-document=long URL/files/tool.sh",
)


def test_downloads_are_locked_by_their_hashes(project, packages):
    write(packages.root, FILES)
    project.write(f"FROM {INSTALLER} AS app\nWORKDIR /got\nRUN {' && '.join(DOWNLOADS)}")
    said = project.lock().stderr
    assert not project.locked["open"], said
    assert not any(word in json.dumps(project.locked) for word in ("127.0.0.1", "hunter2"))
    project.forget()
    project.build("--offline")
    assert project.run("cat piped redirected deep/er/a+b.txt; ls ran") == "firstpagefirstran"


STYLES = {
    "requirements": (
        "COPY requirements.txt .\nRUN pip install -r requirements.txt",
        ["alpha", "beta"],
    ),
    "sdist": (f"RUN {PIP} gamma", ["gamma", "maker"]),
    "purge": (
        f"""{SOURCE}
        RUN apt-get update && apt-get install -y tool && cp /usr/share/tool /made \\
            && apt-get purge -y --auto-remove tool && rm -rf /var/lib/apt/lists/*""",
        ["libtool", "tool"],
    ),
    "third-party source": (
        """COPY key.gpg /etc/apt/keyrings/
        ARG SERVER=URL/apt
        RUN echo "deb [signed-by=/etc/apt/keyrings/key.gpg] $SERVER stable main" \\
            > /etc/apt/sources.list.d/vendor.list
        RUN apt-get update --error-on=any
        RUN ["apt-get", "install", "-y", "--target-release", "stable", "tool"]""",
        ["libtool", "tool"],
    ),
    "cache mounts": (
        f"""{SOURCE}
        RUN --mount=type=cache,target=/var/cache/apt,sharing=locked \\
            --mount=type=cache,target=/var/lib/apt,sharing=locked \\
            apt-get update && apt-get install -y tool
        RUN --mount=type=cache,target=/root/.cache/pip pip install -i URL/simple alpha""",
        ["alpha", "beta", "libtool", "tool"],
    ),
    "flat source": (
        """RUN echo 'deb [trusted=yes] URL/flat ./' > /etc/apt/sources.list \\
            && apt-get update && apt-get install -y level""",
        ["level"],
    ),
    "shells, heredocs and a user": (
        f"""SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
        RUN echo person:x:1000:1000::/home/person:/bin/sh >> /etc/passwd \\
            && install -d -o person /home/person && [[ -d /home/person ]] && echo "$0 é" > /shell
        USER person
        RUN <<-EOF
        \t{PIP} --user beta
        \tEOF
        RUN <<'EOF'
        #!/usr/bin/python3
        import os
        os.system("{PIP} --user alpha")
        EOF
        RUN cat <<A <<B > ~/both
        $HOME
        A
        b
        B""",
        ["alpha", "beta"],
    ),
}


@full
@pytest.mark.parametrize("style", sorted(STYLES))
def test_a_dockerfile_locks_unedited_and_holds_dockers_files(project, packages, style):
    steps, expected = STYLES[style]
    packages.sdist("gamma", "1.0")
    packages.deb("level", "1.0", flat=True)
    files = {"requirements.txt": "--index-url URL/simple\nalpha\n", "key.gpg": packages.sign()}
    steps = "\n".join(line.lstrip(" ") for line in steps.splitlines())
    project.write(f"FROM {INSTALLER}\n{steps}\n", files)
    said = project.lock().stderr
    assert not project.locked["open"], said
    assert [name.replace("_", "-").split("-")[0] for name in project.names()] == expected
    project.forget()
    project.build("--offline", "--no-cache")
    assert project.differences_from_docker() == []


@full
def test_uv_is_locked(project, packages):
    packages.sdist("gamma", "1.0")
    steps = "RUN --mount=source=uv,target=/uv /uv pip install -q --system -i URL/simple alpha gamma"
    project.write(f"FROM {INSTALLER}\n{steps}\n")
    shutil.copy(conda_program("uv", "0.9"), project.root / "uv")
    said = project.lock().stderr
    assert [name.split("-")[0] for name in project.names()] == [
        "alpha",
        "beta",
        "gamma",
        "maker",
    ], said
    release_newer(packages)
    project.forget()
    first = project.build("--offline", EPOCH)
    assert project.run("python3 -c 'import beta, gamma; print(beta.VERSION)'") == "1.0"
    assert project.run("grep -rl /dev/pinwheel /usr/local /root /var/tmp || true") == ""
    assert project.build("--offline", EPOCH, "--no-cache") == first
    assert project.run("find /usr/local -name uv_cache.json") == ""


@full
def test_micromamba_is_locked(project, packages):
    packages.conda("lower", "1.0")
    packages.conda("upper", "1.0", ["lower"])
    project.write(f"""
        FROM {INSTALLER}
        ENV MAMBA_CHANNEL_ALIAS=URL/conda
        RUN --mount=source=mamba,target=/mamba /mamba create -y -p /env -c made-up upper
    """)
    shutil.copy(conda_program("micromamba", "2"), project.root / "mamba")
    said = project.lock().stderr
    assert project.names() == ["lower-1.0-0.tar.bz2", "upper-1.0-0.tar.bz2"], said
    packages.conda("lower", "2.0")
    project.forget()
    first = project.build("--offline", EPOCH)
    assert project.run("cat /env/share/lower") == "1.0"
    record = json.loads(project.run("cat /env/conda-meta/lower-*.json"))
    assert record["url"] == f"{packages.url}/conda/made-up/linux-64/lower-1.0-0.tar.bz2"
    assert project.run("grep -rl /dev/pinwheel /env /root /var/tmp || true") == ""
    assert project.build("--offline", EPOCH, "--no-cache") == first


@full
def test_locking_again_moves_only_what_is_needed_or_named(project, packages):
    project.write(
        f"{BOTH}\n    FROM app AS child\n    RUN --network=none touch /child\n    FROM child AS last\n    RUN true"
    )
    project.lock()
    before = project.names()
    release_newer(packages)
    packages.remove(*packages.old)
    assert project.lock().stdout == "Everything was locked already.\n"

    packages.deb("extra", "1.0")
    replace(project.root / "Dockerfile", "-y tool", "-y tool extra")
    said = project.pinwheel("build", "Dockerfile", status=2).stderr
    assert "Dockerfile:3: app has changed since it was locked" in said
    assert "`pinwheel lock`" in said
    changes = project.lock("--format=json").json
    assert changes["moved"] == {"app": ["deb/extra: none -> 1.0"]}
    assert changes["rebuilds"] == {"Dockerfile": ["app", "last"]}
    assert project.names() == sorted([*before, "extra_1.0_all.deb"])

    packages.deb("picky", "1.0", Depends="libtool (>= 2)")
    replace(project.root / "Dockerfile", "tool extra", "tool picky")
    assert project.lock("--format=json").json["moved"]["app"] == [
        *("deb/extra: 1.0 -> none", "deb/libtool: 1.0~rc+1 -> 2.0", "deb/picky: none -> 1.0")
    ]

    packages.wheel("alpha", "2.0", ["beta"])
    assert "app:\n  pypi/alpha: 1.0 -> 2.0\nThis" in project.lock("--update=alpha").stdout
    assert "app:\n  pypi/beta: 1.0 -> 2.0\nThis" in project.lock("--update=app").stdout
    said = project.pinwheel("lock", "Dockerfile", "--update=alpah", status=2).stderr
    assert "no package, stage or base alpah" in said


@full
def test_pip_moves_what_a_new_requirement_needs(project, packages):
    project.write(f"FROM {INSTALLER} AS app\nRUN {PIP} alpha")
    project.lock()
    release_newer(packages)
    packages.wheel("alpha", "2.0", ["beta"])
    packages.wheel("picky", "1.0", ["beta>=2"])
    replace(project.root / "Dockerfile", "alpha", "alpha picky")
    moved = project.lock("--format=json").json["moved"]
    assert moved == {"app": ["pypi/beta: 1.0 -> 2.0", "pypi/picky: none -> 1.0"]}


FETCH = "python3 -c 'import urllib.request as r; print(r.urlopen(\"URL/\").status)'"


def test_a_download_whose_failure_is_hidden_keeps_its_stage_open(project):
    project.write(f"FROM {INSTALLER} AS app\nRUN true")
    project.lock()
    project.write(f"FROM {INSTALLER} AS app\nRUN {FETCH} 2>/dev/null | cat > /status")
    said = project.pinwheel("build", "Dockerfile", status=1).stderr
    assert "this step tried to reach the network" in said

    assert "app stays open" in project.lock().stderr
    assert list(project.locked["open"]) == ["app"]
    assert (
        "offline"
        in project.pinwheel("build", "Dockerfile", "--offline", "--no-cache", status=1).stderr
    )
    project.build()
    assert project.run("cat /status") == "200"


@full
def test_a_child_can_use_the_lists_of_its_locked_parent(project, packages):
    packages.deb("extra", "1.0")
    parent = (
        f"FROM {INSTALLER} AS parent\n{SOURCE}\nRUN apt-get update && apt-get install -y tool\n"
    )
    project.write(parent)
    project.lock()
    project.build()
    for program in ("apt-get", "apt"):
        installed = project.run(f"{program} install -y extra >&2; cat /usr/share/extra", "host")
        assert installed == "1.0"
    project.write(f"{parent}FROM parent AS child\nRUN apt-get install -y extra")
    project.lock()
    assert "extra_1.0_all.deb" in project.names()
    project.build("--offline")
    assert project.run("cat /usr/share/extra") == "1.0"


@full
def test_a_file_that_left_the_mirror_comes_from_the_snapshot_of_the_locks_date(project, packages):
    project.write(BOTH)
    project.lock()
    # The archive's import of that day came too early for the file.
    date = datetime.strptime(project.locked["files"]["app"]["date"], "%Y-%m-%dT%H:%M:%SZ")
    later = f"{date + timedelta(days=1):%Y%m%dT%H%M%SZ}"
    shutil.copytree(packages.root / "apt", packages.root / "past/apt" / later)
    packages.remove(packages.old[0])
    project.forget()
    project.build(
        "--offline", f"--package-source=snapshot={packages.url}/past/@PATH@/@SNAPSHOTID@/"
    )
    assert project.run(VERSIONS) == "1.0~rc+1 1.0"


@full
def test_the_shared_store_keeps_the_files(project, packages, repository):
    project.write(BOTH)
    project.lock(f"--shared-store={repository}", "--shared-store-write")
    shutil.rmtree(packages.root)
    project.forget()
    project.build("--offline", "--no-cache", f"--shared-store={repository}")
    assert project.run(VERSIONS) == "1.0~rc+1 1.0"


@full
def test_a_push_refuses_a_lock_that_is_old_or_short_of_a_file(project, packages, repository):
    project.write(BOTH)
    project.lock()
    push = ("build", "Dockerfile", "--push", "-t", f"{repository}-release:1")
    replace(project.root / "Dockerfile", "-y tool", "-y --install-recommends tool")
    assert "app has changed since" in project.pinwheel(*push, status=2).stderr

    project.write(BOTH)
    release_newer(packages)
    packages.remove(*packages.old)
    project.forget()
    project.build(*(flags := (project.no_snapshots, "--unlocked-fallback=app")))
    assert "cannot be built from its lock" in project.pinwheel(*push, *flags, status=1).stderr


@full
@pytest.mark.parametrize("kind", ["folder", "registry"])
def test_an_archive_is_enough(project, packages, kind, request):
    place = project.home / "archive"
    if kind == "registry":
        place = f"oci://{request.getfixturevalue('repository')}-archive:1"
    project.write(BOTH)
    said = project.pinwheel("archive", "Dockerfile", f"--to={place}", status=2).stderr
    assert "cannot hold what is not locked" in said
    project.lock()
    assert (
        "1 base, 0 pins and 4 package files"
        in project.pinwheel("archive", "Dockerfile", f"--to={place}").stdout
    )
    shutil.rmtree(packages.root)
    project.forget()
    project.build("--offline", "--no-cache", f"--archive={place}")
    assert project.run(VERSIONS) == "1.0~rc+1 1.0"


@full
def test_another_index_is_never_served_from_the_old_ones_lock(project, packages):
    other = Packages(packages.root / "next", f"{packages.url}/next")
    other.wheel("beta", "0.5")
    project.write(f"""
        FROM {INSTALLER} AS settings
        ARG INDEX=simple
        RUN true
        FROM settings AS app
        RUN pip install --index-url URL/$INDEX beta
    """)
    project.lock()
    changed = "--build-arg=INDEX=next/simple"
    said = project.pinwheel("build", "Dockerfile", changed, status=2).stderr
    assert "Dockerfile:5: app has changed since it was locked" in said
    replace(project.root / "Dockerfile", "INDEX=simple", "INDEX=next/simple")
    assert project.lock("--format=json").json["moved"] == {"app": ["pypi/beta: 1.0 -> 0.5"]}


@full
def test_locking_leaves_a_cache_mount_as_it_is(project, nonce):
    step = f"RUN --mount=type=cache,id=ccache-{nonce},target=/c echo {nonce} >> /c/runs"
    step += " && cp /c/runs /"  # BuildKit leaves the id out of its key, so the command has a nonce.
    project.write(f"FROM {INSTALLER}\n{step}")
    project.build()
    project.lock()
    project.build()
    assert project.run("wc -l < /runs") == "2"


@full
def test_lint_and_the_provenance_tell_which_stages_are_open(project, repository):
    project.write(f"{BOTH}\n    FROM app AS last\n    RUN {FETCH} 2>/dev/null")
    project.lock()
    said = project.pinwheel("lint", "Dockerfile", status=1).stdout
    assert "Dockerfile:6" in said
    assert "last is built with the network" in said
    name = f"{repository}-told"
    pushed = project.pinwheel(
        "build", "Dockerfile", "--push", "--provenance=true", "-t", f"{name}:1", "--format=json"
    )
    digest = pushed.json["images"][0]["digest"]
    registry = Repository(names.parse(name))
    (attached,) = (
        registry.manifest(one["digest"])
        for one in registry.manifest(digest.replace(":", "-")).json["manifests"]
        if "in-toto" in one["artifactType"]
    )
    statement = json.loads(registry.read_blob(attached.json["layers"][0]["digest"]))
    definition = statement["predicate"]["buildDefinition"]
    stages = definition["internalParameters"]["stages"]
    assert {stage["name"]: stage["open"] for stage in stages} == {"app": False, "last": True}
    sha256 = hashlib.sha256(project.packages.old[1].read_bytes()).hexdigest()
    wheel = {"name": "pypi/beta-1.0-py3-none-any.whl", "digest": {"sha256": sha256}}
    assert {**wheel, "annotations": {"role": "locked file"}} in definition["resolvedDependencies"]
