"""The README's fragments, each in a small real training. test_docs.py runs its whole script."""

import re

import pytest

import mlmetrics
from tests.support import ROOT, require
from tests.support.pages import assert_prints, blocks

README = ROOT / "README.md"
THREE_LINES, LOOP = blocks(README, "py")
ROW = r"^\| \[(.+?)\]\S+ \| `(.+?)` \| `(.+?)`"
ROWS = {name: code for name, *code in re.findall(ROW, README.read_text(), re.M)}

np = require("numpy")
X, Y = np.eye(8, 2, dtype="float32"), np.ones((8, 1), "float32")


def test_the_three_lines_give_the_table():
    require("sklearn")
    from sklearn.datasets import load_digits
    from sklearn.metrics import log_loss
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, labels = load_digits(return_X_y=True)
    x, val_x, y, val_y = train_test_split(images / 16, labels, random_state=0)
    *before, in_the_loop = THREE_LINES.splitlines()
    for lr in (0.001, 0.01, 0.2):
        names, model = {"lr": lr}, MLPClassifier(64, learning_rate_init=lr, random_state=0)
        exec("\n".join(before), names)
        for epoch in range(1, 21):
            model.partial_fit(x, y, classes=range(10))
            loss, accuracy = log_loss(val_y, model.predict_proba(val_x)), model.score(val_x, val_y)
            exec(in_the_loop, names, {"loss": loss, "accuracy": accuracy, "epoch": epoch})
    mlmetrics.finish()
    assert_prints(*blocks(README, "console"))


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


def wandb(use):
    with use() as run:
        run.log({"loss": 0.5})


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
    "A wandb script": (wandb, "loss"),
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
