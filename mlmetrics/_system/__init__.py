"""The machinery behind `init(system=True)` and `mlmetrics.system`."""
