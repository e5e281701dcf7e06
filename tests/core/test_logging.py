import asyncio
import enum
import gc
import math
import re
import threading
import weakref
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import mlmetrics
from mlmetrics import log
from mlmetrics._core import point_writer
from mlmetrics.stop import Target
from tests.support import pairs, run_script


def only_run():
    (view,) = mlmetrics.read().runs()
    return view


def test_one_call_with_no_configuration_is_readable_afterwards():
    result = run_script('import mlmetrics; mlmetrics.log("loss", 0.4, 1)')
    view = only_run()
    assert (view.job, view.state, pairs(view.history("loss"))) == ("train", "finished", [(1, 0.4)])
    assert result.stderr == ""
    assert Path(".mlmetrics/.gitignore").read_text() == "*\n"


def test_a_directory_of_the_users_own_gets_no_gitignore():
    mlmetrics.init(dir=".").finish()
    assert not Path(".gitignore").exists()


SCALARS = [
    (3, 3.0),
    (True, 1.0),
    (Fraction(1, 4), 0.25),
    (Decimal("0.5"), 0.5),
    (np.float32(0.5), 0.5),
    (np.float64(0.1), 0.1),
    (np.float16(0.5), 0.5),
    (np.longdouble(0.5), 0.5),
    (np.int64(7), 7.0),
    (np.bool_(True), 1.0),
    (np.array(0.25), 0.25),
    (np.array([[2]]), 2.0),
    (np.ma.array([1.5]), 1.5),
    (-math.inf, -math.inf),
]


@pytest.mark.parametrize(("value", "expected"), SCALARS, ids=repr)
def test_scalars_become_floats(value, expected, warnings_):
    for step in (1, 2):  # The second call takes the quick path.
        log("m", value, step)
    mlmetrics.log_many({"m": value}, 3)
    assert pairs(only_run().history("m")) == [(1, expected), (2, expected), (3, expected)]
    assert not warnings_()


def test_no_reference_to_a_value_is_kept():
    value = np.array([1.0])
    reference = weakref.ref(value)
    log("m", value, 1)
    value[0] = 2.0
    del value
    gc.collect()
    assert reference() is None
    assert only_run().metrics["m"].last == 1.0


BAD = [
    ("m", "1.5", 2, "'1.5' is not a real number", TypeError),
    ("m", np.str_("1.5"), 2, "is not a real number", TypeError),
    ("m", np.array(["1.5"]), 2, "is not a real number", TypeError),
    ("m", None, 2, "None is not a real number", TypeError),
    ("m", 1j, 2, "not a real number", TypeError),
    ("m", np.array([1.0, 2.0]), 2, r"shape \(2,\)", ValueError),
    ("m", np.array([]), 2, r"shape \(0,\)", ValueError),
    ("m", [1.0, 2.0], 2, "is a list", TypeError),
    ("m", np.ma.masked, 2, "masked", ValueError),
    ("m", 10**400, 2, "does not fit a float", ValueError),
    ("", 1.0, 2, "1 to 256 characters", ValueError),
    ("x" * 257, 1.0, 2, "1 to 256 characters", ValueError),
    ("\ud800", 1.0, 2, "valid Unicode", ValueError),
    (None, 1.0, 2, "must be text", TypeError),
    (["m"], 1.0, 2, "must be text", TypeError),
    ("m", 1.0, 2.5, "2.5 is not a whole number", ValueError),
    ("m", 1.0, math.nan, "not a whole number", ValueError),
    ("m", 1.0, "2", "step '2' is not a real number", TypeError),
    ("m", 1.0, 2**53 + 1, "2\\^53", ValueError),
    ("m", 1.0, -(10**30), "2\\^53", ValueError),
]


