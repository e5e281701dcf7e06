import itertools
import pickle

import pytest

import mlmetrics
from mlmetrics.testing import capture
from tests.adapters.digits import steps, values
from tests.support import pairs, require, run_script

torch = require("torch")
Loop = require("mlmetrics.adapters.torch").Loop


def sgd(rate=0.1, kind=torch.optim.SGD):
    return kind([torch.zeros(1, requires_grad=True)], lr=rate)


def train(loop, *optimizers, batches=2):
    for index in loop.train(range(batches)):
        for optimizer in optimizers:
            optimizer.step()
        loop.log(loss=index)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, x), lambda x: {"x": x}])
def test_tensor_tuple_and_dict_batches_of_a_real_loader(wrap):
    samples = [wrap(torch.tensor([float(i)])) for i in range(10)]
    loader = torch.utils.data.DataLoader(samples, batch_size=4)
    with capture() as view:
        loop = Loop()
        assert len(loop.train(loader)) == 3
        for batch in loop.train(loader):
            x = batch["x"] if isinstance(batch, dict) else torch.cat(list(batch))
            loop.log(loss=x.mean())
    assert pairs(view.history("train/loss")) == [(3, 4.5)]


def test_steps_of_an_endless_loader_count_updates():
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            return itertools.count()

    loader, optimizer = torch.utils.data.DataLoader(Endless(), batch_size=2), sgd()
    with capture() as view:
        loop = Loop(optimizer)
        for _ in loop.epochs(2):
            for index, batch in enumerate(loop.train(loader, steps=3)):
                loop.log(loss=batch.float().mean())
                if index % 2:
                    optimizer.step()
    assert pairs(view.history("train/loss")) == [(3, 5.5), (6, 17.5)]


def test_the_first_optimizer_is_the_clock_and_each_rate_has_a_name():
    def groups():
        optimizer = sgd(0.1)
        optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.2, "name": "head"})
        optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.3})
        return optimizer

    def rates(view):
        assert steps(view, "train/loss") == [2]
        return {n[13:]: s.last for n, s in view.metrics.items() if n.startswith("learning_rate")}

    first, second = groups(), sgd(0.4)
    with capture() as view:
        train(Loop([first, second]), second, second, first, second)
    assert rates(view) == {"": 0.1, "/head": 0.2, "/2": 0.3, "/3": 0.4}
    with capture() as view:
        train(Loop({"generator": second, "critic": first}), first, first, second)
    assert rates(view) == {"": 0.4, "/critic/0": 0.1, "/critic/head": 0.2, "/critic/2": 0.3}


def test_a_rate_that_is_a_tensor_is_read_before_the_scheduler_changes_it():
    optimizer = sgd(torch.tensor(1.0))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with capture() as view:
        train(Loop(optimizer, every_n_steps=1), optimizer, scheduler, batches=3)
    assert values(view, "learning_rate") == [1, 0.5, 0.25]


def test_an_update_that_the_scaler_skips_is_no_step():
    optimizer, scaler = sgd(), torch.amp.GradScaler("cpu")
    (weight,) = optimizer.param_groups[0]["params"]
    loop = Loop(optimizer)
    for factor in loop.train([1.0, torch.inf, 1.0]):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert loop.step == 2


def test_a_step_that_calls_its_parent_counts_once():
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()

    sgd()  # makes torch hook the parent's step too
    optimizer = sgd(kind=Clipped)
    loop = Loop(optimizer)
    train(loop, optimizer)
    assert loop.step == 2


def test_the_optimizer_still_pickles_and_is_let_go_with_the_loop():
    optimizer = sgd()
    loop = Loop(optimizer)
    train(loop, optimizer)
    pickle.loads(pickle.dumps(optimizer)).step()
    assert loop.step == 2
    del loop
    assert not optimizer._optimizer_step_post_hooks


def test_the_wrong_optimizer_is_reported(warnings_):
    train(Loop(sgd()), sgd())
    (warning,) = warnings_()
    assert "took no step" in warning
    with pytest.raises(TypeError, match="Linear"):
        Loop(torch.nn.Linear(1, 1))


