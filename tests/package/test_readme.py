"""The README's fragments, each in a small real training."""

import re

import pytest

import mlmetrics
from tests.support import ROOT, need, require
from tests.support.pages import blocks

README = ROOT / "README.md"
LOOP = "for _ in loop.epochs(2):\n for x, y in loop.train(batches): loop.log(loss=train_step(x, y))"
ROW = r"^\| \[(.+?)\]\S+ \| `(.+?)` \| `(.+?)`"
ROWS = {name: code for name, *code in re.findall(ROW, README.read_text(), re.M)}

np = require("numpy")
X, Y = np.eye(8, 2, dtype="float32"), np.ones((8, 1), "float32")


def test_two_frameworks_give_the_numbers_shown(capsys):
    need("keras", "torch")
    exec(*blocks(README, "py"), {})
    printed, (shown,) = capsys.readouterr().out, blocks(README, "text")
    assert printed == shown
    keras, pytorch = (line.partition(" ")[2] for line in printed.splitlines())
    assert keras == pytorch


def pytorch(use):
    torch = require("torch")
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)

    def train_step(x, y):
        weight.backward()
        optimizer.step()
        return weight

    use(optimizer=optimizer, train_step=train_step, batches=[(X, Y)])


def jax(use):
    use(train_step=require("jax").jit(lambda x, y: (x - y).mean()), batches=[(X, Y)])


def keras(use):
    keras = require("keras")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    use(model=model, x=X, y=Y)


def linear_model(base):
    torch = require("torch")

    class Model(base):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def forward(self, x):
            return {"loss": self.layer(x).square().mean()}

        def training_step(self, x):
            return self(x)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Model()


def lightning(use):
    lightning, torch = require("lightning"), require("torch")
    trainer = use(Trainer=lambda **given: lightning.Trainer(**given, max_epochs=1))
    trainer.fit(linear_model(lightning.LightningModule), torch.utils.data.DataLoader(X))


def transformers(use):
    transformers, torch = require("transformers"), require("torch")
    arguments = use(TrainingArguments=transformers.TrainingArguments)
    samples = [{"x": x} for x in X]
    transformers.Trainer(linear_model(torch.nn.Module), arguments, train_dataset=samples).train()


def accelerate(use):
    accelerator = use(Accelerator=require("accelerate").Accelerator)
    accelerator.init_trackers("digits")
    accelerator.log({"train/loss": 0.5}, step=1)
    accelerator.end_training()


def tensorflow(use):
    tf = require("tensorflow")
    train = tf.compat.v1.train
    with tf.Graph().as_default():
        loss = tf.Variable(1.0) ** 2
        update = train.GradientDescentOptimizer(0.1).minimize(loss, train.create_global_step())
        with use(MonitoredTrainingSession=train.MonitoredTrainingSession, loss=loss) as session:
            session.run(update)


def xgboost(use):
    use(XGBRegressor=require("xgboost").XGBRegressor).fit(X, Y, eval_set=[(X + 1, Y)])


def lightgbm(use):
    lightgbm = require("lightgbm")
    data, val = lightgbm.Dataset(X, Y[:, 0]), lightgbm.Dataset(X + 1, Y[:, 0])
    use(train=lightgbm.train, params={"num_iterations": 2, "verbose": -1}, data=data, val=val)


def sklearn(use):
    ridge = require("sklearn.linear_model").Ridge()
    search = require("sklearn.model_selection").GridSearchCV(ridge, {"alpha": [1, 2]}, cv=2)
    use(search=search, x=X, y=Y)


def sb3(use):
    ppo = require("stable_baselines3").PPO
    use(model=ppo("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, device="cpu"), steps=64)


TRAININGS = {
    "PyTorch": (pytorch, "train/loss"),
    "JAX, numpy": (jax, "train/loss"),
    "Keras": (keras, "train/loss"),
    "Lightning": (lightning, "train/loss"),
    "Transformers": (transformers, "train/loss"),
    "Accelerate": (accelerate, "train/loss"),
    "TensorFlow sessions": (tensorflow, "train/batch_loss"),
    "XGBoost": (xgboost, "val/rmse"),
    "LightGBM": (lightgbm, "val/mse"),
    "scikit-learn": (sklearn, "val/score"),
    "Stable-Baselines3": (sb3, "train/loss"),
}


@pytest.mark.parametrize("framework", sorted({*ROWS, *TRAININGS}))
def test_a_frameworks_line_records_its_training(framework):
    (imports, line), (train, metric) = ROWS[framework], TRAININGS[framework]

    def use(**names):
        exec(imports, names)
        return exec(f"{line}\n{LOOP}", names) if line.startswith("loop =") else eval(line, names)

    train(use)
    mlmetrics.finish()
    views = mlmetrics.read().runs()
    assert {(view.state, metric in view.metrics) for view in views} == {("finished", True)}
