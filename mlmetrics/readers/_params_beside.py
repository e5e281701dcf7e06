"""The hyper-parameters that lie beside a run's logs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from mlmetrics._formats.tables.params import read_params
from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._model import MAX_PARAMS
from mlmetrics._model.params import flatten
from mlmetrics.readers._files import Files, cause_of, stamp_of


class ParamsBeside:
    """Reads files of params, anew whenever one has changed."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._read: dict[Path, tuple[object, dict[str, Any]]] = {}

    def added(self, own: Mapping[str, Any], paths: Iterable[Path]) -> Mapping[str, Any]:
        """`own` with the params of the first file that has any. Its values have the truer types."""
        beside = next(filter(None, map(self._params_in, paths)), {})
        # Lightning gives TensorBoard a nested key as "a/b".
        rest = {key: value for key, value in own.items() if key.replace("/", ".") not in beside}
        return dict(islice({**rest, **beside}.items(), MAX_PARAMS))

    def _params_in(self, path: Path) -> dict[str, Any]:
        try:
            stamp = stamp_of(path.stat())
            if self._read.get(path, (None,))[0] != stamp:
                self._read[path] = stamp, {}
                self._read[path] = stamp, dict(islice(flatten(read_params(path)), MAX_PARAMS))
            return self._read[path][1]
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (Unreadable, OSError) as error:
            self._files.warn(path, path, f"{cause_of(error)}, so its params are left out")
        return {}