@pytest.mark.parametrize(
    ("name", "value", "step", "text", "error"), BAD, ids=lambda v: ascii(v)[:20]
)
class TestBadArgument:
    def test_warns_once_and_every_other_point_is_kept(
        self, name, value, step, text, error, warnings_
    ):
        run = mlmetrics.init()
        log("m", np.array([1.0]), 1)
        for _ in range(3):
            log(name, value, step)
        log("m", 3.0, 3)
        (warning,) = warnings_()
        assert re.search(text, warning)
        assert {n: pairs(h) for n, h in only_run().histories().items()} == {"m": [(1, 1), (3, 3)]}
        assert (run.stats().logged, run.stats().rejected) == (2, 3)

    def test_raises_when_strict(self, name, value, step, text, error):
        mlmetrics.init(strict=True)
        log("m", 1.0, 1)
        with pytest.raises(error, match=text):
            log(name, value, step)


def test_keyboard_interrupt_is_never_swallowed():
    class Slow:
        def item(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        log("m", Slow())


def test_a_value_that_raises_is_a_warning(warnings_):
    class Broken:
        def item(self):
            raise RuntimeError("device lost")

    log("m", Broken())
    assert ["device lost" in warning for warning in warnings_()] == [True]


def test_names_are_kept_exactly():
    class Name(str, enum.Enum):
        LOSS = "loss"

    names = ["a/b", "a_b", "A/b", " a ", "损失", "a\nb", "x" * 256, "\0"]
    for name in [*names, Name.LOSS]:
        log(name, 1.0)
    assert list(only_run().metrics) == [*names, "loss"]


def test_steps_may_repeat_go_back_and_come_in_any_type():
    for step in (5, 5, -3, 2.0, np.int32(7), np.array([8]), 2**53, -(2**53)):
        log("m", 1.0, step)
    view = only_run()
    assert [p.step for p in view.history("m")] == [5, 5, -3, 2, 7, 8, 2**53, -(2**53)]
    assert view.metrics["m"].step == -(2**53)


def test_an_omitted_step_follows_the_names_own_or_the_adapters():
    log("a", 1.0)
    log("a", 1.0, 10)
    log("a", 1.0)
    mlmetrics.log_many({"a": 1.0, "b": 1.0})
    mlmetrics.current_run().drive(lambda: 40)
    log("b", 1.0)
    mlmetrics.current_run().drive(None)
    log("b", 1.0)
    steps = {name: [p.step for p in points] for name, points in only_run().histories().items()}
    assert steps == {"a": [1, 10, 11, 12], "b": [1, 40, 41]}


@pytest.mark.parametrize("value", [1.0, Fraction(1)], ids=["quick path", "careful path"])
def test_one_step_within_a_second_shares_a_timestamp(value, monkeypatch):
    for name in "abcdef":
        log(name, 0.0, 0)
    now = [0.0]
    monkeypatch.setattr(point_writer, "time", lambda: now[0])
    calls = [("a", 1, 100), ("b", 1, 100.6), ("c", 1, 101.2), ("d", 2, 101.3), ("e", 1, 101.4)]
    for name, step, now[0] in [*calls, ("f", 1, 50)]:
        log(name, value, step)
    times = [summary.timestamp for summary in only_run().metrics.values()]
    assert times == [100, 100, 101.2, 101.3, 101.4, 50]


def test_log_many_is_one_measurement_and_flattens(warnings_):
    for step in (1, 2):
        mlmetrics.log_many({"a": 1.0, "val": {"b": 2, "recall": {0: 0.5}}, "bad": None}, step)
    metrics = only_run().metrics
    assert {n: s.last for n, s in metrics.items()} == {"a": 1, "val/b": 2, "val/recall/0": 0.5}
    assert len({summary.timestamp for summary in metrics.values()}) == 1
    assert len(warnings_()) == 1


@pytest.mark.parametrize("with_steps", [True, False])
def test_known_names_take_any_kind_of_value_and_reach_their_rules(with_steps, warnings_):
    kinds = [0.5, 2, True, np.float32(1.5), np.array([3]), Fraction(1, 4)]
    with mlmetrics.Run("job", "r", stop=[Target("watched", "max", 5)]) as run:
        for step in range(1, 7):
            values = {str(n): kinds[(n + step) % 6] for n in range(3)}
            values |= {"watched": step} if step in (2, 5) else {}
            values["odd"] = {3: 10**400, 4: np.array([1.0, 2.0]), 6: {"inner": 1}}.get(step, 1)
            run.log_many(values, step if with_steps else None)
            assert run.should_stop() == (step >= 5)
    histories = only_run().histories()
    assert pairs(histories["0"]) == list(enumerate([2, 1, 1.5, 3, 0.25, 0.5], 1))
    assert list(histories["odd"].steps) == ([1, 2, 5] if with_steps else [1, 2, 3])
    assert len(histories["odd/inner"]) == 1 and sum("'odd'" in text for text in warnings_()) == 2


def test_log_many_takes_nothing_or_nonsense_calmly(warnings_):
    loop = {}
    loop["again"] = loop
    for values in ({}, [1.0], loop):
        mlmetrics.log_many(values, 1)
    assert not only_run().metrics
    assert len(warnings_()) == 2


def test_log_takes_a_mapping_with_its_step_by_name_or_position(warnings_):
    run = mlmetrics.init()
    log({"a": 1.0, "val": {"b": 2}}, step=3)
    log({"a": 2.0}, 4)
    run.log({"a": 3.0}, 7)
    run.log({"a": 4.0})
    run.log(MappingProxyType({"a": 5.0}), step=9)
    assert pairs(only_run().history("a")) == [(3, 1), (4, 2), (7, 3), (8, 4), (9, 5)]
    assert pairs(only_run().history("val/b")) == [(3, 2)] and not warnings_()


def test_log_of_a_mapping_starts_a_run():
    log({"a": 1.0}, 5)
    assert pairs(only_run().history("a")) == [(5, 1)]


def test_log_with_an_argument_too_few_or_too_many_says_so(warnings_):
    log("a", 1.0)
    log("a")
    log({"a": 1.0}, 2, 3)
    assert only_run().metrics["a"].count == 1
    assert "no value; call log(name, value)" in warnings_()[0] and "third" in warnings_()[1]
    with pytest.raises(TypeError, match="no value"):
        mlmetrics.init(strict=True).log("a")


def test_keys_that_are_numbers_of_any_type_are_names(warnings_):
    keys = [0, np.int64(1), np.uint8(2), 0.5, np.float32(0.1), Decimal("0.75")]
    log({"recall": dict.fromkeys(keys, 1.0), 7: {np.int32(8): 1.0}, 9: 1.0}, 1)
    classes = [f"recall/{key}" for key in ("0", "1", "2", "0.5", "0.1", "0.75")]
    assert list(only_run().metrics) == [*classes, "7/8", "9"] and not warnings_()


@pytest.mark.parametrize("kind", ["cyclic", "doubling", "huge"])
def test_a_mapping_past_a_limit_is_refused_in_one_line_and_costs_no_other(kind, warnings_):
    values, doubling = {"loss": 1.0}, 1.0
    for _ in range(19):
        doubling = dict.fromkeys("abc", doubling)
    bad = {"cyclic": values, "doubling": doubling, "huge": dict.fromkeys(range(10**5), 1.0)}[kind]
    values.update(a=bad, b=bad, c=bad, lr=1.0)
    log(values, 1)
    assert list(only_run().metrics) == ["loss", "lr"]
    assert len(warnings_()) == 1


def test_summaries_cover_finite_points_and_ties_go_to_the_first():
    for step, value in enumerate([math.nan, 2.0, 1.0, math.inf, 1.0, 2.0, -math.inf], 1):
        log("m", value, step)
        mlmetrics.current_run().stats()
    log("never finite", math.nan)
    m, never = only_run().metrics.values()
    assert (m.last, m.count, m.min, m.min_step, m.max, m.max_step) == (-math.inf, 7, 1, 3, 2, 2)
    assert (never.min, never.max, never.min_step, never.max_step) == (None,) * 4


def test_names_past_the_limit_are_refused_once_and_the_rest_goes_on(warnings_):
    run = mlmetrics.init()
    mlmetrics.log_many({f"m{n}": 1.0 for n in range(10_050)}, 1)
    log("one more", 1.0)
    log("m0", 2.0)
    assert len(only_run().metrics) == 10_000
    assert only_run().metrics["m0"].last == 2
    assert ["10,000 names" in warning for warning in warnings_()] == [True]
    assert run.stats().rejected == 51


class TestCurrentRun:
    def test_init_finishes_the_threads_previous_run(self):
        mlmetrics.init(run_id="a")
        mlmetrics.init(run_id="b")
        log("m", 1.0)
        states = [(v.run_id, v.state, len(v.metrics)) for v in mlmetrics.read().runs()]
        assert states == [("a", "finished", 0), ("b", "running", 1)]

    def test_with_blocks_nest(self):
        with mlmetrics.init(run_id="outer"):
            with mlmetrics.init(run_id="inner"):
                log("in", 1.0)
            log("out", 1.0)
        assert [list(view.metrics) for view in mlmetrics.read().runs()] == [["out"], ["in"]]

    def test_a_run_made_directly_is_not_current(self):
        mlmetrics.init(run_id="current")
        other = mlmetrics.Run(run_id="other")
        log("m", 1.0)
        other.finish()
        assert [list(view.metrics) for view in mlmetrics.read().runs()] == [["m"], []]

    def test_after_finish_log_starts_a_new_run_and_the_old_one_warns(self, warnings_):
        old = mlmetrics.init()
        log("m", 1.0)
        assert mlmetrics.finish()
        log("m", 2.0)
        old.log("m", 3.0)
        old.log_many({"m": 3.0}, 1)
        assert [view.metrics["m"].last for view in mlmetrics.read().runs()] == [1, 2]
        assert ["has finished" in warning for warning in warnings_()] == [True]

    def test_asking_starts_no_run(self):
        assert (mlmetrics.flush(), mlmetrics.finish(), mlmetrics.should_stop()) == (
            True,
            True,
            False,
        )
        assert not Path(".mlmetrics").exists()

    def test_each_thread_has_its_with_block(self):
        together = threading.Barrier(4)

        def trial(number):
            with mlmetrics.init(run_id=str(number)):
                together.wait()
                log("m", number)

        threads = [threading.Thread(target=trial, args=(number,)) for number in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        found = {view.run_id: pairs(view.history("m")) for view in mlmetrics.read().runs()}
        assert found == {str(number): [(1, number)] for number in range(4)}

    def test_a_trial_that_has_finished_does_not_spill_into_another(self):
        others = []
        with mlmetrics.init(run_id="a"):
            thread = threading.Thread(target=lambda: others.append(mlmetrics.init(run_id="b")))
            thread.start()
            thread.join()
            mlmetrics.finish()
            mlmetrics.finish("failed")
        assert mlmetrics.read().run("b").state == "running"
        others[0].finish()

    def test_a_sweeps_own_run_is_current_again_after_its_threads_trials(self):
        def trial():
            with mlmetrics.init(run_id="trial"):
                pass

        mlmetrics.init(run_id="sweep")
        thread = threading.Thread(target=trial)
        thread.start()
        thread.join()
        mlmetrics.log("best", 1.0)
        mlmetrics.finish()
        found = [(v.run_id, v.state, len(v.metrics)) for v in mlmetrics.read().runs()]
        assert found == [("sweep", "finished", 1), ("trial", "finished", 0)]

    def test_each_task_has_its_with_block(self):
        async def trial(number):
            with mlmetrics.init(run_id=str(number)):
                for _ in range(3):
                    await asyncio.sleep(0)
                    log("m", number)

        async def sweep():
            await asyncio.gather(*map(trial, range(4)))

        asyncio.run(sweep())
        found = {view.run_id: pairs(view.history("m")) for view in mlmetrics.read().runs()}
        assert found == {str(n): [(1, n), (2, n), (3, n)] for n in range(4)}

    @pytest.mark.parametrize(
        ("error", "state"),
        [
            (ValueError(), "failed"),
            (SystemExit(3), "failed"),
            (SystemExit("why"), "failed"),
            (SystemExit(0), "finished"),
            (KeyboardInterrupt(), "terminated"),
        ],
    )
    def test_a_with_block_records_how_it_was_left(self, error, state):
        with pytest.raises(type(error)), mlmetrics.init():
            raise error
        assert only_run().state == state

    def test_finish_refuses_an_unknown_state(self):
        with pytest.raises(ValueError, match="finished, stopped, failed, terminated"):
            mlmetrics.init().finish("done")
