"""Which edits make a locked step ask for something else, and which leave its lock as it is."""

import pytest

from pinwheel.commands import startup
from pinwheel.execute.session import Session
from pinwheel.execute.stage_requests import requests_of
from pinwheel.packages.requests import are_locked
from pinwheel.settings.build import Settings
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.project import Project
from support.files import replace, write
from support.planning import load, plan_of

FILES = {
    "Dockerfile": """
        FROM debian:12 AS base
        ARG MIRROR=http://one.example/debian
        RUN --network=none echo "deb $MIRROR stable main" > /etc/apt/sources.list
        COPY conf/ /etc/apt/apt.conf.d/
        COPY <<EOF /usr/local/bin/get
        apt-get install --no-install-recommends "$@"
        EOF
        ENV PIP_EXTRA_INDEX_URL=http://me:hunter2@two.example/cpu GREETING=hello
        FROM base AS app
        ARG COMMIT=abc
        ARG TOKEN=first
        ARG FLAVOR=slim
        ARG LIST=requirements/main.txt
        LABEL commit=$COMMIT
        COPY . /app
        COPY lists/production /wanted
        RUN --network=none echo vim > /tools
        RUN --network=none echo $COMMIT > /version
        WORKDIR /app
        RUN get $(cat /wanted /tools) && gcc main.c
        RUN --mount=type=cache,target=/a ./setup.sh $TOKEN
        RUN pip install -r $LIST . && python3 app.py
        RUN make check
        RUN echo $COMMIT > /last
        COPY late.sh /
    """,
    "conf/99local": 'APT::Install-Suggests "0";',
    "lists/production": "curl",
    "setup.sh": "#!/bin/sh\n# Installs.\n. ./more.sh\nif [ $FLAVOR = slim ]; then :; fi",
    "more.sh": "python3 helper.py",
    "helper.py": "import os; os.system('conda install numpy')",
    "requirements/main.txt": "-r base.txt\nsix",
    "requirements/base.txt": "--index-url http://three.example/rocm6\ntorch",
    "requirements/docs.txt": "sphinx",
    "pyproject.toml": '[project]\nversion = "1.0"\nreadme = "README.md"\ndependencies = ["rich"]',
    "Makefile": "check:\n\ttrue",
    "README.md": "pip install app",
    "app.py": "print(1)",
    "main.c": "int main() {}",
    "late.sh": "apt-get install late",
}
ASKS_ANEW = [
    ("Dockerfile", "debian:12", "debian:13"),
    ("Dockerfile", "FROM base AS", "RUN --network=none apt-get purge -y perl\nFROM base AS"),
    ("Dockerfile", "one.example", "other.example"),
    ("Dockerfile", "stable main", "stable main contrib"),
    ("Dockerfile", "--no-install-recommends ", ""),
    ("Dockerfile", "two.example/cpu", "two.example/rocm"),
    ("Dockerfile", "two.example", "other.example"),
    ("Dockerfile", "FLAVOR=slim", "FLAVOR=full"),
    ("Dockerfile", "requirements/main.txt", "requirements/docs.txt"),
    ("Dockerfile", "echo vim", "echo nano"),
    ("Dockerfile", "pip install", "pip install --pre"),
    ("Dockerfile", "RUN make check", "RUN apt-get upgrade"),
    ("Dockerfile", "RUN get $(cat /wanted /tools) && gcc main.c", ""),
    ("conf/99local", '"0"', '"1"'),
    ("lists/production", "curl", "curl git"),
    ("setup.sh", "slim ]", "full ]"),
    ("more.sh", "helper.py", "helper.py || true"),
    ("helper.py", "numpy", "scipy"),
    ("requirements/main.txt", "six", "six<2"),
    ("requirements/base.txt", "rocm6", "rocm7"),
    ("pyproject.toml", "rich", "rich[jupyter]"),
    ("Makefile", "true", "-pip install pytest"),
]
ASKS_THE_SAME = [
    ("Dockerfile", "COMMIT=abc", "COMMIT=def"),
    ("Dockerfile", "TOKEN=first", "TOKEN=second"),
    ("Dockerfile", "hunter2", "hunter3"),
    ("Dockerfile", "hello", "goodbye"),
    ("Dockerfile", "target=/a", "target=/b"),
    ("Dockerfile", "WORKDIR /app", "WORKDIR /app\n\n# A comment.\nEXPOSE 80\nRUN touch /new"),
    ("Dockerfile", "make check", "make all"),
    ("Dockerfile", "AS base", "AS base\nLABEL a=b"),
    ("setup.sh", "# Installs.", "# Installs all."),
    ("requirements/main.txt", "\n", "\r\n\r\n"),
    ("requirements/docs.txt", "sphinx", "mkdocs"),
    ("pyproject.toml", "1.0", "2.0"),
    ("Makefile", "true", "false"),
    ("README.md", "pip", "uv pip"),
    ("app.py", "1", "2"),
    ("main.c", "{}", "{ return 1; }"),
    ("late.sh", "late", "later"),
]


def requests(root):
    text = (root / "Dockerfile").read_text()
    project = Project(BuildSpec(load(text)), ".", {}, plan_of(text), root)
    session = Session(startup.run_settings(Settings(cache_dir=root.parent / "cache"), root))
    return requests_of(session, project, project.plan.nodes["app"], None, None)


@pytest.mark.parametrize("edit", ASKS_ANEW + ASKS_THE_SAME, ids=str)
def test_a_lock_holds_until_a_step_asks_for_something_else(tmp_path, edit):
    root, (file, old, new) = write(tmp_path / "project", FILES), edit
    asking = [request for request in requests(root) if request.names_a_manager]
    assert [request.line for request in asking] == [20, 21, 22]
    replace(root / file, old, new)
    locked = [request.hash for request in asking]
    assert are_locked(requests(root), locked) == (edit in ASKS_THE_SAME)


def test_the_hashes_stay_those_that_locks_of_format_3_hold(tmp_path):
    found = requests(write(tmp_path / "project", FILES))
    assert [request.hash for request in found[:3]] == [
        "4b8a51057eb8e9ed",
        "c647470f12a4aa02",
        "15cd7b075eeafc84",
    ]
