"""A build that people can watch and stop, through the command as a process."""

import base64
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from support.drivers import own_builder_only
from support.engines import BUSYBOX, forky_plugin, private_engine
from support.files import write
from support.nested import Pants
from support.processes import command_lines
from support.slow import full, full_only

# `slow` can end only by being stopped, or once `broken` has failed and the test has let it go on.
THREE_STAGES = """
    FROM {base} AS early
    RUN echo {nonce} > /early
    FROM {base} AS slow
    COPY --from=early /early /
    RUN --mount=type=cache,id={nonce},target=/root/.npm touch /root/.npm/started \\
        && echo {nonce} is compiling && timeout {seconds} tail -f /dev/null {nonce}; touch /slow
    FROM {base} AS broken
    RUN --mount=type=cache,id={nonce},target=/root/.npm \\
        until test -e /root/.npm/started; do sleep 0.1; done; echo "k.hip:1:1: error: $((6 * 7))"; exit 1
    FROM scratch
    COPY --from=slow /slow /
    COPY --from=broken /broken /
"""


def start(machine, *args, **options):
    argv = [sys.executable, "-m", "pinwheel", *args]
    options = {"stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen(
        argv, cwd=machine.folder, env=machine.pinwheel_env, stdout=subprocess.DEVNULL, **options
    )


def read_until(process, text):
    said = ""
    while text not in said:
        line = process.stderr.readline()
        assert line, said
        said += line
    return said


def steps_with(nonce):
    """The program of each process that waits on the nonce, by its id."""
    running = command_lines()
    return {pid: argv[0] for pid, argv in running.items() if argv[-2:] == ["/dev/null", nonce]}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def endless(nonce):
    return f"FROM {BUSYBOX} AS build\nARG TOKEN\nRUN echo $((6 * 7)) ${{TOKEN:+set}} && tail -f /dev/null {nonce}"


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_steps_output_comes_while_it_runs_and_a_signal_ends_it(machine, nonce, how, status):
    write(machine.folder, {"Dockerfile": endless(nonce)})
    # A shell starts a background job with SIGINT ignored.
    reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start(machine, "build", "--build-arg=TOKEN=hush", ".", **reset) as process:
        said = read_until(process, "[build] 42 set")
        assert "[build] RUN echo" in said and "hush" not in said
        wait_until(lambda: steps_with(nonce))
        process.send_signal(how)
        assert process.wait() == status
        assert "Traceback" not in process.stderr.read()
    wait_until(lambda: not steps_with(nonce))


def test_sigterm_ends_a_test(machine, nonce):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}"})
    with start(machine, "test", "Dockerfile", f"--command=tail -f /dev/null {nonce}") as process:
        wait_until(lambda: steps_with(nonce))
        process.terminate()
        assert process.wait() == 143
    wait_until(lambda: not steps_with(nonce))


def test_a_terminal_shows_the_last_lines_of_a_running_step(machine, nonce):
    write(
        machine.folder,
        {"Dockerfile": endless(nonce).replace("echo $((6 * 7))", "seq 20 | sed s/^/line-/; echo")},
    )
    machine.env.update(CI="", TERM="xterm", COLUMNS="100", LINES="40")
    reader, writer = pty.openpty()
    with start(machine, "build", ".", stderr=writer) as process:
        os.close(writer)
        screen = b""
        while b"line-20" not in screen:
            screen += os.read(reader, 1 << 16)
        process.terminate()
    os.close(reader)
    last_frame = (
        screen.decode(errors="replace").partition("line-20")[0].rpartition("Building build")[2]
    )
    assert "=> [build] RUN seq" in last_frame
    assert "line-19" in last_frame and "line-12" not in last_frame


def test_rawjson_has_what_buildkits_has(machine, nonce):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}\nRUN --network=none echo {nonce}"})

    def printed(output):
        changes = [json.loads(line) for line in output.stderr.splitlines()]
        (log,) = [one for change in changes for one in change.get("logs") or ()]
        vertexes = [one for change in changes for one in change.get("vertexes") or ()]
        last = [one for one in vertexes if one["digest"] == log["vertex"]][-1]
        return log.keys(), base64.b64decode(log["data"]), last.keys() - {"inputs"}

    assert printed(machine.pinwheel("build", "--progress=rawjson", ".")) == printed(
        machine.run(forky_plugin("buildx"), "build", "--progress=rawjson", ".")
    )


def test_a_failure_stops_the_run_and_what_was_finished_is_kept(machine, nonce):
    write(
        machine.folder, {"Dockerfile": THREE_STAGES.format(base=BUSYBOX, nonce=nonce, seconds=900)}
    )
    said = machine.pinwheel("build", "--jobs=2", ".", status=1).stderr
    assert said.index("stage broken failed") < said.index("Stopped: Building slow")
    assert said.rstrip().splitlines()[-1].startswith("Fix: ")
    wait_until(lambda: not steps_with(nonce))
    assert machine.built("--target=early") in ([], ["early"])
    assert "[early] CACHED" in machine.said[-1] or "Building early" not in machine.said[-1]


def test_keep_going_shows_the_failure_at_once_and_builds_the_rest(machine, nonce):
    write(
        machine.folder, {"Dockerfile": THREE_STAGES.format(base=BUSYBOX, nonce=nonce, seconds=900)}
    )
    with start(machine, "build", "--jobs=2", "--keep-going", ".") as process:
        read_until(process, "| k.hip:1:1: error: 42")
        wait_until(lambda: "tail" in steps_with(nonce).values())
        (tail,) = [pid for pid, program in steps_with(nonce).items() if program == "tail"]
        os.kill(tail, signal.SIGTERM)
        assert "Finished: Building slow" in process.stderr.read()
        assert process.wait() == 1


@full
def test_pants_keeps_going_too(docker_env, tmp_path, nonce):
    files = {
        "Dockerfile": THREE_STAGES.format(base=BUSYBOX, nonce=nonce, seconds=15),
        "BUILD": 'dockerfile_stages(name="s")\nrelease_image(name="slow", stage=":s#slow")\n'
        'release_image(name="broken", stage=":s#broken")',
    }
    with Pants(
        write(tmp_path / "repo", files), tmp_path / "state", docker_env
    ).configure() as pants:
        failed = pants.attempt("--pinwheel-keep-going", "package", "//:slow", "//:broken")
        assert failed.status and "error: 42" in failed.stderr
        assert failed.stderr.index("stage broken failed") < failed.stderr.index(
            "Completed: Building //:s#slow"
        )


@own_builder_only("has limits of its own")
@pytest.mark.parametrize("limit", ["", *full_only("2000000")])
def test_a_long_output_is_whole_or_is_said_to_be_clipped(
    engine, machine, tmp_path, monkeypatch, nonce, limit
):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}\nRUN yes {nonce * 80} | head -n 3000"})
    if limit:
        monkeypatch.setenv("BUILDKIT_STEP_LOG_MAX_SIZE", limit)
    with private_engine(tmp_path / "engine") as private:
        private.start()
        engine.run("save", f"--output={tmp_path}/base.tar", BUSYBOX)
        private.engine.run("load", f"--input={tmp_path}/base.tar")
        machine.env["DOCKER_HOST"] = private.host
        said = machine.pinwheel("build", ".").stderr
    assert (said.count(f"] {nonce * 80}\n") == 3000) == (not limit)
    assert ("BuildKit has clipped the output" in said) == bool(limit)
