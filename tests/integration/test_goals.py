"""`test`, `run` and `package` as a person uses them."""

import shutil
import signal
import time
import uuid
import zipfile
from xml.etree import ElementTree

import pytest

from support.engines import BUSYBOX, PYTHON
from support.files import ROOT, commit, replace, write
from support.nested import Pants
from support.processes import command_lines
from support.slow import full
from support.wheel_script import MAKE_WHEEL

NONCE = uuid.uuid4().hex[:12]
FILES = {
    "Dockerfile": f"""
        FROM {PYTHON} AS app
        RUN --network=none echo {NONCE} > /nonce
        USER 1234
        ENTRYPOINT ["false"]

        FROM {PYTHON} AS as-root
        ENV PATH=/opt/venv/bin:/usr/bin HOME=/home/image

        FROM {BUSYBOX} AS no-python
        LABEL nonce={NONCE}

        FROM {BUSYBOX} AS slow
        RUN --network=none echo RAN slow && exec sleep 600.{int(NONCE, 16)}

        FROM {PYTHON} AS wheel-build
        COPY make_wheel.py /
        RUN --network=none python3 /make_wheel.py
        FROM scratch AS wheel
        COPY --from=wheel-build /*.whl /
        FROM wheel AS twin
    """,
    "make_wheel.py": MAKE_WHEEL,
    "BUILD": f"""
        dockerfile_stages(name="s")
        release_image(name="app", stage=":s#app", repository="localhost/{NONCE}")
        release_image(name="placed", stage=":s#app", repository="localhost/{NONCE}", output_path="a/b")
        kernel_wheel(name="placed-wheel", stage=":s#wheel", local="rocm1000", output_path="whl")
        kernel_wheel(name="astray", stage=":s#wheel", local="rocm1000", output_path="a/../..")
        kernel_wheel(name="wheel", stage=":s#wheel", local="rocm1000")
        kernel_wheel(name="twin", stage=":s#twin", local="rocm1000")
        kernel_wheel(name="gpu-wheel", stage=":s#wheel", local="rocm720", architectures=["gfx942"])
    """,
    "tests/BUILD": """
        image_tests(name="all", sources=["test_app.py"], images=["//:app"], extra_env_vars=["COLOUR=red"])
        image_test(name="hang", source="test_hang.py", image="//:app", timeout=8)
        image_test(name="bare", source="test_app.py", image="//:s#no-python")
    """,
    "tests/conftest.py": """
        import pytest

        @pytest.fixture
        def colour():
            return "red"
    """,
    "tests/test_app.py": f"""
        import os, socket
        import pytest

        def test_runs_in_the_image_as_its_user(colour):
            assert open("/nonce").read().strip() == "{NONCE}"
            assert (os.getuid(), os.environ["COLOUR"]) == (1234, colour)

        def test_has_only_loopback():
            assert [name for _, name in socket.if_nameindex() if name.startswith(("lo", "e"))] == ["lo"]

        @pytest.mark.gpu
        def test_kernel():
            assert not os.path.exists("/dev/kmsg"), "it ran, and had the device"
    """,
    "tests/deep/er/BUILD": 'image_test(name="single", source="test_alone.py", image="//:s#as-root")',
    "tests/deep/er/conftest.py": "",
    "tests/deep/er/test_alone.py": """
        import os, pathlib, pytest

        def test_has_the_fixtures_of_a_parent_folder(colour):
            assert colour == "red"

        def test_has_the_images_environment():
            assert os.environ["PATH"] == "/opt/venv/bin:/usr/bin"
            assert (os.environ["HOME"], os.environ["SIZE"]) == ("/home/image", "small")
            assert not {"DATA", "PYTHONPATH"} & os.environ.keys()

        def test_leaves_nothing_for_the_next_test():
            folder = pathlib.Path(pytest.__file__).parent
            assert not folder.stat().st_mode & 0o022
            with pytest.raises(OSError, match="Read-only"):
                (folder / "planted.py").touch()
    """,
    "checks/BUILD": """
        image_tests(name="data", sources=["test_data.py"], images=["//:app"])
        image_test(name="gpu", source="test_gpu.py", image="//:s#as-root")
        image_test(name="text", command="true && false", image="//:s#as-root")
    """,
    "checks/cases/a.txt": "right",
    "checks/.hidden/[b].txt": "right",
    "checks/test_data.py": """
        import pathlib, warnings

        def test_data():
            warnings.warn("old")
            files = pathlib.Path(__file__).parent.rglob("*.txt")
            assert [file.read_text() for file in files] == ["right"] * 2
    """,
    "checks/test_gpu.py": "import pytest\n@pytest.mark.gpu\ndef test(): assert False",
    "tests/test_hang.py": """
        import time

        def test_hangs():
            time.sleep(600)
    """,
}


