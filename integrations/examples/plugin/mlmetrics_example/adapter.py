"""The adapter for `trainer.Trainer`. It computes nothing: it passes events on to a tracker."""

from mlmetrics.adapters import EpochTracker


class MetricsCallback:
    """Logs the standard metrics of `Trainer.fit`. It takes the options of every adapter."""

    def __init__(self, **options):
        self._rates = {}
        self._tracker = EpochTracker(rates=self._rates.copy, **options)

    def on_fit_begin(self, trainer):
        self._tracker.start(trainer.updates)

    def on_epoch_begin(self, trainer):
        self._tracker.begin_epoch()

    def on_batch_end(self, trainer, means, size):
        self._rates["learning_rate"] = trainer.learning_rate
        self._tracker.add(means, weight=size)
        self._tracker.advance(trainer.updates, samples=size)
        self._stop_if_asked(trainer)

    def on_epoch_end(self, trainer, interrupted):
        self._tracker.end_epoch(complete=not interrupted)
        self._stop_if_asked(trainer)

    def on_val_begin(self, trainer):
        self._tracker.begin_pass("val")

    def on_val_batch_end(self, trainer, means, size):
        self._tracker.add(means, weight=size)

    def on_val_end(self, trainer):
        self._tracker.end_pass()
        self._stop_if_asked(trainer)

    def on_fit_end(self, trainer, error):
        self._tracker.close(failed=error is not None)

    def _stop_if_asked(self, trainer):
        if self._tracker.should_stop():
            trainer.stop_training = True