class OnDevice(torch.Tensor):
    """Stands for an accelerator's tensor. One on the CPU is read at once, which takes no wait."""

    is_cpu = False


def test_no_value_is_read_between_records_and_no_graph_is_kept():
    reads = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "__float__", "__bool__", "tolist", "numpy", "cpu"):
                reads.append((loop.step, args[0].requires_grad))
            return function(*args, **(kwargs or {}))

    with capture() as view, Watch():
        loop = Loop()
        for x in loop.train([torch.ones(4, requires_grad=True).as_subclass(OnDevice)] * 25):
            loop.log(loss=x.sum(), weight=(x > 0).sum(), n=(x > 0).sum())
    assert set(reads) == {(10, False), (20, False), (25, False)}
    assert values(view, "train/loss") == [4]


@pytest.mark.parametrize("kind", [torch.Tensor, OnDevice])
def test_a_value_is_exact_and_a_later_change_misses_it(kind):
    with capture() as view:
        loop = Loop(every_n_steps=2)
        for number in loop.train(range(6)):
            loss = torch.tensor(number + 0.5, requires_grad=True).as_subclass(kind) * 1
            loop.log(loss=loss, tokens=torch.tensor(2**40 + number).as_subclass(kind))
            loss /= 4
    assert values(view, "train/batch_loss") == [1, 3, 5]
    assert values(view, "train/batch_tokens") == [2**40 + n for n in (0.5, 2.5, 4.5)]


def test_values_may_come_from_inference_mode_and_from_inside_a_gradient_transform(warnings_):
    def loss(x):
        loop.log(loss=x * 1)
        return x * x

    with capture() as view:
        loop = Loop(every_n_steps=1)
        for number in loop.train(range(9)):
            x = torch.tensor(float(number))
            with torch.inference_mode(number in (0, 2, 3, 6)):
                torch.func.grad(loss)(x) if number in (4, 5, 8) else loss(x)
    assert values(view, "train/batch_loss") == list(range(9))
    assert not warnings_()


def test_half_precision_losses_are_summed_in_full_precision():
    with capture() as view:
        loop = Loop()
        for _ in loop.val(range(5000)):
            loop.log(loss=torch.tensor([3.0], dtype=torch.bfloat16), n=32)
    assert values(view, "val/loss") == [3]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_points_from_loader_workers_join_the_run_once_each(method):
    script = """
        import sys, torch, mlmetrics
        from mlmetrics.adapters.torch import Loop

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, index):
                mlmetrics.log("sample", index, step=index)
                return float(index)

        if __name__ == "__main__":
            mlmetrics.init("job", "parent")
            loader = torch.utils.data.DataLoader(
                Data(), batch_size=4, num_workers=2, multiprocessing_context=sys.argv[1]
            )
            loop = Loop()
            for batch in loop.train(loader):
                loop.log(loss=batch.mean())
            mlmetrics.log("after", 1)
    """
    run_script(script, method)
    (view,) = mlmetrics.read().runs()
    assert (view.run_id, view.state) == ("parent", "finished")
    assert sorted(pairs(view.history("sample"))) == [(i, i) for i in range(40)]
    assert values(view, "train/loss") == [19.5]
    assert values(view, "after") == [1]


def test_an_epoch_of_steps_that_would_never_end_is_reported(warnings_):
    loop = Loop(sgd())
    for _ in itertools.islice(loop.train(range(7), steps=5), 2000):
        pass
    (warning,) = warnings_()
    assert "took no step" in warning


def test_a_compiled_update_is_counted_and_not_compiled_again_for_each_step():
    def graphs(*, watched):
        torch.compiler.reset()
        optimizer = sgd(kind=torch.optim.Adam)
        optimizer.param_groups[0]["params"][0].grad = torch.ones(1)
        compiled = []
        update = torch.compile(
            lambda: optimizer.step(), backend=lambda graph, _: compiled.append(graph) or graph
        )
        loop = Loop(optimizer if watched else None)
        with torch._dynamo.config.patch(error_on_recompile=True):
            for _ in loop.train(range(12)):
                update()
        assert loop.step == 12
        return len(compiled)

    assert graphs(watched=False) == graphs(watched=True)


