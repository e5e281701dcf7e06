"""Old modules of `mlmetrics._process`."""
