"""Which kind of rule stopped a run."""

from __future__ import annotations

from mlmetrics._model import RunInfo


class Reason(str):
    """A built-in rule's reason. It is text, so a user's rule that wraps one passes the kind on."""

    kind: str


def reason(kind: str, details: str) -> Reason:
    text = Reason(f"{kind}: {details}")
    text.kind = kind
    return text


def kind_of(run: RunInfo) -> str:
    """Such as "Plateau". Servers and journals of 0.1.0 keep only the text, which begins with it."""
    if run.stop_kind is not None:
        return run.stop_kind
    kind, colon, _ = (run.stop_reason or "").partition(":")
    return kind if colon else ""
