"""The dialects of the logs that trainers write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from mlmetrics._formats.tables.column import Numbers, numbers, only
from mlmetrics._formats.tables.dialect import Dialect, RunKey, Series
from mlmetrics._formats.tables.parse import has_index
from mlmetrics._formats.tables.table import STEP_COLUMNS, Table, key_of
from mlmetrics._formats.tensorboard.dialects import Spelling, Steps, lightning_spelling
from mlmetrics._model import RunError
from mlmetrics._model.names import PHASES
from mlmetrics._util.log import MALFORMED
from mlmetrics._util.redaction import without_secrets


class Keras(Dialect):
    """`CSVLogger`, or a fit's history saved by pandas."""

    step_columns = ("epoch", "", "unnamed:_0")
    is_known = False  # A hand-written table looks the same.

    @classmethod
    def matches(cls, table: Table) -> bool:
        step = table.find(*STEP_COLUMNS)
        if step is None:
            return has_index(list(table.columns))
        return key_of(step) == "epoch" and table.has("loss") and not table.is_json

    def shift(self) -> int:
        # A file that begins at 1 counts from there. One that begins later had an `initial_epoch`.
        return int(min(self.steps.values(), default=0) != 1)

    def spelling(self, name: str) -> Spelling | None:
        spelling = super().spelling(name)
        if spelling is None or spelling.metric == "learning_rate":
            return spelling
        # Keras numbers the second such object in a process.
        metric = re.sub(r"^(auc|precision|recall|mean_io_u)_\d+$", r"\1", spelling.metric)
        return Spelling(spelling.scope or "train/", metric)


class Lightning(Dialect):
    """`CSVLogger`: a row for each call that logs, with the other cells empty."""

    @classmethod
    def matches(cls, table: Table) -> bool:
        if table.is_json or not table.has("step"):
            return False
        folder = table.path.parent
        if re.fullmatch(r"version_\d+", folder.name) or (folder / "hparams.yaml").exists():
            return True
        epochs, steps = (table.texts(table.find(key)) for key in ("epoch", "step"))
        is_sparse = len({len(column) for column in table.columns.values()}) > 1
        if not (epochs and is_sparse) or table.has("global_step"):
            return False
        has_suffixes = any(key_of(name).endswith(("_step", "_epoch")) for name in table.columns)
        shares_steps = "0" in epochs.values() and len(set(steps.values())) < len(steps)
        return table.path.name.lower() == "metrics.csv" or has_suffixes or shares_steps

    def series(self, values: dict[str, Numbers]) -> Iterator[Series]:
        if not self.canonical:
            yield from super().series(values)
            return
        epochs = values.pop(self.table.find("epoch") or "", numbers())
        spellings = {name: lightning_spelling("", self.unstyled(name)) for name in values}
        last_steps: dict[float | None, int] = {}
        for name, spelling in spellings.items():
            for line in values[name] if spelling and spelling.steps is Steps.FROM_ZERO else ():
                epoch = epochs.get(line)
                last_steps[epoch] = max(last_steps.get(epoch, 0), self.steps[line])
        ends: dict[str, set[int]] = {"train/": set(), "val/": set()}
        for name, spelling in spellings.items():
            lines = [line for line in values[name] if line in epochs]
            # Logged with `on_step` alone, if it is not always at an epoch's last step.
            is_plain = (
                spelling and spelling.scope == "train/" and not key_of(name).endswith("_epoch")
            )
            if spelling and is_plain and any(self.steps[n] < last_steps[epochs[n]] for n in lines):
                spelling = spelling._replace(scope="train/batch_")
            if spelling and spelling.scope in ends:
                ends[spelling.scope].update(lines)
            shift = int(spelling is not None and spelling.steps is Steps.FROM_ZERO)
            yield Series(name, spelling, self.history(name, values[name], shift))
        lines = sorted(ends["train/"] or ends["val/"])
        by_step = {self.steps[line]: line for line in lines}
        # Validation marks an epoch's end only if it happens once in an epoch.
        if by_step and len(by_step) == len({epochs[line] for line in lines}):
            completed = numbers((line, epochs[line] + 1) for line in sorted(by_step.values()))
            yield Series("epoch", None, self.history("epoch", completed, 1))


