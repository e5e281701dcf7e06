"""The run's state as a file in each of the Trainer's checkpoints.

`ExportableState`, the Trainer's own way, would swap the callback for one without its options.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics.adapters._common.tracker import EpochTracker

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def save(
    tracker: EpochTracker, trainer: Any, _: None, output_dir: Any = None, *__: Any, **___: Any
) -> None:
    """After `save_model`, with which the Trainer begins a checkpoint."""
    with tracker.guard:
        if _step_in(output_dir) is not None and trainer.args.should_save:
            try:
                Path(output_dir).mkdir(parents=True, exist_ok=True)
                _file(tracker, output_dir).write_text(json.dumps(tracker.state_dict()))
            except OSError as error:
                pass_on_interrupt(error)
                tracker.warn(f"The run's state is not in the checkpoint: {error}", key="save")


def origin_of_weights(
    tracker: EpochTracker, args: Any, state: Any, model: Any
) -> tuple[int | None, Any]:
    """Outside training: the step of the model's weights and their checkpoint's state, if known."""
    with tracker.guard:
        best = args.load_best_model_at_end and _step_in(state.best_model_checkpoint)
        if step := best or state.global_step:
            return step, None
        source = getattr(model, "name_or_path", None)
        saved = _step_in(source) and load(tracker, source)
        # Of another run's checkpoint, the step means nothing here.
        run = saved.get("run", {}) if isinstance(saved, dict) else {}
        if (run.get("job"), run.get("run_id")) == (tracker.run.job, tracker.run.run_id):
            return _step_in(source), saved
    return None, None


def load(tracker: EpochTracker, checkpoint: Any) -> Any:
    """What `save` wrote into a checkpoint, if anything."""
    try:
        return checkpoint and json.loads(_file(tracker, checkpoint).read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        pass_on_interrupt(error)
        tracker.warn(f"{_file(tracker, checkpoint)} is ignored: {error}")
        return None


def _file(tracker: EpochTracker, checkpoint: Any) -> Path:
    prefix = quote((tracker.options["prefix"] or "").replace("/", "."), safe="")
    return Path(checkpoint, f"{prefix}mlmetrics.json")


def _step_in(checkpoint: Any) -> int | None:
    found = _CHECKPOINT.fullmatch(Path(checkpoint or "").name)
    return int(found[1]) if found else None
