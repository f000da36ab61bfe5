"""Debian's docker-registry on loopback."""

import base64
import json
import re
import socket
import subprocess
import time
from pathlib import Path

from pinwheel import disk
from pinwheel.engine import debian
from pinwheel.oci import names
from pinwheel.oci.access import Access
from pinwheel.oci.repository import Repository

USER, PASSWORD = "tester", "correct horse"
# bcrypt of the password, at the lowest cost.
_HTPASSWD = "tester:$2b$04$E0y.k3VXvBK9W1Iofk1SV.dD5nM5BJBrRhOpEKrWuTD/YdjS9/M1q\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.02)
    raise AssertionError(f"{process.args} ended with {process.returncode}")


class Registry:
    def __init__(self, folder, login=False):
        self.folder, self.port = Path(folder), free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log"
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "http": {"addr": self.host, "secret": "test"},
            "validation": {"manifests": {"urls": {"allow": ["^http://127.0.0.1:"]}}},
            "storage": {
                "filesystem": {"rootdirectory": str(self.folder / "data")},
                "delete": {"enabled": True},
            },
        }
        if login:
            (self.folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(self.folder / "htpasswd")}}
        (self.folder / "config.yml").write_text(json.dumps(config))

    def start(self):
        if (suite := debian.host_suite()) is None:
            from support.engines import unavailable  # The benchmarks have no pytest.

            unavailable("the test registry is Debian's")
        tools = disk.default_cache() / "tools" / f"docker-registry-{suite}"
        program = debian.unpack({suite: ["docker-registry"]}, tools) / "usr/bin/docker-registry"
        with self.log.open("ab") as log:
            argv = [program, "serve", self.folder / "config.yml"]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)
        wait_for(self.port, self.process)
        return self

    def stop(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, stop

    def repository(self, path):
        return Repository(names.parse(f"{self.host}/{path}"), Access(retry_timeout=0.5))

    def log_in(self, docker_config):
        file = Path(docker_config, "config.json")
        file.parent.mkdir(parents=True, exist_ok=True)
        config = json.loads(file.read_text()) if file.exists() else {}
        token = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        config.setdefault("auths", {})[self.host] = {"auth": token}
        file.write_text(json.dumps(config))

    def requests(self):
        """Method, path, status and bytes sent back, for each since the last call."""
        text = self.log.read_text(errors="replace")
        self.log.write_text("")
        rows = re.findall(r'"([A-Z]+) (\S+) HTTP/1.1" (\d+) (\d+)', text)
        return [(method, path, int(status), int(size)) for method, path, status, size in rows]

    def blob_file(self, digest):
        name = digest.partition(":")[2]
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"
