"""Media have the guarantees that numbers have."""

import math
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mlmetrics
from mlmetrics._core import restart
from mlmetrics._core.handle import live_of
from mlmetrics.media import Histogram, Image, Table, Text, _store, _stored
from mlmetrics.stop import Target
from tests.support import need, pairs, require, run_script
from tests.support.cli import cli

need("PIL")
FOLDER = Path(".mlmetrics/job/r/media")


def picture(shade):
    return Image(np.full((8, 8), shade, np.uint8))


def read(name, **options):
    return mlmetrics.read().run("r").media_history(name, **options)


def shades(name="image", **options):
    return [(point.step, point.value.to_numpy()[0, 0]) for point in read(name, **options)]


@pytest.fixture
def disk(monkeypatch):
    """An event. Until it is set, no file of media gets written."""
    answers, write = threading.Event(), _stored.write_file
    monkeypatch.setattr(_stored, "write_file", lambda *args: answers.wait() and write(*args))
    yield answers
    answers.set()


@pytest.mark.parametrize("defer", [False, True])
def test_each_kind_is_read_as_it_was_at_the_call(defer, disk):
    values, pixels, rows = (
        np.arange(50_000.0),
        np.ones((8, 8)),
        [[1.5, picture(3)], [math.nan, None]],
    )
    with mlmetrics.init("job", "r", defer=defer):
        image = Image(pixels, caption="white")
        logged = {"image": image, "val": {"h": Histogram(values)}, "table": Table(rows)}
        mlmetrics.log({**logged, "loss": 0.5, "sample": "ünï\ncode", "long": "x" * 5000}, 7)
        values[:], pixels[:], rows[0][0] = 0, 0, 0
        disk.set()
    view = mlmetrics.read().run("r")
    kinds = {"image": "image", "val/h": "histogram", "table": "table"}
    assert view.media == {**kinds, "sample": "text", "long": "text"}
    points = {name: view.media_history(name)[0] for name in view.media}
    assert {(p.step, p.timestamp) for p in points.values()} == {(7, view.metrics["loss"].timestamp)}
    assert shades() == [(7, 255)] and points["image"].value.caption == "white"
    assert (points["sample"].value.text, points["long"].value) == ("ünï\ncode", Text("x" * 5000))
    assert points["table"].value.rows[0] == [1.5, picture(3)]
    assert math.isnan(points["table"].value.rows[1][0])
    assert points["val/h"].value == Histogram(np.arange(50_000.0))
    moments = {name: summary.last for name, summary in view.metrics.items() if name != "loss"}
    assert moments == {f"val/h/{k}": getattr(points["val/h"].value, k) for k in MOMENTS}
    with pytest.raises(mlmetrics.NotFound, match="sample"):
        view.media_history("sampel")


MOMENTS = ("mean", "std", "min", "max")


def test_steps_count_as_those_of_numbers_and_the_order_is_kept(disk):
    with mlmetrics.init("job", "r"):
        for text in ("short", "long" * 1000, "42"):
            mlmetrics.log("sample", text)
        mlmetrics.log("image", [picture(1), picture(2)], 5)
        disk.set()
    with mlmetrics.init("job", "r") as run:
        mlmetrics.log("sample", "resumed")
        run.drive(lambda: 9)
        mlmetrics.log("image", picture(3))
    texts = [(point.step, point.value.text[:4]) for point in read("sample")]
    assert texts == [(1, "shor"), (2, "long"), (3, "42"), (4, "resu")]
    assert shades() == [(5, 1), (5, 2), (9, 3)]


def test_a_string_in_place_of_a_number_is_still_a_mistake(warnings_):
    with mlmetrics.init("job", "r"):
        mlmetrics.log({"loss": 1.0, "lr": "1e-3", "answer": Text("42")}, 1)
        mlmetrics.log({"loss": "n/a", "answer": picture(1)}, 2)
    assert mlmetrics.read().run("r").media == {"answer": "text"}
    assert [text.split("'")[1] for text in warnings_()] == ["lr", "loss", "answer"]


def test_nonfinite_values_are_counted_and_a_rule_sees_moments_at_once():
    with mlmetrics.init("job", "r", stop=[Target("h/max", "max", 5)]):
        for step, values in enumerate(([1.0], [math.nan, math.inf], np.full(20_000, 5.0))):
            assert not mlmetrics.should_stop()
            mlmetrics.log("h", Histogram(values), step)
        assert mlmetrics.should_stop()
    view = mlmetrics.read().run("r")
    assert pairs(view.history("h/nonfinite")) == [(1, 2), (2, 0)]
    assert pairs(view.history("h/mean")) == [(0, 1), (2, 5)]


