from mlmetrics._core.run import _unpickle as _unpickle
