"""Complete writes to pipes, terminals and files."""

import select
from collections.abc import Buffer
from typing import IO


def write_all(stream: IO[bytes], data: Buffer) -> None:
    """Write all of `data` to `stream` and flush it, or raise OSError.

    A raw write returns early after a signal or on a nearly full disk, and returns None on a full
    non-blocking pipe. The stream's buffer is bypassed, so a failed write is not repeated at exit.
    """
    stream.flush()
    raw_stream = getattr(stream, "raw", stream)
    remaining = memoryview(data)
    while remaining:
        byte_count = raw_stream.write(remaining)
        if byte_count is None:
            select.select([], [raw_stream], [])
        else:
            remaining = remaining[byte_count:]
