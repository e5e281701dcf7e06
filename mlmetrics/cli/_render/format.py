"""How numbers, params and states look in a terminal."""

from mlmetrics._util.format import count, duration, number, param, reading
from mlmetrics.cli._render.terminal import CYAN, GREEN, RED, YELLOW

__all__ = ["EXTREMES", "STATE_STYLES", "count", "duration", "number", "param", "reading"]

EXTREMES = {"min": "lowest", "max": "highest"}
STATE_STYLES = {
    "running": CYAN,
    "finished": GREEN,
    "stopped": YELLOW,
    "pruned": YELLOW,
    "terminated": YELLOW,
    "incomplete": YELLOW,
    "stalled": RED,
    "diverged": RED,
    "failed": RED,
    "lost": RED,
}
