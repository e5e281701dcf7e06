"""Train a small network on the digits until it converges, in the framework of your choice.

It knows nothing of any tuner. The environment says where its metrics go.
"""

import argparse

from sklearn.datasets import load_digits

import mlmetrics
from mlmetrics.stop import Budget, Diverged, Plateau

EPOCHS = 100_000  # The stop rules end training long before.

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype("float32")
TRAIN, VAL = (images[:1437], labels[:1437]), (images[1437:], labels[1437:])


def batches(data, size):
    x, y = data
    return [(x[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


def train_keras(learning_rate, batch_size):
    import keras

    from mlmetrics.adapters.keras import MetricsCallback

    keras.utils.set_random_seed(0)
    layers = [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss)
    model.fit(*TRAIN, batch_size, EPOCHS, 0, [MetricsCallback()], validation_data=VAL)


def train_pytorch(learning_rate, batch_size):
    import torch

    from mlmetrics.adapters.torch import Loop

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    loop = Loop(optimizer)

    def measure(x, y):
        loss = torch.nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y))
        loop.log(loss=loss)
        return loss

    for _ in loop.epochs(EPOCHS):
        for batch in loop.train(batches(TRAIN, batch_size)):
            optimizer.zero_grad()
            measure(*batch).backward()
            optimizer.step()
        with torch.no_grad():
            for batch in loop.val([VAL]):
                measure(*batch)


def train_tensorflow(learning_rate, batch_size):
    import tensorflow as tf

    from mlmetrics.adapters.tensorflow import MetricsHook

    v1 = tf.compat.v1
    v1.disable_eager_execution()
    v1.set_random_seed(0)
    x, y = v1.placeholder(tf.float32, (None, 64)), v1.placeholder(tf.int64, (None,))
    hidden = tf.nn.relu(x @ v1.get_variable("w1", (64, 64)) + tf.Variable(tf.zeros(64)))
    logits = hidden @ v1.get_variable("w2", (64, 10)) + tf.Variable(tf.zeros(10))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
    step = v1.train.get_or_create_global_step()
    train_op = v1.train.AdamOptimizer(learning_rate).minimize(loss, step)
    epoch = batches(TRAIN, batch_size)
    hook = MetricsHook(
        {"loss": loss}, train_op=train_op, batch_size=tf.shape(x)[0], steps_per_epoch=len(epoch)
    )
    with v1.train.MonitoredTrainingSession(hooks=[hook]) as session:
        while not session.should_stop():
            for batch in epoch:
                if not session.should_stop():
                    session.run(train_op, {x: batch[0], y: batch[1]})
            if not session.should_stop():
                with hook.val():
                    session.run(loss, {x: VAL[0], y: VAL[1]})


if __name__ == "__main__":
    trainers = {"keras": train_keras, "pytorch": train_pytorch, "tensorflow": train_tensorflow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=trainers, required=True)
    parser.add_argument("--learning_rate", type=float, default=0.01)
    parser.add_argument("--batch_size", type=int, default=64)
    args = parser.parse_args()
    rules = [Plateau("val/loss", "min", 3), Diverged("train/batch_loss"), Budget(seconds=120)]
    with mlmetrics.init(params=vars(args), stop=rules):
        trainers[args.framework](args.learning_rate, args.batch_size)
