"""A reader of files that says why it finds no run."""

from __future__ import annotations

from abc import abstractmethod

from mlmetrics._model import NotFound
from mlmetrics._util.log import logger
from mlmetrics.readers._base import Reader, RunView


class ExplainingReader(Reader):
    _explained = False

    @abstractmethod
    def _why_empty(self) -> str | None:
        """A clause about the place, which has no run."""

    def runs(self, job: str | None = None) -> list[RunView]:
        runs = super().runs(job)
        cause = None if runs or job is not None or self._explained else self._why_empty()
        if cause and not self._explained:
            self._explained = True
            logger.warning("There are no runs at %s: %s.", self._location, cause)
        return runs

    def run(self, run_id: str, job: str | None = None) -> RunView:
        try:
            return super().run(run_id, job)
        except NotFound as error:
            if not self._find(None, None) and (cause := self._why_empty()):
                error.args = (f"{error} at {self._location}: {cause}",)
            raise

    def wait(self, run_id: str, job: str | None = None, timeout: float | None = None) -> RunView:
        try:
            return super().wait(run_id, job, timeout)
        except TimeoutError as error:
            if "has not appeared" in str(error):
                known = ", ".join(repr(view.run_id) for view in self._find(None, None)[:5])
                cause = f"there are runs such as {known}" if known else self._why_empty()
                error.args = (f"{error}: {cause}" if cause else str(error),)
            raise
