"""A run's local record, which is also the queue that sinks follow. See docs/journal.md."""
