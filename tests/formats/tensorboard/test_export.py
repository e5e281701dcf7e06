"""Event files through `mlmetrics export`: every point once, whatever happens to the files."""

import itertools
import json
import os
import random
import re
import signal
import sys
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._formats.tensorboard import storage
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics.cli import main
from mlmetrics.readers import _events
from tests.support import need, pairs, start_script, until, wait_for
from tests.support.cli import cli, start_cli
from tests.support.events import NAME, THEN, curve, only_run, purge, scalar, steps_in, write
from tests.support.servers import Prometheus, free_port

JSONL = ("--to", "jsonl=out.jsonl")
posix = pytest.mark.skipif(sys.platform == "win32", reason="it takes SIGTERM")


def exported():
    text = Path("out.jsonl").read_text() if Path("out.jsonl").exists() else ""
    found = {}
    for row in map(json.loads, text.split("\n")[:-1]):
        if "name" in row:
            found.setdefault(row["name"], []).append(row["global_step"])
    return found


@contextmanager
def following(*arguments, env=None):
    """An exporter, which is sent SIGTERM at the end. Its output is then in the list."""
    process, result = start_cli("export", *arguments, "--follow", env=env), []
    try:
        yield result
        process.send_signal(signal.SIGTERM)
        result.append(wait_for(process))
    finally:
        process.kill()
        process.communicate()


def replace_as_rsync_does(file, content):
    draft = file.with_name(f".{file.name}.Ab12Cd")
    draft.write_bytes(content)
    os.replace(draft, file)


def feed_of(location, key=None, **options):
    """As in an export, the location is searched again before each poll."""
    reader = mlmetrics.read(location, **options)
    (source,) = reader._sources(None, None)
    feed = source.feed(key)
    poll = feed.poll
    feed.poll = lambda: (reader._sources(None, None), poll())[1]
    return feed


def drain(feed, most=4096):
    feed.poll()
    chunks = []
    while not (chunks and chunks[-1].last):
        chunks.append(feed.take(most))
        feed.commit(refused=False)
    return chunks


def news(feed):
    return [(name, point.step) for piece in drain(feed) for name, point in piece.points]


@posix
def test_following_gives_each_point_once_whatever_happens_to_the_files():
    with following("logs", *JSONL, "--interval", 0.05) as result:
        first = write("logs/train", curve("loss", [1, 2], live=True))
        until(lambda: exported() == {"train/loss": [1, 2]})

        record = curve("loss", [3], live=True)
        write("logs/train", record[:20])
        write("logs/train", curve("other", [1], live=True), name=NAME + "1")
        write("logs/eval", curve("loss", [2], live=True))
        until(lambda: len(exported()) == 3)
        write("logs/train", record[20:])
        until(lambda: exported()["train/loss"] == [1, 2, 3])

        replace_as_rsync_does(first, first.read_bytes() + curve("loss", [4], live=True))
        write("logs/train", curve("other", [2], live=True), name=NAME + "1")
        until(lambda: exported()["train/loss"] == [1, 2, 3, 4])
    assert exported() == {"train/loss": [1, 2, 3, 4], "train/other": [1, 2], "eval/loss": [2]}
    assert "byte" not in result[0].stderr


@posix
def test_sigterm_reads_to_the_end_and_ends_the_run_at_every_sink(gateway):
    write("logs", curve("loss", [1], live=True))
    sinks = "--to", f"pushgateway={gateway.url}", "--to", "katib", "--to", "katib-file=katib.log"
    names = {"MLMETRICS_JOB": "sweep", "MLMETRICS_RUN_ID": "trial-7"}
    with following("logs", *sinks, "--interval", 600, env=names) as result:
        until(lambda: Path("katib.log").exists() and mlmetrics.read(gateway.url).runs())
        assert only_run(gateway.url).state == "running"
        write("logs", curve("loss", [2, 3], live=True))
    view = only_run(gateway.url)
    assert (view.job, view.run_id, view.state) == ("sweep", "trial-7", "finished")
    assert view.metrics == only_run("logs").metrics
    for text in (result[0].stdout, Path("katib.log").read_text()):
        assert [float(value) for value in re.findall(r"\d loss=(.*)", text)] == [1, 2, 3]


