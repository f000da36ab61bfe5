"""Build, test, share and publish through the command, on each engine and each way to reach one."""

import io
import json
import tarfile

import pytest

from pinwheel.execute import image_transfers
from support.building import plain_build
from support.crane import crane
from support.engines import BUSYBOX, PYTHON, as_users_docker
from support.files import commit, replace, write
from support.nested import Pants
from support.proxy import proxy_for
from support.registry import PASSWORD, USER, Registry
from support.runs import EPOCH
from support.setups import Setup, new_machine
from support.slow import full, full_only
from support.team import empty
from support.traffic import layers

# The other tests of CI run on Docker 26 with the containerd store.
IN_CI = [Setup(28, "classic")]
OTHERS = [
    *(Setup(26, "containerd"), Setup(26, "classic"), Setup(28, "containerd")),
    *(Setup(28, "classic", access) for access in ("user", "remote", "socket")),
    *(Setup(26, "containerd", access) for access in ("user", "remote", "socket")),
    *(Setup(29, "containerd", access) for access in ("", "buildkitd", "container")),
    *(Setup(29, "classic"), Setup(29, "classic", "container")),
]
PUBLISH = ("--push", "--provenance=true")
DOCKERFILE = """
    FROM scratch AS lib-src

    FROM {busybox} AS build
    RUN --network=none --mount=from=lib-src,target=/src mkdir /out && cp /src/lib.c /out/lib

    FROM {python} AS tested
    COPY --link --from=build /out /opt

    FROM {busybox} AS app
    COPY --from=build /out /opt
    COPY note /opt/
    RUN --network=none date -d@0 > /opt/new && ln /opt/new /opt/hard && ln -s lib /opt/soft \\
        && rm /bin/yes && chown 7:8 /opt/note && chmod 4750 /opt/note \\
        && touch /opt/é$(printf %0120d 0)
"""


@pytest.fixture(scope="module")
def bases(engine, tmp_path_factory):
    """A registry that has them."""
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        for name, image in (("busybox", BUSYBOX), ("python", PYTHON)):
            image_transfers.push(engine, engine.image(image).id, f"{registry.host}/{name}:1")
            engine.untag(f"{registry.host}/{name}:1")
        yield registry


@pytest.fixture
def registry(bases):
    with proxy_for(bases) as proxy:
        yield proxy


def check_out(machine, registry, nonce):
    """Gives the pin's commit."""
    registry.log_in(machine.docker_config)
    pinned = commit(machine.home / "lib", {"lib.c": nonce})
    names = {name: f"{registry.host}/{name}:1" for name in ("busybox", "python")}
    files = {
        "Dockerfile": DOCKERFILE.format(**names),
        "note": "one",
        "3rdparty/lib/pin.toml": f'repo = "{machine.seen_home}/lib"\ncommit = "{pinned}"',
        "tests/test_lib.py": f"def test(): assert open('/opt/lib').read() == {nonce!r}",
    }
    write(machine.repo, files)
    return pinned


def build(machine, *flags):
    epoch = f"--build-arg=SOURCE_DATE_EPOCH={EPOCH}"
    output = machine.pinwheel("build", "--target=app", epoch, "--format=json", *flags, ".")
    assert "Warning" not in output.stderr, output.stderr
    return output.json


def build_and_check_ids(machine, name, *flags):
    """As with Docker, the files of both flags name the image that the engine has under the tag."""
    built = build(machine, *flags, f"-t{name}", "--iidfile=../id", "--metadata-file=../metadata")
    image_id = machine.engine.image(name).id
    metadata = json.loads((machine.repo.parent / "metadata").read_text())
    kind = "digest" if machine.engine.has_containerd_store else "config.digest"
    assert (machine.repo.parent / "id").read_text() == image_id
    assert metadata[f"containerimage.{kind}"] == image_id
    return built


def as_new_runner(machine):
    machine.forget()
    if machine.setup.access == "remote":
        empty(machine.far)
    if machine.setup.access == "buildkitd":
        machine.run("docker", "buildx", "prune", "--all", "--force")
    if machine.setup.access == "container":
        machine.run("docker", "buildx", "rm", "far")
    empty(machine.engine)
    if machine.setup.access == "container":
        machine.add_builder_in_container()


def exported(name):
    with tarfile.open(fileobj=io.BytesIO(crane("export", name, "-"))) as tar:
        members = [m for m in tar if m.name.startswith(("opt", "bin/yes"))]
        return {m.name: (m, m.isreg() and tar.extractfile(m).read()) for m in members}


