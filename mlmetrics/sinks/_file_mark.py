"""Tells whether a file of lines is still the one that a sink wrote to."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

# Enough to reach the time in a line, which no other file has at the same place.
_LOOKED_AT = 2048


class FileMark(NamedTuple):
    """The end of a sink's last line, and that line's checksum. The default is in every file."""

    end: int = 0
    checksum: int = 0

    @classmethod
    def of(cls, line: bytes, end: int) -> FileMark:
        """The mark of `line`, or of the last of several, which ends at the offset `end`."""
        last = line[-_LOOKED_AT:].rstrip(b"\n").rpartition(b"\n")[2]
        # The last word may change: in a `jsonl` line, it says whether the point is superseded.
        return cls(end, crc32(last[: -len("false}")]))

    def is_in(self, path: Path) -> bool:
        if not self.end:
            return True
        with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size >= self.end:
                start = file.seek(max(self.end - _LOOKED_AT, 0))
                return self.of(file.read(self.end - start), self.end) == self
        return False
