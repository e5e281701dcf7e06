"""A run's local record, which is also the queue that sinks follow.

See docs/contributing/journal.md.
"""
