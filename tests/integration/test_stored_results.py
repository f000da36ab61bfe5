"""An image holds what its record names, and a consumer is rebuilt exactly when Docker's differs."""

import io
import os
import socket
import stat
import tarfile

import pytest

from pinwheel.engine.client import stored_name
from support.drivers import ON_DRIVER, own_builder_only
from support.engines import BUSYBOX, PYTHON
from support.files import replace, write
from support.slow import full
from support.team import prune_build_cache

RANDOM = "cat /proc/sys/kernel/random/uuid"
LIST = "find . | sort | xargs stat -c '%N %F %a %u:%g %h %s %t,%T'; find . -type f | sort | xargs -r cat"

READS = {
    "folder": "COPY --from=builder /out/lib /got",
    "file": "COPY --from=builder /out/lib/a.so /got/renamed",
    "wildcard": "COPY --from=builder /out/*/*.so /got/",
    "link": "ARG AT=current\nCOPY --from=alias /out/$AT/ /got/",
    "mount": "RUN --network=none --mount=from=builder,source=/out/lib,target=/m cp -a /m /got",
}
CHANGES = [
    "echo other > /unread; chmod 700 /out/lib; echo other > /out/old/b.so",
    pytest.param("echo other > /unread; echo other > /out/notes", marks=full),
    pytest.param("chmod 700 /out/lib", marks=full),
    pytest.param("echo other > /out/lib/a.so", marks=full),
    pytest.param("chown 5:6 /out/lib/b.txt", marks=full),
    pytest.param("ln -sfn old /out/current", marks=full),
    pytest.param("echo c > /out/old/c.so", marks=full),
    pytest.param("mv /out/old/b.so /out/old/c.so", marks=full),
    pytest.param("mkdir /out/lib/empty", marks=full),
    pytest.param("ln /out/lib/a.so /out/lib/c.txt", marks=full),
    pytest.param("touch -d 2020-01-01 /out/lib/a.so", marks=full),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_consumer_is_keyed_by_the_paths_that_it_reads(machine, nonce, change):
    text = f"""
FROM {BUSYBOX} AS builder
RUN --network=none mkdir -p /out/lib /out/old && ln -s lib /out/current \\
    && echo {nonce} | tee /out/lib/a.so /out/lib/b.txt > /out/old/b.so && CHANGE
FROM builder AS alias
"""
    for name, read in READS.items():
        text += f"FROM {BUSYBOX} AS {name}\n{read}\nRUN --network=none cd /got; ({LIST}) > /seen\n"
    text += f"FROM {BUSYBOX} AS all\n" + "".join(
        f"COPY --from={n} /seen /seen/{n}\n" for n in READS
    )
    text += "FROM scratch AS seen\nCOPY --from=all /seen /\n"
    write(machine.folder, {"Dockerfile": text.replace("CHANGE", "true")})
    before = machine.files_by_pinwheel()
    write(machine.folder, {"Dockerfile": text.replace("CHANGE", change)})
    built, dockers = machine.built(), machine.files_by_docker("--no-cache")
    assert machine.files_by_pinwheel() == dockers
    assert {*built} & {*READS} == {name for name in READS if before[name] != dockers[name]}


def test_a_path_that_the_stage_lacks_fails_at_its_line(machine, nonce):
    text = f"FROM {BUSYBOX} AS b\nRUN echo {nonce} > /out\nFROM {BUSYBOX}\nCOPY --from=b /uot /"
    write(machine.folder, {"Dockerfile": text})
    said = machine.pinwheel("build", ".", status=1).stderr
    assert "Dockerfile:4: stage stage-1 failed" in said and '"/uot": not found' in said


@own_builder_only("gives its results as layers, which hold no such attribute")
def test_an_attribute_that_a_script_sets_on_a_path_that_is_read_counts(machine, nonce):
    """No file gets a new time from the change, so the layers that hold the files stay the same."""
    text = f"""
        FROM {PYTHON} AS build
        RUN --network=none mkdir /out; echo {nonce} > /out/f
        ARG VALUE
        RUN --network=none --mount=source=set.py,target=/tmp/set.py python3 -B /tmp/set.py $VALUE
        FROM {PYTHON} AS app
        COPY --from=build /out /out
        RUN --network=none python3 -c "import os; print([os.getxattr('/out/f', n) for n in os.listxattr('/out/f')])" > /seen
        FROM scratch
        COPY --from=app /seen /
    """
    script = (
        "import os, sys\nfor one in sys.argv[1:]: os.setxattr('/out/f', 'user.x', one.encode())"
    )
    write(machine.folder, {"Dockerfile": text, "set.py": script})
    flags = [f"--build-arg=VALUE={value}" for value in ("1", "2", "", "1")]
    dockers = [machine.files_by_docker(flag) for flag in flags]
    assert [machine.files_by_pinwheel(flag) for flag in flags] == dockers
    assert len({files["seen"] for files in dockers}) == 3


@pytest.mark.parametrize("copy", ["COPY --link", "COPY"])
def test_plain_dockers_builds_change_no_stored_result(machine, tmp_path, nonce, copy):
    """Docker's run first gives the same bytes as ours, and then others."""
    text = f"""
        FROM {BUSYBOX} AS build
        RUN --network=none --mount=type=secret,id=word : {nonce}; mkdir /out; cp /run/secrets/word /out/
        FROM scratch AS component
        COPY --from=build /out/ /
        FROM scratch AS app
        {copy} --from=component / /
        COPY note /
    """
    write(machine.folder, {"Dockerfile": text, "note": "1"})
    secret = f"--secret=id=word,src={write(tmp_path, {'word': nonce})}/word"
    assert machine.files_by_pinwheel(secret) == machine.files_by_docker(secret)
    write(tmp_path, {"word": "other"})
    assert machine.files_by_docker(secret, "--no-cache")["word"] == b"other"
    write(machine.folder, {"note": "22"})
    assert machine.files_by_pinwheel(secret) == {"word": nonce.encode(), "note": b"22"}


def test_no_step_of_plain_docker_stands_in_for_ours_and_both_see_the_same(machine, nonce):
    # A buildkitd of its own gives each step a socket and variables for traces.
    seen = "(ls -A / /dev; ulimit -a; env | sort) | grep -Eiv 'otel|^traceparent' > /seen"
    text = f"FROM {BUSYBOX}\nRUN : {nonce}; {RANDOM} > /random; touch /seen; {seen}"
    write(machine.folder, {"Dockerfile": text})
    dockers, ours = machine.files_by_docker(), machine.files_by_pinwheel()
    assert ours["seen"].splitlines() == dockers["seen"].splitlines()
    assert [name for name in {*ours, *dockers} if ours.get(name) != dockers.get(name)] == ["random"]


def test_an_image_holds_one_run_of_a_stage_that_was_pruned(team, docker_env, machine, nonce):
    text = f"""
        FROM {team.busybox} AS key
        RUN : {nonce}; {RANDOM} > /key
        FROM key AS middle
        RUN cp /key /middle
        FROM middle AS server
        RUN cp /middle /server
        FROM {team.busybox} AS client
        COPY --from=key /key /key
        COPY version /
        RUN cp /key /client
        FROM scratch
        COPY --from=server /server /
        COPY --from=client /client /
    """
    machine.env.update(team.one.overrides, DOCKER_CONFIG=str(team.docker_config))
    write(machine.folder, {"Dockerfile": text, "version": "1"})
    first = machine.files_by_pinwheel()
    key = machine.pinwheel("build", "-q", "--compression=zstd", "--target=key", ".").stdout.strip()
    team.one.run("rmi", stored_name(key))
    prune_build_cache(team.one)
    write(machine.folder, {"version": "2"})
    second = machine.files_by_pinwheel()
    assert second["server"] == second["client"] != first["client"]


@pytest.mark.parametrize("use", ["FROM scratch AS {}\nCOPY --from=once /run /", "FROM once AS {}"])
def test_an_image_holds_one_run_of_a_sealed_stage_that_two_others_take(
    whole_team, team_machine, nonce, use
):
    machine, base = team_machine, whole_team.busybox
    text = (
        f"FROM {base} AS once\nRUN --network=none cp /proc/sys/kernel/random/uuid /run # {nonce}\n"
    )
    text += "".join(f"{use.format(name)}\nCOPY {name} /\n" for name in "ab")
    text += f"FROM {base}\nCOPY --from=a /run /first\nCOPY --from=b /run /second\n"
    write(machine.folder, {"Dockerfile": text, "a": "1", "b": "1"})
    machine.built()
    prune_build_cache(whole_team.one)
    write(machine.folder, {"b": "2"})
    files = machine.files_by_pinwheel()
    assert files["first"] == files["second"]


def test_a_mount_shows_the_mode_that_a_script_gave_a_stages_root(machine, nonce):
    text = f"""
        FROM {BUSYBOX} AS tree
        RUN --network=none --mount=source=script,target=/script sh /script; echo {nonce} > /id
        FROM {BUSYBOX} AS reader
        RUN --network=none --mount=from=tree,target=/m stat -c %a /m > /mode
        FROM scratch
        COPY --from=reader /mode /
    """
    for mode in ("700", "750"):
        write(machine.folder, {"Dockerfile": text, "script": f"chmod {mode} /"})
        assert machine.files_by_pinwheel() == {"mode": f"{mode}\n".encode()}


def test_two_contexts_that_once_held_the_same_file_are_told_apart(machine, nonce):
    text = """
        FROM scratch AS one
        COPY --from=a list /
        FROM scratch AS two
        COPY --from=b list /
        FROM scratch
        COPY --from=one /list /a
        COPY --from=two /list /b
    """
    write(machine.folder, {"Dockerfile": text, "a/list": nonce, "b/list": nonce})
    flags = ("--build-context=a=a", "--build-context=b=b")
    machine.built("--target=one", *flags)
    machine.built(*flags)
    write(machine.folder, {"a/list": "new"})
    assert machine.files_by_pinwheel(*flags) == {"a": b"new", "b": nonce.encode()}


def members(command, *flags):
    """Of the tar of a build, all but the times."""
    archive = command.__self__.folder.parent / "files.tar"
    command("build", *flags, f"--output=type=tar,dest={archive}", ".")
    with tarfile.open(fileobj=io.BytesIO(archive.read_bytes())) as tar:
        return {
            m.name: (m.type, m.mode, m.linkname, m.size, m.devmajor, m.devminor, m.pax_headers)
            for m in tar
        }


def test_links_devices_sockets_and_attributes_of_a_context_are_as_under_docker(
    machine, nonce, monkeypatch
):
    text = "FROM scratch\nCOPY files /whole\nCOPY files/b* /part/\nCOPY files/b2 /alone"
    files = write(machine.folder, {"Dockerfile": text, "files/a": nonce}) / "files"
    monkeypatch.chdir(files)  # A socket's path is short.

    def same_bytes_apart():
        os.remove("b2")
        write(files, {"b2": nonce})

    def socket_file():
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("socket")

    edits = [
        lambda: [os.link("a", name) for name in ("b1", "b2")],
        lambda: write(files, {"a": nonce[::-1]}),
        same_bytes_apart,
        lambda: (socket_file(), os.mkfifo("pipe")),
    ]
    if not ON_DRIVER:  # Its result comes as layers, which hold no such attribute.
        edits.append(lambda: os.setxattr("a", "user.note", b"1"))
    if os.geteuid() == 0:
        edits.append(lambda: os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3)))
    for second, edit in enumerate(edits):
        edit()
        # Or Docker would use its earlier copy of the file, whatever has changed. A new second also
        # gives new layers, which --output needs for an attribute. See "What no key holds".
        os.utime("a", (1e9 + second,) * 2)
        assert members(machine.pinwheel) == members(machine.docker, "--no-cache")
    assert machine.built() == []