def test_another_export_sends_only_what_is_new():
    write("logs", curve("loss", range(3)))
    cli("export", "logs", *JSONL)
    write("logs", curve("loss", [3]))
    assert "Sent 1 point of 1 run" in cli("export", "logs", *JSONL).err
    assert exported() == {"loss": [0, 1, 2, 3]}
    assert [file.name for file in Path("logs").iterdir()] == [NAME]
    assert "Sent 4 points" in cli("export", "logs", *JSONL, "--again").err


def test_the_options_for_event_files_apply_to_an_export():
    for trial in "ab":
        write(f"sweep/{trial}/validation", curve("epoch_loss", [0]), curve("epoch_loss_aux", [0]))
    options = "--each", "--canonical", "--tag", "val/*", "--ignore", "*aux"
    cli("export", "sweep", *options, "--to", "tensorboard=board")
    assert steps_in("board/sweep/a") == steps_in("board/sweep/b") == {"val/loss": [1]}


def test_remote_write_gets_the_curves_and_a_later_purge(tmp_path):
    start = time.time() - 60
    write("logs", *(scalar("loss", step, at=start + step) for step in range(1, 9)))
    with Prometheus(tmp_path / "prometheus") as server:
        arguments = "export", "logs", "--to", f"remote-write={server.write_url}"
        cli(*arguments)
        assert steps_in(server.url) == {"loss": list(range(1, 9))}
        again = (scalar("loss", step, -step, at=start + 20 + step) for step in (5, 6))
        write("logs", purge(5, at=start + 20), *again, name=NAME + "1")
        cli(*arguments)
        ours, theirs = only_run("logs"), only_run(server.url)
        assert pairs(theirs.history("loss")) == pairs(ours.history("loss"))
        assert theirs.metrics == ours.metrics and theirs.metrics["loss"].count == 6


def test_the_extreme_steps_of_an_event_file_come_back_from_prometheus(tmp_path):
    steps, start = [-(2**63), 1, 2**63 - 1], time.time() - 60
    write("logs", *(scalar("loss", step, 0.5, at=start + n) for n, step in enumerate(steps)))
    with Prometheus(tmp_path / "prometheus") as server:
        cli("export", "logs", "--to", f"remote-write={server.write_url}")
        assert steps_in(server.url) == {"loss": steps}


def test_training_again_in_an_emptied_directory_supersedes_what_a_sink_has(tmp_path):
    start = time.time() - 60
    write("logs", *(scalar("loss", step, at=start + step) for step in range(1, 9)))
    with Prometheus(tmp_path / "prometheus") as server:
        arguments = "export", "logs", f"--to=remote-write={server.url}", "--to=tensorboard=board"
        cli(*arguments)
        Path("logs", NAME).unlink()
        again = (scalar("loss", step, -step, at=start + 20 + step) for step in (1, 2))
        write("logs", *again, name=NAME + "1")
        cli(*arguments)
        for copy in (server.url, *Path("board").glob("*/logs")):
            assert pairs(only_run(copy).history("loss")) == [(1, -1), (2, -2)]
            assert len(only_run(copy).history("loss", superseded=True)) == 10


@pytest.mark.parametrize(("first", "resume_step"), [(9, None), (6, 5)])
def test_training_that_goes_on_in_an_emptied_directory_keeps_its_earlier_steps(first, resume_step):
    file = write("logs", curve("loss", range(9)))
    feed = feed_of("logs")
    drain(feed)
    file.unlink()
    write("logs", name=NAME + "1")
    drain(feed)
    for step, due in ((first, resume_step), (first + 1, None)):
        write("logs", curve("loss", [step]), name=NAME + "1")
        assert [piece.resume_step for piece in drain(feed)] == [due]


def test_a_purge_that_cannot_be_passed_on_hides_no_later_point_in_prometheus(tmp_path):
    start = time.time() - 60
    for folder in ("logs/train", "logs/val"):
        write(folder, *(scalar("loss", step, at=start + step) for step in range(1, 5)))
    with Prometheus(tmp_path / "prometheus") as server:
        arguments = "export", "logs", "--to", f"remote-write={server.url}"
        cli(*arguments)
        again = (scalar("loss", step, -step, at=start + 20 + step) for step in (3, 4, 5))
        write("logs/train", purge(3, at=start + 20), *again)
        cli(*arguments)
        theirs = only_run(server.url).history("train/loss").by_step()
        assert pairs(theirs) == pairs(only_run("logs").history("train/loss"))


