"""Each flag, variable and output, through `docker buildx build` and through `pinwheel build`.

All cases share one folder and one cache, so a flag that no key holds gets an earlier case's image.
"""

import gzip
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import uuid
from dataclasses import dataclass, field

import pytest

from support import drivers, observed
from support.conda import conda_program
from support.engines import BUSYBOX, containerd_only, forky_plugin
from support.files import write
from support.machine import Machine
from support.registry import Registry
from support.slow import full

pytestmark = containerd_only("lets buildx write no archive")

FILES = {
    "Dockerfile": """
        FROM scratch AS other
        COPY note /other

        FROM {busybox} AS sandbox
        RUN --network=none --mount=type=secret,id=word --mount=type=ssh,required=false \\
            (grep -v buildkitsandbox /etc/hosts; ulimit -Sn; ulimit -Hn; df /dev/shm; hostname; \\
            grep -om1 pinwheel-test /proc/self/cgroup; cat /run/secrets/word) > /seen 2>&1; echo {nonce} >> /seen
        FROM scratch AS seen
        COPY --from=sandbox /seen /

        FROM {busybox} AS networked
        RUN ls /sys/class/net > /seen && echo {nonce} >> /seen
        FROM scratch AS network
        COPY --from=networked /seen /

        FROM {trigger} AS triggered

        FROM scratch AS extra
        FROM scratch AS base
        FROM base
        ARG TARGETPLATFORM WORD=default
        COPY --from=extra / /extra/
        COPY note /
        COPY <<EOF /args
        $TARGETPLATFORM $WORD {nonce}
        EOF
        LABEL own=label
        ONBUILD COPY absent /
        ONBUILD ENV TRIGGERED=yes
    """,
    "trigger.Dockerfile": f"FROM {BUSYBOX}\nONBUILD RUN --network=none ulimit -n > /seen",
    "note": "a note",
    "word": "a secret",
    "more/file": "of another context",
    "second.Dockerfile": "FROM scratch\nCOPY word /",
    "lower/dockerfile": "FROM scratch\nCOPY . /",
}
STDIN_DOCKERFILE = b"FROM scratch\nCOPY <<EOF /from-stdin\nhello\nEOF\n"


