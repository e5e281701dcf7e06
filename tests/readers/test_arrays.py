"""Histories as arrays, and downsampled. Each case runs with numpy and without it."""

import math
import pickle
import random
import sys

import pytest

import mlmetrics
from mlmetrics._model.downsampling import Downsampler
from mlmetrics._util.files import Descriptor
from mlmetrics.readers import History, RunView
from mlmetrics.readers._curves import LiveCurves
from mlmetrics.readers._view import chunks
from tests.support import require


@pytest.fixture(params=["numpy", "pure Python"])
def either(request, monkeypatch):
    if request.param == "numpy":
        require("numpy")
    else:
        monkeypatch.setitem(sys.modules, "numpy", None)


def plain(history):
    return [(step, repr(value)) for step, value, _ in history]


def test_histories_and_summaries_are_what_was_logged_in_any_mix_of_names(either):
    chance, logged = random.Random(1), {}
    names = [f"layer{number}" for number in range(300)]
    for resume_step, steps in ((None, range(1, 90)), (70, range(71, 200))):
        with mlmetrics.Run("j", "r", resume_step=resume_step) as run:
            logged = {n: [p for p in ps if p[0] <= 70] for n, ps in logged.items()}
            for step in steps:
                some = names if step % 7 else chance.sample(names, 40)
                values = {n: chance.choice([math.nan, math.inf, chance.random()]) for n in some}
                run.log_many(values, step)
                for name, value in values.items():
                    logged.setdefault(name, []).append((step, value))
    view = mlmetrics.read().run("r")
    histories = view.histories()
    for name, points in logged.items():
        assert plain(histories[name]) == [(step, repr(value)) for step, value in points]
        finite, found = [(v, s) for s, v in points if math.isfinite(v)], view.metrics[name]
        assert (found.count, found.step) == (len(points), points[-1][0])
        assert ((found.min, found.min_step), (found.max, found.max_step)) == (
            min(finite),
            max(finite),
        )
    assert plain(view.history("layer7")) == plain(histories["layer7"])
    assert len(view.history("layer7", superseded=True)) > len(histories["layer7"])


def long_history(steps):
    with mlmetrics.Run("j", "r") as run:
        for value, step in enumerate(steps):
            run.log("m", value, step)
    return mlmetrics.read().run("r").history("m")


@pytest.mark.parametrize("steps", [range(5000), [n // 3 for n in range(5000)], [*range(3000)] * 2])
def test_by_step_keeps_the_last_of_each(either, steps):
    expected = sorted({step: float(value) for value, step in enumerate(steps)}.items())
    assert [point[:2] for point in long_history(steps).by_step()] == expected


def test_a_long_history_is_still_a_plain_sequence(either):
    history = long_history(range(5000))
    assert [type(field) for field in history[-1]] == [int, float, float]
    assert pickle.loads(pickle.dumps(history[::-2])) == list(history)[::-2]
    assert (history.steps.index(7), history[9:0:-4].values.tolist()) == (7, [9, 5, 1])


def test_arrays_share_the_history_and_cannot_change_it():
    numpy = require("numpy")
    for history in (long_history(range(5000)), History([(2**53, 0.5, 1e9)])):
        steps, values, times = history.to_numpy()
        assert [*zip(steps.tolist(), values.tolist(), times.tolist(), strict=True)] == history
        assert (steps.dtype, values.dtype) == (numpy.int64, numpy.float64)
        assert numpy.shares_memory(values, history.to_numpy()[1])
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 1
    assert [len(column) for column in History().to_numpy()] == [0, 0, 0]


def test_without_numpy_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(ImportError, match="pip install numpy"):
        History().to_numpy()


@pytest.mark.parametrize("part", [777, 100_000])
@pytest.mark.parametrize("steps", ["even", "dense then sparse", "going back", "all the same"])
def test_downsampling_keeps_every_lone_spike_and_gap(either, steps, part):
    count, noise = 100_000, random.Random(1)
    xs = {
        "even": range(count),
        "dense then sparse": [n if n < 99_000 else n * 10 for n in range(count)],
        "going back": [n % 60_000 for n in range(count)],
        "all the same": [5] * count,
    }[steps]
    odd = {0: 7.0, 12_345: 50.0, 12_346: -50.0, 12_347: math.nan, 55_555: math.inf}
    odd |= {77_777: 9.0, 99_998: -3.0}
    whole = History((x, odd.get(n, noise.random()), n) for n, x in enumerate(xs))
    sampler = Downsampler(500)
    for start in range(0, count, part):
        sampler.add(whole[start : start + part])
    rows = [int(row) for row in sampler.history().timestamps]
    assert 200 <= len(rows) <= 2500 and rows == sorted(rows)
    assert {*odd, count - 1} <= set(rows)
    assert plain(sampler.history()) == plain(whole[row] for row in rows)


def test_a_range_of_steps_is_read_part_by_part(either):
    with mlmetrics.Run("j", "r") as run:
        for step in range(70_000):
            run.log("m", {1000: 9.0, 35_001: 5.0, 35_002: math.nan}.get(step, 1.0), step)
    view = mlmetrics.read().run("r")
    found = view.downsampled("m", buckets=100, start=20_000, stop=60_000)
    assert len(found) <= 500 and (found[0].step, found[-1].step) == (20_000, 60_000)
    assert [p for p in plain(found) if p[1] != "1.0"] == [(35_001, "5.0"), (35_002, "nan")]
    assert view.downsampled("m", start=990, stop=1010) == view.history("m")[990:1011]
    assert view.downsampled("m", start=10**7) == []
    assert max(len(chunk.get("m", ())) for chunk in chunks(view, ["m"])) <= 32_768


def test_any_source_can_be_downsampled():
    view = RunView.from_points("j", "r", {"m": [(n, n == 501, 1e9) for n in range(1000)]})
    found = view.downsampled("m", buckets=10)
    assert len(found) <= 50 and (501, 1, 1e9) in found
    with pytest.raises(mlmetrics.NotFound):
        view.downsampled("absent")
    with pytest.raises(ValueError, match="buckets must be a whole number"):
        view.downsampled("m", buckets=0)
    with pytest.raises(ValueError, match="start must be a finite number"):
        view.downsampled("m", start="first")


def test_live_curves_read_only_what_is_new_and_start_over_after_a_resume(monkeypatch):
    reader, curves, sizes, read = mlmetrics.read(), LiveCurves(50), [], Descriptor.read

    def check():
        view = reader.run("r")
        sizes.clear()
        found, bytes_read = curves.read(view, ["m", "absent"]), sum(sizes)
        assert found == {"m": view.downsampled("m", buckets=50)}
        return bytes_read

    monkeypatch.setattr(Descriptor, "read", lambda *given: sizes.append(given[2]) or read(*given))
    with mlmetrics.Run("j", "r") as run:
        for step in range(20_000):
            run.log("m", math.sin(step), step)
        run.flush()
        assert check() > 20_000 * 32
        run.log("m", 7.0, 20_000)
        run.flush()
        assert 0 < check() < 4096
    with mlmetrics.Run("j", "r", resume_step=5000) as run:
        run.log("m", -7.0, 5001)
    check()
