"""Beside Pants' own Python, shell and Docker backends."""

import json
import uuid

import pytest

from support.engines import PYTHON
from support.files import commit, git, replace, write
from support.nested import Pants
from support.slow import full

pytestmark = full
NONCE = uuid.uuid4().hex[:12]
STOCK = ("python", "shell", "docker", "experimental.adhoc")
BACKENDS = [*(f"pants.backend.{name}" for name in STOCK), "pinwheel_pants"]
FILES = {
    "Dockerfile": f"""
        FROM {PYTHON} AS base
        RUN --network=none echo RAN base && echo {NONCE} > /nonce

        FROM base AS app
        COPY --from=built app/bin.pex *.whl /opt/
        RUN --network=none echo RAN app && python3 /opt/bin.pex > /said

        FROM base AS data
        COPY --from=made data/ /data/
        RUN --network=none echo RAN data
    """,
    "BUILD": """
        dockerfile_stages(name="s", inputs={"built": ["app:bin", "app:dist"], "made": ["data:made"]})
        release_image(name="image", stage=":s#app")
    """,
    "app/BUILD": """
        python_sources()
        pex_binary(name="bin", entry_point="main.py", shebang="/usr/bin/env python3")
        resource(name="project", source="pyproject.toml")
        python_distribution(
            name="dist", dependencies=[":project", "./backend.py"], provides=python_artifact(name="app", version="1"),
            generate_setup=False, sdist=False,
        )
    """,
    "app/main.py": "from lib.words import WORD\nprint(WORD)\n",
    "app/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "app/backend.py": """
        import zipfile
        def build_wheel(folder, *_, **__):
            zipfile.ZipFile(f"{folder}/app-1-py3-none-any.whl", "w").close()
            return "app-1-py3-none-any.whl"
    """,
    "lib/BUILD": "python_sources()",
    "lib/words.py": 'WORD = "one"\n',
    "data/BUILD": """
        file(name="seed", source="seed.txt")
        shell_command(
            name="made", execution_dependencies=[":seed"], tools=["head", "cp", "chmod"], output_files=["first", "big", "tool"],
            command="head -n 1 seed.txt > first && head -c 3000000 /dev/zero > big && cp big tool && chmod +x tool",
        )
    """,
    "data/seed.txt": "a\n",
    "stock/BUILD": f'docker_image(name="top", repository="localhost/pinwheel-test/{NONCE}")',
    "stock/Dockerfile": """
        ARG IMAGE=//:image
        ARG STAGE=//:s#data
        FROM $STAGE AS data
        FROM $IMAGE
        COPY --from=data /data/ /data/
    """,
    "stock/vendor/Dockerfile": "FROM scratch\n",
    "README": "words",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory, docker_env, engine):
    home = tmp_path_factory.mktemp("beside")
    extra = f"""
        [docker]
        env_vars = {json.dumps([*docker_env, "HOME"])}
        [source]
        root_patterns = ["/"]
    """
    with Pants(write(home / "repo", FILES), home / "state", docker_env) as pants:
        for more in ("indexes = []", ""):  # An edit under a running pantsd would restart it.
            pants.configure(
                f"{extra}[python-repos]\n{more}", backend_packages=BACKENDS, build_ignore=["vendor"]
            )
            commit(pants.root)
        yield pants
    engine.attempt("rmi", f"localhost/pinwheel-test/{NONCE}")


@pytest.fixture
def pants(repository):
    yield repository
    git(repository.root, "checkout", "--", ".")
    git(repository.root, "clean", "--force")


def changed(pants):
    return pants("--changed-since=HEAD", "--changed-dependents=transitive", "list").stdout.split()


def rebuilt(pants, *flags):
    rows = json.loads(pants("impact", "--format=json", *flags, "::").stdout)["rebuild"]
    return {row["address"]: row["reason"] for row in rows}


def test_outputs_reach_a_stage_and_a_docker_image_builds_on_it(pants, engine):
    def inside(script):
        name = f"localhost/pinwheel-test/{NONCE}"
        return engine.run("run", "--rm", "--network=none", name, "sh", "-c", script).split()

    assert set(pants("package", "stock:top").steps) == {"app", "base", "data"}
    assert inside("cat /said /data/first; ls /opt; stat -c %a /data/big /data/tool") == [
        *("one", "a", "app-1-py3-none-any.whl", "bin.pex", "644", "755")
    ]

    write(pants.root, {"lib/words.py": 'WORD = "two"\n', "data/seed.txt": "a\nunread\n"})
    assert "app/bin.pex changed" in pants("why", "//:image").stdout
    assert pants("package", "stock:top").steps == ["app"]
    assert inside("cat /said") == ["two"]


def test_a_source_selects_the_stages_that_read_its_output(pants):
    write(pants.root, {"README": "other words", "lib/words.py": 'WORD = "two"\n'})
    found = rebuilt(pants)
    assert set(found) == {"//:s#app", "//:image"}
    assert "lib/words.py" in found["//:s#app"]
    listed = changed(pants)
    assert {"//:s#app", "//:image", "stock:top"} <= set(listed) and "//:s#data" not in listed


@pytest.mark.parametrize(
    ("path", "text", "stage"),
    [
        ("data/seed.txt", "b\n", "data"),
        ("lib/words.py", None, "app"),
        ("lib/BUILD", "", "app"),
        ("lib/words/__init__.py", "", "app"),
        ("BUILD", FILES["BUILD"].replace(', "app:dist"', ""), "app"),
    ],
)
def test_impact_misses_nothing_that_can_change_an_output(pants, path, text, stage):
    if text is None:
        (pants.root / path).unlink()
    else:
        write(pants.root, {path: text})
    found = rebuilt(pants)
    git(pants.root, "clean", "--force", "-d")
    assert f"//:s#{stage}" in found and "//:s#base" not in found


def test_impact_counts_the_options_of_other_backends(pants):
    assert "pants.toml" in rebuilt(pants, "--since=HEAD~")["//:s#app"]


def test_the_program_of_an_adhoc_tool_counts(pants):
    write(
        pants.root, {"lib/BUILD": 'python_sources()\nadhoc_tool(name="t", runnable="./words.py")'}
    )
    replace(pants.root / "BUILD", "data:made", "lib:t")
    commit(pants.root)
    write(pants.root, {"lib/words.py": ""})
    found, listed = rebuilt(pants), changed(pants)
    git(pants.root, "reset", "--hard", "HEAD~")
    assert "//:s#data" in found and "//:s#data" in listed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"made":', '"maid":', "never names the input maid"),
        ('"made":', '"data":', "the input data would replace the stage"),
        ("data:made", "lib/words.py", "a `python_source` that gives no files"),
        ("data:made", "//:s#base", "rests on //:s#base, which is Pinwheel's own"),
    ],
)
def test_a_bad_input_is_refused(pants, old, new, message):
    replace(pants.root / "BUILD", old, new)
    assert message in pants.attempt("why", "//:s#data").error


def test_tailor_leaves_out_a_docker_image_and_an_ignored_folder(pants):
    assert "dockerfile_stages" not in pants.attempt("tailor", "--check", "stock::").stdout
    write(pants.root, {"stock/Dockerfile.new": "FROM scratch\n"})
    assert "dockerfile_stages" in pants.attempt("tailor", "--check", "stock::").stdout
