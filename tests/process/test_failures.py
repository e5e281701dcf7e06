"""A crash is `failed`, however the program ends, and the run keeps its error."""

import contextlib
import platform
import signal
import sys
from pathlib import Path

import pytest

import mlmetrics
from tests.support import run_script

START = """
import sys, mlmetrics
def main(status=None):
    mlmetrics.log("m", 1.0, 7)
    return status
"""
WITH_SINK = {"MLMETRICS_SINKS": "jsonl=out.jsonl"}


def outcome(location=None):
    [view] = mlmetrics.read(location).runs()
    return view.state, view.error and str(view.error)


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("main(); sys.exit(3)", 3, "SystemExit: exit status 3"),
        ("main(); exit('no data')", 1, "SystemExit: no data"),
        ("sys.exit(main(2))", 2, "SystemExit: exit status 2"),
        ("main()\ntry: sys.exit(2)\nfinally: print()", 2, "SystemExit: exit status 2"),
        ("main()\ntry: {}['k']\nexcept Exception: sys.exit(1)", 1, "KeyError: 'k'"),
        ("main(); raise OSError('token=hunter22')", 1, "OSError: token=[redacted]"),
        ("raise SystemExit(main(2))", 2, "SystemExit: exit status 2"),
        ("def f(): main(); raise SystemExit('nan') from None\nf()", 1, "SystemExit: nan"),
        ("raise SystemExit(main(0))", 0, None),
        ("main()\ntry: raise SystemExit(2)\nexcept SystemExit: pass", 0, None),
        ("sys.exit(main(0))", 0, None),
        ("main()\ntry: sys.exit(2)\nexcept SystemExit: pass", 0, None),
        ("main()\ntry: sys.exit(2)\nexcept SystemExit: pass\nraise SystemExit", 0, None),
        ("main(); import threading; threading.Thread(target=sys.exit, args=[1]).start()", 0, None),
    ],
)
def test_the_exit_status_decides_in_the_journal_and_in_sinks(ending, status, error):
    run_script(START + ending, status=status, env=WITH_SINK)
    expected = ("failed", f"{error} (at step 7)") if error else ("finished", None)
    assert outcome() == outcome("out.jsonl") == expected


def test_an_exit_that_was_imported_first_is_seen_and_still_pickles():
    ending = "import pickle; pickle.dumps(exit); exit(main(3))"
    run_script("from sys import exit" + START + ending, status=3, env=WITH_SINK)
    assert outcome("out.jsonl") == ("failed", "SystemExit: exit status 3 (at step 7)")


@pytest.mark.parametrize("status", [0, 4])
@pytest.mark.parametrize("leave", ["raise SystemExit(status)", "sys.exit(status)"])
def test_an_exit_in_another_module_decides_too(leave, status):
    Path("trainer.py").write_text(START + f"def run(status):\n    main()\n    {leave}")
    run_script(f"import trainer; trainer.run({status})", status=status, env=WITH_SINK)
    failed = "failed", "SystemExit: exit status 4 (at step 7)"
    assert outcome() == outcome("out.jsonl") == (failed if status else ("finished", None))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs on_exit")
@pytest.mark.parametrize("status", [0, 4])
def test_a_status_that_python_hides_reaches_the_journal_and_is_not_sent_as_finished(status):
    Path("trainer.py").write_text(START)
    script = f"import sys; sys.exit(__import__('trainer').main({status}))"
    warned = run_script(script, status=status, env=WITH_SINK).stderr
    true = ("failed", "SystemExit: exit status 4 (at step 7)") if status else ("finished", None)
    assert outcome() == true
    if sys.version_info >= (3, 12):
        assert (outcome("out.jsonl"), warned) == (true, "")
    else:
        assert outcome("out.jsonl")[0] == "failed" and "mlmetrics.finish()" in warned


def test_a_long_error_keeps_its_end_and_its_cause():
    with contextlib.suppress(RuntimeError), mlmetrics.init():
        raise RuntimeError("start" + " frame" * 10**5 + "\nout of memory") from OSError("disk")
    message = mlmetrics.read().runs()[0].error.message
    assert message.startswith("start frame") and len(message) == 1000
    assert message.endswith("out of memory\nCaused by OSError: disk")


def test_importing_leaves_exit_alone_unless_the_script_may_end_by_it():
    script = "import sys, mlmetrics\nprint(type(vars(sys)['ex' + 'it'.lower()]).__name__)"
    assert run_script(script).stdout == "builtin_function_or_method\n"
    disabled = run_script(script + "\nsys.exit()", env={"MLMETRICS_DISABLED": "1"})
    assert disabled.stdout == "builtin_function_or_method\n"


def test_the_wrapped_exit_pickles_and_binds_as_the_original():
    script = """
        import pickle, sys, mlmetrics
        class Program:
            leave = pickle.loads(pickle.dumps(sys.exit))
        Program().leave(5)
    """
    run_script(script, status=5)


class EarlyStop(Exception):
    pass


class Unprintable(ValueError):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("nan"), ("failed", "ValueError: nan")),
        (Unprintable(), ("failed", "Unprintable")),
        (KeyboardInterrupt(), ("terminated", None)),
        (EarlyStop(), ("finished", None)),
        (SystemExit(0), ("finished", None)),
    ],
)
def test_finish_in_a_finally_block_knows_of_the_exception(error, expected):
    mlmetrics.init()
    with contextlib.suppress(BaseException):
        try:
            raise error
        finally:
            mlmetrics.finish()
    assert outcome() == expected


def test_an_exception_that_is_no_part_of_a_run_does_not_fail_it():
    mlmetrics.init("job", "before")
    try:
        raise FileNotFoundError("no checkpoint")
    except OSError:
        mlmetrics.init("job", "inside")
        mlmetrics.finish()
    assert [view.state for view in mlmetrics.read().runs()] == ["finished", "finished"]


@pytest.mark.parametrize("block", ["if mlmetrics.init():", "with mlmetrics.init():"])
def test_a_sigterm_after_the_exception_does_not_hide_it(block):
    script = f"""
        import atexit, signal, mlmetrics
        from mlmetrics._core.handle import live_of
        {block}
            # torchrun ends the other ranks when one has died, and they may be failing by then.
            terminate = lambda: signal.raise_signal(signal.SIGTERM)
            live_of(mlmetrics.current_run()).on_end.append(terminate)
            atexit.register(terminate)
            raise RuntimeError("Connection closed by peer")
    """
    run_script(script, status=-signal.SIGTERM)
    (view,) = mlmetrics.read().runs()
    assert (view.state, view.error.type) == ("failed", "RuntimeError")
