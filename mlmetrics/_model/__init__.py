"""The data that every layer shares."""

from mlmetrics._model.attempts import Attempt, AttemptOrder
from mlmetrics._model.errors import NoHistory, NotFound, listing
from mlmetrics._model.facts import RunError
from mlmetrics._model.limits import (
    COMMIT,
    MAX_NAME_LENGTH,
    MAX_NAMES,
    MAX_PARAMS,
    MAX_STEP,
    RESERVED_LABELS,
)
from mlmetrics._model.points import Metrics, Point, Summary
from mlmetrics._model.run import (
    ENDED,
    STATES,
    VIEW_STATES,
    Liveness,
    Objective,
    Parent,
    RunInfo,
    heartbeat_ceased,
    heartbeat_interval,
    is_other_rank,
    training_time,
    with_liveness,
)

__all__ = [
    "COMMIT",
    "ENDED",
    "MAX_NAMES",
    "MAX_NAME_LENGTH",
    "MAX_PARAMS",
    "MAX_STEP",
    "RESERVED_LABELS",
    "STATES",
    "VIEW_STATES",
    "Attempt",
    "AttemptOrder",
    "Liveness",
    "Metrics",
    "NoHistory",
    "NotFound",
    "Objective",
    "Parent",
    "Point",
    "RunError",
    "RunInfo",
    "Summary",
    "heartbeat_ceased",
    "heartbeat_interval",
    "is_other_rank",
    "listing",
    "training_time",
    "with_liveness",
]
