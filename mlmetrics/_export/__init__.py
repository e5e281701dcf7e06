"""Sends the runs of any source to any sinks. See docs/export.md."""
