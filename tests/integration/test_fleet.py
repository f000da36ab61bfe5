"""Image tests as a fleet runs them: by architecture, on several hosts, and after a publish."""

import json
from xml.etree import ElementTree

import pytest

from support.engines import BUSYBOX, PYTHON
from support.files import commit, write
from support.linked_engines import linked_engines
from support.nested import Pants
from support.registry import Registry
from support.slow import full

FLAVOR = 'format = 1\nimages = ["app"]\n[architectures]\ngfx942 = "a"\ngfx950 = "b"'
BUILD = """
dockerfile_stages(name="s", flavors=["f.toml"], build_args={{"ARCH": "{{arch}}"}})
release_images(name="app", dockerfile=":s", stage="app", registries=["{registry}"], image_tags=["{{arch}}"])
image_tests(name="t", sources=["tests/test_it.py"], images=[":app"], {fields})
"""
GPU_TEST = """
import os, pytest
def test_anywhere(): pass
@pytest.mark.gpu
def test_on_a_gpu():
    assert os.path.exists("/dev/kmsg")
    assert os.environ.get("ROCR_VISIBLE_DEVICES") == os.environ.get("WANTED_DEVICES")
"""
TALK = """
import os, socket, time
def test_talk():
    place = os.environ["PINWHEEL_ADDRESS_SERVER"], int(os.environ["PINWHEEL_PORT"])
    if os.environ["PINWHEEL_ROLE"] == "server":
        assert socket.create_server(place).accept()[0].recv(9) == b"hello"
        return
    for _ in range(50):
        try:
            return socket.create_connection(place, 1).sendall(b"hello")
        except OSError:
            time.sleep(0.1)
    assert False, "no server"
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One for all, so that pytest's wheels are fetched once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def pair(tmp_path_factory, engine):
    with linked_engines(tmp_path_factory.mktemp("pair")) as engines:
        yield engines


@pytest.fixture
def fleet(machine, cache, tmp_path, nonce):
    machine.env["PINWHEEL_CACHE"] = str(cache)
    return Fleet(machine, tmp_path / "topology", nonce)


class Fleet:
    """A repository with an image for two architectures. /dev/kmsg stands in for a GPU."""

    def __init__(self, machine, topology, nonce):
        self.machine, self.topology = machine, topology
        dockerfile = f"FROM {PYTHON} AS app\nARG ARCH\nENV ARCH=$ARCH NONCE={nonce}"
        commit(machine.folder, {"Dockerfile": dockerfile, "f.toml": FLAVOR})
        self.has_gpus()

    def declare(self, test, fields="", hosts=None, registry="localhost:1"):
        listed = ", ".join(f"{arch} = {json.dumps(urls)}" for arch, urls in (hosts or {}).items())
        settings = f"[pinwheel]\ntest_hosts = {{{listed}}}\n[pinwheel-test]\n"
        settings += f'gpu_devices = ["/dev/kmsg"]\ngpu_topology = "{self.topology}"'
        files = {"BUILD": BUILD.format(fields=fields, registry=registry), "tests/test_it.py": test}
        write(self.machine.folder, {**files, "pants.toml": settings})

    def has_gpus(self, *versions):
        """As the kernel lists them, after a CPU."""
        for node, version in enumerate((0, *versions, 0, 0, 0)):
            write(
                self.topology,
                {f"{node}/properties": f"simd_count 4\ngfx_target_version {version}\n"},
            )

    def test(self, *flags, status=0):
        given = ("test", *(() if "--image" in flags else ["Dockerfile"]), "--format=json", *flags)
        return self.machine.pinwheel(*given, status=status).json["tests"]


def gpus_and_skips(results):
    return [(one["gpus"], one["skipped_for_gpu"]) for one in results]


def test_gpu_cases_run_only_on_a_gpu_of_their_images_architecture(fleet):
    fleet.declare(GPU_TEST)
    fleet.has_gpus(90402, 90402)
    assert gpus_and_skips(fleet.test()) == [("gfx942", 0), ("", 1)]
    fleet.has_gpus(90500, 110000, 90500)
    assert gpus_and_skips(fleet.test("-e", "WANTED_DEVICES=0,2")) == [("", 1), ("gfx950", 0)]


@full
def test_each_architecture_has_its_hosts_whose_gpus_are_read(fleet, pair, tmp_path):
    gone = f"unix://{tmp_path}/gone"
    fleet.declare(GPU_TEST, hosts={"gfx942": [gone, pair.urls[0]], "gfx950": pair.urls[1:]})
    fleet.has_gpus(90402)
    assert gpus_and_skips(fleet.test("--arch=gfx942")) == [("gfx942", 0)]
    said = fleet.machine.pinwheel("test", "Dockerfile", "--arch=gfx950", status=1).stderr
    assert f"{pair.urls[1]} is a test host for gfx950, but has gfx942." in said
    found = fleet.test("--arch=gfx950", f"--test-host={pair.urls[1]}")
    assert gpus_and_skips(found) == [("", 1)]

    fleet.declare(GPU_TEST, hosts={"gfx942": [gone]})
    assert fleet.test("--arch=gfx942")[0]["cached"]
    said = fleet.machine.pinwheel("test", "Dockerfile", "--arch=gfx942", "--force", status=1).stderr
    assert f"no engine answers at {gone}." in said


def test_a_volume_is_read_only_and_counts_by_its_name_and_version(machine, tmp_path, nonce):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}\nLABEL nonce={nonce}"})
    for place in ("a,b", "c"):
        write(tmp_path / place, {"weights": "1"})

    def run(volume, status=0):
        command = "test -s /m/weights && ! touch /m/x && df -k /dev/shm | grep -w 131072"
        flags = (f"--volume={volume}:/m", "--test-shm-size=128m", "--memlock=32k")
        given = ("Dockerfile", "-c", f"{command} && test $(ulimit -l) = 32", *flags)
        return machine.pinwheel("test", *given, status=status)

    assert run(f"model@1={tmp_path}/a,b").stdout.endswith(": passed\n")
    assert run(f"model@1={tmp_path}/c").stdout.endswith("(cached)\n")
    assert run(f"model@2={tmp_path}/c").stdout.endswith(": passed\n")
    assert "does not exist" in run(f"model@3={tmp_path}/none", status=1).stderr
    assert f"has no volume v{nonce}" in run(f"model@3=v{nonce}", status=1).stderr
    assert "write NAME@VERSION=" in run(f"{tmp_path}/c", status=2).stderr


def test_roles_on_one_host_find_each_other_and_get_no_gpu_for_two(fleet, tmp_path):
    fleet.declare(TALK + GPU_TEST, 'roles=["server", "client"], hosts=2')
    fleet.has_gpus(90402)
    found = fleet.test("--arch=gfx942", f"--junit={tmp_path}/junit")
    assert gpus_and_skips(found) == [("", 2)]
    (report,) = map(ElementTree.parse, tmp_path.glob("junit/*"))
    assert [suite.get("name") for suite in report.iter("testsuite")] == ["server", "client"]


@pytest.mark.parametrize("ending", ["exit 3", "sleep 600"])
def test_all_roles_end_when_one_fails_or_time_runs_out(machine, engine, ending):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}"})
    command = f"[ $PINWHEEL_ROLE = a ] && sleep 600; {ending}"
    flags = ("--role=a", "--role=b", "-c", command, *["--timeout=2"] * (ending != "exit 3"))
    said = machine.pinwheel("test", "Dockerfile", *flags, status=1).stderr
    assert ("b, which failed first" if ending == "exit 3" else "ran out of time") in said
    assert engine.run("ps", "--quiet", "--filter=label=pinwheel.test") == ""


@full
def test_roles_on_two_hosts_talk_until_the_link_is_cut(fleet, pair, docker_env, tmp_path):
    fleet.declare(TALK + GPU_TEST, 'roles=["server", "client"], hosts=2', {"gfx942": pair.urls})
    fleet.has_gpus(90402)
    assert gpus_and_skips(fleet.test("--arch=gfx942")) == [("gfx942", 0)]

    own = (fleet.machine.folder / "pants.toml").read_text().removeprefix("[pinwheel]\n")
    with Pants(fleet.machine.folder, tmp_path / "state", docker_env) as pants, pair.link_cut():
        pants.configure(own)
        outcome = pants.attempt("--pinwheel-arch=gfx942", "test", "//:t")
    assert outcome.status == 1
    assert "client, which failed first" in outcome.stderr


def test_a_candidate_is_tested_on_a_gpu_later_and_then_promoted(fleet, tmp_path):
    machine = fleet.machine
    with Registry(tmp_path / "registry") as registry:
        fleet.declare(GPU_TEST, registry=registry.host)
        fleet.has_gpus(90500)
        flags = ("--arch=gfx942", "--no-require-gpu", "--despite-unlocked")
        machine.pinwheel("publish", "Dockerfile", *flags)
        image = f"{registry.host}/app:gfx942"
        promote = ("promote", image, f"{registry.host}/app:stable", "--require-gpu")
        assert "skipped what needs a GPU" in machine.pinwheel(*promote, status=1).stderr

        write(machine.folder, {"Dockerfile": f"FROM {PYTHON} AS app\nARG ARCH\nRUN false"})
        fleet.has_gpus(90402)
        assert gpus_and_skips(fleet.test("--image", image)) == [("gfx942", 0)]
        machine.pinwheel(*promote, status=1)
        fleet.test("--image", image, "--attach")
        machine.pinwheel(*promote)

        fleet.test("--image", image, "--attach", "-c", "test $ARCH = gfx942 && false", status=1)
        assert "failed, and did not pass later" in machine.pinwheel(*promote, status=1).stderr


def test_a_publish_that_cannot_log_in_builds_nothing(machine, tmp_path):
    write(machine.folder, {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo it was built; false"})
    with Registry(tmp_path / "registry", login=True) as registry:
        flags = ("-t", f"{registry.host}/app:1", "--despite-unlocked")
        said = machine.pinwheel("publish", "Dockerfile", *flags, status=1).stderr
    assert "docker login" in said
    assert "it was built" not in said
