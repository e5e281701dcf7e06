"""Whether a file is an event file, and if not, what it is."""

from __future__ import annotations

from mlmetrics._formats.tensorboard.decode import decode
from mlmetrics._formats.tensorboard.framing import FOOTER, HEADER, Window, record_size
from mlmetrics._util.protobuf import Malformed


def other_kind(window: Window, *, named: bool) -> str | None:
    """None for an event file. One that is `named` like one may also be damaged or just begun."""
    head = window[0:64]
    if size := record_size(head[:HEADER]):
        try:
            if size <= window.size and window.is_intact(0, size):
                decode(window, HEADER, size - FOOTER, {})
        except Malformed:
            return "a TFRecord file of something other than events"
        return None
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the event file itself; fetch that with `git lfs pull`"
    for magic, kind in ((b"\x1f\x8b\x08", "gzip"), (b"PK\x03\x04", "zip")):
        if head.startswith(magic):
            return f"a {kind} archive, not an event file; unpack it first"
    if named and (len(head) < HEADER or not any(head) or window.next_record(0)):
        return None
    return "not an event file: there is no event record in it"
