"""A run's description as flat fields, for stores and tables that hold only text and numbers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mlmetrics._model import COMMIT, Parent, RunError, RunInfo
from mlmetrics._model.description import checked_objective

FIELDS = (
    *("name", "note", "objective", "error", "error_step"),
    *("rank", "total_steps", "commit", "partial", "incomplete"),
    *("parent_job", "parent_run", "parent_step"),
)


def encode(run: RunInfo) -> dict[str, str | int]:
    """The fields that the run has. Of its provenance, that is only the commit."""
    error = run.error
    fields = {
        "name": run.name,
        "note": run.note,
        "objective": run.objective and ":".join(run.objective),
        "error": error and str(RunError(error.type, error.message)),
        "error_step": error and error.step,
        # An id such as "lora.rank8" must not be taken for one that release 0.1.0 stored.
        "rank": 0 if run.rank is None and rank_in_id(run.run_id) else run.rank,
        "total_steps": run.total_steps,
        "commit": (run.provenance or {}).get(COMMIT),
        "partial": 1 if run.partial else None,
        "incomplete": 1 if run.incomplete else None,
        "parent_job": run.parent and run.parent.job,
        "parent_run": run.parent and run.parent.run_id,
        "parent_step": run.parent and run.parent.step,
    }
    return {key: value for key, value in fields.items() if isinstance(value, str | int)}


def decode(fields: Mapping[str, Any], stored_id: str = "") -> dict[str, Any]:
    """The arguments of `RunInfo`. A field that is empty or makes no sense gives None.

    `stored_id` is the run's id, if one of this package's sinks has stored the run.
    """
    texts = {key: value for key, value in fields.items() if value and isinstance(value, str)}
    kind, _, message = texts.get("error", "").partition(": ")
    objective, rank = None, _whole(fields.get("rank"))
    with suppress(KeyError, ValueError):
        objective = checked_objective(texts["objective"], "objective")
    job, run_id, step = texts.get("parent_job"), texts.get("parent_run"), fields.get("parent_step")
    return {
        "name": texts.get("name"),
        "note": texts.get("note"),
        "objective": objective,
        "error": RunError(kind, message, _whole(fields.get("error_step"))) if kind else None,
        "rank": rank_in_id(stored_id) if rank is None else rank,
        "total_steps": _whole(fields.get("total_steps")),
        "provenance": {COMMIT: texts["commit"]} if "commit" in texts else None,
        "partial": _whole(fields.get("partial")) == 1,
        "incomplete": _whole(fields.get("incomplete")) == 1,
        "parent": Parent(job, run_id, _whole(step) or 0) if job and run_id else None,
    }


def to_json(run: RunInfo) -> str:
    """With the labels, for a store that has no other place for them."""
    labels = {"labels": dict(run.labels)} if run.labels else {}
    return json.dumps({**encode(run), **labels}, ensure_ascii=False)


def from_json(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, AttributeError):
        fields = json.loads(text)
        labels = {name: str(value) for name, value in fields.get("labels", {}).items()}
        return {**decode(fields), "labels": labels}
    return {}


def rank_in_id(run_id: str) -> int | None:
    """The rank of a run that release 0.1.0 stored, which had it only at the end of the id."""
    _, suffix, rank = run_id.rpartition(".rank")
    return _whole(rank) if suffix and rank.isdecimal() else None


def _whole(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return int(float(value))
    return None
