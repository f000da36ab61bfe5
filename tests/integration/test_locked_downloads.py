"""What a recording sees and what it refuses: curl, wget, cargo, Go, TLS, logins, and true reasons."""

import base64
import itertools
import shutil
from functools import partial

import pytest

from pinwheel.packages.authority import Authority
from support.conda import conda_image
from support.files import replace, write
from support.lock_fixtures import *  # noqa: F403
from support.lock_fixtures import FILES, PIP, SOURCE
from support.locking import INSTALLER
from support.servers import Quiet, serve
from support.slow import full

pytestmark = full


def test_a_download_moves_only_when_it_is_named(project, packages):
    write(packages.root, FILES)
    project.write(f"FROM {INSTALLER} AS app\nRUN curl -fsSo /got URL/files/a+b.txt")
    project.lock()
    write(packages.root, {"files/a+b.txt": "second"})
    replace(project.root / "Dockerfile", "-fsSo", "-fso")
    assert project.lock("--format=json").json["moved"] == {}
    project.forget()
    assert "a+b.txt is locked to" in project.pinwheel("build", "Dockerfile", status=1).stderr
    project.lock("--update=a+b.txt")
    project.build("--offline")
    assert project.run("cat /got") == "second"


def test_a_server_that_the_step_runs_itself_is_no_download(project):
    step = "python3 -m http.server -b 127.0.0.1 18765 > /log 2>&1 & until [ -s /log ]; do sleep 0.1; done"
    step = (
        f"export PYTHONUNBUFFERED=1; {step}; curl -fsSo /got http://127.0.0.1:18765/etc/os-release"
    )
    project.write(f"FROM {INSTALLER} AS app\nRUN {step}; rm /log")
    said = project.lock().stderr
    assert "url" not in project.locked["files"].get("app", {"url": said})


class WithLogin(Quiet):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers.get("Authorization") == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="tests"')
        self.send_header("Content-Length", "0")
        return self.end_headers()


@pytest.mark.parametrize("trust", ["in the image", "in a secret", "in a secret, by a recent curl"])
def test_every_program_is_recorded_over_tls_and_with_a_login(
    project, packages, engine, tmp_path, trust
):
    write(packages.root, FILES)
    authority = Authority(tmp_path / "authority")
    project.env["SSL_CERT_FILE"] = str(
        write(tmp_path, {"ca.crt": authority.certificate}) / "ca.crt"
    )
    project.env.pop("REQUESTS_CA_BUNDLE", None)
    project.env.pop("CURL_CA_BUNDLE", None)
    handler = partial(WithLogin, directory=str(packages.root))
    with serve(handler, authority.context_for("localhost")) as url:
        steps = f"""{SOURCE}
            COPY ca.crt /usr/local/share/ca-certificates/
            RUN update-ca-certificates && apt-get update && apt-get install -y tool && {PIP} alpha \\
                && curl -fsSO URL/files/tool.sh && wget -q URL/files/a+b.txt"""
        if trust == "in a secret":
            steps = f"RUN --mount=type=secret,id=ca PIP_CERT=/run/secrets/ca {PIP} alpha"
        elif trust.endswith("curl"):
            tools = f"--mount=from={conda_image(engine, 'curl')},target=/tools"
            steps = f"""ENV PATH=/tools/bin:$PATH
                RUN --mount=type=secret,id=ca {tools} curl --cacert /run/secrets/ca -fsSO {WHEEL} \\
                    && pip install beta*.whl"""
        steps = steps.replace("URL/", url.replace("127.0.0.1", "me:hunter2@localhost") + "/")
        project.write(f"FROM {INSTALLER} AS app\n{steps}", {"ca.crt": authority.certificate})
        secret = f"--secret=id=ca,src={tmp_path}/ca.crt"
        said = project.lock(secret).stderr
        assert not project.locked["open"], said
        project.forget()
        project.build("--offline", secret)
    assert project.run("python3 -c 'import beta; print(beta.VERSION)'") == "1.0"


class Counting(Quiet):
    count = itertools.count()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % next(self.count))


