"""How often a sink is sent to, and the heartbeat that tells readers that a run is alive."""

import math
import time

from mlmetrics._model import RunInfo, heartbeat_interval, with_liveness
from mlmetrics.sinks._base import BaseSink

# With an adaptive interval, a sink rests this many times as long as its last send took.
_REST_FACTOR = 10


class Heartbeat:
    """The timing of one sender's batches. `interval` is the one that readers were last promised."""

    def __init__(self, sink: BaseSink, default_pause: float) -> None:
        self._sink, self.shortest_pause = sink, sink.interval or default_pause
        self.interval = heartbeat_interval(self.shortest_pause)
        self.sent_at, self.send_took = -math.inf, 0.0

    def pause(self) -> float:
        """The seconds between batches. It grows in steps that keep the promised interval."""
        adapted = min(_REST_FACTOR * self.send_took, self.interval)
        return max(self.shortest_pause, adapted if self._sink.adaptive_interval else 0.0)

    def is_due(self, run: RunInfo) -> bool:
        """Whether a heartbeat must go now, because after another pause it would be late."""
        silence = time.monotonic() - self.sent_at + self.pause()
        return self._sink.needs_heartbeat and run.state == "running" and silence >= self.interval

    def stamp(self, run: RunInfo, *, live: bool) -> RunInfo:
        """`run` with the heartbeat to send. A `live` run is alive as long as this process is."""
        if live or run.state == "running":
            self.interval = heartbeat_interval(self.pause())
        if live:
            beat = time.time() if run.end_time is None else run.end_time
            return with_liveness(run, heartbeat=beat, interval=self.interval)
        if run.state == "lost":
            # Readers know a lost run by a heartbeat that has ceased, so it must have by now.
            beat = min(run.liveness.heartbeat, time.time() - 2)
            return with_liveness(run, heartbeat=beat, interval=0.0)
        if run.state == "running":
            # An exported run's heartbeat arrives no more often than it is passed on.
            return with_liveness(run, interval=max(run.liveness.interval, self.interval))
        return run
