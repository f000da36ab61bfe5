"""Runs pytest inside an image, on that image's Python. It can import nothing of Pinwheel."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import Any

_PYTEST_ITSELF = ("pytest-", "pluggy-", "iniconfig-")


class _Gpu:
    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")

    def pytest_runtest_setup(self, item: Any) -> None:
        import pytest

        if item.get_closest_marker("gpu") and os.environ["PINWHEEL_GPU"] == "0":
            pytest.skip("this machine has no GPU")


def _run_pytest() -> int:
    # The image's packages are under test, so ours only fill gaps. The PEX's own start-up would
    # hide them, and would unpack itself anew in every container.
    wheels = sorted((Path(__file__).parent / "pytest.pex" / ".deps").iterdir())
    first = [str(path) for path in wheels if path.name.startswith(_PYTEST_ITSELF)]
    last = [str(path) for path in wheels if str(path) not in first]
    sys.path[:] = [*first, *sys.path[1:], *last]
    os.environ.setdefault("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    import pytest

    options = ["-p", "no:cacheprovider", "-rfEs", "--rootdir=."]
    return int(pytest.main([*options, *sys.argv[1:]], plugins=[_Gpu()]))


def main() -> int:
    """As process 1, ends the container when the tests end or the caller's pipe closes."""
    tests = os.fork()
    if not tests:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return _run_pytest()
    watcher = os.fork()
    if not watcher:
        sys.stdin.buffer.read()
        return 0
    while (ended := os.wait())[0] not in (tests, watcher):
        pass
    if ended[0] == watcher:  # The kernel kills the rest when process 1 ends.
        return 128 + signal.SIGKILL
    status = os.waitstatus_to_exitcode(ended[1])
    status = status if status >= 0 else 128 - status
    # Docker's own status does not tell a failed test from a failed engine. This file does.
    Path("/pinwheel-results/status").write_text(str(status))
    return status


if __name__ == "__main__":
    sys.exit(main())
