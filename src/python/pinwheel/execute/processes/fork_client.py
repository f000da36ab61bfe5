"""Has the fork server run a module: `python -I -S fork_client.py SOCKET -m MODULE ARG...`.

It stands in for that process, with its folder, environment, streams and status. It imports next to
nothing, since starting quickly is its whole purpose.
"""

import _socket
import marshal
import posix
import sys

_SIGKILL = 9


def _answer(address: str, argv: "list[str]") -> bytes:
    """The child's id and then its status, each on a line. Empty if it never began."""
    connection, answer = _socket.socket(_socket.AF_UNIX), b""
    request = marshal.dumps((posix.getcwd(), dict(posix.environ), argv))
    streams = b"".join(stream.to_bytes(4, sys.byteorder) for stream in range(3))
    try:
        connection.connect(address)
        connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        connection.sendall(request)
        while answer.count(b"\n") < 2 and (more := connection.recv(64)):
            answer += more
    except OSError:
        pass
    return answer


def main(address: str, argv: "list[str]") -> int:
    numbers = [int(word) for word in _answer(address, argv).split()]
    if not numbers:
        posix.execv(sys.executable, [sys.executable, "-s", *argv])
    if len(numbers) == 2:
        return numbers[1]
    try:  # It was killed, and what it started must not go on without it.
        posix.killpg(numbers[0], _SIGKILL)
    finally:
        posix._exit(128 + _SIGKILL)


if __name__ == "__main__":
    posix._exit(main(sys.argv[1], sys.argv[2:]))
