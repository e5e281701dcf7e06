"""Metrics from Lightning's `Trainer`, as `lightning.pytorch` or as `pytorch_lightning`."""

from mlmetrics._util.log import needs

with needs("lightning", "lightning", __name__):
    # First, or without either the error would name torch.
    from mlmetrics.adapters.lightning import _packages  # noqa: F401
    from mlmetrics.adapters.lightning._callback import MetricsCallback
    from mlmetrics.adapters.lightning._logger import MetricsLogger

__all__ = ["MetricsCallback", "MetricsLogger"]

# Pickles then name this module, which stays where it is.
MetricsCallback.__module__ = MetricsLogger.__module__ = __name__