def archive(**files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, content in {**files, ".dockerignore": b"hidden"}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o664
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@dataclass
class Case:
    """In `line`, {name} is an image in the engine, {repo} a repository, and {out} a new path."""

    line: str
    stdin: bytes = b""
    env: dict = field(default_factory=dict)
    oracle: str = ""  # What buildx is given, where the engine's own builder cannot take `line`.
    says: str = ""  # Among Pinwheel's warnings, of which there is otherwise none.


BOTH = "--platform=linux/amd64,linux/arm64"
OCI = "oci-mediatypes=true"  # The default from BuildKit 0.31 on.
NO_INDEX = "--provenance=false"
IN_ARCHIVE = {"Dockerfile": b"FROM scratch\nCOPY . /", "sub/File": STDIN_DOCKERFILE, "hidden": b"x"}
CASES = [
    # What is built.
    Case("-t {name} ."),
    Case("--tag={name} --target other ."),
    Case("-t {name} --target '' --builder '' --network '' --file '' --secret '' --cache-from '' ."),
    Case("-qt {name} --file Dockerfile -f second.Dockerfile ."),
    Case("-t {name} lower"),
    Case("-t {name} --build-arg WORD=given --build-arg UNSET ."),
    Case("-t {name} --build-arg WORD .", env={"WORD": "from the environment"}),
    Case("-t {name} --build-context extra=more ."),
    Case(f"-t {{name}} --build-context base=docker-image://{BUSYBOX} ."),
    Case("-t {name} --build-context base=oci-layout://{layout} ."),
    Case("-t {name} --build-context extra=oci-layout://{layout}:one ."),
    Case("-t {name} -f - .", stdin=b"FROM scratch\nCOPY note /"),
    Case("-t {name} -", stdin=STDIN_DOCKERFILE),
    Case("-t {name} -", stdin=gzip.compress(archive(**IN_ARCHIVE))),
    Case("-t {name} -f sub/File -", stdin=archive(**IN_ARCHIVE)),
    Case("-t {name} --label own=new --label bare --label 'a=b=c, d' ."),
    Case("-t {name} --pull=true --no-cache --progress=quiet --quiet=false --builder default ."),
    Case("-t {name} --no-cache-filter base,other --progress rawjson .", says="other has no effect"),
    # What a RUN sees.
    Case("-o {out} --target seen ."),
    Case("-o {out} --target seen --add-host db:10.0.0.1,db=10.0.0.2 --add-host six=[::2] ."),
    Case("-o {out} --target seen --add-host db:10.0.0.2,db=10.0.0.1 --add-host six=[::2] ."),
    Case("-o {out} --target seen --ulimit nofile=100 --ulimit nofile=200:300 --shm-size 1.5g ."),
    Case("-o {out} --target seen --cgroup-parent pinwheel-test ."),
    Case("-o {out} --target seen --no-cache --secret id=word,src=word --ssh default={key} ."),
    Case("-o {out} --target seen --build-arg BUILDKIT_SANDBOX_HOSTNAME=here ."),
    Case("-t {name} --target triggered --ulimit nofile=100 ."),
    Case("-o {out} --target network --network none ."),
    Case("-o {out} --target network --network host --allow network.host ."),
    # Outputs.
    Case("-t {name} --output type=cacheonly ."),
    Case("-t {name} --output type=local,dest={out} ."),
    Case("-t {name} -o type=tar,dest={out} --load ."),
    Case("-o - ."),
    Case("-o type=tar ."),
    Case(f"-o {{out}} {BOTH} ."),
    Case(f"-o type=tar,dest={{out}} {BOTH} ."),
    Case("-o type=local,dest={out},platform-split=true ."),
    Case(f"-t {{name}} -t app -o type=docker,dest={{out}},{OCI} {NO_INDEX} ."),
    Case(f"-o type=docker,dest={{out}},oci-mediatypes=false,name={{name}} {NO_INDEX} ."),
    Case(f"-o type=oci {NO_INDEX} --annotation a=b --annotation manifest-descriptor:c=d ."),
    Case(f"-t {{name}} -o type=oci,dest={{out}},tar=false {NO_INDEX} ."),
    Case(f"-o type=oci,dest={{out}},compression=zstd,force-compression=true {NO_INDEX} ."),
    Case(
        f"-o type=oci,dest={{out}},annotation.a=1,annotation[linux/arm64].b=2 {BOTH} {NO_INDEX}"
        " --annotation index,index-descriptor:c=3 --annotation manifest-descriptor[linux/amd64]:d=4 ."
    ),
    Case("-o type=docker,name={name} ."),
    Case("-o type=image,name={name},compression-level=1 .", says="compression-level= of an output"),
    # Pushes.
    Case(
        f"-o type=image,name={{repo}}:1,push=1,{OCI} -o type=docker,name={{name}} -o type=oci,dest={{out}} {NO_INDEX} ."
    ),
    Case("-t {repo}:1 -t {repo}:2 --push --annotation a=b --metadata-file {out} ."),
    Case(
        f"-t {{repo}}:1 --push {BOTH} --annotation index:a=b --annotation manifest-descriptor:c=d ."
    ),
    Case(f"-o type=registry,name={{repo}}:1,oci-mediatypes=false {NO_INDEX} ."),
    Case(f"-o type=image,name={{repo}}:1,oci-mediatypes=false --push {BOTH} {NO_INDEX} ."),
    Case("-t {repo}:1 -o type=image,compression=zstd,force-compression=true --push ."),
    Case(
        "-o type=image,name={repo},push-by-digest=true,name-canonical=true,push=true --iidfile {out} .",
        oracle="-t {repo}:by-digest --push .",
    ),
    Case(
        f"-t {{repo}} -o type=image,push-by-digest=true --push {BOTH} --iidfile {{out}} .",
        oracle=f"-t {{repo}}:by-digest --push {BOTH} .",
    ),
    # What has no effect.
    Case("-t {name} --attest type=provenance,mode=max --sbom=false .", says="without a push"),
    Case("-t {name} --cache-to type=inline .", says="cache-to inline has no effect"),
    Case("-t {name} --rm --force-rm --compress -D .", says="--compress has no effect"),
    Case("-t {name} --squash --isolation x --security-opt a .", says="--squash has no effect"),
    Case(
        "-t {name} -m 1g --memory-swap -1 -c 9 --cpu-period 100000 --cpu-quota 50000"
        " --cpuset-cpus 0 --cpuset-mems 0 .",
        says="--memory has no effect",
    ),
    # Variables.
    Case("-t {name} .", env={"DOCKER_DEFAULT_PLATFORM": "linux/386", "BUILDKIT_PROGRESS": "quiet"}),
    Case("-t {name} --build-arg BUILDKIT_INLINE_CACHE=1 ."),
]
# Both refuse these.
BAD_LINES = [
    *("--network bridge .", "--add-host db .", "--add-host db:nowhere .", "--ulimit nofile ."),
    *("--shm-size much .", "--annotation nowhere:a=b .", "--attest mode=max .", "--push ."),
    *("-o type=zip .", "-o type=local .", "-o type=local,dest=note .", "-o type=tar,dest=more ."),
    *("-o - -o type=oci .", f"-o type=docker,dest={{out}} {BOTH} .", "--cache-to mode=max ."),
    *("--target absent .", "-t Capital .", "-f - -", "-f absent .", "--unknown .", ". more"),
    "--build-context base=oci-layout://more .",
]
# Only Pinwheel refuses these, and says what to do.
REFUSED_LINES = [
    *("--policy strict=true .", "https://localhost/a.git", "--attest type=other ."),
    *("-o type=oci,dest={out},compression=estargz .", "-o type=docker,context=other ."),
    "-o type=oci,dest={out},compression=zstd -o type=docker .",
]
# tests/integration/test_checks.py has these.
ELSEWHERE = {"--call", "--check", "--help"}


@pytest.fixture(scope="module")
def tools(engine, docker_env, tmp_path_factory):
    top = tmp_path_factory.mktemp("like-buildx")
    trigger = f"localhost/like-buildx-trigger:{uuid.uuid4().hex}"
    text = (
        FILES["Dockerfile"]
        .replace("{trigger}", trigger)
        .replace("{busybox}", BUSYBOX)
        .replace("{nonce}", uuid.uuid4().hex)
    )
    machine = Machine(write(top / "repo", {**FILES, "Dockerfile": text}), docker_env, top / "cache")
    machine.docker("build", f"--tag={trigger}", "--file=trigger.Dockerfile", ".")
    layout = f"--output=type=oci,dest={top}/layout,tar=false,name=localhost/layout:one"
    machine.run(forky_plugin("buildx"), "build", "--file=second.Dockerfile", layout, ".")
    (top / "key").write_bytes(
        subprocess.check_output(["openssl", "genrsa", "-traditional", "2048"])
    )
    with Registry(top / "registry") as registry:
        yield Tools(engine, machine, registry, top)


@dataclass
class Tools:
    engine: object
    machine: Machine
    registry: Registry
    top: object

    def run(self, program, line, case):
        """Gives the process, and what it has left. Both tools get the same names, in turn."""
        own = uuid.uuid5(uuid.NAMESPACE_URL, f"{self.top} {case}").hex[:12]
        path, out = f"{own}-{program}", self.top / f"{own}-{program}"
        name, repo = f"localhost/like-buildx-{own}:1", f"{self.registry.host}/{path}"
        values = {"name": name, "repo": repo, "out": out, "layout": self.top / "layout"}
        words = shlex.split(line.format(**values, key=self.top / "key"))
        start = (
            [forky_plugin("buildx")] if program == "docker" else [sys.executable, "-m", "pinwheel"]
        )
        env = self.machine.env if program == "docker" else self.machine.pinwheel_env
        done = subprocess.run(
            [*start, "build", *words],
            cwd=self.machine.folder,
            env={**env, **case.env},
            input=case.stdin,
            capture_output=True,
        )
        done.stderr = done.stderr.decode()
        assert "Traceback (most" not in done.stderr, done.stderr
        drivers.check_builder_was_used(done.stderr)
        left = {"engine": observed.in_engine(self.engine, name)}
        self.engine.untag(name, f"{repo}:1", f"{repo}:2", f"{repo}:by-digest")
        if "{repo}" in line and not done.returncode:
            left["registry"] = self._pushed(
                path, out if case.oracle and program != "docker" else None
            )
        if "--metadata-file" in line:
            left["metadata"] = self._metadata(out, path)
        elif out.exists() and out.stat().st_size and not case.oracle:
            left["out"] = (
                observed.in_folder(out) if out.is_dir() else observed.in_archive(out.read_bytes())
            )
        if b"\0" in done.stdout:
            left["stdout"] = observed.in_archive(done.stdout)
        return done, left

    def _pushed(self, path, id_file):
        repository = self.registry.repository(path)
        found = observed.in_registry(repository, repository.tags())
        if id_file:
            found["by-digest"] = observed.in_registry(repository, [id_file.read_text()]).popitem()[
                1
            ]
        return found

    def _metadata(self, file, path):
        metadata = json.loads(file.read_text())
        manifest = self.registry.repository(path).manifest("1")
        assert metadata["containerimage.digest"] == manifest.digest
        assert metadata["containerimage.descriptor"].items() >= manifest.descriptor.items()
        return metadata["image.name"].replace(path, "")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.line)
