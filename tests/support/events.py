"""Event files made by hand, and TensorBoard's own reading of any."""

import math
import time
from pathlib import Path

import mlmetrics
from mlmetrics._formats.tensorboard import encode, schema
from mlmetrics._model import Point
from tests.support import pairs, require

# Long enough ago for a run to have ended.
THEN = 1_700_000_000.0
NAME = "events.out.tfevents.1700000000.elsewhere.1.0"
LFS_POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n".encode()
)


def scalar(tag, step, value=None, at=None):
    """One record. The value defaults to the step, and the time to `step` seconds after THEN."""
    value = step if value is None else value
    return encode.scalar(tag, Point(step, value, THEN + step if at is None else at))


def curve(tag, steps, *, live=False):
    return b"".join(scalar(tag, step, at=time.time() if live else None) for step in steps)


def purge(step, at=THEN + 1e6):
    return encode.session(at, step, schema.START)


def write(path, *records, name=NAME):
    """Append to the event file `name` in the directory `path`, beginning it if need be."""
    file = Path(path, name)
    file.parent.mkdir(parents=True, exist_ok=True)
    opening = b"" if file.exists() else encode.version(THEN)
    with file.open("ab") as stream:
        stream.write(opening + b"".join(records))
    return file


def only_run(location, **options):
    (view,) = mlmetrics.read(location, **options).runs()
    return view


def steps_in(location, **options):
    """The steps of each metric. The summaries must agree with them."""
    view = only_run(location, **options)
    found = {name: [step for step, _ in pairs(h)] for name, h in view.histories().items()}
    assert {name: s.count for name, s in view.metrics.items()} == {
        name: len(steps) for name, steps in found.items()
    }
    return found


def comparable(histories):
    """Plain lists, in which NaN equals NaN."""
    return {
        name: [(step, "nan" if math.isnan(value) else value, at) for step, value, at in points]
        for name, points in histories.items()
    }


def by_tensorboard(root):
    """Every scalar below `root`, as TensorBoard's own reader gives it."""
    accumulator = require("tensorboard.backend.event_processing.plugin_event_accumulator")
    tensor_util = require("tensorboard.util.tensor_util")
    found = {}
    for directory in sorted({file.parent for file in Path(root).rglob("*tfevents*")}):
        reader = accumulator.EventAccumulator(
            str(directory), size_guidance={"tensors": 0}, tensor_size_guidance={"scalars": 0}
        ).Reload()
        prefix = "".join(f"{part}/" for part in directory.relative_to(root).parts)
        for tag in reader.Tags()["tensors"]:
            if reader.summary_metadata.get(tag) and (
                reader.SummaryMetadata(tag).plugin_data.plugin_name == "scalars"
            ):
                found[prefix + tag] = [
                    (e.step, float(tensor_util.make_ndarray(e.tensor_proto).item()), e.wall_time)
                    for e in reader.Tensors(tag)
                ]
    return comparable(found)
