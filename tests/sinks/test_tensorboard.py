import math
import struct
from pathlib import Path

import pytest

import mlmetrics
from tests.support import require, until
from tests.support.events import by_tensorboard, comparable, only_run, steps_in

SINK = ["tensorboard=board"]


def as_float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def test_tensorboard_reads_every_point():
    with mlmetrics.init("job", "a", sinks=SINK) as run:
        for step, value in enumerate([0.1, math.nan, -math.inf, 2.0], -1):
            run.log_many({"train/loss": value, "損失": 1}, step * 2**40)
        run.flush()
        run.log("huge", -1e300)
    expected = {
        name: [(step, as_float32(value), at) for step, value, at in history]
        for name, history in only_run(".mlmetrics").histories().items()
    }
    assert by_tensorboard("board/job/a") == comparable(expected)
    assert expected["huge"][0][1] == -math.inf


def test_tensorboard_reads_the_params():
    params = {"lr": 0.5, "batch": 32, "name": "é", "bias": False, "layers": [1, 2]}
    mlmetrics.init("job", "a", params=params, sinks=SINK).finish()
    accumulator = require("tensorboard.backend.event_processing.plugin_event_accumulator")
    metadata = require("tensorboard.plugins.hparams.metadata")
    contents = accumulator.EventAccumulator("board/job/a").Reload().PluginTagToContent("hparams")
    start = metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG])
    found = {key: getattr(v, v.WhichOneof("kind")) for key, v in start.hparams.items()}
    assert found == {**params, "layers": "[1, 2]"}


def test_a_run_reads_back_with_its_name_state_times_and_later_params():
    with pytest.raises(RuntimeError), mlmetrics.init("job", "a", sinks=SINK) as run:
        run.log("loss", 0.5)
        run.flush()
        assert only_run("board/job/a").state == "running"
        run.log_params({"lr": 0.1})
        raise RuntimeError
    ours, journal = only_run("board/job", each=True), only_run(".mlmetrics")
    for field in ("job", "run_id", "state", "start_time", "end_time", "params", "metrics"):
        assert getattr(ours, field) == getattr(journal, field), field
    assert ours.state == "failed"


def test_a_resume_withdraws_the_superseded_points_in_tensorboard_too():
    for resume_step, steps in ((None, range(1, 9)), (5, [6, 7]), (6, [7])):
        with mlmetrics.init("job", "a", sinks=SINK, resume_step=resume_step) as run:
            for step in steps:
                run.log("loss", step + (resume_step or 0), step)
    expected = comparable(only_run(".mlmetrics").histories())
    assert [step for step, _, _ in expected["loss"]] == [1, 2, 3, 4, 5, 6, 7]
    assert by_tensorboard("board/job/a") == expected
    view = only_run("board/job/a")
    assert comparable(view.histories()) == expected
    assert [(a.resume_step, a.last_step) for a in view.attempts] == [(None, 8), (5, 7), (6, 7)]


def test_an_unusable_directory_loses_nothing_once_it_is_usable(warnings_):
    Path("board").mkdir()
    Path("board/job").touch()
    with mlmetrics.init("job", "a", sinks=SINK) as run:
        run.log("loss", 1)
        assert not run.flush(0.2)
        until(warnings_)
        Path("board/job").unlink()
        run.log("loss", 2)
    assert steps_in("board/job/a") == {"loss": [1, 2]}


def test_names_stay_inside_the_directory():
    mlmetrics.init("..", "../../out", sinks=SINK).finish()
    (file,) = Path().rglob("*tfevents*")
    assert file.parts[0] == "board" and len(file.parts) == 4


@pytest.mark.parametrize("sink", ["tensorboard", "tensorboard=memory://logs", "tensorboard=file"])
def test_what_is_not_a_local_directory_is_refused(sink):
    Path("file").touch()
    with pytest.raises(ValueError, match="tensorboard=logs"):
        mlmetrics.init(sinks=[sink])
