"""A classifier of scikit-learn's digits in Keras, on any backend. Run it, then `mlmetrics show`."""

import keras
from sklearn.datasets import load_digits

import mlmetrics
from mlmetrics.adapters.keras import MetricsCallback

mlmetrics.log_params({"framework": "keras", "learning_rate": 0.5, "batch_size": 32})

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype("float32")

# Zeros and a fixed order of batches make this the same training as in the other frameworks.
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, kernel_initializer="zeros")])
model.compile(
    optimizer=keras.optimizers.SGD(0.5),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["sparse_categorical_accuracy"],
)
model.fit(
    images[:1437],
    labels[:1437],
    validation_data=(images[1437:], labels[1437:]),
    batch_size=32,
    epochs=5,
    shuffle=False,
    verbose=2,
    callbacks=[MetricsCallback()],
)