def test_kill_costs_only_what_is_queued_and_after_flush_nothing():
    script = """
        import os, threading, numpy, mlmetrics
        from mlmetrics.media import Histogram, Image, _stored
        mlmetrics.init("job", "r")
        for step in range(20):
            mlmetrics.log("image", Image(numpy.full((8, 8), step)), step)
        assert mlmetrics.flush()
        _stored.write_file = lambda *args: threading.Event().wait()
        mlmetrics.log({"image": Image(numpy.eye(8)), "text": "last", "h": Histogram([1])}, 20)
        os.kill(os.getpid(), 9)
    """
    run_script(script, status=-signal.SIGKILL)
    assert shades() == [(step, step) for step in range(20)]
    assert [len(read(name)) for name in ("text", "h")] == [1, 1]


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("1 / 0", 1), ("os.kill(os.getpid(), 15)", -15)]
)
def test_any_other_end_writes_what_is_queued(ending, status):
    script = f"""
        import os, numpy, mlmetrics
        from mlmetrics.media import Image
        mlmetrics.init("job", "r")
        for step in range(30):
            mlmetrics.log("image", Image(numpy.random.rand(100, 100)), step)
        {ending}
    """
    assert "mlmetrics" not in run_script(script, status=status).stderr.replace("import mlm", "")
    assert len(read("image")) == 30


def test_a_resume_supersedes_media_as_it_does_points():
    with mlmetrics.init("job", "r"):
        for step in (1, 2, 3):
            mlmetrics.log({"image": picture(step), "loss": 1.0}, step)
        mlmetrics.log("late", "text", 3)
    before = mlmetrics.read().run("r")
    with mlmetrics.init("job", "r", resume_step=1):
        mlmetrics.log("image", picture(20))
    assert shades() == [(1, 1), (2, 20)]
    assert shades(superseded=True) == [(1, 1), (2, 2), (3, 3), (2, 20)]
    assert mlmetrics.read().run("r").media == {"image": "image"}
    assert len(before.media_history("image")) == 3 and len(read("late", superseded=True)) == 1


def test_a_training_that_starts_over_keeps_what_was_logged_before_it():
    with mlmetrics.init("job", "r") as run:
        run.log("data", picture(1))
        since = np.nextafter(live_of(run).writer.measurement()[1], math.inf)
        run.log("image", picture(2), 5)
        restart.start_over(live_of(run), 0, since, ())
        run.log("image", picture(3), 4)
    assert (shades("data"), shades()) == ([(1, 1)], [(4, 3)])


def test_equal_content_is_stored_once_and_a_run_can_be_moved_pickled_and_cleaned():
    with mlmetrics.init("job", "r"):
        for step in range(5):
            mlmetrics.log({"image": picture(9), "copy": picture(9)}, step)
    assert len(os.listdir(FOLDER)) == 1
    shutil.move(".mlmetrics", "moved")
    pickled = pickle.dumps(mlmetrics.read("moved").run("r"))
    cli("clean", "moved", "--run", "r", "--yes")
    assert not Path("moved/job").exists()
    assert [point.value for point in pickle.loads(pickled).media_history("copy")] == [
        picture(9)
    ] * 5


def test_a_missing_or_damaged_file_costs_only_itself(warnings_):
    with mlmetrics.init("job", "r"):
        for step in range(4):
            mlmetrics.log("image", picture(step), step)
    paths = [FOLDER / _stored.file_name("image", picture(step).data) for step in range(4)]
    paths[0].unlink()
    paths[1].write_bytes(picture(1).data[:-1] + b"?")
    paths[2].unlink()
    paths[2].symlink_to(paths[3].name)
    assert shades() == [(3, 3)]
    (warning,) = warnings_()
    assert "'image' at step 0" in warning and "2 more" in warning
    with mlmetrics.init("job", "r"):
        mlmetrics.log("image", picture(1), 4)
    assert shades() == [(1, 1), (3, 3), (4, 1)]


def test_a_note_cannot_name_a_file_outside_the_folder():
    with mlmetrics.init("job", "r") as run:
        name = _stored.file_name("text", b"private")
        Path(".mlmetrics/job/r", name).write_bytes(b"private")
        FOLDER.mkdir()
        live_of(run).writer.note(
            "media", name="t", kind="text", step=1, time=1.0, file=f"../{name}"
        )
    assert read("t") == []


def test_children_record_and_other_ranks_do_not():
    script = """
        import multiprocessing, numpy, mlmetrics
        from mlmetrics.media import Image
        def work(shade):
            mlmetrics.log("image", Image(numpy.full((8, 8), shade)), shade)
        if __name__ == "__main__":
            with mlmetrics.Run("job", "other", rank=1) as other:
                other.log("image", Image(numpy.eye(8)))
            mlmetrics.init("job", "r")
            work(1)
            for shade, method in ((2, "fork"), (3, "spawn")):
                with multiprocessing.get_context(method).Pool(1) as pool:  # It kills its worker.
                    pool.apply(work, [shade])
    """
    assert run_script(script, env={"PYTHONWARNINGS": "ignore"}).stderr == ""
    assert shades() == [(1, 1), (2, 2), (3, 3)] and os.listdir(".mlmetrics/job") == ["r"]


