"""A process that has imported the library, and forks for each scheduler and each worker.

Importing takes longer than a run that changes nothing. The server keeps no state, ends with the
process that started it, and is not needed: without it each process starts anew.
"""

from __future__ import annotations

import gc
import importlib
import marshal
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Callable

_RUNNABLE = (
    "pinwheel.execute.processes.scheduler_process",
    "pinwheel.execute.processes.worker",
)
_COMMON = (
    *("pinwheel.commands.test", "pinwheel.commands.publish"),
    *(
        "pinwheel.execute.calls",
        "pinwheel.execute.finished_images",
        "pinwheel.release.image_release",
    ),
    *("pinwheel.cache.shared", "netrc", "concurrent.futures.thread", "encodings.idna"),
    *("pinwheel.cache.packs", "h2.connection", "zstandard"),
)


def library_code(root: Path = Path(__file__).parents[3]) -> dict[str, bytes]:
    files = (*root.glob("pinwheel/**/*.py"), *root.glob("pinwheel/*/scripts/*"))
    return {str(file.relative_to(root)): file.read_bytes() for file in files}


class ForkServer:
    """The starter's end."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._lock, self._env, self._address = threading.Lock(), dict[str, str](), ""

    def python(self, env: Mapping[str, str]) -> tuple[str, ...]:
        """A command to use in place of `python -s`, with this environment."""
        with self._lock:
            # Python reads the locale and its path only as it starts.
            if not self.process or self.process.poll() is not None or env != self._env:
                self.stop()
                try:
                    self._start(env)
                except OSError:  # Such as a TMPDIR that is too long for a socket's name.
                    return sys.executable, "-s"
            client = str(Path(__file__).with_name("fork_client.py"))
            return sys.executable, "-I", "-S", client, self._address

    def stop(self) -> None:
        """Running jobs go on."""
        if self.process:
            self.process.communicate()
            shutil.rmtree(os.path.dirname(self._address), ignore_errors=True)
        self.process = None

    def _start(self, env: Mapping[str, str]) -> None:
        folder = tempfile.mkdtemp(prefix="pinwheel-")  # Only this user can enter it.
        self._env, self._address = dict(env), os.path.join(folder, "socket")
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(self._address)
                listener.listen(socket.SOMAXCONN)
                self.process = subprocess.Popen(
                    [sys.executable, "-s", "-m", __name__, str(listener.fileno())],
                    cwd=folder,
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                    start_new_session=True,
                )
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def _serve(listener: socket.socket) -> None:
    code = library_code()
    mains = {name: importlib.import_module(name).run for name in _RUNNABLE}
    for name in _COMMON:
        importlib.import_module(name)
    if code != library_code():  # It was edited meanwhile, so nobody knows what was imported.
        return
    gc.freeze()  # Or each child's collector would copy every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                try:
                    listener.close()
                    _stand_in(connection, mains)
                finally:
                    os._exit(0)


def _stand_in(
    connection: socket.socket,
    mains: Mapping[str, Callable[[list[str]], int]],
) -> None:
    """Runs a client's job in its place. To return before the first answer is to decline."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as request:
        folder, env, (flag, module, *args) = marshal.load(request)
    if flag != "-m" or module not in mains:
        return
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(env)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    connection.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=_end_with, args=(connection,), daemon=True).start()
    status = _status_of(mains[module], args)
    sys.stdout.flush()
    sys.stderr.flush()
    os.closerange(0, 3)  # Their reader need not wait for this process to end.
    connection.sendall(b"%d\n" % status)


def _end_with(connection: socket.socket) -> None:
    """Ends this job when its client ends.

    Pants cancels a job by killing its process group, in which only the client is.
    """
    with suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def _status_of(main: Callable[[list[str]], int], args: list[str]) -> int:
    """Runs `main`, and gives the status with which the interpreter would end."""
    try:
        return main(args)
    except SystemExit as ending:
        if isinstance(ending.code, int) or ending.code is None:
            return ending.code or 0
        print(ending.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return 1


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as _listener:
        try:
            _serve(_listener)
        finally:
            os.unlink(_listener.getsockname())
            os.rmdir(os.path.dirname(_listener.getsockname()))
