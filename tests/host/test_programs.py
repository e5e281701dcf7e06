"""A program without a framework behaves as it does without mlmetrics."""

import sys

import pytest

import mlmetrics
from tests.host.same import same_with_and_without
from tests.support import run_script

START = """
import sys
import mlmetrics  # tracked

class Model:
    def __del__(self):
        print("freed")

def main(end=lambda: None):
    model = Model()
    mlmetrics.log("m", 1.0, 7)  # tracked
    return end()
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("main()", 0),
        ("sys.exit(main(lambda: 3))", 3),
        ("main(lambda: sys.exit('no data'))", 1),
        ("def end(): raise SystemExit(4)\nmain(end)", 4),
        (
            "def end():\n try: {}['k']\n except KeyError as e: raise OSError from e\nmain(end)",
            1,
        ),
        ("try: main(lambda: 1 / 0)\nexcept Exception as e: observed['e'] = chain(e)\nprint(1)", 0),
        ("try: main(sys.exit)\nexcept SystemExit as e: observed['e'] = chain(e), e.code", 0),
        ("def end(): raise KeyboardInterrupt\nmain(end)", -2),
    ],
)
def test_it_ends_in_the_same_way_and_frees_its_model_at_the_same_time(ending, status):
    seen = same_with_and_without(START + ending)
    assert seen["status"] == status and "freed" in seen["output"]


def test_a_block_that_fails_keeps_neither_the_exception_nor_the_model():
    script = """
        import contextlib, gc, weakref
        import mlmetrics  # tracked
        gc.disable()
        class Model: pass
        def trial(models):
            models.append(weakref.ref(model := Model()))
            with contextlib.nullcontext():  # plain
            with mlmetrics.init(params={"a": 1}):  # tracked
                raise MemoryError
        try:
            trial(models := [])
        except MemoryError:
            pass
        observed["is_freed"] = models[0]() is None
    """
    assert same_with_and_without(script)["is_freed"]


def test_system_exit_stays_a_class_with_a_code_that_can_be_set():
    script = """
        import mlmetrics  # tracked
        mlmetrics.init()  # tracked
        observed["kinds"] = isinstance(eval("SystemExit"), type), "SystemExit" in globals()
        error = eval("SystemExit")(1)
        error.code = 5
        raise error
        raise SystemExit(1)
    """
    seen = same_with_and_without(script)
    assert (seen["kinds"], seen["status"]) == ([True, False], 5)


def test_sys_exit_can_be_pickled_whenever_it_was_taken():
    script = """
        import pickle, sys
        early = [getattr(sys, "ex" + "it".lower())]
        import mlmetrics  # tracked
        mlmetrics.init()  # tracked
        class Program:
            first, second = pickle.loads(pickle.dumps([*early, sys.exit]))
        try:
            Program().first(4)
        except SystemExit as error:
            Program().second(error.code + 1)
    """
    assert same_with_and_without(script)["status"] == 5


def test_a_time_limit_ends_a_loop_that_does_little_but_log():
    script = """
        import itertools, signal
        import mlmetrics  # tracked
        mlmetrics.log({"a": 1, "b": 2}, 0)  # tracked
        def expire(number, frame):
            raise ValueError("time is up")
        signal.signal(signal.SIGALRM, expire)
        observed["ended"] = 0
        for trial in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                for step in itertools.takewhile(lambda step: step < 10**7, itertools.count()):
                    mlmetrics.log({"a": 1, "b": 2}, step)  # tracked
                    pass
            except ValueError:
                observed["ended"] += 1
    """
    assert same_with_and_without(script)["ended"] == 200


def test_the_random_state_of_python_and_numpy_is_untouched(gateway):
    script = f"""
        import numpy
        import mlmetrics  # tracked
        numpy.random.seed(0)
        mlmetrics.init(pushgateway="{gateway.url}", params={{"a": 1}})  # tracked
        mlmetrics.log("m", 1.0), mlmetrics.flush(), mlmetrics.finish()  # tracked
        observed["numpy"] = numpy.random.random()
    """
    assert same_with_and_without(script)["status"] == 0
    assert mlmetrics.read(gateway.url).runs()[0].state == "finished"


def test_copying_an_adapter_starts_nothing_and_no_file_ever_holds_a_credential(gateway, tmp_path):
    script = """
        import copy, os, pickle, threading, mlmetrics
        from mlmetrics.adapters.loop import Loop
        def files():
            return [os.path.join(d, n) for d, _, names in os.walk("tmp") for n in names]
        loop = Loop()
        copy.deepcopy(loop), pickle.loads(pickle.dumps(loop))
        assert (threading.active_count(), files(), os.path.exists(".mlmetrics")) == (1, [], False)
        mlmetrics.init(), mlmetrics.flush()
        before = files()
        with open("model.pickle", "wb") as file:
            pickle.dump(copy.deepcopy(loop), file)
        assert files() == before
        os.kill(os.getpid(), 9)
    """
    (tmp_path / "tmp").mkdir()
    settings = {"MLMETRICS_PUSHGATEWAY": gateway.url, "MLMETRICS_PUSHGATEWAY_TOKEN": "hunter22"}
    run_script(script, status=-9, env={**settings, "TMPDIR": str(tmp_path / "tmp")})
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"hunter22" in p.read_bytes()]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_from_python_3_12_nothing_is_wrapped_rebound_or_traced():
    script = """
        import builtins, sys
        def snapshot():
            return dict(vars(sys)), dict(vars(builtins)), dict(vars(SystemExit)), sys.gettrace()
        before = snapshot()
        import mlmetrics
        from mlmetrics.adapters.loop import Loop
        for batch in Loop().train([1, 2]):
            break
        assert snapshot() == before
        assert not [name for name in sys.modules if "before_312" in name]
        sys.exit()
    """
    run_script(script)