class Transformers(Dialect):
    """The `log_history` of trainer_state.json."""

    step_columns = ("step",)

    @classmethod
    def matches(cls, table: Table) -> bool:
        return "trainer_state" in table.extras

    def series(self, values: dict[str, Numbers]) -> Iterator[Series]:
        if self.canonical and "epoch" in values:
            ends = {epoch: line for line, epoch in reversed(list(values["epoch"].items()))}
            whole = ((line, epoch) for epoch, line in ends.items() if epoch.is_integer() and epoch)
            values["epoch"] = numbers(sorted(whole))
        return super().series(values)

    def spelling(self, name: str) -> Spelling | None:
        if name == "loss":
            return Spelling("train/batch_", name)
        first, _, metric = name.partition("_")
        phase = PHASES.get(first, "train")
        if phase == "train" or not metric:  # `train_loss` sums up the whole run.
            return None
        # Each of several evaluation sets has timings of its own.
        for cut in reversed([match.start() for match in re.finditer("_", metric)]):
            if f"{first}_{metric[:cut]}_runtime" in self.table.columns:
                return Spelling(f"{phase}/{metric[:cut]}/", metric[cut + 1 :])
        return Spelling(f"{phase}/", metric)

    def params(self) -> Mapping[str, Any]:
        state = self.table.extras["trainer_state"]
        names = ("max_steps", "num_train_epochs", "train_batch_size")
        trial = state.get("trial_params")
        own = {name: state[name] for name in names if state.get(name) is not None}
        return {**own, **(trial if isinstance(trial, dict) else {})}

    def fields(self) -> Mapping[str, Any]:
        state = self.table.extras["trainer_state"]
        total, reached = state.get("max_steps"), state.get("global_step")
        fields: dict[str, Any] = {"total_steps": total} if type(total) is int and total > 0 else {}
        last = max([reached if type(reached) is int else 0, *self.steps.values()])
        if (
            self.table.has("train_runtime")
            or _was_told_to_stop(state)
            or (fields and last >= total)
        ):
            return {**fields, "state": "finished"}
        return {**fields, "incomplete": bool(fields)}


def _was_told_to_stop(state: Mapping[str, Any]) -> bool:
    """The checkpoint of an early stop says so."""
    with suppress(*MALFORMED):
        return state["stateful_callbacks"]["TrainerControl"]["args"]["should_training_stop"] is True
    return False


class Ultralytics(Dialect):
    """results.csv, of YOLOv5 too."""

    @classmethod
    def matches(cls, table: Table) -> bool:
        has_scores = any(key_of(name).startswith("metrics/") for name in table.columns)
        return has_scores and table.has("epoch") and table.find("lr/pg0", "x/lr0") is not None

    def spelling(self, name: str) -> Spelling | None:
        if rate := re.fullmatch(r"(?:lr/pg|x/lr)(\d+)", name):
            return Spelling("", "learning_rate" if rate[1] == "0" else f"learning_rate/{rate[1]}")
        return super().spelling(re.sub("^metrics/", "val/", name))

    def read_times(self, modified: float) -> Numbers:
        name = self.table.find("time")
        elapsed = self.table.numbers(name)[0] if name else numbers()
        if not elapsed or list(elapsed) != list(self.steps):
            return super().read_times(modified)
        # Seconds since the start, which begin again at a resume.
        pairs = pairwise([0.0, *elapsed.values()])
        totals = list(accumulate(now - then if now >= then else now for then, now in pairs))
        if not 0 <= totals[-1] < modified:
            return super().read_times(modified)
        return numbers(zip(elapsed, (modified - totals[-1] + t for t in totals), strict=True))


