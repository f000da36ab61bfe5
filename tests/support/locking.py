"""A project whose Dockerfile installs from loopback servers, driven by the `pinwheel` command."""

import json
import os
import re
import subprocess
import sys

from support.building import plain_build
from support.cli import Output
from support.engines import PYTHON
from support.files import write

# Debian with pip, curl and wget, and with no source of its own.
INSTALLER = "localhost/pinwheel-test/installer"
_INSTALLER = f"""
    FROM {PYTHON}
    RUN apt-get update && apt-get install -y --no-install-recommends curl python3-pip wget \\
        && rm -rf /var/lib/apt/lists/* /etc/apt/sources.list /usr/lib/python3*/EXTERNALLY-MANAGED
"""

# What differs between two open builds too, and caches that a locked build does not leave.
_NOISE = re.compile(
    r"var/log/|var/cache/(ldconfig|apt/\w+\.bin)|var/lib/apt/lists/|root/\.cache|.*__pycache__"
    r"|usr/local/bin/apt|root/\.wget-hsts"
)


def make_installer(engine, folder):
    argv = [*engine.buildx, "build", f"--builder={engine.builder}", f"--network={engine.network}"]
    argv += ["--quiet", "--provenance=false", f"--tag={INSTALLER}"]
    folder = write(folder, {"Dockerfile": _INSTALLER})
    subprocess.run([*argv, str(folder)], env=engine.env, check=True)


class Project:
    def __init__(self, home, engine, env, packages):
        self.home, self.engine, self.packages = home, engine, packages
        self.root, self.machines = home / "project", 0
        self.env = {**os.environ, **env, "PYTHONPATH": os.pathsep.join(sys.path)}
        # Nothing but the loopback servers may be asked for these made-up names.
        (home / "no-sources").mkdir()
        settings = f'Dir::Etc::sourcelist "/dev/null"; Dir::Etc::sourceparts "{home}/no-sources";'
        write(home, {"apt.conf": f"{settings}\n#clear Acquire::Snapshots;\n"})
        self.env.update(PIP_INDEX_URL=f"{packages.url}/none", APT_CONFIG=str(home / "apt.conf"))
        self.env.update(GOPROXY="off")
        self.env.pop("PINWHEEL_DEBIAN_MIRROR", None)

    def write(self, dockerfile, files=()):
        """URL in a text stands for the servers' address."""
        given = {"Dockerfile": dockerfile, **dict(files)}
        texts = {
            k: v.replace("URL/", f"{self.packages.url}/")
            for k, v in given.items()
            if type(v) is str
        }
        write(self.root, {**given, **texts})

    def forget(self):
        """Goes on as another machine, which has only the project's files."""
        self.machines += 1

    def pinwheel(self, *args, status=0):
        env = {**self.env, "PINWHEEL_CACHE": str(self.home / f"cache-{self.machines}")}
        argv = [sys.executable, "-m", "pinwheel", *map(str, args)]
        done = subprocess.run(argv, cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback (most" not in done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    @property
    def no_snapshots(self):
        """A flag without which a deb that is gone is sought in the archive that the base knows."""
        return f"--package-source=snapshot={self.packages.url}/none/@SNAPSHOTID@/"

    def lock(self, *args):
        return self.pinwheel("lock", "Dockerfile", *args)

    @property
    def locked(self):
        return json.loads((self.root / "Dockerfile.lock").read_text())

    def names(self):
        """Of all files in the lock."""
        text = json.dumps(self.locked["files"])
        return sorted(set(re.findall(r'([^"/]+\.(?:deb|whl|gz|bz2|crate))"', text)))

    def build(self, *args):
        self.image = f"localhost/locked:{self.home.name.lower()[-100:]}"
        self.said = self.pinwheel("build", "Dockerfile", "-t", self.image, "--format=json", *args)
        return self.said.json["images"][0]["digest"]

    def run(self, command, network="none"):
        argv = ("run", "--rm", "--pull=never", f"--network={network}", self.image)
        return self.engine.run(*argv, "sh", "-c", command).strip()

    def differences_from_docker(self):
        """The paths at which the last build is unlike `docker build --no-cache`."""
        folder = write(self.home / "export", {"Dockerfile": f"FROM {self.image}\n"})
        ours, theirs = (
            plain_build(self.engine, folder),
            plain_build(self.engine, self.root, "--no-cache"),
        )
        paths = (path for path in {*ours, *theirs} if not _NOISE.match(path))
        return sorted(path for path in paths if ours.get(path) != theirs.get(path))
