"""Reading the text files that people write, as their editors save them."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from pathlib import Path

from pinwheel.errors import InputError

MAX_BYTES = 4 * 1024 * 1024


def read_bytes(path: Path, shown: str) -> bytes:
    """Reads at most one byte past the limit, so that a huge file is refused unread."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", "check the path.", shown) from None


def decode(data: bytes, file: str) -> str:
    """Text without its byte-order mark. Bytes that are not UTF-8 survive `encode`."""
    if len(data) > MAX_BYTES:
        raise InputError(
            f"the file is larger than the limit of {MAX_BYTES >> 20} MiB.",
            "check that this is the right file, or move large content into a file of its own.",
            file,
        )
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("the file is saved as UTF-16.", "save it as UTF-8.", file, 1)
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError("the file holds a NUL byte.", "save it as UTF-8 text.", file, line)
    if b"\n" not in data and b"\r" in data.rstrip():
        raise InputError("lines end in CR alone.", "save it with LF or CRLF endings.", file, 1)
    return data.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def shorten(text: str, width: int = 60) -> str:
    """One printable line of a user's text, for a message. A cut URL could not be redacted."""
    line = re.sub(r"\s+", " ", redact(text)[: width * 20], flags=re.ASCII).strip(" ")
    # Any other space looks like a plain one, and is often the very fault.
    line = re.sub(r"[^\S ]", lambda match: f"<U+{ord(match[0]):04X}>", line)
    line = re.sub(
        "[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) - 0xDC00:x}", line
    )  # No UTF-8.
    line = "".join(char if char.isprintable() else "?" for char in line)
    return line if len(line) <= width else line[: width - 3] + "..."


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def capped(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], f"and {len(items) - most} more"] if len(items) > most else [*items]


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


def size_text(size: float) -> str:
    units = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}
    unit = next((unit for unit in units if size >= units[unit]), "kB")
    return f"{size / units[unit]:.1f} {unit}"


def redact(text: str) -> str:
    """A text without the credentials of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


def has_url_password(text: str) -> bool:
    """A user's name alone is none, and nor is a variable that stands for one."""
    return bool(re.search(r"://[^/\s:]*:[^/\s$]+@", text))
