"""As much of protobuf's encoding as Pinwheel's calls of BuildKit need: numbers, text and bytes."""

from __future__ import annotations

from collections.abc import Iterator

_HAS_LENGTH = 2  # The type of a field with text, bytes or a message. Ours are otherwise numbers.


def of_text(text: str) -> bytes:
    """A message whose field 1 has this text, and that has no other."""
    data, length = text.encode(), bytearray()
    left = len(data)
    while left > 0x7F:
        length.append(left & 0x7F | 0x80)
        left >>= 7
    return bytes([1 << 3 | _HAS_LENGTH, *length, left]) + data


def contents(message: bytes, field: int) -> list[bytes]:
    """Each value of a field that has bytes or a message."""
    return [one for its, one in _fields(message) if its == field and isinstance(one, bytes)]


def number(message: bytes, field: int) -> int:
    """The value of a field that has a number. A message leaves out each 0."""
    return next((one for its, one in _fields(message) if its == field and isinstance(one, int)), 0)


def _fields(message: bytes) -> Iterator[tuple[int, bytes | int]]:
    place = 0
    while place < len(message):
        key, place = _varint(message, place)
        value, place = _varint(message, place)
        if key & 7 == _HAS_LENGTH:
            yield key >> 3, message[place : place + value]
            place += value
        else:
            yield key >> 3, value


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at this place, and the place after it."""
    end = start + 1
    while data[end - 1] & 0x80:
        end += 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[start:end])), end