def test_a_command_line_leaves_what_it_leaves_with_buildx(tools, case):
    # BuildKit's own key lacks the address of a host, and a secret.
    anew = "--no-cache " if "--target seen" in case.line and "--no-cache" not in case.line else ""
    theirs, expected = tools.run("docker", anew + (case.oracle or case.line), case)
    assert theirs.returncode == 0, theirs.stderr
    ours, found = tools.run("pinwheel", case.line, case)
    assert ours.returncode == 0, ours.stderr
    assert found == expected
    assert any(expected.values()) or "cacheonly" in case.line
    if "rawjson" not in case.line:
        assert case.says in ours.stderr if case.says else "Warning" not in ours.stderr


@pytest.mark.parametrize("line", [*BAD_LINES, *REFUSED_LINES])
def test_a_refusal_comes_with_its_fix(tools, line):
    if line in BAD_LINES:
        assert tools.run("docker", line, Case(line))[0].returncode
    ours, left = tools.run("pinwheel", line, Case(line))
    assert (ours.returncode, "\nFix: " in ours.stderr) == (2, True), ours.stderr
    assert not any(left.values())


@pytest.mark.parametrize("version", ["installed", "forky", pytest.param("0.34", marks=full)])
def test_the_table_has_every_flag_of_buildx(engine, version):
    debians = {"installed": engine.buildx, "forky": [forky_plugin("buildx")]}
    buildx = debians.get(version) or [conda_program("docker-buildx", version)]
    env = {**os.environ, "BUILDX_EXPERIMENTAL": "0"}
    usage = subprocess.run([*buildx, "build", "--help"], env=env, capture_output=True, text=True)
    flags = re.findall(r"(?m)^ +(?:(-\w), )?(--[\w-]+)", usage.stdout)
    lines = [*(case.line for case in CASES), *REFUSED_LINES]
    tried = {word.partition("=")[0] for line in lines for word in line.split()} | ELSEWHERE
    assert len(flags) > 25
    assert [long for short, long in flags if not {short, long} & tried] == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"uid": 1000}, "has an owner"),
        ({"name": "../outside"}, "outside the context"),
        ({"name": "link/file"}, "outside the context"),
        ({"type": tarfile.LNKTYPE, "linkname": "/etc/hostname"}, "outside the context"),
    ],
)
def test_an_archive_that_cannot_be_a_context_is_refused(tools, tmp_path, change, cause):
    data, link, member = io.BytesIO(), tarfile.TarInfo("link"), tarfile.TarInfo("file")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    for name, value in change.items():
        setattr(member, name, value)
    with tarfile.open(fileobj=data, mode="w") as tar:
        tar.addfile(link)
        tar.addfile(member)
    done, _ = tools.run("pinwheel", "-", Case("-", stdin=data.getvalue()))
    assert (done.returncode, cause in done.stderr, [*tmp_path.iterdir()]) == (2, True, [])
