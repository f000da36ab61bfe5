"""The `pinwheel` command and Docker's, on a machine with a cache of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import drivers
from support.cli import Output, attempt


class Machine:
    def __init__(self, folder, docker_env, cache):
        self.folder, self.cache = Path(folder), Path(cache)
        self.env = {**os.environ, **docker_env, "PYTHONPATH": os.pathsep.join(sys.path)}
        self.env["PINWHEEL_CACHE"] = str(cache)
        self.said = []  # All that Pinwheel has printed.

    @property
    def pinwheel_env(self):
        if name := drivers.builder_beside(self.env.get("DOCKER_HOST")):
            return {
                "BUILDX_BUILDER": name,
                **self.env,
                "BUILDX_CONFIG": os.environ["BUILDX_CONFIG"],
            }
        return self.env

    def run(self, *argv, status=0, **env):
        argv = [*map(str, argv)]
        env = {**(self.pinwheel_env if argv[1:3] == ["-m", "pinwheel"] else self.env), **env}
        done = subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback (most" not in done.stderr, done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    def pinwheel(self, *args, status=0):
        """In this process, since to start Python would take longer than most of these builds."""
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            for name, value in self.pinwheel_env.items():
                patch.setenv(name, value)
            output = attempt(*args)
        assert output.status == status, output.stdout + output.stderr
        drivers.check_builder_was_used(output.stderr)
        self.said += [output.stdout, output.stderr]
        return output

    def docker(self, *args, **options):
        return self.run("docker", *args, **options)

    def built(self, *flags, **options):
        """The stages that a build runs."""
        found = self.pinwheel("build", "--format=json", *flags, ".", **options).json["built"]
        return [name for name in found if not name.startswith(("image ", "pin "))]

    def files_by_pinwheel(self, *flags):
        return self._files(self.pinwheel, *flags)

    def files_by_docker(self, *flags):
        return self._files(self.docker, "--network=host", *flags)

    def _files(self, command, *flags):
        with tempfile.TemporaryDirectory() as output:
            command("build", *flags, f"--output={output}", ".")
            files = (path for path in Path(output).rglob("*") if path.is_file())
            return {str(path.relative_to(output)): path.read_bytes() for path in files}
