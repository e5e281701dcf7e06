"""Objects that the releases pickled, as users' checkpoints hold them, and what is pickled now."""

import copy
import pickle
import pickletools
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics import sinks
from mlmetrics.testing import capture
from tests.support import ROOT, need, pairs, run_script

PICKLE = ROOT / "tests/fixtures/pickles-0.1.0/core.pickle"
SECOND = ROOT / "tests/fixtures/pickles-0.2.0"


def load(name):
    """After a further round trip, whose pickle must name no private module."""
    content = pickle.dumps(pickle.loads((SECOND / f"{name}.pickle").read_bytes()))
    texts = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str)}
    assert not {text for text in texts if text.startswith("mlmetrics.") and "._" in text}
    return pickle.loads(content)


def test_a_history_a_point_and_a_summary_load():
    old = pickle.loads(PICKLE.read_bytes())
    assert pairs(old["history"].by_step()) == [(1, 0.5), (2, 0.25)]
    assert isinstance(old["point"], mlmetrics.Point) and old["point"] == old["history"][0]
    assert isinstance(old["summary"], mlmetrics.Summary)
    assert (old["summary"].min, old["summary"].min_step, old["summary"].count) == (0.25, 2, 2)


@pytest.mark.parametrize("path", [PICKLE, SECOND / "run.pickle"], ids=["0.1.0", "0.2.0"])
def test_a_run_loads_in_a_new_process_and_logs_to_its_journal(path):
    script = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file:
            run = pickle.load(file)
        run = run["run"] if isinstance(run, dict) else run
        import mlmetrics
        assert isinstance(run, mlmetrics.Run)
        assert (run.job, run.run_id, run.rank, run.world_size) == ("digits", "first", 0, 1)
        pickle.loads(pickle.dumps(run)).log("loss", 0.125, 3)
    """
    with mlmetrics.init("digits", "first", dir="runs"):
        assert run_script(script, path).stderr == ""
    assert pairs(mlmetrics.read("runs").run("first").history("loss")) == [(3, 0.125)]


def test_a_run_a_view_and_a_history_of_the_second_release_load():
    assert load("run").run_id == "first"
    view, parts = load("view"), load("history")
    assert (view.state, str(view.error)) == ("failed", "ValueError: no data (at step 3)")
    assert (view.params, view.labels, view.name) == ({"lr": 0.1}, {"team": "vision"}, "One")
    expected = [(1, 0.5), (2, 0.25), (3, 0.125)]
    assert pairs(view.history("loss")) == pairs(parts["history"]) == expected
    assert len(view.history("loss", superseded=True)) == 4
    assert (parts["point"], parts["summary"]) == (parts["history"][0], view.metrics["loss"])


def test_a_view_is_pickled_whole_as_plain_data():
    with mlmetrics.init("job", "r", fork_from=("base", 0), objective=("loss", "min")) as run:
        run.log("loss", 1, 1), run.log("note", "text", 1), mlmetrics.alert("look")
    with pytest.raises(KeyError), mlmetrics.init("job", "r", resume_step=0) as run:
        run.log("loss", 2, 1), run.log("note", "more", 1)
        raise KeyError("x")
    view = mlmetrics.read().run("r")
    content = pickle.dumps(view)
    names = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str)}
    assert {name for name in names if name.startswith("mlmetrics.")} == {"mlmetrics.readers"}
    again = pickle.loads(content)
    assert again == view and again.attempts == view.attempts and again.parent.run_id == "base"
    assert again.histories(superseded=True) == view.histories(superseded=True)
    texts = [point.value.text for point in again.media_history("note", superseded=True)]
    assert texts == ["text", "more"]


def test_rules_a_runs_state_and_a_wandb_config_of_the_second_release_load():
    with mlmetrics.init("digits", "first", stop=load("rules")) as run:
        run.load_state_dict(load("state"))
        assert not run.should_stop()
        run.log("loss", 0.05, 3)
        assert run.should_stop()
    assert mlmetrics.read().run("first").metrics["loss"].count == 3
    assert dict(load("wandb_config")) == {"lr": 0.1, "model": {"layers": 2}}


def test_sinks_of_the_second_release_keep_their_settings():
    need("opentelemetry")
    old = {**load("sinks"), **load("other_sinks")}
    http = old.pop("http")
    assert http == sinks.Http(headers={"X-Scope-OrgID": "team"})
    new = {
        "pushgateway": sinks.Pushgateway("http://127.0.0.1:9091/prefix", http=http),
        "remote-write": sinks.RemoteWrite("http://127.0.0.1:9090", http=http),
        "katib-file": sinks.KatibFile("/var/log/katib/metrics.log", metrics=["loss"]),
        "otlp": sinks.Otlp("http://127.0.0.1:4318", interval=2),
    }
    for kind, sink in old.items():
        assert vars(sink).keys() == vars(new[kind]).keys()
        for name in ("spec", "interval", "_endpoint", "_metrics"):
            assert getattr(sink, name, None) == getattr(new[kind], name, None)
    assert old["katib-file"]._json


class Tagged(sinks.Pushgateway):
    def __init__(self, url, tag):
        super().__init__(url)
        self.tag = tag


def test_a_pickled_sink_delivers_and_holds_no_credential_of_the_environment(gateway, monkeypatch):
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_TOKEN", "hunter22")
    content = pickle.dumps(sinks.Pushgateway(gateway.url))
    assert b"hunter22" not in content
    with mlmetrics.init("job", "r", sinks=[pickle.loads(content)]):
        mlmetrics.log("m", 1)
    assert mlmetrics.read(gateway.url).run("r").metrics["m"].last == 1
    assert copy.deepcopy(Tagged(gateway.url, "mine")).tag == "mine"


ADAPTERS = {
    **dict.fromkeys(["loop", "tracker"], "mlmetrics"),
    **dict.fromkeys(["lightning", "lightning_logger"], "lightning"),
    **dict.fromkeys(["logging_hook", "metrics_hook"], "tensorflow"),
    **{name: name for name in ("keras", "lightgbm", "transformers", "xgboost")},
    "sb3": "stable_baselines3",
    "torch_loop": "torch",
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_of_the_second_release_keeps_its_options_and_starts_nothing(name):
    need(ADAPTERS[name])
    adapter = copy.deepcopy(load(name))
    assert adapter.__getstate__()["attributes"]["_options"]["prefix"] == "old/"
    assert not Path(".mlmetrics").exists()


def test_a_loop_and_a_tracker_of_the_second_release_go_on_from_their_step():
    loop, tracker = load("loop"), load("tracker")
    first = loop.step
    with capture() as view:
        for loss in loop.train([1.0, 3.0]):
            loop.log(loss=loss, n=1)
    assert first > 0 and pairs(view.history("old/train/loss")) == [(first + 2, 2)]
    with capture() as view:
        tracker.start(7)
        tracker.log({"m": 1})
    assert pairs(view.history("old/m")) == [(7, 1)]
