"""Writes a layer as a row of zstd frames, or of gzip members, which threads compress side by side.

After an edit, most frames of a large component hold what they held before. Those are copied from
its last layer, which is several times as fast as compressing them, and gives the same bytes.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

# The most of the archive that one frame holds. zstd looks back half as far at this level.
FRAME_BYTES = 4 << 20

Compression = Literal["gzip", "zstd"]
# By the hash of a frame's content: where it starts in its layer, its size and its own hash.
FrameIndex = Mapping[str, tuple[int, int, str]]

_ZSTD_LEVEL, _GZIP_LEVEL = 3, 6  # As BuildKit's defaults.
_THREADS = min(os.cpu_count() or 1, 4)


class Frame(NamedTuple):
    data: bytes
    content_hash: str = ""  # Only where a later layer may want it.


class EarlierLayer(NamedTuple):
    """A zstd layer to copy frames from. Its file may be gone or damaged."""

    path: Path
    frames: FrameIndex

    def frame_for(self, content: bytes) -> Frame:
        content_hash = hashlib.sha256(content).hexdigest()
        if content_hash in self.frames:
            start, size, own_hash = self.frames[content_hash]
            with suppress(OSError), self.path.open("rb") as file:
                data = os.pread(file.fileno(), size, start)
                if hashlib.sha256(data).hexdigest() == own_hash:
                    return Frame(data, content_hash)
        return Frame(compressed(content, "zstd"), content_hash)


class FrameWriter:
    """Compresses an archive's bytes to `path`. With an earlier layer, it also fills `index`."""

    def __init__(
        self, path: Path, compression: Compression, earlier: EarlierLayer | None = None
    ) -> None:
        self.path, self.compression, self._earlier = path, compression, earlier
        self.diff_id, self.digest, self.size = hashlib.sha256(), hashlib.sha256(), 0
        self.index: dict[str, tuple[int, int, str]] = {}
        self._pending: list[bytes] = []
        self._pending_size = 0
        self._frames: deque[Future[Frame]] = deque()
        self._threads = ThreadPoolExecutor(_THREADS)
        path.write_bytes(b"")

    def close(self) -> None:
        self.end_frame()
        while self._frames:
            self._write_oldest_frame()
        self._threads.shutdown()

    def append(self, data: bytes) -> None:
        self._pending.append(data)
        self._pending_size += len(data)
        if self._pending_size >= FRAME_BYTES:
            self.end_frame()

    def end_frame(self) -> None:
        if content := b"".join(self._pending):
            self._pending, self._pending_size = [], 0
            self.add_frame(content, self.compress(content))

    def compress(self, content: bytes) -> Future[Frame]:
        if self._earlier:
            return self._threads.submit(self._earlier.frame_for, content)
        return self._threads.submit(lambda: Frame(compressed(content, self.compression)))

    def add_frame(self, content: bytes, frame: Future[Frame]) -> None:
        self.diff_id.update(content)
        self._frames.append(frame)
        while self._frames and (len(self._frames) > 2 * _THREADS or self._frames[0].done()):
            self._write_oldest_frame()

    def _write_oldest_frame(self) -> None:
        data, content_hash = self._frames.popleft().result()
        if self._earlier:
            self.index[content_hash] = self.size, len(data), hashlib.sha256(data).hexdigest()
        self.digest.update(data)
        self.size += len(data)
        with self.path.open("ab") as file:  # A wave can have more layers than files may be open.
            file.write(data)


def compressed(content: bytes, compression: Compression) -> bytes:
    """One frame."""
    if compression == "gzip":
        gzip = zlib.compressobj(_GZIP_LEVEL, wbits=16 + zlib.MAX_WBITS)  # It writes no date.
        return gzip.compress(content) + gzip.flush()
    import zstandard  # Slow to import, and a cache hit needs none.

    return zstandard.compress(content, _ZSTD_LEVEL)


def zstd_identity() -> str:
    """All that decides a zstd frame's bytes, beside its content."""
    import zstandard

    return f"zstd {zstandard.ZSTD_VERSION} level {_ZSTD_LEVEL}"