WHEEL = "URL/simple/beta/beta-1.0-py3-none-any.whl"
REASONS = {
    "python3 -c 'import urllib.request as r; r.urlopen(\"URL/\")' 2> /dev/null": "it downloads with Python-urllib.",
    f"pip install {WHEEL}": "pip takes beta-1.0-py3-none-any.whl by its URL, from no index.",
    f"{PIP} --find-links URL/links/ beta": "pip reads a page of links.",
    f"{PIP} --isolated --retries 0 beta": "a program ignores Pinwheel's settings",
    f"env -i /usr/bin/curl -fsSO {WHEEL}": "a program ignores Pinwheel's settings",
    f"/usr/bin/curl -fsSO {WHEEL}": "curl is started by its path",
    f"curl -fsSI {WHEEL}": "curl sends a HEAD request",
    "curl -fsSo /got COUNTER/now": "a URL that it downloads gives other bytes each time.",
    f"{PIP} -t /a beta && pip install -i URL/other -t /b beta": "gets other bytes the second time",
    f"{PIP} -t /a beta && pip install -i URL/newer -t /b beta": "without the network, /a/",
}


@pytest.mark.parametrize("command", REASONS)
def test_a_stage_that_stays_open_has_the_true_reason(project, packages, command):
    write(packages.root, {"links/index.html": '<!DOCTYPE html><a href="zeta-1.0.tar.gz">zeta</a>'})
    for index, version in (("other", "1.0"), ("newer", "2.0")):
        other = type(packages)(packages.root / f"{index}-root", "")
        other.wheel("beta", version, code="OTHER = True")
        (packages.root / index).symlink_to(other.root / "simple")
    with serve(Counting) as counter:
        project.write(f"FROM {INSTALLER} AS app\nRUN {command.replace('COUNTER', counter)}")
        project.lock()
    assert REASONS[command] in project.locked["open"]["app"]


@pytest.mark.parametrize(
    "setting", ["find-links = /wheels", "find_links:\n  /none\n\tfile:///wheels"]
)
def test_pip_keeps_the_folders_that_its_settings_name(project, packages, setting):
    packages.wheel("own", "1.0")
    (wheel,) = packages.root.glob("simple/own/*.whl")
    files = {
        "pip.conf": f"[global]\n{setting}\nretries = 0",
        f"wheels/{wheel.name}": wheel.read_bytes(),
    }
    shutil.rmtree(wheel.parent)
    steps = f"COPY pip.conf /etc/\nCOPY wheels /wheels\nRUN {PIP} alpha own"
    project.write(f"FROM {INSTALLER} AS app\n{steps}", files)
    said = project.lock().stderr
    assert not project.locked["open"], said


def test_what_differs_in_every_build_keeps_no_stage_open(project):
    noise = "head -c 16 /dev/urandom > /key && date +%N > $(mktemp -d)/stamp"
    project.write(f"FROM {INSTALLER} AS app\nRUN {PIP} alpha && {noise}")
    said = project.lock().stderr
    assert not project.locked["open"], said


@pytest.mark.parametrize("flags", ["", "--no-build-isolation"])
def test_a_current_pip_moves_only_the_package_that_is_named(project, packages, engine, flags):
    tools = conda_image(engine, "installers")
    pip = f"/tools/bin/python -m pip install {flags} -t /opt -i URL/simple alpha delta"
    packages.wheel("delta", "1.0")
    project.write(f"FROM {INSTALLER} AS app\nRUN --mount=from={tools},target=/tools {pip}")
    project.lock()
    for name, needs in (("alpha", ["beta"]), ("beta", []), ("delta", [])):
        packages.wheel(name, "2.0", needs)
    moved = project.lock("--update=delta", "--format=json").json["moved"]
    assert moved == {"app": ["pypi/delta: 1.0 -> 2.0"]}

    packages.wheel("alpha", "3.0", ["beta>=2"])
    moved = project.lock("--update=alpha", "--format=json").json["moved"]
    assert moved == {"app": ["pypi/alpha: 1.0 -> 3.0", "pypi/beta: 1.0 -> 2.0"]}