@pytest.fixture(scope="module")
def pants(docker_env, tmp_path_factory):
    home = tmp_path_factory.mktemp("goals")
    with Pants(write(home / "repo", FILES), home / "state", docker_env).configure() as pants:
        yield pants


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_a_gpu_test_is_skipped_and_that_skip_is_no_pass_on_a_machine_with_one(pants):
    absent = "--pinwheel-test-gpu-devices=['/dev/no-such-gpu']"
    outcome = pants(absent, "test", "--report", "tests:all")
    assert "Skipped 1 test marked gpu: this machine has no GPU." in outcome.stderr
    (report,) = pants.root.glob("dist/test/reports/*.xml")
    suite = ElementTree.parse(report).find("testsuite")
    assert [suite.get(name) for name in ("tests", "skipped", "failures")] == ["3", "1", "0"]

    outcome = pants.attempt("--pinwheel-test-gpu-devices=['/dev/kmsg']", "test", "tests:all")
    assert outcome.status == 1
    assert "it ran, and had the device" in outcome.stderr


def test_arguments_reach_pytest(pants):
    outcome = pants("test", "--output=all", "tests:all", "--", "-k", "loopback")
    assert "1 passed, 2 deselected" in outcome.stderr


def test_a_changed_conftest_is_a_changed_test(pants):
    pants("test", "tests:all")
    assert "tests:all#conftest.py" in pants("dependencies", "tests:all#test_app.py/app").stdout
    replace(pants.root / "tests/conftest.py", "red", "blue")
    try:
        assert pants.attempt("test", "tests:all").status == 1
    finally:
        replace(pants.root / "tests/conftest.py", "blue", "red")


def test_a_test_sees_nothing_of_the_host_and_cannot_write_to_pytest(pants):
    shared = ["PATH", "HOME", f"DATA={pants.root}/data", "PYTHONPATH=/host", "SIZE=small"]
    pants(f"--test-extra-env-vars={shared}", "test", "tests/deep/er:single")


@pytest.mark.parametrize("conftest", ["tests/conftest.py", "tests/deep/er/conftest.py"])
@pytest.mark.parametrize("selection", ["impact", "--changed-since"])
def test_each_conftest_above_a_single_test_selects_it(pants, conftest, selection):
    commit(pants.root)
    changed = ("--changed-since=HEAD", "--changed-dependents=transitive", "list")
    with (pants.root / conftest).open("a") as file:
        file.write("# Edited.\n")
    said = pants(*changed) if selection != "impact" else pants("impact", "::")
    assert "tests/deep/er:single" in said.stdout.split()


def test_data_and_configuration_reach_a_test_and_select_it(pants):
    changed = ("--changed-since=HEAD", "--changed-dependents=transitive", "list")
    test, data = "checks:data#test_data.py/app", pants.root / "checks/cases/a.txt"
    commit(pants.root)
    pants("test", test)

    data.write_text("wrong")
    assert "['right', 'right']" in pants.attempt("test", test).stderr
    assert test in pants(*changed).stdout.split()
    assert (
        "file checks/cases/a.txt changed" in pants("impact", "--format=json", "checks:data").stdout
    )
    data.unlink()
    assert "checks:data" in pants(*changed).stdout
    data.write_text("right")

    write(pants.root, {"tox.ini": "[pytest]\nfilterwarnings = error"})
    assert test in pants(*changed).stdout.split()
    assert (
        "FAILED checks/test_data.py::test_data - UserWarning" in pants.attempt("test", test).stderr
    )
    commit(pants.root)
    (pants.root / "tox.ini").unlink()
    assert test in pants(*changed).stdout.split()


def test_a_file_whose_cases_were_all_skipped_neither_succeeds_nor_fails(pants):
    for _ in ("run", "cached"):
        said = pants("--pinwheel-test-gpu-devices=[]", "test", "checks:gpu").stderr
        assert "checks:gpu did not pass: all of its cases were skipped" in said
        assert "succeeded" not in said


def test_text_is_a_shell_command_and_a_list_cannot_pass_for_one(pants):
    assert "true && false ended with status 1" in pants.attempt("test", "checks:text").stderr
    refusal = "`&&` and what follows it would be arguments of `true`"
    assert refusal in pants.attempt("run", "--args=true && false", ":app").error
    listed = 'image_test(command=["true", "&&", "false"], image="//:app")'
    build_file = write(pants.root, {"listed/BUILD": listed}) / "listed/BUILD"
    try:
        assert refusal in pants.attempt("test", "listed").error
    finally:
        build_file.unlink()


