"""Old modules of `mlmetrics.adapters`."""
