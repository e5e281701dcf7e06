"""Where an export keeps its cursors for a source that is another program's."""

from __future__ import annotations

from functools import partial

from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._journal import files
from mlmetrics._util.env import default_root
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._directory import warn_of_cursor

# In MLMETRICS_DIR, since the source may be read-only. No job's directory has such a name.
_CURSORS = "+exported"


def cursor_file(identity: object, sink: str, once: WarnOnce) -> CursorFile | None:
    """The file for the run and sink that `identity` stands for, or None if there can be none."""
    on_error = partial(warn_of_cursor, once, sink, default_root(), "set MLMETRICS_DIR to")
    directory = default_root().absolute() / _CURSORS
    try:
        files.make_root(directory.parent)
        directory.mkdir(exist_ok=True)
    except OSError as error:
        on_error(error)
        return None
    return CursorFile(directory, repr(identity), on_error)