@full
def test_only_the_code_that_runs_a_test_voids_its_pass(docker_env, tmp_path):
    code = shutil.copytree(ROOT / "src/python", tmp_path / "code", copy_function=shutil.copyfile)
    pants = Pants(write(tmp_path / "repo", FILES), tmp_path / "state", docker_env, daemon=False)
    command = (f"--pythonpath=['{code}']", "test", "tests:all")
    pants.configure()(*command)
    for file, is_cached in (("execute/tags.py", True), ("engine/in_image.py", False)):
        with (code / "pinwheel" / file).open("a") as source:
            source.write("# Edited.\n")
        assert ("(cached locally)" in pants(*command).stderr) == is_cached


@full
def test_a_time_out_ends_the_container(pants, engine):
    pants("package", ":app")
    outcome = pants.attempt("test", "tests:hang")
    assert outcome.status != 0
    assert "It ran out of time, after 8 seconds" in outcome.stderr
    running = ("ps", "--all", "--quiet", f"--filter=ancestor={pants.digest('app')}")
    assert eventually(lambda: not engine.run(*running))


def test_an_image_without_python_is_named_as_the_cause(pants):
    outcome = pants.attempt("test", "tests:bare")
    assert outcome.status != 0
    assert "The image has no python3 on its PATH" in outcome.stderr


def test_run_opens_a_shell_or_runs_a_command(pants):
    assert pants("run", ":app", stdin="echo $0; cat /nonce\n").stdout.split() == ["bash", NONCE]
    assert pants.attempt("run", ":app", "--", "sh", "-c", "exit 7").status == 7


def test_a_wheel_is_retagged_and_then_reused(pants):
    assert "//:wheel" in pants("package", ":wheel").built
    wheel = pants.root / "dist/k-1.0+rocm1000-py3-none-any.whl"
    first = wheel.read_bytes()
    assert b"Version: 1.0+rocm1000" in zipfile.ZipFile(wheel).read(
        "k-1.0+rocm1000.dist-info/METADATA"
    )
    wheel.unlink()
    assert pants("package", ":wheel").built == []
    assert wheel.read_bytes() == first

    (stored,) = pants.state.glob("pinwheel/store/*/content/*/*.whl")
    stored.write_bytes(b"damaged")
    # Under another name it misses Pants' cache, and comes to our store.
    assert "//:twin" in pants("package", ":twin").built
    assert wheel.read_bytes() == first


def test_output_path_is_a_folder_below_dist(pants):
    pants("--pinwheel-provenance", "package", ":placed", ":placed-wheel")
    assert len(list(pants.root.glob("dist/a/b/placed.*"))) == 3
    assert len(list(pants.root.glob("dist/whl/k-1.0+rocm1000-py3-none-any.whl*"))) == 3
    assert "`output_path` leaves dist/" in pants.attempt("package", ":astray").error


def test_a_wheel_without_its_architecture_is_refused(pants):
    error = pants.attempt("package", ":gpu-wheel").error
    assert "fails its audit" in error
    assert "gfx942" in error
    assert not list(pants.root.glob("dist/*rocm720*"))


def test_a_stage_is_packaged_only_by_its_own_address(pants):
    assert pants("package", ":s").built == []
    assert "Wrote dist/s@no-python.image.json" in pants("package", ":s#no-python").stderr


def test_ctrl_c_stops_the_build(pants):
    def sleeping():
        return ["sleep", f"600.{int(NONCE, 16)}"] in command_lines().values()

    with pants.start("package", ":s#slow") as process:
        assert eventually(sleeping)
        assert eventually(lambda: "RAN slow\n" in (pants.logs / "slow.log").read_text())
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode != 0
    assert "Building //:s#slow (log: .pants.d/pinwheel/slow.log)" in stderr
    assert eventually(lambda: not sleeping())


def test_a_test_waits_for_no_other_image(pants):
    """Pants has two slots, and more tests than that wait for an image that is never done."""
    waiting = "".join(
        f'image_test(name="t{number}", command="true", image="//:s#slow")\n' for number in range(3)
    )
    quick = f'image_test(name="quick", command="echo {uuid.uuid4().hex}", image="//:s#no-python")'
    write(pants.root, {"waiting/BUILD": waiting + quick})
    with pants.start("--process-execution-local-parallelism=2", "test", "waiting:") as process:
        ended = next((line for line in process.stderr if " - waiting:quick " in line), "")
        is_still_building = process.poll() is None
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    shutil.rmtree(pants.root / "waiting")
    assert "succeeded" in ended and is_still_building


def test_the_engine_goal_reports_on_the_private_engine_of_its_cache(pants):
    assert pants("engine").stdout == "The private engine is not installed.\n"
    assert pants.attempt("engine", "--", "halt").status == 2
