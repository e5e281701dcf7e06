"""A training behaves as it does without its adapter: the same weights, errors and objects freed."""

import textwrap

import pytest

from tests.host.same import same_with_and_without
from tests.support import need

# A script defines `train(models, trouble)`. That adds a weak reference to its model to `models`,
# calls `trouble()` in each step, and returns the weights.
SWEEP = """
import gc, weakref, numpy
numpy.random.seed(0)
x = numpy.random.rand(32, 4).astype("float32")
y = x.sum(1)

def troubled(error):
    calls = []
    def trouble():
        calls.append(None)
        if error and len(calls) == 3:
            raise error from KeyError("cause")
    return trouble

def tidy():
    pass
{script}
gc.freeze()  # Keeps the collections short.
for error in (None, MemoryError, KeyboardInterrupt, None):
    models = []
    try:
        result = train(models, troubled(error))
    except BaseException as raised:
        result = chain(raised)
    tidy(), gc.collect(), gc.collect()
    observed.setdefault("trials", []).append([result, models[0]() is None])
observed["numpy"] = numpy.random.random()
"""

SCRIPTS = {
    "torch": """
        import itertools, torch
        from mlmetrics.adapters.torch import Loop  # tracked
        torch.manual_seed(0)
        torch.optim.SGD([torch.zeros(1)], 0.1)  # The first one's lazy import keeps its callers.
        def train(models, trouble):
            models.append(weakref.ref(model := torch.nn.Linear(4, 1)))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            loader = torch.utils.data.DataLoader(x, 8, shuffle=True)
            loop = Loop(optimizer)  # tracked
            for epoch in range(3):  # plain
            for epoch in loop.epochs(3):  # tracked
                for batch in loader:  # plain
                for batch in loop.train(loader):  # tracked
                    (loss := model(batch).square().mean()).backward()
                    optimizer.step(), optimizer.zero_grad(), trouble()
                    loop.log(loss=loss)  # tracked
                for batch in loader:  # plain
                for batch in loop.val(loader):  # tracked
                    break
                if epoch == 1:
                    break
            return model.weight.tolist(), torch.rand(1).item()
    """,
    "keras": """
        import os, threading
        os.environ["KERAS_BACKEND"] = "jax"
        import keras
        from mlmetrics.adapters.keras import MetricsCallback  # tracked
        keras.utils.set_random_seed(0)
        def tidy():
            keras.backend.clear_session()
            # An exception leaves Keras's own pool running, and its last task holds the model.
            for thread in threading.enumerate():
                for _ in range(100):
                    if thread.name.startswith("ThreadPoolExecutor") and thread.is_alive():
                        gc.collect(), thread.join(0.05)
        def train(models, trouble):
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
            models.append(weakref.ref(model))
            model.compile("sgd", "mse")
            hook = lambda batch, logs: trouble()
            callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=hook)]
            callbacks.insert(0, MetricsCallback())  # tracked
            history = model.fit(x, y, 8, 2, 0, callbacks).history
            return model.get_weights()[0].tolist(), history
    """,
    "xgboost": """
        import xgboost
        from mlmetrics.adapters.xgboost import MetricsCallback  # tracked
        def train(models, trouble):
            class Trouble(xgboost.callback.TrainingCallback):
                def after_iteration(self, model, epoch, log):
                    models.append(weakref.ref(model))
                    trouble()
            data, callbacks = xgboost.DMatrix(x, y), [Trouble()]
            callbacks.append(MetricsCallback())  # tracked
            options = {"evals": [(data, "train")], "callbacks": callbacks}
            return xgboost.train({"subsample": 0.5}, data, 5, **options).get_dump()
    """,
    "lightgbm": """
        import lightgbm
        from mlmetrics.adapters.lightgbm import MetricsCallback  # tracked
        def train(models, trouble):
            callbacks = [lambda env: (models.append(weakref.ref(env.model)), trouble())]
            callbacks.append(MetricsCallback())  # tracked
            params = {"min_data": 2, "verbose": -1}
            model = lightgbm.train(params, lightgbm.Dataset(x, y), 5, callbacks=callbacks)
            return model.predict(x).tolist()
    """,
}


@pytest.mark.parametrize("framework", SCRIPTS)
def test_a_sweep_with_failures_gives_the_same_weights_and_frees_its_models(framework):
    need(framework, *(["jax"] if framework == "keras" else []))
    seen = same_with_and_without(SWEEP.format(script=textwrap.dedent(SCRIPTS[framework])))
    results, freed = zip(*seen["trials"], strict=True)
    assert [result[0][0] for result in results[1:3]] == ["MemoryError", "KeyboardInterrupt"]
    assert all(freed) and seen["status"] == 0
