"""A KerasTuner search on scikit-learn's digits. Run it, then `mlmetrics runs`."""

import keras
import keras_tuner
from sklearn.datasets import load_digits

from mlmetrics.adapters.keras import MetricsCallback


def build(hp):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, activation="softmax")])
    optimizer = keras.optimizers.SGD(hp.Choice("rate", [0.001, 0.5]))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


images, labels = load_digits(return_X_y=True)
tuner = keras_tuner.GridSearch(build, objective="val_accuracy", overwrite=True)
tuner.search(
    images / 16, labels, epochs=3, validation_split=0.2, verbose=0, callbacks=[MetricsCallback()]
)
print(tuner.get_best_hyperparameters()[0].values)
