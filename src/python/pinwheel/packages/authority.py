"""A certificate authority that lasts for one recording, and that only its steps trust."""

from __future__ import annotations

import ipaddress
import secrets
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from pinwheel.errors import BuildError

# Python 3.13 refuses a chain that lacks any of these.
_SETTINGS = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:false
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = {name}
"""


class Authority:
    def __init__(self, folder: Path) -> None:
        if not shutil.which("openssl"):
            raise BuildError("locking needs the program openssl.", "install it.")
        self._folder, self._turn = folder, threading.Lock()
        self._contexts: dict[str, ssl.SSLContext] = {}
        folder.mkdir(mode=0o700)
        self._write_settings("localhost")
        self._openssl("ecparam -genkey -name prime256v1 -noout -out key")
        self._openssl(
            "req -x509 -config settings -extensions authority -key key -sha256 -days 30"
            " -subj /CN=Pinwheel -out authority"
        )
        self._openssl("ecparam -genkey -name prime256v1 -noout -out server-key")
        self._openssl("req -new -config settings -key server-key -subj /CN=server -out request")
        self.certificate = (folder / "authority").read_text()

    def context_for(self, host: str) -> ssl.SSLContext:
        """What a server needs to answer as that host."""
        with self._turn:
            if host not in self._contexts:
                self._write_settings(host)
                self._openssl(
                    "x509 -req -in request -CA authority -CAkey key -sha256 -days 30 -out server"
                    f" -extfile settings -extensions server -set_serial {secrets.randbits(63)}"
                )
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self._folder / "server", self._folder / "server-key")
                self._contexts[host] = context
            return self._contexts[host]

    def _write_settings(self, host: str) -> None:
        name = f"DNS:{host}"
        with suppress(ValueError):
            name = f"IP:{ipaddress.ip_address(host)}"
        (self._folder / "settings").write_text(_SETTINGS.format(name=name))

    def _openssl(self, arguments: str) -> None:
        argv = ["openssl", *arguments.split()]
        done = subprocess.run(argv, cwd=self._folder, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(f"openssl cannot make a certificate: {done.stderr.strip()}")
