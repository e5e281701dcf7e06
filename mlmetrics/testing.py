"""Assert on what your code logs, with no server and no file left behind."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlmetrics._core.current import current
from mlmetrics._model import Metrics, RunInfo
from mlmetrics._model.history import History, RunningSummary, extend_history
from mlmetrics._process import context, lifecycle
from mlmetrics._process.failure import failure_of
from mlmetrics.readers._directory import DirectoryReader
from mlmetrics.readers._view import RunView, media_in_memory, view_of

__all__ = ["capture"]


@contextmanager
def capture() -> Iterator[RunView]:
    """A view of what the block logs, up to date inside the block and kept after it.

    Runs that the block starts go to no sink and are finished with it. If there are several, the
    view merges their points and params, and has the identity and state of the last.

    It applies to the whole process, so do not use it from two threads at once. A spawned child that
    calls `init()` is not captured.
    """
    with tempfile.TemporaryDirectory(prefix="mlmetrics-") as scratch, current.hidden():
        root = Path(scratch)
        outer, context.captured_to = context.captured_to, root
        reader = DirectoryReader(root)

        def latest() -> RunView:
            for run in lifecycle.open_under(root):
                run.flush(float("inf"))
            return _merged(reader.runs())

        view, failure = _LiveView(latest), None
        try:
            current.get_or_start()  # So that child processes have a run to join.
            yield view
        except BaseException as error:
            failure = error
            raise
        finally:
            context.captured_to = outer
            lifecycle.finish(lifecycle.open_under(root), None, failure_of(failure))
            final = latest()
            vars(view)["_latest"] = lambda: final


class _LiveView(RunView):
    def __init__(self, latest: Callable[[], RunView]) -> None:
        vars(self)["_latest"] = latest

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(vars(self)["_latest"](), name)

    def __repr__(self) -> str:
        return repr(vars(self)["_latest"]())


def _merged(views: list[RunView]) -> RunView:
    """The runs as one, held in memory."""
    kept, whole = (_concatenated(views, superseded) for superseded in (False, True))

    def load(names: Collection[str] | None, superseded: bool) -> Mapping[str, History]:
        return whole if superseded else kept

    last = views[-1] if views else RunInfo(job="", run_id="", state="running", start_time=0)
    run = replace(
        last,
        params={key: value for view in views for key, value in view.params.items()},
        media={name: kind for view in views for name, kind in view.media.items()},
        media_count=sum(view.media_count for view in views),
        metrics=Metrics(
            {name: RunningSummary.of(history).summary() for name, history in kept.items()}
        ),
    )
    return view_of(run, load, alive=True, media=media_in_memory(views))


def _concatenated(views: list[RunView], superseded: bool) -> dict[str, History]:
    merged: dict[str, History] = {}
    for view in views:
        for name, history in view.histories(superseded=superseded).items():
            extend_history(merged.setdefault(name, History()), history)
    return merged
