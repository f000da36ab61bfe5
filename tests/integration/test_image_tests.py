"""`pinwheel test` and `run` against what sh, pytest and docker do by themselves."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pinwheel import plan, run_tests
from support.cli import attempt
from support.engines import BUSYBOX, PYTHON
from support.files import commit, write
from support.slow import full_only

NO_SHELL = f"FROM scratch\nCOPY --from={BUSYBOX} /bin/busybox /bin/busybox"
PASSES = "def test_passes(): pass\n"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One for all, so that pytest's wheels are fetched once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def root(docker_env, cache, tmp_path, monkeypatch, nonce):
    """The working folder: a repository whose image has Python."""
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(cache)}.items():
        monkeypatch.setenv(name, value)
    commit(tmp_path / "repo", {"Dockerfile": f"FROM {PYTHON} AS app\nLABEL nonce={nonce}"})
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def results(*args):
    """The exit status of `pinwheel test`, and its results by name."""
    output = attempt("test", "Dockerfile", *args, "--format=json")
    assert output.status in (0, 1), output.stderr
    return output.status, {result["test"]: result for result in output.json["tests"]}


def outcomes(found):
    return {name: result["outcome"] for name, result in found.items()}


def plain_pytest(*args):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    argv = [sys.executable, "-B", "-m", "pytest", *args]
    return subprocess.run(argv, env=env, capture_output=True).returncode


def as_process(*args):
    """`run` replaces its process, so it cannot share this one."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    argv = [sys.executable, "-m", "pinwheel", *args]
    return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_a_command_passes_exactly_where_sh_succeeds(root):
    commands = [
        *("true && false", "false || true", "true ; false", "true | false", "true\nfalse"),
        *("! true", "test -n $(true)x -a -z `true`", "A=1; test $A != 1", "test /de[v] != /dev"),
        *("true < /absent", "false # || true", "cd /dev"),
    ]
    _, found = results(*(f"--command={command}" for command in commands))
    assert {command: found[command]["passed"] for command in commands} == {
        command: subprocess.run(["sh", "-c", command], capture_output=True).returncode == 0
        for command in commands
    }


def test_run_gives_the_output_and_status_of_sh(root):
    command = 'A="a  b"; echo "$A" | tr a c && exit 7'
    ours = as_process("run", "Dockerfile", "--command", command)
    theirs = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout) == (7, "c  b\n")


def test_without_a_shell_a_plain_command_gets_the_words_that_sh_would_give_it(root):
    write(root, {"Dockerfile": NO_SHELL})
    words = r"""printf '<%s>' 'a  && $b' "c \" \d" e\ f '' --g=h#i"""
    _, found = results(f"--command=/bin/busybox {words}", "--command=/bin/busybox false")
    assert [(result["passed"], result["output"]) for result in found.values()] == [
        (True, subprocess.check_output(["sh", "-c", words], text=True)),
        (False, "/bin/busybox false ended with status 1.\n"),
    ]
    assert as_process("run", "Dockerfile", "-c", "/bin/busybox echo 'a  b'").stdout == "a  b\n"
    refused = as_process("run", "Dockerfile", "-c", "/bin/busybox true && false")
    assert (refused.returncode, "the image has no /bin/sh" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    "rest", ["&& false", "\nfalse", '"$A"', "*", *full_only("; a", "> /a", "`a`", "~", "# a", "'a")]
)
def test_without_a_shell_what_needs_one_is_refused(root, rest):
    write(root, {"Dockerfile": NO_SHELL})
    output = attempt("test", "Dockerfile", f"--command=/bin/busybox true {rest}")
    assert (output.status, "the image has no /bin/sh" in output.stderr) == (2, True), output.stderr


@pytest.mark.parametrize("command", ["", " ", "# true"])
def test_a_command_that_runs_nothing_is_refused(root, command):
    output = attempt("test", "Dockerfile", f"--command={command}")
    assert (output.status, "runs nothing" in output.stderr) == (2, True)


