"""Sends runs to sinks, during training and for `mlmetrics export`."""
