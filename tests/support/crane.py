"""crane, as a reader of registries that we did not write."""

import subprocess

from pinwheel import disk
from pinwheel.engine import debian


def crane(*args, env=None):
    root = debian.unpack({"forky": ["crane"]}, disk.default_cache() / "tools/crane-forky")
    done = subprocess.run([root / "usr/bin/crane", *args], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