def test_each_file_is_configured_as_plain_pytest_configures_it(root):
    strict = "filterwarnings = error"
    layouts = {
        "pytest_ini": {"pytest.ini": f"[pytest]\n{strict}"},
        "hidden_ini": {".pytest.ini": f"[pytest]\n{strict}"},
        "pyproject": {"pyproject.toml": '[tool.pytest.ini_options]\nfilterwarnings = ["error"]'},
        "tox": {"tox.ini": f"[pytest]\n{strict}", "tests/pyproject.toml": "[project]"},
        "setup_cfg": {"setup.cfg": f"[tool:pytest]\n{strict}"},
        "nearest": {"pytest.ini": f"[pytest]\n{strict}", "tests/tox.ini": "[pytest]"},
        "uses_cache": {"pytest.ini": "[pytest]\naddopts = --failed-first --strict-config"},
    }
    warns = "import warnings\ndef test_warns(): warnings.warn('old')"
    for folder, files in layouts.items():
        write(root / folder, {**files, "tests/test_warns.py": warns})
    tests = [f"{folder}/tests/test_warns.py" for folder in layouts]
    _, found = results(*tests)
    assert [found[test]["status"] for test in tests] == [plain_pytest(test) for test in tests]
    assert [found[test]["status"] for test in tests] == [1, 1, 1, 1, 1, 0, 0]

    (root / "nearest/tests/tox.ini").unlink()
    assert outcomes(results(tests[5])[1]) == {tests[5]: "failed"}


def test_a_folder_stands_for_the_files_that_the_configuration_names(root):
    files = {"tests/test_a.py": PASSES, "tests/check_b.py": "def test_fails(): assert False"}
    write(root, {**files, "pytest.ini": "[pytest]\npython_files = test_*.py check_*.py"})
    status, found = results("tests")
    assert outcomes(found) == {"tests/check_b.py": "failed", "tests/test_a.py": "passed"}
    assert status == plain_pytest("tests") == 1


def test_a_configuration_that_cannot_come_along_is_refused(root):
    write(root, {"tests/test_a.py": PASSES, "../tox.ini": "[pytest]\nfilterwarnings = error"})
    output = attempt("test", "Dockerfile", "tests")
    assert (output.status, f"{root.parent}/tox.ini: pytest would" in output.stderr) == (2, True)


def test_all_data_in_a_tests_folder_reaches_it_and_is_in_its_key(root):
    names = ["a.txt", "cases/deep/test_b.txt", ".hidden/c.txt", "ignored/d.txt", "[e] é.txt"]
    test = """
        import os, pathlib
        def test_data():
            walk = os.walk(pathlib.Path(__file__).parent, followlinks=True)
            files = [pathlib.Path(folder, name) for folder, _, names in walk for name in names]
            assert [file.read_text() for file in files if file.suffix == ".txt"] == ["right"] * 6
    """
    write(root / "tests", {"test_data.py": test, **dict.fromkeys(names, "right")})
    write(root, {".gitignore": "ignored", "elsewhere/f.txt": "right"})
    (root / "tests/linked").symlink_to(root / "elsewhere")

    def through_api():
        (result,) = run_tests(plan("Dockerfile"), ["tests/test_data.py"]).results
        return result.status, result.cached

    assert through_api() == (plain_pytest("tests"), False) == (0, False)
    write(root, {"tests/test_other.py": PASSES, "tests/BUILD": "", "notes.txt": ""})
    assert through_api() == (0, True)
    write(root, {"elsewhere/f.txt": "wrong"})
    assert through_api() == (plain_pytest("tests"), False) == (1, False)

    (root / "tests/dangling.txt").symlink_to("absent")
    assert "tests/dangling.txt: this link" in attempt("test", "Dockerfile", "tests").stderr


def test_a_test_in_the_root_gets_its_data_but_no_source_package_output_or_pin(root):
    test = """
        import glob, importlib.util
        def test_files():
            assert importlib.util.find_spec("product") is None
            assert sorted(glob.glob("**/*.txt", recursive=True)) == ["cases/a.txt"]
    """
    others = ("product/__init__.py", "dist/a.txt", "out/a.txt", "lib/BUILD", "lib/a.txt")
    files = {"test_root.py": test, ".gitignore": "out", "cases/a.txt": ""}
    write(root, {**files, **dict.fromkeys(others, "")})
    status, found = results("test_root.py")
    assert status == 0, found


