"""A run in wandb's `.wandb` files: LevelDB's log format, around wandb's own protobuf records."""

from __future__ import annotations

import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from mlmetrics._formats.tables.table import MAX_LIST, Unreadable
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, MAX_STEP
from mlmetrics._model.history import History, extend_columns
from mlmetrics._util.log import MALFORMED, optional

SUFFIX = ".wandb"

_MAGIC = b":W&B\xe1\xbe\0"
_BLOCK = 2**15
_HEADER = struct.Struct("<IHB")  # A checksum, a length and a kind.
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class WandbRun:
    """What the files of one run hold, under the names and steps that `compat.wandb` records."""

    def __init__(self) -> None:
        self.project = self.run_id = ""
        self.params: dict[str, Any] = {}
        self.histories: dict[str, History] = defaultdict(History)
        # What the files say of `RunInfo`'s other fields, such as `state`.
        self.fields: dict[str, Any] = {}
        self.left_out: dict[str, None] = {}
        self._step_metrics: dict[str, str] = {}
        self._set_by_hand: dict[str, float] = {}
        self._step, self._time = -1, 0.0
        self._syncs_tensorboard = False

    def read(self, path: Path) -> int | None:
        """Add a file, after those of earlier attempts. Gives the offset of any damage."""
        protocol = optional("wandb.proto.wandb_internal_pb2", "wandb", "Reading a .wandb file")
        undecodable = import_module("google.protobuf.message").DecodeError
        damage: list[int] = []
        self.fields.pop("state", None)
        with open(path, "rb") as file:
            for data in _records(file, damage):
                try:
                    self._add(protocol.Record.FromString(data))
                except (undecodable, *MALFORMED):
                    damage.append(file.tell())
        return min(damage, default=None)

    def all_histories(self) -> dict[str, History]:
        """With a point for each value that was set in the summary by hand."""
        found = dict(self.histories)
        for name, value in self._set_by_hand.items():
            if name not in found or found[name][-1].value != value:
                point = max(self._step, 0), value, self._time
                found[f"summary/{name}" if name in found else name] = History([point])
        return found

    def _add(self, record: Any) -> None:
        kind = record.WhichOneof("record_type")
        if kind == "history":
            self._add_row(record.history)
        elif kind == "run":
            self._describe(record.run)
        elif kind == "config":
            self._configure(record.config)
        elif kind == "metric" and record.metric.step_metric:
            self._step_metrics[record.metric.name or record.metric.glob_name] = (
                record.metric.step_metric
            )
        elif kind == "summary":
            # Those that wandb derives from the history have a `nested_key`.
            given = {
                item.key: json.loads(item.value_json) for item in record.summary.update if item.key
            }
            self._set_by_hand.update(self._numbers(given))
        elif kind == "tbrecord":
            self._syncs_tensorboard = True
        elif kind == "exit":
            self.fields["state"] = "failed" if record.exit.exit_code else "finished"

    def _describe(self, run: Any) -> None:
        self.project, self.run_id = run.project or self.project, run.run_id or self.run_id
        labels = {"tags": ",".join(run.tags), "group": run.run_group, "job_type": run.job_type}
        self.fields["labels"] = {key: text for key, text in labels.items() if text}
        self.fields.update(name=run.display_name or None, note=run.notes or None)
        if start := run.start_time.seconds + run.start_time.nanos / 1e9:
            self.fields.setdefault("start_time", start)
            self._time = max(self._time, start)
        self._configure(run.config)

    def _configure(self, config: Any) -> None:
        self.params.update(_nested(config.update))
        self.params.pop("_wandb", None)

    def _add_row(self, history: Any) -> None:
        row = _nested(history.item)
        self._step = int(row.get("_step", history.step.num or self._step + 1))
        if 0 < (time := float(row.get("_timestamp", 0))) < 1e10:
            self._time = time
        values = dict(self._numbers(row))
        event_steps = self._event_steps(values)
        for name, value in values.items():
            if name in self.histories or len(self.histories) < MAX_NAMES:
                folders = (folder for folder in event_steps if name.startswith(folder))
                folder = max(folders, key=len, default=None)
                step = self._step_of(name, values) if folder is None else event_steps[folder]
                extend_columns(self.histories[name], [step], [value], [self._time])
            else:
                self.left_out[name] = None

    def _event_steps(self, values: dict[str, float]) -> dict[str, int]:
        """Takes out the steps of a row that came from event files, by their folders' prefixes."""
        names = [name for name in values if f"/{name}".endswith("/global_step")]
        return {
            name.removesuffix("global_step"): int(values.pop(name))
            for name in names
            if self._syncs_tensorboard and abs(values[name]) < MAX_STEP
        }

    def _step_of(self, name: str, values: Mapping[str, float]) -> int:
        """The latest value of the metric's `step_metric` if that is whole, else the row's step."""
        patterns = [p for p in self._step_metrics if p.endswith("*") and name.startswith(p[:-1])]
        pattern = name if name in self._step_metrics else max(patterns, key=len, default="")
        axis = self._step_metrics.get(pattern, name)
        if axis != name and (axis in values or axis in self.histories):
            step = values[axis] if axis in values else self.histories[axis][-1].value
            if step.is_integer() and abs(step) < MAX_STEP:
                return int(step)
        return self._step

    def _numbers(self, row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
        for key, value in row.items():
            name = prefix + key
            if name.startswith("_") or not name or value is None:
                continue
            if isinstance(value, dict) and "_type" not in value:  # That marks media.
                yield from self._numbers(value, f"{name}.")
            elif isinstance(value, list) and len(value) <= MAX_LIST:
                yield from self._numbers({str(n): item for n, item in enumerate(value)}, f"{name}/")
            elif (number := _number(value)) is not None and len(name) <= MAX_NAME_LENGTH:
                yield name, number
            else:
                self.left_out[name] = None


def _number(value: object) -> float | None:
    if isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity"):
        with suppress(OverflowError):
            return float(value)
    return None


def _nested(items: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in items:
        *parents, key = item.nested_key or [item.key]
        within = found
        for parent in parents:
            within = within.setdefault(parent, {})
        within[key] = json.loads(item.value_json)
    return found


def _records(file: BinaryIO, damage: list[int]) -> Iterator[bytes]:
    """Each whole record. Damage, whose offset is added, costs the rest of its block."""
    head = file.read(len(_MAGIC))
    if not _MAGIC.startswith(head):
        raise Unreadable("does not begin as a run file of wandb does")
    parts: list[bytes] = []
    while block := file.read(_BLOCK - (offset := file.tell()) % _BLOCK):
        at = 0
        while at + _HEADER.size <= len(block):
            checksum, length, kind = _HEADER.unpack_from(block, at)
            start, end = at + _HEADER.size, at + _HEADER.size + length
            if end > len(block) or zlib.crc32(block[start - 1 : end]) != checksum:
                is_cut_short = end > len(block) and file.tell() % _BLOCK
                if any(block[at:]) and not is_cut_short:
                    damage.append(offset + at)
                parts = []
                break
            if kind in (_FULL, _FIRST):
                parts = [block[start:end]]
            elif parts:
                parts.append(block[start:end])
            if parts and kind in (_FULL, _LAST):
                yield b"".join(parts)
                parts = []
            at = end
