"""The note that says why an attempt has failed."""

from __future__ import annotations

from mlmetrics._journal.format import pack_note
from mlmetrics._model import RunError
from mlmetrics._util.redaction import without_secrets

_MAX_MESSAGE = 1_000


def pack_error(error: RunError | None) -> bytes:
    """The note, without secrets. None takes an earlier one back."""
    if error is None:
        return pack_note("error", exception=None)
    # Secrets go before the last cut, which could leave a part that is not recognised.
    text = without_secrets(error.message[: 10 * _MAX_MESSAGE]).strip()
    text = text if len(text) <= _MAX_MESSAGE else text[: _MAX_MESSAGE - 1] + "…"
    text = text.encode(errors="replace").decode()
    return pack_note("error", exception=error.type, message=text, step=error.step)
