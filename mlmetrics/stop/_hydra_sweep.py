"""Finds the other jobs of Hydra's `--multirun`, where each records in a directory of its own."""

from __future__ import annotations

import glob
import sys
from pathlib import Path

from mlmetrics.readers import Reader, read


class HydraSweep:
    """The folders that are to the sweep's jobs what `location` is to the current one."""

    def __init__(self, location: str) -> None:
        self._root, self._pattern = Path(), ""
        self._readers: dict[Path, Reader] = {}
        config = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
        if not (config and config.initialized() and location and "://" not in location):
            return
        hydra = config.get()
        if getattr(getattr(hydra, "mode", None), "name", "") != "MULTIRUN":
            return
        own, path = Path(hydra.runtime.output_dir).resolve(), Path(location).expanduser().resolve()
        if (depth := len(Path(str(hydra.sweep.subdir)).parts)) and path.is_relative_to(own):
            self._root = own.parents[depth - 1]
            self._pattern = str(Path(*["*"] * depth, glob.escape(str(path.relative_to(own)))))

    def readers(self) -> list[Reader]:
        """One for each job that has begun by now. There are none outside a sweep."""
        for folder in self._root.glob(self._pattern) if self._pattern else ():
            if folder not in self._readers and folder.is_dir():
                self._readers[folder] = read(folder)
        return list(self._readers.values())
