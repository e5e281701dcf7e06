"""Counts work, which unlike time is the same on a busy machine."""

import sys


def lines_run(action):
    """How many lines of Python `action` runs on this thread."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


def growth(prepare, size):
    """The work for four times the size, over that for `size`. `prepare` gives the action."""
    prepare(1)()  # Imports are not to be counted.
    small = lines_run(prepare(size))
    return lines_run(prepare(4 * size)) / small
