"""The machinery behind the stop rules of `mlmetrics.stop`."""
