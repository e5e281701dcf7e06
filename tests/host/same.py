"""Runs a script with and without mlmetrics, which must make no difference to it."""

import json
import textwrap

from tests.support import start_script

_OBSERVER = """
import atexit as _atexit, json as _json, random as _random, sys as _sys
_random.seed(0)
observed = {}

def chain(error):
    found = []
    while error is not None:
        found.append([type(error).__name__, str(error), error.__cause__ is not None])
        error = error.__cause__ or error.__context__
    return found

def _report():
    observed["uncaught"] = chain(getattr(_sys, "last_value", None))
    observed["random"] = _random.random()
    print("observed", _json.dumps(observed))

_atexit.register(_report)
"""


def same_with_and_without(source, **options):
    """What the script put in `observed`, with its `status` and its other `output`.

    A line that ends in "# tracked" or "# plain" is only in that version.
    """
    lines = textwrap.dedent(source).splitlines()
    scripts = {
        name: _OBSERVER + "\n".join(line for line in lines if not line.endswith(other))
        for name, other in (("plain.py", "# tracked"), ("tracked.py", "# plain"))
    }
    assert len(set(scripts.values())) == 2
    processes = [start_script(script, name=name, **options) for name, script in scripts.items()]
    plain, tracked = map(_observed, processes)
    assert tracked == plain, f"{tracked}\n{plain}"
    return plain


def _observed(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    before, found, rest = out.partition("observed ")
    assert found and "mlmetrics failed" not in err, out + err
    report, _, after = rest.partition("\n")
    return {**json.loads(report), "status": process.returncode, "output": before + after}
