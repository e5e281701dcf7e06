"""The task of digits.py in each framework. A trainer in `TRAINERS` joins the parity tests.

Each takes the task and the adapter's options. Those in `RESUMABLE` also take a `checkpoint`
directory, which they save to after each epoch and resume from, and `after_step(step)`.
"""

from pathlib import Path

from tests.adapters.digits import DECAY, RATE
from tests.support import require


def torch_model(task):
    torch = require("torch")
    model = torch.nn.Linear(64, 10)
    model.load_state_dict({"weight": torch.tensor(task.weights.T), "bias": torch.zeros(10)})
    return model


def train_torch(task, *, accumulate=1, checkpoint=None, after_step=None, **options):
    torch = require("torch")
    from mlmetrics.adapters.torch import Loop

    model = torch_model(task)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, DECAY)
    parts = (model, optimizer, scheduler)
    if checkpoint and Path(checkpoint, "torch.pt").exists():
        position, *states = torch.load(Path(checkpoint, "torch.pt"))
        options.update(position)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    loop = Loop(optimizer, **options)

    def forward(x, y):
        logits, y = model(torch.tensor(x)), torch.tensor(y)
        loss = torch.nn.functional.cross_entropy(logits, y)
        loop.log(loss=loss, acc=(logits.argmax(1) == y).float().mean())
        return loss

    batches = 0
    for _ in loop.epochs(task.epochs):
        for x, y in loop.train(task.train):
            loss = forward(x, y)
            loss /= accumulate
            loss.backward()
            batches += 1
            if batches % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
                if after_step:
                    after_step(loop.step)
        for x, y in loop.val(task.val):
            forward(x, y)
        if checkpoint:
            position = {"step": loop.step, "epoch": loop.epoch}
            torch.save([position, *(p.state_dict() for p in parts)], Path(checkpoint, "torch.pt"))


def train_jax(task, *, accumulate=1, **options):
    jax = require("jax")
    from mlmetrics.adapters.loop import Loop

    def forward(params, x, y):
        logits = x @ params[0] + params[1]
        loss = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum(1).mean()
        return loss, (logits.argmax(1) == y).mean()

    gradient = jax.jit(jax.value_and_grad(forward, has_aux=True))
    params, pending = [jax.numpy.asarray(task.weights), jax.numpy.zeros(10)], []
    loop = Loop(batches_per_step=accumulate, **options)
    for _ in loop.epochs(task.epochs):
        for x, y in loop.train(task.train):
            (loss, accuracy), grads = gradient(params, x, y)
            loop.log(loss=loss, accuracy=accuracy)
            pending.append(grads)
            if len(pending) == accumulate:
                rate = RATE * DECAY ** (loop.step - 1)
                params = jax.tree.map(
                    lambda p, *g, rate=rate: p - rate * sum(g) / accumulate, params, *pending
                )
                pending = []
                loop.log(learning_rate=rate)
        for x, y in loop.val(task.val):
            (loss, accuracy), _ = gradient(params, x, y)
            loop.log(loss=loss, accuracy=accuracy)


def keras_model(task, *, accumulate=1, **compile_options):
    keras = require("keras")
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10)])
    model.set_weights([task.weights, task.weights[0] * 0])
    # Keras gives a schedule the number of batches, not of updates.
    rate = keras.optimizers.schedules.ExponentialDecay(RATE, accumulate, DECAY, staircase=True)
    extra = {"gradient_accumulation_steps": accumulate} if accumulate > 1 else {}
    model.compile(
        optimizer=keras.optimizers.SGD(rate, **extra),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[keras.metrics.SparseCategoricalAccuracy()],
        **compile_options,
    )
    return model


def keras_fit(model, task, callbacks, **options):
    return model.fit(
        task.x,
        task.y,
        **{"epochs": task.epochs, "validation_data": (task.val_x, task.val_y), **options},
        batch_size=task.batch_size,
        shuffle=False,
        verbose=0,
        callbacks=callbacks,
    )


def train_keras(task, *, accumulate=1, checkpoint=None, after_step=None, **options):
    keras = require("keras")
    from mlmetrics.adapters.keras import MetricsCallback

    model, callbacks = keras_model(task, accumulate=accumulate), [MetricsCallback(**options)]
    if checkpoint:
        callbacks.append(keras.callbacks.BackupAndRestore(str(Path(checkpoint, "keras"))))
    if after_step:
        callbacks.append(
            keras.callbacks.LambdaCallback(
                on_batch_end=lambda batch, logs: after_step(model.optimizer.iterations.numpy())
            )
        )
    keras_fit(model, task, callbacks)


def tf_model(task, x, y):
    """The metrics, the learning rate and the train op, in the default graph."""
    tf = require("tensorflow")
    v1 = tf.compat.v1
    step = v1.train.get_or_create_global_step()
    weights = v1.get_variable("weights", initializer=task.weights)
    logits = x @ weights + v1.get_variable("bias", initializer=tf.zeros(10))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), y), tf.float32))
    rate = v1.train.exponential_decay(RATE, step, 1, DECAY)
    train_op = v1.train.GradientDescentOptimizer(rate).minimize(loss, step)
    return {"loss": loss, "accuracy": accuracy}, rate, train_op


def train_tensorflow(task, *, checkpoint=None, after_step=None, **options):
    tf = require("tensorflow")
    from mlmetrics.adapters.tensorflow import MetricsHook

    v1, length = tf.compat.v1, len(task.train)
    with tf.Graph().as_default():
        x, y = v1.placeholder(tf.float32, (None, 64)), v1.placeholder(tf.int64, (None,))
        metrics, rate, train_op = tf_model(task, x, y)
        hook = MetricsHook(
            metrics,
            train_op=train_op,
            batch_size=tf.shape(x)[0],
            steps_per_epoch=length,
            learning_rate=rate,
            **options,
        )
        with v1.train.MonitoredTrainingSession(
            hooks=[hook],
            checkpoint_dir=checkpoint and str(Path(checkpoint, "tensorflow")),
            save_checkpoint_steps=length,
            save_summaries_steps=None,
            log_step_count_steps=None,
        ) as session:
            step = session.run(v1.train.get_global_step())
            while step < task.epochs * length and not session.should_stop():
                for batch in task.train:
                    session.run(train_op, dict(zip((x, y), batch, strict=True)))
                    step += 1
                    if after_step:
                        after_step(step)
                    if session.should_stop():
                        break
                with hook.val():
                    for batch in task.val:
                        session.run(metrics["loss"], dict(zip((x, y), batch, strict=True)))


def train_lightning(task, **options):
    require("lightning")
    from mlmetrics.adapters.lightning import MetricsCallback
    from tests.adapters.lightning_digits import fit

    fit(task, callbacks=[MetricsCallback(**options)])


RESUMABLE = {"keras": train_keras, "torch": train_torch, "tensorflow": train_tensorflow}
TRAINERS = {**RESUMABLE, "jax": train_jax, "lightning": train_lightning}
