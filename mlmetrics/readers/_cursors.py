"""Where an export keeps its cursors for a source that is another program's."""

from __future__ import annotations

from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._journal import files
from mlmetrics._util.env import default_root
from mlmetrics._util.log import WarnOnce

# In MLMETRICS_DIR, since the source may be read-only. No job's directory has such a name.
_CURSORS = "+exported"


def cursor_file(identity: object, sink: str, once: WarnOnce) -> CursorFile | None:
    """The file for the run and sink that `identity` stands for, or None if there can be none."""

    def on_error(error: Exception) -> None:
        if isinstance(error, OSError):
            message = (
                f"What is sent to {sink} cannot be recorded in {default_root()} "
                f"({error.strerror or error}), so another export will send it again. To avoid "
                "that, set MLMETRICS_DIR to a writable directory."
            )
        else:
            message = f"{error}, so the run is sent to {sink} from its beginning."
        once.warn(message, message)

    directory = default_root().absolute() / _CURSORS
    try:
        files.make_root(directory.parent)
        directory.mkdir(exist_ok=True)
    except OSError as error:
        on_error(error)
        return None
    return CursorFile(directory, repr(identity), on_error)
