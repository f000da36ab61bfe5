"""docs/develop.md as it is written, and what it promises of --source and the shell."""

import json
import os
import pty
import re
import select
import subprocess
import sys

import pytest

from support import tutorial
from support.cli import Output
from support.engines import BUSYBOX, PYTHON, compiler_image
from support.files import GIT_ENV, ROOT, commit, git, write
from support.nested import Pants
from support.registry import Registry
from support.slow import full

COPIES_PIN = f"FROM scratch AS lib-src\nFROM {BUSYBOX} AS app\nCOPY --from=lib-src / /lib-files/\n"


@pytest.fixture
def env(docker_env, tmp_path):
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "PINWHEEL_CACHE": str(tmp_path / "cache")}
    return {**GIT_ENV, **os.environ, **docker_env, **own}


@pytest.fixture
def pinwheel(env, tmp_path):
    def run(*args, status=0, stdin=""):
        argv = [sys.executable, "-m", "pinwheel", *map(str, args)]
        options = {"cwd": tmp_path / "repo", "env": env, "text": True, "input": stdin}
        done = subprocess.run(argv, capture_output=True, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback (most" not in done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def lib(tmp_path, nonce):
    """The checkout of a pin that the repository beside it reads."""
    head = commit(tmp_path / "lib", {"a.c": nonce, ".gitignore": "*.o"})
    pin = f'repo = "{tmp_path}/lib"\ncommit = "{head}"\n'
    commit(tmp_path / "repo", {"3rdparty/lib/pin.toml": pin, "Dockerfile": COPIES_PIN})
    return tmp_path / "lib"


def test_the_page_edits_rebuilds_fails_opens_the_shell_and_mends(engine, env, tmp_path, nonce):
    page = (ROOT / "docs/develop.md").read_text()
    page = page.replace("debian:trixie", compiler_image(engine, tmp_path / "base"))
    page = re.sub("(?m)^RUN apt-get .*", f"RUN touch /{nonce}", page)
    # A stage of another name has a compiler cache of its own.
    tutorial.follow(page.replace("kernels-build", f"kernels-{nonce}"), tmp_path, env)


def test_a_checkout_gives_the_files_of_the_commit_that_it_would_become(pinwheel, lib, tmp_path):
    commit(tmp_path / "inner", {"inner.h": "h", ".gitignore": "*.tmp"})
    git(lib, "submodule", "--quiet", "add", tmp_path / "inner", "third/inner")
    commit(lib, {"gone.c": "", ".dockerignore": "*", "kept.o": ""})
    git(lib, "add", "--force", "kept.o")
    write(lib, {"a.c": "edited", "new dir/é.c": "", "a.o": "", "third/inner/x.tmp": ""})
    (lib / "gone.c").unlink()
    (lib / "link").symlink_to("a.c")
    (lib / "a.c").chmod(0o700)
    pinwheel("build", ".", f"--source=lib={lib}", f"--output={tmp_path}/from-checkout")
    pin = f'repo = "{lib}"\ncommit = "{commit(lib)}"\n'
    write(tmp_path / "repo", {"3rdparty/lib/pin.toml": pin})
    pinwheel("build", ".", f"--output={tmp_path}/from-pin")
    listing = "find . -printf '%p %y %m %l\n' | sort; cat a.c"
    one, other = (
        subprocess.check_output(listing, shell=True, cwd=tmp_path / name / "lib-files", text=True)
        for name in ("from-checkout", "from-pin")
    )
    assert one == other
    assert "./third/inner/inner.h f 644" in one


def test_other_bytes_of_the_same_size_and_time_reach_the_image(pinwheel, lib):
    for content in ("aaaa", "bbbb", "aaaa"):
        os.utime(write(lib, {"a.c": content}) / "a.c", (1e9, 1e9))
        run = ("run", "Dockerfile", f"--source=lib={lib}", "--command=cat /lib-files/a.c")
        assert pinwheel(*run).stdout == content


def test_a_shell_has_the_checkout_its_steps_scripts_and_the_compiler_cache(
    pinwheel, lib, tmp_path, nonce
):
    mounts = "--mount=from=lib-src,target=/src --mount=source=compile,target=/compile"
    mounts += " --mount=type=cache,id=cc,target=/cache"
    steps = f"FROM {BUSYBOX} AS s{nonce}\nRUN --network=none {mounts} sh /compile"
    files = {
        "compile": "cat /src/a.c >> /cache/seen",
        "Dockerfile": f"FROM scratch AS lib-src\n{steps}",
    }
    write(tmp_path / "repo", files)
    flags = ("run", "Dockerfile", f"--source=lib={lib}", "--compiler-cache=cc", "-c")
    pinwheel(*flags, "echo edited > /src/b.o && sh /compile")
    assert (lib / "b.o").read_text() == "edited\n"
    assert pinwheel(*flags, "cat /cache/seen").stdout == nonce * 2


def test_run_takes_the_flags_of_docker_run_and_they_change_no_key(pinwheel, lib, tmp_path):
    pinwheel("run", "Dockerfile", "-c", "true")
    flags = (
        "-e",
        "A=a b",
        "-v",
        f"{lib}:/m:ro",
        "-w/m",
        "-u",
        "7",
        "--shm-size=3m",
        "--network",
        "none",
    )
    command = (
        'echo "$A" $(id -u) *.c $(ls /sys/class/net | grep -x lo); df -k /dev/shm | grep -cw 3072'
    )
    done = pinwheel("run", "-i", "--rm", "Dockerfile", *flags, "-c", command)
    assert done.stdout == "a b 7 a.c lo\n1\n"
    assert "Pinwheel built 0" in done.stderr
    assert pinwheel("run", "Dockerfile", "--entrypoint=pwd", "-w", "/etc").stdout == "/etc\n"


def test_nothing_of_a_checkout_is_shared_or_published(pinwheel, lib, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        store = (f"--shared-store={registry.host}/store", "--shared-store-write")
        pinwheel("build", ".", f"--source=lib={lib}", *store)
        push = ("build", ".", "--push", f"--tag={registry.host}/app")
        assert "stands in for" in pinwheel(*push, f"--source=lib={lib}", status=2).stderr
        said = pinwheel(*push, f"--build-context=lib-src={lib}", status=2).stderr
        assert "3rdparty/lib/pin.toml: app reads a context named lib-src in place of" in said
        assert {method for method, *_ in registry.requests()} <= {"GET", "HEAD"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source=lib"], "is not PIN=DIR"),
        (["--source=libb=../lib"], "did you mean lib?"),
        (["--source=lib=../absent"], "absent: it is no folder"),
        (["--source=lib=../lib", "--build-context=lib-src=."], "no selected stage reads the files"),
    ],
)
def test_a_source_that_would_have_no_effect_is_refused(pinwheel, lib, flags, message):
    assert message in pinwheel("build", ".", *flags, status=2).stderr


@full
def test_the_shell_has_what_the_step_saw_and_no_image_keeps_a_secret(
    pinwheel, engine, tmp_path, nonce
):
    text = f"""
        FROM {BUSYBOX} AS tools
        RUN --network=none mkdir /out && echo tool > /out/tool
        FROM {BUSYBOX} AS parent
        ARG INHERITED=above
        RUN --network=none mkdir "/hidden by mount" && touch "/hidden by mount/old"
        FROM parent
        ARG GIVEN
        WORKDIR /work
        USER 1234:5678
        RUN --network=none --mount=type=cache,id={nonce},target=/cache,uid=1234 \\
            --mount=from=tools,source=/out,target="/hidden by mount" --mount=source=f,target=f \\
            --mount=type=secret,id=word,uid=1234 <<EOF
        set -e
        echo left > /cache/left
        echo "ran with $(cat f)"
        false
        EOF
    """
    write(tmp_path / "repo", {"Dockerfile": text, "f": nonce, "word": "hush"})
    typed = """
        echo $INHERITED "$GIVEN" $PWD $(id -u):$(id -g) $(cat /cache/left /run/secrets/word)
        ls "/hidden by mount"
        /.pinwheel-shell/step; echo "status $?"; grep -rl hu''sh /.pinwheel-shell /cache /work
        exit 0
    """
    images = set(engine.run("images", "--quiet", "--no-trunc", "localhost/pinwheel").split())
    flags = ("--build-arg=GIVEN=a 'b'  $c", "--secret=id=word,src=word", "--shell-on-failure")
    done = pinwheel("build", ".", *flags, status=1, stdin=typed)
    lines = re.sub(r"(?m)^/work \$ ", "", done.stdout).strip().splitlines()
    seen = "above a 'b'  $c /work 1234:5678 left hush"
    assert lines[-4:] == [seen, "tool", f"ran with {nonce}", "status 1"], done.stdout
    assert "This is the state before Dockerfile:10." in done.stderr
    for image in (
        set(engine.run("images", "--quiet", "--no-trunc", "localhost/pinwheel").split()) - images
    ):
        assert "pinwheel-shell" not in engine.attempt("history", "--no-trunc", image).stdout


@full
def test_on_a_terminal_the_up_arrow_gives_the_command(env, tmp_path, nonce):
    write(tmp_path, {"Dockerfile": f"FROM {PYTHON}\nRUN echo {nonce}-$((6 * 7)) && false\n"})
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "pinwheel", "build", ".", "--shell-on-failure", "--quiet"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(argv, cwd=tmp_path, env=env, **streams) as process:
        os.close(theirs)
        # Each prompt is found by what comes before it, since the failure's text has those words too.
        dialogue = ((b"history of bash.*# ", b"\x1b[A\n"), (f"{nonce}-42.*# ".encode(), b"exit\n"))
        for awaited, typed in dialogue:
            said = b""
            while not re.search(awaited, said, re.DOTALL):
                if not select.select([ours], [], [], 60)[0]:
                    os.close(ours)
                    process.kill()
                    pytest.fail(f"it waits after {said}")
                said += os.read(ours, 1000)
            os.write(ours, typed)
        assert process.wait(60) == 1
    os.close(ours)


def test_a_run_that_fails_writes_its_trace(pinwheel, tmp_path, nonce):
    write(tmp_path / "repo", {"Dockerfile": f"FROM {BUSYBOX} AS app\nRUN false {nonce}"})
    pinwheel("build", ".", "--trace=../trace.json", status=1)
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "Building app" in [span["name"] for span in spans]


def test_a_failure_shows_the_first_error_among_much_output(pinwheel, engine, tmp_path, nonce):
    # All on one stream, since BuildKit keeps no order between a step's two.
    text = f"""
        FROM {compiler_image(engine, tmp_path / "base")}
        COPY a.c a.h /
        RUN seq 100; gcc -c a.c 2>&1; seq -f 'cleaning up %g' 300; exit 1
    """
    files = {"Dockerfile": text, "a.c": '#include "a.h"\nint b = two;', "a.h": "int a = one;"}
    write(tmp_path / "repo", files)
    said = pinwheel("build", ".", status=1).stderr
    assert "  | In file included from a.c:1:\n  | a.h:1:9: error: 'one' undeclared" in said
    assert "  | cleaning up 300\n" in said
    assert "| cleaning up 100" not in said


@full
def test_pants_takes_a_source_runs_a_stage_and_opens_the_shell(lib, tmp_path, docker_env):
    build = """
        dockerfile_stages(name="s")
        release_image(name="image", stage=":s#app", repository="app", registries=["localhost:1"])
    """
    text = f"{COPIES_PIN}RUN --network=none grep -q good /lib-files/a.c\n"
    files = {"BUILD": build, "3rdparty/lib/BUILD": "source_pin()", "Dockerfile": text}
    source = "--pinwheel-source=lib=../lib"
    with Pants(
        write(tmp_path / "repo", files), tmp_path / "state", docker_env
    ).configure() as pants:
        for content in ("good one", "good two"):
            write(lib, {"a.c": content})
            assert pants(source, "run", ":s#app", "--", "cat", "/lib-files/a.c").stdout == content
        assert f"LIB_SOURCE={lib}\n" in pants(source, "pins", ":image").stdout
        assert "LIB_COMMIT" not in pants(source, "pins", ":image").stdout
        assert "stands in for this pin" in pants.attempt(source, "publish", ":image").error

        write(lib, {"a.c": "good three"})
        pants(source, "--pinwheel-trace=trace.json", "--pinwheel-provenance", "package", ":image")
        spans = json.loads((pants.root / "trace.json").read_text())["traceEvents"]
        assert "Building //:s#app" in [span["name"] for span in spans]
        documents = "".join(file.read_text() for file in pants.root.glob("dist/*.json"))
        assert "a working checkout" in documents
        assert str(lib) not in documents

        write(lib, {"a.c": "bad"})
        shell, typed = (source, "--pinwheel-shell-on-failure"), "cat /lib-files/a.c"
        opened = pants.attempt(*shell, "run", ":image", stdin=typed)
        assert (opened.status, "bad" in opened.stdout) == (1, True)
        command = pants.attempt(*shell, "package", ":image").error.partition("one use: ")[2]
        argv = command.splitlines()[0].split()
        assert "bad" in subprocess.run(argv, input=typed, text=True, capture_output=True).stdout