def test_a_purge_is_passed_on_in_canonical_steps():
    write("version_0", curve("val_loss", range(9)))
    feed = feed_of("version_0", canonical=True)
    drain(feed)
    write("version_0", purge(5))
    assert steps_in("version_0", canonical=True) == {"val/loss": [1, 2, 3, 4, 5]}
    assert [piece.resume_step for piece in drain(feed)] == [None, 5]


def test_what_a_sink_refused_is_offered_once_to_a_later_export():
    def feed():
        return feed_of("logs", "key")

    write("logs", curve("loss", [1, 2]))
    first = feed()
    first.poll(), first.take(100), first.commit(refused=True)
    write("logs", curve("loss", [3]))
    assert news(first) == [("loss", 3)]
    assert news(feed()) == [("loss", 1), ("loss", 2)]
    assert news(feed()) == []


def test_the_options_in_a_cursors_key_are_spelt_as_in_the_first_release():
    # Another spelling would lose every saved cursor, and each point would be sent again.
    spelt = "Options(each=False, canonical=True, tags=('val/*',), ignore=())"
    assert repr(EventOptions(canonical=True, tags=("val/*",))) == spelt


def test_a_copy_in_place_repeats_nothing_and_another_file_is_read_anew():
    file = write("logs", curve("loss", range(20)))
    feed, content = feed_of("logs"), file.read_bytes() + curve("loss", [20])
    assert len(news(feed)) == 20
    file.unlink()
    assert news(feed) == []
    for size in (0, 10, 100, 500):
        file.write_bytes(content[:size])
        assert news(feed) == []
    file.write_bytes(content)
    feed.poll()
    file.write_bytes(content[:500])
    assert not feed.take(100).points
    file.write_bytes(content)
    assert news(feed) == [("loss", 20)]
    file.unlink()
    write("logs", curve("new", [1]))
    assert news(feed) == [("new", 1)]


def test_a_purge_in_one_directory_withdraws_nothing_of_another_at_a_sink():
    write("logs/train", curve("loss", [9]))
    write("logs/val", curve("loss", [9]))
    feed = feed_of("logs")
    drain(feed)
    write("logs/train", purge(5), curve("loss", [5]))
    assert {piece.resume_step for piece in drain(feed)} == {None}


@pytest.mark.parametrize("seed", range(10))
def test_a_sink_that_follows_files_and_markers_ends_up_with_what_a_reader_sees(seed):
    draw, clock, step, name = random.Random(seed), itertools.count(THEN), 0, NAME
    write("logs")
    feed, held = feed_of("logs"), []
    for action in [*draw.choices(["file", "marker", "follow", "log", "log"], k=40), "follow"]:
        if action == "file":
            name += "1"
        elif action == "marker":
            step = draw.randint(0, step)
            write("logs", purge(step, at=next(clock)), name=name)
        elif action == "log":
            steps = range(step, step := step + draw.choice([1, 100]))
            write("logs", *(scalar("loss", each, at=next(clock)) for each in steps), name=name)
        for piece in drain(feed, draw.choice([1, 4096])) if action == "follow" else ():
            if piece.resume_step is not None:
                held = [point for point in held if point.step <= piece.resume_step]
            held += [point for _, point in piece.points]
    assert held == list(only_run("logs").histories().get("loss", ()))


@pytest.mark.parametrize(
    "source", [["board"], ["board/job/run"], ["board/job", "--each"], ["board/job/run/" + NAME]]
)
def test_an_export_does_not_write_event_files_among_those_it_reads(source):
    file = write("board/job/run", curve("loss", [1]))
    assert main(["export", *source, "--to", "tensorboard=board"]) == 2
    assert list(file.parent.iterdir()) == [file]
    assert main(["export", "board/job/run", "--to", "tensorboard=board/job"]) == 0


def test_points_come_in_the_order_of_their_times_and_in_small_chunks():
    write("logs/train", *(scalar(tag, step) for step in range(0, 2000, 2) for tag in "xy"))
    write("logs/train", scalar("x", 0))
    chunks = drain(feed_of("logs"), most=100)
    assert max(piece.size for piece in chunks) <= 150
    steps = [point.step for piece in chunks for _, point in piece.points]
    assert sorted(steps) == [0, *(step for step in range(0, 2000, 2) for _ in "xy")]
    assert steps[:1900] == sorted(steps[:1900]) and steps.index(0, 2) > steps.index(1998)


