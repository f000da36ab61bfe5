"""Two engines in network namespaces of their own, with a cable between them."""

import json
import pickle
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from support.engines import private_engine

_START = """
import pickle, sys
sys.path[:] = sys.argv[1:]
pickle.load(sys.stdin.buffer).start()
"""


def ip(*args):
    subprocess.run(["ip", *args], check=True)


@dataclass
class LinkedEngines:
    urls: list
    namespaces: list

    def bytes_carried(self):
        show = ["ip", "-json", "-stats", "-n", self.namespaces[0], "link", "show", "cable"]
        counts = json.loads(subprocess.check_output(show))[0]["stats64"]
        return counts["rx"]["bytes"] + counts["tx"]["bytes"]

    @contextmanager
    def link_cut(self):
        ip("-n", self.namespaces[0], "link", "set", "dev", "cable", "down")
        try:
            yield
        finally:
            ip("-n", self.namespaces[0], "link", "set", "dev", "cable", "up")


@contextmanager
def linked_engines(home):
    names, urls = [f"pinwheel-{uuid.uuid4().hex[:8]}" for _ in "ab"], []
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        peer = ("peer", "name", "cable", "netns", names[1])
        ip("-n", names[0], "link", "add", "name", "cable", "type", "veth", *peer)
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"192.0.2.{number}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", name, "link", "set", "dev", device, "up")
            private = stack.enter_context(private_engine(home / str(number)))
            # `ip netns exec` would hide the host's control groups from the engine.
            start = ["nsenter", f"--net=/run/netns/{name}", sys.executable, "-c", _START, *sys.path]
            subprocess.run(start, input=pickle.dumps(private), check=True)
            urls.append(f"{private.host}#192.0.2.{number}")
        yield LinkedEngines(urls, names)
