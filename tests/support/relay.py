"""Stands before a registry, and tells of each request before the registry sees it."""

import copy
import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relay(registry, on_request=lambda: None, answer=lambda request: None):
    """Gives the same registry under the relay's address.

    `answer` is given each request's first bytes, and may return a status to answer in its place.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", registry.port)) as far:
                while True:
                    for source in select.select([self.request, far], [], [])[0]:
                        if not (data := source.recv(1 << 16)):
                            return
                        if re.match(rb"[A-Z]+ /v2/", data):
                            on_request()
                            if status := answer(data):
                                head = f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n"
                                self.request.sendall(head.encode())
                                return
                        (self.request if source is far else far).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        behind = copy.copy(registry)
        behind.host = f"127.0.0.1:{server.server_address[1]}"
        try:
            yield behind
        finally:
            server.shutdown()
