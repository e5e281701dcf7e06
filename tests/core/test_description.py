import pickle
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._model import RunError, is_other_rank


def view_of(run_id="r"):
    return mlmetrics.read().run(run_id)


def described(view):
    return view.name, view.note, view.objective, view.total_steps


def test_a_run_that_says_nothing_has_only_its_rank():
    mlmetrics.init("j", "r").finish()
    assert (*described(view_of()), view_of().error, view_of().rank) == (*[None] * 5, 0)


def test_the_description_is_read_live_from_the_checkpoint_and_from_the_journal_alone():
    expected = "wide net", None, ("val/loss", "min"), 1000
    with mlmetrics.init("j", "r", name="wide net", objective=["val/loss", "MIN"], total_steps=1e3):
        assert described(view_of()) == expected
    assert described(view_of()) == expected
    Path(".mlmetrics/j/r/run.json").unlink()
    assert described(view_of()) == expected
    assert view_of().objective.metric == "val/loss"


def test_variables_describe_a_run_and_arguments_win(monkeypatch):
    monkeypatch.setenv("MLMETRICS_NAME", "from outside")
    monkeypatch.setenv("MLMETRICS_OBJECTIVE", "coco/mAP@.5:.95: Max ")
    monkeypatch.setenv("MLMETRICS_LABELS", "team=vision,namespace=ml,tier=low")
    mlmetrics.init("j", "r").finish()
    assert described(view_of()) == ("from outside", None, ("coco/mAP@.5:.95", "max"), None)
    labels = {"team": "speech", "tier": ""}
    mlmetrics.init("j", "s", name="mine", objective="wer:min", labels=labels).finish()
    assert described(view_of("s")) == ("mine", None, ("wer", "min"), None)
    assert view_of("s").labels == {"team": "speech", "namespace": "ml"}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (" team = vision , namespace=ml, ", {"team": "vision", "namespace": "ml"}),
        ("team=vision\r\nnamespace=ml\n", {"team": "vision", "namespace": "ml"}),
        ("a=\"x, y=1\",b='z'", {"a": "x, y=1", "b": "z"}),
        ("owner=Ann O'Neil,query=a=b,unset=", {"owner": "Ann O'Neil", "query": "a=b"}),
    ],
)
def test_labels_are_read_as_operators_type_them(monkeypatch, text, labels):
    monkeypatch.setenv("MLMETRICS_LABELS", text)
    mlmetrics.init("j", "r").finish()
    assert view_of().labels == labels


@pytest.mark.parametrize(
    ("variable", "text", "said"),
    [
        ("MLMETRICS_OBJECTIVE", "val/loss", "as in val/loss:min"),
        ("MLMETRICS_OBJECTIVE", "val/loss:least", "'min' or 'max', not 'least'"),
        ("MLMETRICS_OBJECTIVE", ":min", "the metric of"),
        ("MLMETRICS_NAME", "n" * 300, "1 to 256 characters"),
        ("MLMETRICS_LABELS", "vision", "like team=vision"),
        ("MLMETRICS_LABELS", "team=vision namespace=ml", "like team=vision"),
        ("MLMETRICS_LABELS", "team=vision;namespace=ml", "like team=vision"),
        ("MLMETRICS_LABELS", "app.kubernetes.io/name=x", "not a Prometheus label name"),
        ("MLMETRICS_LABELS", "job=x", "a label of the schema"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, warnings_, variable, text, said):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ValueError, match=variable) as raised:
        mlmetrics.init()
    assert said in str(raised.value)
    mlmetrics.log("m", 1.0)
    assert [variable in warning for warning in warnings_()] == [True]


@pytest.mark.parametrize(
    "bad",
    [
        *({"objective": o} for o in (("min", "loss"), ("loss",), {"loss": "min"}, (1, "min"))),
        *({"total_steps": total} for total in (0, 2.5, True, float("inf"), "many", 2**60)),
        *({"name": name} for name in ("", 3, "\ud800")),
    ],
    ids=ascii,
)
def test_a_bad_argument_is_named_and_starts_no_run(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        mlmetrics.init(**bad)
    assert not Path(".mlmetrics").exists()


def test_the_users_own_values_win_over_defaults_whichever_come_first():
    with mlmetrics.init("j", "r", name="mine", params={"lr": 1}) as run:
        defaults = {"lr": 2, "batch": 2, "epochs": 2}
        run.describe(name="auto", note="auto", total_steps=5, params=defaults, default=True)
        run.describe(note="mine", objective=("f1", "max"))
        run.log_params({"batch": 1})
        run.describe(objective="loss:min", total_steps=7, params={"epochs": 3}, default=True)
    assert described(view_of()) == ("mine", "mine", ("f1", "max"), 7)
    assert view_of().params == {"lr": 1, "batch": 1, "epochs": 3}
    with mlmetrics.init("j", "r") as run:
        handle = pickle.loads(pickle.dumps(run))
        handle.describe(name="auto", total_steps=9, params={"lr": 4, "epochs": 4}, default=True)
    assert described(view_of()) == ("mine", "mine", ("f1", "max"), 9)
    assert view_of().params == {"lr": 1, "batch": 1, "epochs": 4}


def test_defaults_never_raise_and_leave_room_for_the_users_params(warnings_):
    with mlmetrics.init("j", "r", strict=True) as run:
        many = {f"auto{n}": n for n in range(900)}
        run.describe(name="kept", total_steps=-1, params=many, default=True)
        run.log_params({f"own{n}": n for n in range(1000)})
        with pytest.raises(ValueError, match="total_steps"):
            run.describe(total_steps=-1)
    assert (view_of().name, view_of().total_steps, len(view_of().params)) == ("kept", None, 1500)
    assert len(warnings_()) == 2


def test_an_error_is_kept_short_and_without_secrets_until_the_next_attempt():
    run = mlmetrics.init("j", "r")
    journal = live_of(run).backend.journal
    journal.note_error(RunError("OSError", "taken back"))
    journal.note_error(None)
    assert view_of().error is None
    journal.note_error(RunError("KeyError", "bad api_key=hunter2 \ud800" + "x" * 10**6, 4))
    run.finish("failed")
    error = view_of().error
    assert (error.type, len(error.message), error.step) == ("KeyError", 1000, 4)
    assert error.message.startswith("bad api_key=[redacted] ?xx")
    mlmetrics.init("j", "r").finish()
    assert view_of().error is None


def test_the_rank_is_recorded_and_not_read_off_the_id(monkeypatch, capfd):
    with mlmetrics.Run("j", "lora.rank8", sinks=["katib"]) as run:
        run.log("loss", 0.5, 1)
    assert "loss=0.5" in capfd.readouterr().out
    monkeypatch.setenv("MLMETRICS_ALL_RANKS", "1")
    mlmetrics.init("j", "r", rank=3).finish()
    ranks = [(view.rank, is_other_rank(view)) for view in mlmetrics.read().runs()]
    assert ranks == [(0, False), (3, True)]