class Zero:
    """Steps as DeepSpeed's ZeRO optimizers do, which are too slow to import for the tests."""

    def __init__(self, optimizer, stage):
        self.optimizer, self.stage, self.overflow = optimizer, stage, False
        self.param_groups = optimizer.param_groups
        self.parts = [(group, part) for group in self.param_groups for part in group["params"]]
        for group in self.param_groups if stage == 3 else ():
            group["params"] = []

    def step(self):
        if self.overflow:
            return
        if self.stage == 3:
            for group, part in self.parts:
                group["params"] = [part]
                self.optimizer.step()
                group["params"] = []
            return
        for group in self.param_groups:
            self.optimizer.param_groups = [group]
            self.optimizer.step()
        self.optimizer.param_groups = self.param_groups


def as_engine(zero):
    engine = torch.nn.Module()
    engine.optimizer = zero
    return engine


def as_prepared(zero):
    require("accelerate").Accelerator(cpu=True)
    zero.state_dict = dict
    return require("accelerate.utils.deepspeed").DeepSpeedOptimizerWrapper(zero)


def as_inner(zero):
    return zero.optimizer


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("given", [lambda zero: zero, as_engine, as_prepared, as_inner])
def test_an_update_that_deepspeed_makes_in_parts_is_one_step(stage, given):
    optimizer = sgd(0.1)
    parts = [torch.zeros(1) for _ in range(3)]
    optimizer.add_param_group({"params": parts, "lr": 0.001})
    zero = Zero(optimizer, stage)
    with capture() as view:
        loop = Loop(given(zero))
        calls = 1 if (stage, given) == (3, as_inner) else 2
        for index in loop.train(range(10 // calls + 1)):
            zero.overflow = index == 2
            for _ in range(calls):
                zero.step()
    assert loop.step == 10
    assert values(view, "learning_rate") == [0.1] and values(view, "learning_rate/1") == [0.001]
    del loop
    assert "step" not in vars(zero)


def test_accelerate_accumulates_and_only_its_updates_count():
    require("accelerate.state").GradientState._reset_state()  # which other tests' Trainers share
    accelerator = require("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=4)
    model = torch.nn.Linear(1, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    loop, batches = Loop(optimizer), 0
    for x in loop.steps(5, [torch.ones(2, 1)]):
        with accelerator.accumulate(model):
            accelerator.backward(model(x).sum())
            optimizer.step()
        batches += 1
    assert (loop.step, batches) == (5, 20)


def test_the_optimizers_settings_are_params_unless_the_user_gives_them_or_says_no():
    def params(**options):
        optimizer = sgd(0.1, torch.optim.AdamW)
        optimizer.add_param_group({"params": [torch.zeros(1)], "weight_decay": 0.0})
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
        with capture() as view:
            mlmetrics.log_params({"optimizer": {"eps": "mine"}})
            train(Loop({"g": optimizer, "d": sgd(0.4)}, **options), optimizer)
        return view.params

    expected = {"optimizer.name": "AdamW", "optimizer.learning_rate": 0.1, "optimizer.eps": "mine"}
    expected |= {"optimizer.weight_decay": [0.01, 0.0], "optimizer_d.learning_rate": 0.4}
    assert {key: params()[key] for key in expected} == expected
    assert params(describe=False) == {"optimizer.eps": "mine"}


def test_a_copy_made_in_mid_training_counts_the_steps_of_its_own_optimizer():
    loop = Loop(optimizer := sgd())
    for _ in loop.train(range(2)):
        optimizer.step()
        copied, its_optimizer = pickle.loads(pickle.dumps((loop, optimizer)))
    train(copied, its_optimizer, batches=3)
    assert (loop.step, copied.step) == (2, 5)


def test_a_branch_has_the_params_of_its_own_optimizer():
    state = None
    for run_id, rate, total in ("base", 0.1, 2), ("cool", 0.01, 4):
        optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), rate)
        with mlmetrics.init("lm", run_id):
            loop = Loop(optimizer)
            if state:
                loop.load_state_dict(state)
            for _ in loop.steps(total):
                optimizer.step()
            state = loop.state_dict()
    view = mlmetrics.read().run("cool")
    assert (view.parent.step, view.params["optimizer.learning_rate"]) == (2, 0.01)
