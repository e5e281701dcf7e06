"""A figure in a notebook that follows the training in its cell."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mlmetrics._util.checks import finite
from mlmetrics._util.log import guard, logger
from mlmetrics.analysis._chart import chart
from mlmetrics.analysis._overview import headline
from mlmetrics.readers import Reader, RunView, read
from mlmetrics.ui._extra import require

_MOST_RUNS = 8
# Drawing shares the interpreter with training, and takes at most about a twentieth of its time.
_PAUSE_FACTOR = 20


@contextmanager
def live(
    metrics: str | Iterable[str] | None = None,
    location: str | os.PathLike[str] | None = None,
    *,
    x: str = "step",
    smooth: float = 0.0,
    log: bool = False,
    interval: float = 1.0,
) -> Iterator[None]:
    """In a notebook, show the curves of the runs that log while this block runs.

    The figure is drawn again every `interval` seconds, or less often if that takes long, and at the
    end. Outside a notebook it does nothing. `location` defaults to MLMETRICS_DIR.
    """
    require("live()", "plotly")
    if (interval := finite(interval, "interval")) <= 0:
        raise ValueError(f"interval must be more than 0 seconds, not {interval:g}")
    if not 0 <= finite(smooth, "smooth") < 1:
        raise ValueError(f"smooth must be from 0 to below 1, not {smooth:g}")
    ipython: Any = sys.modules.get("IPython")
    if not hasattr(ipython and ipython.get_ipython(), "kernel"):
        logger.warning("live() draws only in a notebook. Use mlmetrics ui or mlmetrics watch.")
        yield
        return
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    output = _Output(read(location), names, {"x": x, "smooth": smooth, "log": log})
    ended = threading.Event()

    def follow() -> None:
        pause = interval
        while not ended.wait(pause):
            began = time.thread_time()
            output.update()
            pause = max(interval, _PAUSE_FACTOR * (time.thread_time() - began))

    thread = threading.Thread(target=follow, name="mlmetrics-live", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        output.update()


class _Output:
    """One output of the cell, which each update replaces."""

    def __init__(self, reader: Reader, metrics: list[str], options: dict[str, Any]) -> None:
        from IPython.display import display
        from plotly.subplots import make_subplots

        # Plotly loads most of itself at its first figure, which would slow the first updates.
        make_subplots().add_scatter().update_layout(template="plotly_white")
        self._reader, self._metrics, self._options = reader, metrics, options
        self._since = time.time()
        self._shown: object = None
        self._handle = display({"text/plain": "Waiting for a point."}, raw=True, display_id=True)

    def update(self) -> None:
        with guard("drawing a live figure"):
            try:
                runs = self._runs()
                if runs and runs != self._shown:
                    self._handle.update(self._figure(runs), raw=True)
                    self._shown = runs
            except (LookupError, ValueError, OSError) as error:
                # A metric may be still to come, and a server may come back.
                self._handle.update({"text/plain": f"Nothing to draw: {error}"}, raw=True)
                self._shown = None

    def _runs(self) -> list[RunView]:
        # Not `runs()`, which warns that there are none yet.
        runs = sorted(self._reader.find_runs(None, None), key=lambda run: run.start_time)
        active = [r for r in runs if any(s.timestamp >= self._since for s in r.metrics.values())]
        return active[-_MOST_RUNS:]

    def _figure(self, runs: list[RunView]) -> dict[str, Any]:
        from mlmetrics.ui._figures import of_chart

        logged = [name for name in self._metrics if any(name in run.metrics for run in runs)]
        drawn = chart(runs, logged or self._metrics or headline(runs, 4), **self._options)
        return {"text/plain": "A live figure", **of_chart(drawn)._repr_mimebundle_()}
