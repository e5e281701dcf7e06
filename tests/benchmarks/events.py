"""Reading scalars from event files, against TensorBoard's readers, and exporting them.

Each measure is of a whole process, from its start until it has every point. Times are CPU times.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import mlmetrics
from mlmetrics._formats.tensorboard import encode, schema
from mlmetrics._formats.tensorboard.framing import frame
from mlmetrics._model import Point
from mlmetrics._util.protobuf import double, integer, sized
from tests.benchmarks import report
from tests.support.servers import Gateway

TAGS = [f"train/metric_{number}" for number in range(10)]
START = 1_700_000_000.0

# Each prints how many points it has.
OURS = """
import mlmetrics
print(sum(map(len, mlmetrics.read(logdir).runs()[0].histories().values())))
"""
WITHOUT_THE_EXTRA = "sys.modules['google_crc32c'] = None" + OURS
ACCUMULATOR = """
sys.modules["tensorflow"] = None
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
reader = EventAccumulator(logdir, size_guidance={"scalars": 0}).Reload()
print(sum(len(reader.Scalars(tag)) for tag in reader.Tags()["scalars"]))
"""
ITERATOR = """
import collections, glob, tensorflow
found = collections.defaultdict(list)
for event in tensorflow.compat.v1.train.summary_iterator(glob.glob(logdir + "/*")[0]):
    for value in event.summary.value:
        found[value.tag].append((event.step, value.simple_value, event.wall_time))
print(sum(map(len, found.values())))
"""
# A child's peak memory starts at its parent's, so a small process is the parent.
METER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""


def as_tensor(tag, point):
    """As TensorFlow 2 and Keras write a scalar."""
    content = sized(schema.TENSOR_CONTENT, encode.scalar(tag, point)[-8:-4])
    tensor = sized(schema.TENSOR, integer(schema.DTYPE, 1), sized(schema.SHAPE), content)
    plugin = sized(schema.PLUGIN_DATA, sized(schema.PLUGIN_NAME, b"scalars"))
    value = sized(schema.TAG, tag.encode()), tensor, sized(schema.METADATA, plugin)
    summary = sized(schema.SUMMARY, sized(schema.VALUE, *value))
    step = integer(schema.STEP, point.step)
    return frame(double(schema.WALL_TIME, point.timestamp) + step + summary)


def write(logdir, count, record=encode.scalar, copies=1):
    """The tags come in no fixed order, so that no reader gains from a pattern."""
    rng = random.Random(0)
    points = (Point(n // len(TAGS), rng.random(), START + n / 1000) for n in range(count))
    content = b"".join(record(rng.choice(TAGS), point) for point in points)
    logdir.mkdir()
    with open(logdir / "events.out.tfevents.1700000000.bench", "wb") as file:
        file.writelines([encode.version(START), *[content] * copies])
    return logdir


def measure(*arguments):
    """The seconds and megabytes of a Python process, and what it printed."""
    command = [sys.executable, "-S", "-c", METER, sys.executable, *map(str, arguments)]
    *printed, seconds, peak = subprocess.check_output(command, text=True).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, printed


def reading(source, logdir, count, repeats=1):
    script = "import sys; logdir = sys.argv[1]\n" + source
    seconds, peak, printed = min(measure("-c", script, logdir) for _ in range(repeats))
    assert printed == [str(count)], printed
    return seconds, peak


def rust_loader(logdir):
    """Until it says that it has loaded. It keeps every point and, like ours, verifies each."""
    import tensorboard_data_server

    options = "--host=127.0.0.1", "--port=0", "--reload=once", "--checksum", "--verbose"
    command = [tensorboard_data_server.server_binary(), f"--logdir={logdir}", *options]
    command.append("--samples-per-plugin=scalars=all")
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **output) as server:
        loaded = any("Finished load cycle" in line for line in server.stderr)
        server.kill()
        usage = os.wait4(server.pid, 0)[2]
    assert loaded
    return usage.ru_utime + usage.ru_stime


def exporting(logdir, gateway, count):
    arguments = "export", logdir, "--to", f"pushgateway={gateway.url}"
    seconds, peak, _ = measure("-m", "mlmetrics", *arguments)
    metrics = mlmetrics.read(gateway.url).run(logdir.name).metrics
    assert sum(summary.count for summary in metrics.values()) == count
    return seconds, peak


def main(root, count):
    plain, tensors = write(root / "plain", count), write(root / "tensors", count, as_tensor)
    ours, peak = reading(OURS, plain, count, repeats=3)
    report(f"read {count:,} scalars from an event file", ours, "s")
    report("  peak memory", peak, "MB", at_most=100)
    report("  as TensorFlow 2's tensors", reading(OURS, tensors, count, repeats=3)[0], "s")
    report("  without google-crc32c", reading(WITHOUT_THE_EXTRA, plain, count)[0], "s")
    for name, seconds, target in (
        ("EventAccumulator without TensorFlow", reading(ACCUMULATOR, plain, count)[0], 12),
        ("summary_iterator", reading(ITERATOR, plain, count)[0], 4),
        ("TensorBoard's Rust loader", min(rust_loader(plain) for _ in range(3)), None),
    ):
        report(f"  {name}", seconds, "s")
        report("    its time over ours", seconds / ours, "x", at_least=target)
    with Gateway(root / "gateway") as gateway:
        _, small = exporting(plain, gateway, count)
        seconds, large = exporting(write(root / "long", count, copies=10), gateway, 10 * count)
    report(f"export {10 * count:,} scalars to a Pushgateway", seconds, "s")
    report("  peak memory", large, "MB", at_most=100)
    report(f"  over that of exporting {count:,}", large / small, "x", at_most=1.1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), 100_000 if "--small" in sys.argv else 1_000_000)