def test_the_step_that_fills_a_cache_mount_runs_again_when_it_is_emptied(machine, nonce):
    mount = f"--network=none --mount=type=cache,id={nonce},target=/packages"
    text = f"""
        FROM {BUSYBOX} AS build
        RUN {mount} echo {nonce} > /packages/restored
        COPY src /src
        RUN {mount} mkdir /out && cp -r /src/. /packages/. /out/
        FROM scratch
        COPY --from=build /out /
    """
    write(machine.folder, {"Dockerfile": text, "src/a": "a"})
    assert {*machine.files_by_pinwheel()} == {"a", "restored"}
    (machine.folder / "src/a").rename(machine.folder / "src/b")  # It keeps its time.
    assert {*machine.files_by_pinwheel()} == {"b", "restored"}


@pytest.mark.parametrize("target", ["/pnpm/store", "/build"])
def test_no_cache_empties_a_mount_once_for_all_stages(machine, nonce, target):
    mount = f"--mount=type=cache,id={nonce},target={target}"
    text = f"""
        FROM {BUSYBOX} AS fetch
        RUN {mount} : {nonce}; echo fetched >> {target}/log
        FROM fetch AS install
        RUN {mount} cp {target}/log /log
        FROM scratch
        COPY --from=install /log /
    """
    write(machine.folder, {"Dockerfile": text})
    for flags in ((), ("--no-cache",)):
        assert machine.files_by_pinwheel(*flags) == {"log": b"fetched\n"}
    replace(machine.folder / "Dockerfile", "cp ", "cp -p ")
    assert machine.files_by_pinwheel() == {"log": b"fetched\n"}
