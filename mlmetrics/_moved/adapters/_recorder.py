"""Stand-ins for a pickled `Recorder` and its parts. Only its settings and position are kept."""

from typing import Any

from mlmetrics.adapters import EpochTracker


class Part:
    # Pickles hold these as bound methods, and look them up while loading.
    _wind_up = reject = warn = None


class Recorder(Part):
    def upgrade(self, owner: dict[str, Any]) -> dict[str, Any]:
        """The state of the adapter that held this, with an EpochTracker in its place."""
        old = vars(self)
        tracker = EpochTracker(
            rates=old["_rates"], collect=old["_collect"], **vars(old["_options"])
        )
        tracker.binding.step, tracker.epoch = old["output"].step, old["epoch"]
        replaced = {
            "_recorder": ("_tracker", tracker),
            "_evaluator": ("_evaluator", tracker),
            "_output": ("_binding", tracker.binding),
        }
        return dict(replaced.get(name, (name, value)) for name, value in owner.items())