def test_a_file_in_which_no_case_ran_has_not_passed(root):
    skipped = {
        "test_skip.py": "@pytest.mark.skip\ndef test(): pass",
        "test_import.py": "pytest.importorskip('absent')\ndef test(): pass",
        "test_gpu.py": "@pytest.mark.gpu\n@pytest.mark.skipif(True, reason='')\ndef test(): pass",
        "test_none.py": "def misnamed(): pass",
        "test_deselected.py": "def test_slow(): pass",
    }
    files = {name: f"import pytest\n{text}" for name, text in skipped.items()}
    configuration = "[pytest]\naddopts = -k 'not slow'\nmarkers = gpu"
    write(root / "tests", {**files, "test_real.py": PASSES, "pytest.ini": configuration})
    status, found = results("tests")
    assert status == plain_pytest("tests") == 0
    assert [name for name, result in found.items() if result["passed"]] == ["tests/test_real.py"]
    assert [found[f"tests/{name}"]["outcome"] for name in skipped] == ["skipped"] * len(skipped)
    assert found["tests/test_gpu.py"]["skipped_for_gpu"] == 1

    alone = attempt("test", "Dockerfile", *(f"tests/{name}" for name in skipped))
    assert (alone.status, "no test case ran in app" in alone.stderr) == (1, True)
    assert alone.stdout.count("in app: skipped, no case ran (cached)\n") == len(skipped)


@pytest.mark.parametrize("flag", ["--collect-only", *full_only("--setup-only")])
def test_a_flag_that_runs_no_case_gives_no_pass(root, flag):
    write(root, {"tests/test_a.py": PASSES})
    status, found = results("tests", f"--pytest-args={flag}")
    assert (status, outcomes(found)) == (1, {"tests/test_a.py": "skipped"})


def test_parameters_from_data_that_was_left_behind_fail_unless_the_project_allows_none(root):
    test = f"""
        import glob, pytest
        @pytest.mark.parametrize("file", glob.glob("cases/*"))
        def test_case(file): assert open(file).read() == "right"
        {PASSES}
    """
    write(root, {"tests/test_a.py": test, "cases/a": "wrong"})
    status, found = results("tests")
    assert status == plain_pytest("tests") == 1
    assert "has no parameters" in found["tests/test_a.py"]["output"]
    write(root, {"pytest.ini": "[pytest]\nempty_parameter_set_mark = skip"})
    assert results("tests")[0] == 0


@pytest.mark.parametrize("route", ["context", "copies", *full_only("DOCKER_HOST")])
def test_dockers_proxies_reach_no_test_and_the_images_own_stay(
    root, engine, tmp_path, monkeypatch, route, nonce
):
    own = "https_proxy=http://image.invalid"
    write(root, {"Dockerfile": f"FROM {PYTHON}\nENV {own} NONCE={nonce}"})
    shows = "import os\ndef test(): print('', *map('='.join, os.environ.items()), sep='\\n')"
    write(root, {"tests/test_env.py": shows})
    config = Path(os.environ.get("DOCKER_CONFIG", tmp_path), "config.json")
    settings = json.loads(config.read_text()) if config.exists() else {}
    kinds = ("httpProxy", "httpsProxy", "ftpProxy", "allProxy", "noProxy")
    settings["Proxies"] = {"default": dict.fromkeys(kinds, "http://me:hush@127.0.0.1:9")}
    write(tmp_path, {"docker/config.json": json.dumps(settings)})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    plain = ["docker", "run", "--rm", "--pull=never", "--network=none", PYTHON, "env"]
    assert "hush" in subprocess.check_output(plain, text=True)
    if route == "context":
        subprocess.run(["docker", "context", "create", "own", "--from=default"], check=True)
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        subprocess.run(["docker", "context", "use", "own"], check=True)
    if route == "copies":  # As for a test host, which cannot mount our files.
        monkeypatch.setattr(type(engine), "is_on_this_machine", False)

    status, found = results("tests", "--command=env", "--pytest-args=-s", "--env=NO_PROXY=given")
    assert (status, len(found)) == (0, 2)
    for result in found.values():
        proxies = [line for line in result["output"].splitlines() if "_proxy=" in line.lower()]
        assert sorted(proxies) == ["NO_PROXY=given", own]