def test_many_small_files_share_their_chunks_and_keep_their_order():
    for step in range(200):
        write("logs", scalar("loss", step, at=THEN - step), name=f"{NAME}.{step:03}")
    chunks = drain(feed_of("logs"))
    assert [point.step for piece in chunks for _, point in piece.points] == list(range(200))
    assert len(chunks) == 1


def test_keras_epochs_wait_for_the_validation_file_that_tells_their_steps():
    now = time.time()
    write("logs/validation")
    write("logs/train", scalar("epoch_loss", 0, at=now))
    feed = feed_of("logs", canonical=True, tags=["train/*", "val/*"])
    assert news(feed) == []
    evaluation = scalar("evaluation_loss_vs_iterations", 45, at=now - 0.1)
    write("logs/validation", evaluation, scalar("epoch_loss", 0, at=now + 0.1))
    assert news(feed) == [("train/loss", 45), ("val/loss", 45)]


def test_following_reads_only_new_bytes(monkeypatch):
    sizes, opened = [], storage.DiskStorage.open

    @contextmanager
    def counting(disk, path):
        with opened(disk, path) as read:
            yield lambda at, size: sizes.append(size) or read(at, size)

    monkeypatch.setattr(storage.DiskStorage, "open", counting)
    file = write("logs", curve("loss", range(20_000)))
    feed = feed_of("logs")
    drain(feed)
    assert sum(sizes) < 2.1 * file.stat().st_size  # For the summaries, and for the sink.
    sizes.clear()
    assert news(feed) == [] and not sizes
    replace_as_rsync_does(file, file.read_bytes() + curve("loss", [20_000]))
    assert news(feed) == [("loss", 20_000)] and sum(sizes) < 500


def test_the_memory_of_an_export_does_not_grow_with_the_run(monkeypatch):
    monkeypatch.setattr(_events, "_KEPT_POINTS", 10**9)
    chunk, peaks = curve("loss", range(20_000, 70_000)), []
    for copies in (1, 3):
        write(f"logs{copies}", chunk * copies)
        tracemalloc.start()
        (piece,) = drain(feed_of(f"logs{copies}"), most=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert piece.size == 50_000 * copies
    assert peaks[1] < peaks[0] + 1e6


def test_until_end_returns_for_old_files_and_reports_their_torn_tail():
    write("logs", scalar("loss", 1, at=THEN), scalar("loss", 2)[:-1])
    result = wait_for(start_cli("export", "logs", *JSONL, "--until-end"))
    assert exported() == {"loss": [1]} and result.stderr.count("truncated") == 1


KERAS = """
    import sys
    import keras, numpy

    class Pause(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 15:
                sys.stdin.readline()

    x, y = numpy.ones((32, 2)), numpy.ones(32)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callbacks = [keras.callbacks.TensorBoard("logs"), Pause()]
    model.fit(x, y, 8, epochs=20, validation_data=(x, y), callbacks=callbacks, verbose=0)
"""


@posix
def test_a_live_keras_fit_is_queryable_in_prometheus_while_it_trains(tmp_path):
    need("keras", "tensorflow")
    address = f"127.0.0.1:{free_port()}"
    job = {"job_name": "x", "honor_labels": True, "static_configs": [{"targets": [address]}]}
    config = json.dumps({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]})
    with (
        Prometheus(tmp_path / "prometheus", config=config) as server,
        following("logs", "--canonical", "--to", f"scrape={address}", "--interval", 0.1),
    ):

        def value(query):
            return next((float(each["value"][1]) for each in server.query(query)), None)

        training = start_script(KERAS)
        try:
            step = until(lambda: value('mlmetrics_step{run="logs",metric="val/loss"}'), 200)
            assert step % 4 == 0 and value('mlmetrics_run_state{state="running"}') == 1
            assert training.poll() is None
            training.stdin.write("\n")
            wait_for(training)
        finally:
            training.kill()
        last = only_run("logs").metrics["validation/epoch_loss"].last
        until(lambda: value('mlmetrics_step{metric="val/loss"}') == 80)
        assert value('mlmetrics_value{metric="val/loss"}') == last
