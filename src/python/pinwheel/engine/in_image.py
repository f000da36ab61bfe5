"""Runs pytest inside an image, on that image's Python. It can import nothing of Pinwheel."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

_PYTEST_ITSELF = ("pytest-", "pluggy-", "iniconfig-")
_RESULTS = Path("/pinwheel-results")
_EMPTY_PARAMETERS = (
    "This test has no parameters, so it checked nothing. If they come from files outside its "
    "folder, name those in --with or `dependencies`. If it may have none, set "
    "`empty_parameter_set_mark = skip` in pytest's configuration."
)


class _Plugin:
    """Skips what needs a missing GPU, and keeps a run that checked nothing from passing."""

    def __init__(self) -> None:
        self.gpu_cases: set[str] = set()
        self.passed_cases: set[str] = set()
        self.has_skipped = False

    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")

    def pytest_deselected(self, items: Sequence[Any]) -> None:
        self.gpu_cases.update(item.nodeid for item in items if item.get_closest_marker("gpu"))

    def pytest_runtest_setup(self, item: Any) -> None:
        import pytest

        if item.get_closest_marker("gpu"):
            self.gpu_cases.add(item.nodeid)
            if os.environ["PINWHEEL_GPU"] == "0":
                pytest.skip("this machine has no GPU")

    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, Any]:
        report = yield
        is_empty = report.skipped and "got empty parameter set" in str(report.longrepr)
        # A test has only a part of the checkout, so its data may have been left behind.
        if is_empty and not item.config.getini("empty_parameter_set_mark"):
            report.outcome, report.longrepr = "failed", _EMPTY_PARAMETERS
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.has_skipped |= report.skipped
        if report.when == "call" and report.passed:
            self.passed_cases.add(report.nodeid)

    def pytest_sessionfinish(self, session: Any) -> None:
        import pytest

        # As under --collect-only or --setup-only, for which pytest itself exits with 0.
        ran_nothing = not (self.passed_cases or self.has_skipped) or session.config.option.setuponly
        if session.exitstatus == pytest.ExitCode.OK and ran_nothing:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def add_notes(self, report: Path) -> None:
        """Adds what JUnit has no place for. `junit_reports.py` reads it."""
        gpu_cases_passed = self.gpu_cases & self.passed_cases
        if report.exists():
            with report.open("a") as file:
                file.write(f"\n<!-- pinwheel gpu_cases={len(self.gpu_cases)} -->\n")
                file.write(f"<!-- pinwheel gpu_cases_passed={len(gpu_cases_passed)} -->\n")


def _run_pytest() -> int:
    # The image's packages are under test, so ours only fill gaps. The PEX's own start-up would
    # hide them, and would unpack itself anew in every container.
    wheels = sorted((Path(__file__).parent / "pytest.pex" / ".deps").iterdir())
    first = [str(path) for path in wheels if path.name.startswith(_PYTEST_ITSELF)]
    last = [str(path) for path in wheels if str(path) not in first]
    sys.path[:] = [*first, *sys.path[1:], *last]
    os.environ.setdefault("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    import pytest

    # First, so that a `gpu` test counts as skipped for want of one even if it has a `skipif` too.
    pytest.hookimpl(tryfirst=True)(_Plugin.pytest_runtest_setup)
    pytest.hookimpl(wrapper=True)(_Plugin.pytest_runtest_makereport)
    plugin, report = _Plugin(), _RESULTS / "junit.xml"
    # The test's files are read-only, and pytest would keep its cache among them.
    cache = os.path.join(tempfile.gettempdir(), ".pytest_cache")
    options = [f"--junitxml={report}", f"--override-ini=cache_dir={cache}", "-rfEs"]
    status = int(pytest.main([*options, *sys.argv[1:]], plugins=[plugin]))
    plugin.add_notes(report)
    return status


def main() -> int:
    """Runs the tests as process 1, until they end or the caller's pipe closes."""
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
    (_RESULTS / "status").write_text(str(status))
    return status


if __name__ == "__main__":
    sys.exit(main())
