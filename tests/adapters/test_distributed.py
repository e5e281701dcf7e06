"""Two gloo ranks under torchrun. They start once, and make a run for each case."""

import json
import os
import subprocess
import sys

import pytest

import mlmetrics
from tests.adapters.digits import assert_matches, reference, steps
from tests.support import ROOT, need, pairs

need("torch", "keras", "sklearn")


class Outcome:
    def __init__(self, directory, errors):
        self.reader, self.errors = mlmetrics.read(directory / ".mlmetrics"), errors
        self.ranks = [json.loads((directory / f"rank{r}.json").read_text()) for r in (0, 1)]

    def of(self, case):
        """The run, and what each rank returned."""
        return self.reader.run(case), [rank[case] for rank in self.ranks]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    # They meet through files, since torch's TCP store listens on every address.
    address = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    address.append(f"--rdzv-endpoint={directory / 'agents'}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("MLMETRICS_")}
    env.update(PYTHONPATH=str(ROOT), GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    env.update(KERAS_BACKEND="torch", TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    command = [*torchrun, *address, "-m", "tests.adapters.two_ranks"]
    with subprocess.Popen(
        command, cwd=directory, env=env, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            errors = run.communicate(timeout=240)[1]
        finally:
            run.terminate()  # torchrun then ends its workers
    assert run.returncode == 0, errors
    assert "Traceback" not in errors, errors
    return Outcome(directory, errors)


def test_two_ranks_give_one_run(outcome):
    runs = sorted(view.run_id for view in outcome.reader.runs())
    assert runs == sorted([*outcome.ranks[0], "death"])
    assert {point.value for point in outcome.reader.run("break").history("own")} == {0}


def test_the_metrics_equal_those_of_one_process_on_the_whole_data(outcome, task):
    assert_matches(outcome.reader.run("digits"), reference(task))


@pytest.mark.parametrize(("case", "long"), [("first is short", 1), ("second is short", 0)])
def test_a_rank_that_runs_out_of_batches_blocks_nobody(outcome, case, long):
    view, last_steps = outcome.of(case)
    losses = [100 * long + i for i in range(1, 26)], [100 * (1 - long) + i for i in range(1, 6)]
    assert last_steps == [50, 50]
    assert pairs(view.history("train/loss")) == [(s, sum(map(sum, losses)) / 30) for s in (25, 50)]
    assert steps(view, "train/batch_loss") == [10, 20, 25, 30, 40, 50]
    assert view.history("train/batch_loss")[0].value == sum(losses[0][:10] + losses[1]) / 15
    assert pairs(view.history("val/loss")) == [(25, 7), (50, 7)]


def test_a_rank_with_no_batches_still_records_the_others(outcome):
    view, _ = outcome.of("one is empty")
    assert pairs(view.history("train/loss")) == [(5, 103), (10, 103)]


def test_a_break_on_every_rank_gives_a_reduced_last_record(outcome):
    view, _ = outcome.of("break")
    assert pairs(view.history("train/batch_loss"))[:2] == [(10, 55.5), (13, 62)]
    assert pairs(view.history("train/loss")) == [(13, 57), (26, 57)]


def test_one_ranks_timer_makes_a_record_on_all(outcome):
    view, _ = outcome.of("timed")
    assert pairs(view.history("train/batch_loss"))[:3] == [(1, 51), (2, 52), (3, 53)]


@pytest.mark.parametrize(
    ("case", "step"),
    [("reduced rule", 20), ("keras", 20), ("one rank's rule", 13), ("by hand", 20)],
)
def test_all_ranks_stop_together(outcome, case, step):
    view, last_steps = outcome.of(case)
    assert last_steps == [step, step]
    assert view.state == "stopped"
    assert "is high" in view.stop_reason


def test_keras_gives_batch_values_over_both_ranks(outcome):
    records = pairs(outcome.reader.run("keras").history("train/batch_loss"))
    assert records == [(10, pytest.approx(55.5)), (20, pytest.approx(65.5))]


@pytest.mark.parametrize(("ranks", "mean"), [([0], 0), ([1], 10), ([0, 1], 5)])
def test_a_pass_takes_the_ranks_that_run_it(outcome, ranks, mean):
    view, _ = outcome.of(f"{ranks} validate")
    assert pairs(view.history("val/loss")) == [(3 * e + 3, mean + e) for e in range(4)]
    assert pairs(view.history("train/loss")) == [(3 * e + 3, 0.5) for e in range(4)]


@pytest.mark.parametrize(
    "case", [*(f"{r} validate, with a rule" for r in ([0], [1], [0, 1])), "own break"]
)
def test_a_rule_on_any_ranks_validation_ends_all_after_that_epoch(outcome, case):
    view, ranks = outcome.of(case)
    assert ([step for step, _ in ranks], view.state) == ([6, 6], "stopped")
    assert steps(view, "val/loss") == [3, 6]


def test_a_loop_on_one_rank_alone_gives_that_ranks_values(outcome):
    view, _ = outcome.of("rank 0 trains")
    assert pairs(view.history("train/loss")) == [(3 * e + 3, 0) for e in range(4)]
    assert pairs(view.history("val/loss")) == [(3 * e + 3, e) for e in range(4)]


def test_a_share_of_a_dtensor_is_refused_with_a_warning_from_rank_0_alone(outcome):
    metrics = outcome.reader.run("dtensor").metrics
    assert metrics["whole"].last == 3 and not {"share", "train/part"} & metrics.keys()
    assert outcome.errors.count("full_tensor()") == 2  # once for each name


def test_rules_without_distributed_are_refused_on_every_rank(outcome):
    assert all("distributed=False" in message for message in outcome.of("refused")[1])


def test_a_dead_rank_gives_a_warning_and_no_exception(outcome):
    view = outcome.reader.run("death")
    assert pairs(view.history("train/batch_loss")) == [(10, 0.5), (20, 0), (30, 0)]
    assert outcome.errors.count("Another rank did not answer") == 1
