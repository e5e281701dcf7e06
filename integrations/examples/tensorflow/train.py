"""A classifier of scikit-learn's digits in a TensorFlow session. Run it, then `mlmetrics show`."""

import tensorflow as tf
from sklearn.datasets import load_digits

import mlmetrics
from mlmetrics.adapters.tensorflow import MetricsHook

v1 = tf.compat.v1
v1.disable_eager_execution()

mlmetrics.log_params({"framework": "tensorflow", "learning_rate": 0.5, "batch_size": 32})

x, y = v1.placeholder(tf.float32, (None, 64)), v1.placeholder(tf.int64, (None,))


def feeds(images, labels):
    return [{x: images[i : i + 32] / 16, y: labels[i : i + 32]} for i in range(0, len(labels), 32)]


images, labels = load_digits(return_X_y=True)
train_feeds, val_feeds = feeds(images[:1437], labels[:1437]), feeds(images[1437:], labels[1437:])

# Zeros and a fixed order of batches make this the same training as in the other frameworks.
logits = x @ tf.Variable(tf.zeros((64, 10))) + tf.Variable(tf.zeros(10))
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), y), tf.float32))
step = v1.train.get_or_create_global_step()
train_op = v1.train.GradientDescentOptimizer(0.5).minimize(loss, global_step=step)

hook = MetricsHook(
    {"loss": loss, "accuracy": accuracy},
    train_op=train_op,
    batch_size=tf.shape(x)[0],
    steps_per_epoch=len(train_feeds),
    learning_rate=0.5,
)
with v1.train.MonitoredTrainingSession(hooks=[hook]) as session:
    for _ in range(5):
        for feed in train_feeds:
            session.run(train_op, feed)
        with hook.val():
            for feed in val_feeds:
                session.run(loss, feed)