def test_a_full_queue_waits_for_a_disk_that_works_and_not_for_one_that_hangs(
    disk, monkeypatch, warnings_
):
    monkeypatch.setattr(_store, "MAX_WAITING_BYTES", 30_000)
    run = mlmetrics.init("job", "r")
    disk.set()
    for step in range(30):
        run.log("image", picture(step), step)
    assert run.flush() and len(shades()) == 30
    disk.clear()
    monkeypatch.setattr(_store, "_STALLED_SECONDS", 0.05)
    for step in range(30, 60):
        run.log({"image": picture(step), "loss": 1.0}, step)
    assert not run.flush()
    run.finish()
    assert mlmetrics.read().run("r").metrics["loss"].count == 30
    stalled, ended = warnings_()
    assert "the disk is not answering" in stalled and "without 3 media items" in ended


def test_a_run_that_is_full_or_cannot_be_written_says_so_once(monkeypatch, warnings_):
    monkeypatch.setattr(_store, "MAX_RUN_FILES", 2)
    with mlmetrics.init("job", "r") as run:
        for step in range(5):
            run.log({"image": picture(step), "text": "short"}, step)
        assert not run.flush()
    assert (len(shades()), len(read("text"))) == (2, 5)
    with mlmetrics.init("job", "blocked") as run:
        Path(".mlmetrics/job/blocked/media").touch()
        run.log({"a": picture(1), "b": picture(2)})
    full, blocked = warnings_()
    assert "a run holds at most" in full and "cannot be written" in blocked


def test_the_environments_secrets_are_not_stored(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", secret := "k3y-8f2a91c7d05e4b")
    with mlmetrics.init("job", "r"):
        image = Image(np.eye(8), caption=secret)
        mlmetrics.log({"text": f"use {secret}", "table": Table([[secret]]), "image": image})
    assert read("text")[0].value.text == "use [redacted]"
    assert read("table")[0].value.rows == [[read("image")[0].value.caption]] == [["[redacted]"]]


def test_show_lists_media_and_prints_the_latest_text():
    with mlmetrics.init("job", "r"):
        for step in (1, 2):
            logged = {"image": picture(1), "sample": f"line {step}\n\x1b[2J" + "\nmore" * 30}
            mlmetrics.log({**logged, "h": Histogram([1, 3])}, step)
    shown = cli("show").out
    assert "mean 2, std 1" in shown and "h/mean" not in shown
    assert "h/mean" in cli("show", "-m", "h/*").out
    assert [line.split()[:4] for line in shown.splitlines() if line.startswith("image")] == [
        ["image", "image", "2", "2"]
    ]
    assert "sample at step 2\n  line 2\n" in shown and "line 1" not in shown and "\x1b" not in shown
    assert shown.count("  more") == 18 and cli("show", "-m", "sample").out.count("  more") == 30


def test_threads_may_log_at_once():
    with mlmetrics.init("job", "r") as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda step: run.log("image", picture(step), step), range(64)))
    assert sorted(shades()) == [(step, step) for step in range(64)]


def test_a_branchs_steps_count_on_from_the_fork():
    with mlmetrics.init("job", "base"):
        mlmetrics.log("loss", 1.0, 20)
    with mlmetrics.init("job", "r", fork_from=("base", 20)):
        mlmetrics.log({"loss": 1.0, "sample": "text"})
    assert read("sample")[0].step == mlmetrics.read().run("r").metrics["loss"].step == 21


def test_a_name_of_text_still_takes_a_numeral_after_a_resume(warnings_):
    for text in ("seven", "7"):
        with mlmetrics.init("job", "r"):
            mlmetrics.log("answer", text)
    assert [point.value.text for point in read("answer")] == ["seven", "7"] and not warnings_()


def test_a_list_of_strings_is_several_texts_and_a_bare_picture_is_told_its_class(warnings_):
    with mlmetrics.init("job", "r"):
        mlmetrics.log({"samples": ["a", "7"], "formatted": ["0.1", "0.2"]}, 1)
        mlmetrics.log("bare", require("PIL.Image").new("L", (2, 2)))
    view = mlmetrics.read().run("r")
    assert [point.value.text for point in view.media_history("samples")] == ["a", "7"]
    formatted, bare = warnings_()
    assert view.media == {"samples": "text"} and "formatted" in formatted and "media.Image" in bare
