"""A small training framework with callbacks, for the adapter to adapt. It knows no mlmetrics."""


class Trainer:
    """Fits y = weight * x by gradient descent. A batch is a list of (x, y)."""

    def __init__(self, learning_rate=0.01):
        self.learning_rate = learning_rate
        self.weight = 0.0
        self.updates = 0
        self.stop_training = False

    def loss(self, batch):
        return sum((self.weight * x - y) ** 2 for x, y in batch) / len(batch)

    def update(self, batch):
        """One step. Returns the loss before it."""
        loss = self.loss(batch)
        gradient = sum(2 * (self.weight * x - y) * x for x, y in batch) / len(batch)
        self.weight -= self.learning_rate * gradient
        self.updates += 1
        return loss

    def fit(self, batches, val_batches, *, epochs, callback):
        self.stop_training = False
        callback.on_fit_begin(self)
        try:
            for _ in range(epochs):
                if not self.stop_training:
                    self._train(batches, callback)
                    self._validate(val_batches, callback)
        except BaseException as error:
            callback.on_fit_end(self, error)
            raise
        callback.on_fit_end(self, None)

    def _train(self, batches, callback):
        callback.on_epoch_begin(self)
        for batch in batches:
            if self.stop_training:
                return callback.on_epoch_end(self, interrupted=True)
            callback.on_batch_end(self, {"loss": self.update(batch)}, len(batch))
        callback.on_epoch_end(self, interrupted=False)

    def _validate(self, batches, callback):
        callback.on_val_begin(self)
        for batch in batches:
            callback.on_val_batch_end(self, {"loss": self.loss(batch)}, len(batch))
        callback.on_val_end(self)