class Ray(Dialect):
    """A trial's result.json or progress.csv."""

    step_columns = ("training_iteration",)
    run_columns = ()
    ignored = re.compile(
        r"|config/.*|done|pid|date|hostname|node_ip|(trial|experiment)_(id|tag)|\w+_since_restore"
        r"|checkpoint_dir_name|should_checkpoint"
    )
    is_original = True

    @classmethod
    def matches(cls, table: Table) -> bool:
        return table.has("training_iteration", "time_total_s")

    def params(self) -> Mapping[str, Any]:
        config = self.table.extras.get("config")
        return config if isinstance(config, dict) else {}

    def fields(self) -> Mapping[str, Any]:
        done, dates = (self.table.texts(self.table.find(key)) for key in ("done", "date"))
        if done and done[max(done)].lower() == "true":
            return {"state": "finished"}
        try:
            with open(self.table.path.with_name("error.txt"), "rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 2**18, 0))
                text = file.read().decode(errors="replace")
        except OSError:
            return {}
        # Ray copies the file again and again, so only its text tells whether a retry came after.
        failures = re.findall(r"^Failure # \d+ \(occurred at ([\d_-]+)\)", text, re.MULTILINE)
        if failures and failures[-1] < max(dates.values(), default=""):
            return {}
        raised = re.findall(r"^(?:\w+\.){0,9}(\w{0,99}(?:Error|Exception)): (.{0,999})", text, re.M)
        error = RunError(raised[-1][0], without_secrets(raised[-1][1])) if raised else None
        return {"state": "failed", "error": error}


class CatBoost(Dialect):
    """One of the tables in catboost_info, with the names that its event files give."""

    _NAME = re.compile(r"(learn|test\d*)_error\.tsv|time_left\.tsv")

    @classmethod
    def matches(cls, table: Table) -> bool:
        return bool(cls._NAME.fullmatch(table.path.name)) and table.has("iter")

    def metrics(self) -> Iterator[tuple[str, Numbers]]:
        subset = self.table.path.stem.partition("_")[0]
        return ((f"{subset}/{name}", values) for name, values in super().metrics())

    def spelling(self, name: str) -> Spelling | None:
        subset, _, metric = name.partition("/")
        scope = {"learn": "train/", "test": "val/", "time": None}.get(subset, f"val/{subset[4:]}/")
        return Spelling(scope, metric.lower()) if scope else None

    def shift(self) -> int:
        return 1


class Detectron2(Dialect):
    """metrics.json, which is JSON lines."""

    _EVALUATION = re.compile(r"(^|/)(bbox|segm|keypoints|sem_seg|panoptic_seg|box_proposals)/")

    @classmethod
    def matches(cls, table: Table) -> bool:
        return table.is_json and table.has("iteration", "total_loss")

    def shift(self) -> int:
        # The evaluation after training has the number of iterations, not the last one's index.
        trained = self.table.columns[self.table.find("total_loss") or ""]
        for before, line in pairwise(list(self.steps)):
            if line not in trained and before in trained:
                self.steps[line] -= self.steps[line] == self.steps[before] + 1
        return 1

    def spelling(self, name: str) -> Spelling | None:
        if self._EVALUATION.search(name):
            return Spelling("val/", name)
        return _batch_spelling("loss" if name == "total_loss" else name, super().spelling(name))


class MMEngine(Dialect):
    """scalars.json, where the `step` of a validation line is often its epoch."""

    step_columns = ("step",)

    @classmethod
    def matches(cls, table: Table) -> bool:
        return table.is_json and table.has("step", "data_time", "time", "lr")

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        training = self.table.columns[self.table.find("lr") or ""]
        self._validated: set[str] = set()
        values: dict[str, Numbers] = {}
        for name, column in self.metrics():
            own = only(column, training.__contains__)
            if own:
                values[name] = own
            if len(own) < len(column):
                name = f"val/{name}" if own else name
                values[name] = only(column, lambda line: line not in training)
                self._validated.add(name)
        if self.canonical:
            values.pop("epoch", None)  # The one under way, not the number completed.
            latest = 0
            for line, step in self.steps.items():
                self.steps[line] = latest = step if line in training else max(step, latest)
        return {RunKey(): values}

    def spelling(self, name: str) -> Spelling | None:
        if name in self._validated:
            return Spelling("val/", name.removeprefix("val/"))
        return _batch_spelling(name, super().spelling(name))


def _batch_spelling(name: str, usual: Spelling | None) -> Spelling | None:
    """The losses in a line of training are of the latest batches."""
    is_loss = "loss" in re.split(r"[_./]", name) and not (usual and usual.scope)
    return Spelling("train/batch_", name) if is_loss else usual