@pytest.mark.parametrize("setup", [*IN_CI, *full_only(*OTHERS)], ids=str)
def test_build_test_share_and_publish(setup, registry, bases, nonce):
    app, plain = f"{registry.host}/{nonce}/app", f"{bases.host}/{nonce}/app"
    store = f"--shared-store={registry.host}/{nonce}/store"
    with new_machine(setup) as machine:
        pinned = check_out(machine, registry, nonce)
        report = machine.pinwheel("doctor", store, "--shared-store-write").stdout
        assert f"Docker {setup.docker}." in report and f"the {setup.store} image store" in report

        first = build(machine, store, "--shared-store-write", f"-t{app}:1", f"-t{app}:2", *PUBLISH)
        digest = first["images"][0]["digest"]
        assert {"build", "app"} <= set(first["built"])
        assert {crane("digest", f"{plain}:{tag}").decode().strip() for tag in "12"} == {digest}
        assert pinned[:12] in machine.pinwheel("pins", f"{app}:2").stdout
        files = exported(f"{plain}:2")
        assert {member.mtime for member, _ in files.values()} == {int(EPOCH)}
        assert json.loads(crane("config", f"{plain}:2"))["created"].startswith("1980-01-01")
        ran_here = "/out/lib" in machine.engine.run("system", "df", "--verbose", "--format=json")
        assert ran_here == (not setup.builds_elsewhere)

        # Docker builds the same from the file as it stands.
        lib = f"--build-context=lib-src={machine.home}/lib"
        direct = (machine.repo / "Dockerfile").read_text().replace(registry.host, bases.host)
        oracle = write(machine.folder / "oracle", {"Dockerfile": direct, "note": "one"})
        ours = write(machine.folder / "ours", {"Dockerfile": f"FROM {plain}:2"})
        expected = plain_build(machine.engine, oracle, lib).items()
        assert plain_build(machine.engine, ours).items() ^ expected == set()

        test = ("test", "Dockerfile", "tests", "--target=tested", "--format=json")
        assert [one["passed"] for one in machine.pinwheel(*test).json["tests"]] == [True]
        assert machine.engine.run("ps", "--all", "--quiet", "--filter=label=pinwheel") == ""
        if setup.access == "socket":
            assert list(machine.seen_home.iterdir()) == []

        as_new_runner(machine)
        bases.requests()
        reader = build(machine, store, f"-t{app}:3", *PUBLISH)
        assert (reader["built"], reader["images"][0]["digest"]) == ([], digest)
        read = [path for verb, path, *_ in bases.requests() if verb == "GET"]
        for layer in layers(bases.repository(f"{nonce}/app"), "3"):  # Only to check the release.
            assert [path for path in read if layer in path] == [f"/v2/{nonce}/app/blobs/{layer}"]
        assert pinned[:12] in machine.pinwheel("pins", f"{app}:3").stdout
        write(machine.repo, {"note": "two"})
        assert build(machine, store, "-tlocalhost/app")["built"] == ["app"]
        run = ("docker", "run", "--rm", "--pull=never", "--network=none", "localhost/app")
        assert machine.run(*run, "cat", "/opt/soft", "/opt/note").stdout == f"{nonce}two"

        as_new_runner(machine)
        write(machine.repo, {"note": "one"})
        assert "app" in build(machine, f"-t{app}:4", "--push")["built"]
        assert crane("config", f"{plain}:4") == crane("config", f"{plain}:1")


@full
@pytest.mark.parametrize(
    "stores", [("classic", "containerd"), ("containerd", "classic")], ids="-".join
)
def test_engines_of_both_stores_build_on_each_others_results(stores, registry, bases, nonce):
    app, plain = f"{registry.host}/{nonce}/app", f"{bases.host}/{nonce}/app"
    store = (f"--shared-store={registry.host}/{nonce}/store", "--shared-store-write")
    with new_machine(Setup(28, stores[0])) as one, new_machine(Setup(26, stores[1])) as two:
        check_out(one, registry, nonce)
        registry.log_in(two.docker_config)
        two.run("cp", "-a", f"{one.repo}/.", ".")
        two.engine.run("pull", f"{bases.host}/busybox:1")
        digest = build(one, *store, f"-t{app}:1", "--push")["images"][0]["digest"]
        for _ in ("from the store", "from its own engine"):
            again = build(two, *store, f"-t{app}:1", f"-t{app}:2", "--push")
            assert (again["built"], again["images"][0]["digest"]) == ([], digest)
            assert build_and_check_ids(two, "localhost/app", *store)["built"] == []
        assert build_and_check_ids(two, f"{app}:2", *store, "--push")["built"] == []

        for machine, built in ((two, ["app"]), (one, [])):
            write(machine.repo, {"note": "two"})
            assert build(machine, *store, f"-t{app}:3", "--push")["built"] == built
        assert exported(f"{plain}:3")["opt/note"][1] == b"two"


@full
def test_pants_publishes_from_the_classic_store_with_a_clouds_login(
    registry, bases, nonce, tmp_path
):
    app, plain = f"{registry.host}/{nonce}", f"{bases.host}/{nonce}"
    helper = f"""#!/bin/sh\necho '{{"Username": "{USER}", "Secret": "'"$AWS_SESSION_TOKEN"'"}}'"""
    with new_machine(Setup(28, "classic")) as machine:
        pinned = check_out(machine, registry, nonce)
        files = {
            "BUILD": f"""
                dockerfile_stages(name="s")
                release_image(name="app", stage=":s#app", registries=["{registry.host}"], repository="{nonce}", image_tags=["1", "2"])
            """,
            "3rdparty/lib/BUILD": "source_pin()",
        }
        env = as_users_docker(machine.engine, tmp_path)
        write(tmp_path, {"docker-credential-cloud": helper})
        (tmp_path / "docker-credential-cloud").chmod(0o755)
        replace(tmp_path / "config.json", "{", '{"credsStore": "cloud", ')
        env.update(PATH=f"{tmp_path}:{env['PATH']}", AWS_SESSION_TOKEN=PASSWORD)
        with Pants(write(machine.repo, files), tmp_path / "state", env).configure() as pants:
            pants("--pinwheel-publish-despite-unlocked", "package", "publish", "//:app")
            digest = pants.digest("app")
            assert crane("digest", f"{plain}:2").decode().strip() == digest
            assert pinned in machine.pinwheel("pins", f"{app}@{digest}").stdout
            pants("package", "//:app")
            assert pants.digest("app") == digest