@pytest.mark.parametrize("program", ["/tools/bin/micromamba", "/tools/bin/python -m conda"])
def test_conda_keeps_its_releases_beside_miniforges_mirrors(project, packages, engine, program):
    tools = conda_image(engine, "installers")
    packages.conda("lower", "1.0")
    packages.conda("upper", "1.0", ["lower"])
    packages.conda("passing", "1.0")
    settings = "channels: [made-up]\nchannel_alias: URL/conda\nssl_verify: false\n"
    settings += "mirrored_channels: {made-up: [URL/conda/made-up]}\nnumber_channel_notices: 0"
    command = f"{program} create -qy -p /gone passing && rm -r /gone && {program} create -qy -p /env upper"
    project.write(
        f"FROM {INSTALLER} AS app\nCOPY .condarc /root/\nRUN --mount=from={tools},target=/tools {command}",
        {".condarc": settings},
    )
    said = project.lock().stderr
    assert len(project.names()) == 3, said
    packages.conda("lower", "2.0")
    packages.conda("upper", "2.0", ["lower"])
    moved = project.lock("--update=upper", "--format=json").json["moved"]
    assert moved == {"app": ["conda/upper: 1.0 -> 2.0"]}


def test_crates_are_locked_from_cargos_lock(project, packages, engine):
    tools = conda_image(engine, "rust")
    packages.crate("lower", "1.0.0")
    packages.crate("winny", "1.0.0")
    packages.crate("Upper", "1.0.0", ["lower"], only_on_windows=["winny"])
    config = (
        "[source.crates-io]\nreplace-with = 'own'\n[source.own]\nregistry = 'sparse+URL/cargo/'"
    )
    manifest = (
        "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\nUpper = '1'"
    )
    fetch = "cargo fetch --target x86_64-unknown-linux-gnu"
    project.write(
        f"""
        FROM {INSTALLER} AS app
        ENV PATH=/tools/bin:$PATH CARGO_HOME=/cargo
        COPY config.toml /cargo/
        COPY app /app
        RUN --mount=from={tools},target=/tools cd /app && {fetch}
        FROM app AS sealed
        RUN --network=none --mount=from={tools},target=/tools cd /app && {fetch} --frozen
        """,
        {"config.toml": config, "app/Cargo.toml": manifest, "app/src/lib.rs": ""},
    )
    said = project.lock().stderr
    assert project.names() == ["Upper-1.0.0.crate", "lower-1.0.0.crate"], said
    packages.crate("lower", "1.1.0")
    project.forget()
    project.build("--offline")
    assert project.run("cat /cargo/registry/src/*/lower-*/src/lib.rs") == "// 1.0.0"

    newer = project.run("cat /app/Cargo.lock").replace(
        '"lower"\nversion = "1.0.0"', '"lower"\nversion = "1.1.0"'
    )
    project.write((project.root / "Dockerfile").read_text(), {"app/Cargo.lock": newer})
    assert "has changed since" in project.pinwheel("build", "Dockerfile", status=2).stderr


@pytest.mark.parametrize("requires", ["require example.com/Upper v1.0.0", ""])
def test_go_modules_are_locked(project, packages, engine, requires):
    tools = conda_image(engine, "go")
    proxy = packages.url.replace("127.0.0.1", "127.1")  # Go goes round a proxy for the first.
    packages.module("example.com/lower", "v1.0.0")
    packages.module("example.com/Upper", "v1.0.0", ["example.com/lower v1.0.0"])
    project.write(
        f"""
        FROM {INSTALLER} AS app
        ENV PATH=/tools/bin:$PATH GOPROXY={proxy}/go GOSUMDB=off CGO_ENABLED=0
        COPY app /app
        RUN --mount=from={tools},target=/tools cd /app && go mod tidy
        FROM app AS sealed
        RUN --network=none --mount=from={tools},target=/tools cd /app && go list -deps > /listed
        """,
        {
            "app/go.mod": f"module app\ngo 1.21\n{requires}\n",
            "app/app.go": 'package app\nimport _ "example.com/Upper"\n',
        },
    )
    said = project.lock().stderr
    assert "example.com/!upper/@v/v1.0.0.zip" in project.locked["files"]["app"]["go"], said
    packages.module("example.com/Upper", "v1.1.0")
    project.forget()
    project.build("--offline")
    assert project.run("cat /listed").split() == ["example.com/lower", "example.com/Upper", "app"]

    write(project.root, {"app/go.mod": "module app\ngo 1.21\nrequire example.com/Upper v1.1.0\n"})
    assert "has changed since" in project.pinwheel("build", "Dockerfile", status=2).stderr
    assert project.lock("--format=json").json["moved"]["app"] == [
        "go/example.com/!upper: v1.0.0 -> v1.1.0",
        "go/example.com/lower: v1.0.0 -> none",
    ]
