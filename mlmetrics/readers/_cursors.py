"""Where an export keeps its cursors for a source that is another program's."""

from __future__ import annotations

from functools import partial

from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._journal import files
from mlmetrics._util.env import default_root
from mlmetrics._util.log import WarnOnce

# In MLMETRICS_DIR, since the source may be read-only. No job's directory has such a name.
_CURSORS = "+exported"


def cursor_file(identity: object, sink: str, once: WarnOnce) -> CursorFile | None:
    """The file for the run and sink that `identity` stands for, or None if there can be none."""
    on_error = partial(warn_of_cursor, once, sink, default_root(), "set MLMETRICS_DIR to")
    directory = default_root().absolute() / _CURSORS
    try:
        files.make_root(directory.parent)
        files.make_folder(directory)
    except OSError as error:
        on_error(error)
        return None
    return CursorFile(directory, repr(identity), on_error)


def warn_of_cursor(once: WarnOnce, sink: object, where: object, fix: str, error: Exception) -> None:
    """Report that a cursor in `where` cannot be saved (an OSError), or cannot be read."""
    if isinstance(error, OSError):
        message = (
            f"What is sent to {sink} cannot be recorded in {where} ({error.strerror or error}), "
            f"so another export will send it again. To avoid that, {fix} a writable directory."
        )
    else:
        message = f"{error}, so the run is sent to {sink} from its beginning."
    once.warn(message, message)
