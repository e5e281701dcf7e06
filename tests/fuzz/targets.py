"""What the fuzzer and the property-based tests call. Each target takes bytes, and has seeds.

A target writes its files into the working directory, and adds the checksums, so that a mutation
reaches the parser behind them. It raises if a reader fails with anything but a short refusal.
"""

import json
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import mlmetrics
from mlmetrics import analysis
from mlmetrics._formats.prometheus import query, schema
from mlmetrics._formats.tables.params import read_params
from mlmetrics._formats.tensorboard import encode
from mlmetrics._formats.tensorboard import schema as events_schema
from mlmetrics._formats.tensorboard.framing import FOOTER, HEADER, frame
from mlmetrics._journal import format, rows
from mlmetrics._model import NoHistory, Point, where
from mlmetrics._model.names import matching
from mlmetrics._model.params import flatten
from mlmetrics._util import protobuf as wire
from mlmetrics._util.redaction import without_secret_arguments, without_secrets
from mlmetrics.cli._errors import is_expected
from mlmetrics.readers import RunView
from mlmetrics.readers._gateway import GatewayReader

TARGETS = {}
SEPARATOR = b"\xfe\xfe"
THEN = 1_700_000_000.0
ROOT = Path("input")
VIEW = RunView.from_points(
    "job",
    "run",
    {name: [Point(n, 1 / n, THEN + n) for n in (1, 2, 3)] for name in ("loss", "val/accuracy")},
    params={"lr": 0.1, "sizes": [1, 2], "act": "relu", "amp": True},
    labels={"team": "a"},
)


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, [_as_bytes(seed) for seed in seeds]
        return function

    return register


def _as_bytes(seed):
    if isinstance(seed, dict | list):
        seed = json.dumps(seed)
    return seed if isinstance(seed, bytes) else seed.encode()


def write(files):
    """Replace the input with these files, which are old enough to count as finished."""
    shutil.rmtree(ROOT, ignore_errors=True)
    for name, content in files.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_bytes(content)
        os.utime(ROOT / name, (THEN, THEN))


@contextmanager
def refusals():
    """Allows only what the command line reports in one short line."""
    try:
        yield
    except Exception as error:
        if not is_expected(error) or len(str(error)) > 5000:
            raise


def read_all(**options):
    """The histories of each run. One bad file is no reason for a folder to raise."""
    found = {}
    for view in mlmetrics.read(ROOT, **options).runs():
        repr(view)
        with suppress(NoHistory):  # A table of runs has only summaries.
            found[view.run_id] = view, view.histories()
    return found


def _content(*records):
    return SEPARATOR.join(record[HEADER:-FOOTER] for record in records)


def _tensor(tag, dtype, content):
    names = events_schema
    plugin = wire.sized(names.PLUGIN_DATA, wire.sized(names.PLUGIN_NAME, b"scalars"))
    tensor = wire.integer(names.DTYPE, dtype), wire.sized(names.TENSOR_CONTENT, content)
    value = wire.sized(names.TAG, tag), wire.sized(names.TENSOR, *tensor)
    summary = wire.sized(names.VALUE, *value, wire.sized(names.METADATA, plugin))
    time = wire.double(names.WALL_TIME, THEN) + wire.integer(names.STEP, 1)
    return frame(time + wire.sized(names.SUMMARY, summary))


_SCALARS = [encode.scalar("epoch_loss", Point(n, 0.5, THEN + n)) for n in range(4)]
_EVENTS = (
    _content(*_SCALARS, encode.session(THEN + 9, 2, events_schema.START), _SCALARS[2]),
    _content(encode.scalar("evaluation_loss_vs_iterations", Point(9, 1.0, THEN)), *_SCALARS),
    _content(_tensor(b"f", 1, bytes(4)), _tensor(b"half", 19, b"\1<"), _tensor(b"i", 9, bytes(8))),
    _content(
        encode.hparams(THEN, {"lr": 0.1, "act": "relu", "amp": True}),
        encode.description(THEN, '{"name":"a","objective":"loss:min","rank":1,"error":"E: x"}'),
        encode.session(THEN, 3, events_schema.STOP, "failed"),
    ),
)


@target(*_EVENTS)
def protobuf(data):
    try:
        end = 0
        for _, start, stop in wire.fields(data, 0, len(data)):
            assert end < start <= stop <= len(data)
            end = stop
        assert end == len(data)
    except wire.Malformed:
        pass


@target(*_EVENTS)
def events(data):
    # A part that begins with a zero byte is no message, and goes in as damage between records.
    parts = [p[1:] if p.startswith(b"\0") else frame(p) for p in data.split(SEPARATOR)]
    content = encode.version(THEN) + b"".join(parts)
    write({f"validation/events.out.tfevents.{n}.host": content for n in (1, 2)})
    for view, histories in read_all(canonical=len(data) % 2 == 0).values():
        counts = {name: len(history) for name, history in histories.items()}
        assert counts == {name: summary.count for name, summary in view.metrics.items()}


def note(text):
    return b"".join(
        text[at : at + 24].ljust(24, b"\0")
        + format.tag(kind, at // 24).to_bytes(4, "little")
        + bytes(4)
        for at in range(0, len(text), 24)
        for kind in [format.NOTE if at + 24 >= len(text) else format.NOTE_AND_MORE]
    )


def record(part):
    """A note, a row or a record of 32 bytes, with a checksum that lets it past the reader."""
    if part.startswith(b"{"):
        return format.seal(note(part))
    if len(part) > 32 and part[format.KIND_AT] == format.ROW:
        body = part[:-4].ljust(-(-len(part) // 32) * 32 - 4, b"\0")
        return body + crc32(body, rows.RESIDUE).to_bytes(4, "little")
    return format.seal(part[:32].ljust(32, b"\0"))


def journal_of(data):
    version = 2 if format.ROW in data else 1
    return format.header(version) + b"".join(map(record, data.split(SEPARATOR)))


def _journal(run_id, *notes):
    about = {"job": "job", "run_id": run_id, "host": "h", "labels": {"team": "a"}}
    opening = [
        {"type": "begin", **about, "heartbeat_interval": 10.0, "time": THEN},
        {"type": "name", "number": 0, "name": "loss"},
        *(format.pack_point(THEN + n, 1 / n, n, format.tag(format.POINT)) for n in (1, 2, 3)),
    ]
    end = {"type": "end", "state": "finished", "time": THEN + 9}
    return SEPARATOR.join(map(_as_bytes, [*opening, *notes, end]))


RUN = _journal("run")
_OTHER = {"job/other/0001.journal": journal_of(_journal("other"))}


def _check_other_run():
    assert any(len(histories.get("loss", ())) == 3 for _, histories in read_all().values())


@target(
    _journal("run", {"type": "param", "key": "lr", "value": [0.1]}),
    _journal("run", {"type": "resume", "step": 2, "time": THEN}, {"type": "stop", "reason": "r"}),
    _journal(
        "run",
        {"type": "about", "name": "a", "objective": ["loss", "min"], "rank": 0},
        {"type": "error", "exception": "E", "message": "m", "step": 1},
        {"type": "annotation", "number": 1, "time": THEN, "labels": {}, "note": "n"},
    ),
    _journal(
        "run",
        *({"type": "name", "number": n, "name": f"layer{n}"} for n in (1, 2)),
        *(rows.row_packer([0, 1, 2])(THEN + n, n, [0.1, 0.2, n]) for n in (4, 5, 6)),
        rows.row_packer([2, 0])(THEN + 7, 7, [0.1, 0.2]),
    ),
)
def journal(data):
    write({"job/run/0001.journal": journal_of(data), **_OTHER})
    _check_other_run()


def checksummed(body):
    return b'{"crc":"%08x","body":%b}' % (crc32(body), body)


_POINT = [1, 1.0, THEN]


@target(
    {
        "format": 1,
        "job": "job",
        "run_id": "run",
        "host": "h",
        "state": "finished",
        "stop_reason": None,
        "heartbeat_interval": 10.0,
        "labels": {},
        "params": {"lr": 1},
        "attempts": [[1, THEN, THEN + 9, None]],
        "files": {"0001.journal": [len(journal_of(RUN)), 3, [[0, "loss"]]]},
        "metrics": {"loss": ["0001.journal", 3, _POINT, _POINT, _POINT]},
    }
)
def checkpoint(data):
    run = {"job/run/0001.journal": journal_of(RUN), "job/run/run.json": checksummed(data)}
    write({**run, **_OTHER})
    _check_other_run()


@target(
    "epoch,loss,val_loss,time\n0,0.5,0.6,2025-01-02 03:04:05\n1,0.4,nan,2025-01-02T03:05Z\n",
    'Title\n\nStep;run;lr\n1;a;0,5\n1.000;b;"1e-3"\nTotal;;5 %\n',
    "Wall time,Step,Value\n1700000000.5,1,0.5\n",
    "epoch,step,train_loss_step,lr-Adam/pg1\n0,9,0.5,\n0,9,,0.1\n",
    "run_id,job,state,start_time,param.lr,loss\na,j,finished,1700000000,0.1,0.5\n",
    '{"_step":1,"_timestamp":1700000000,"a":{"b":1}}\n{"_step":2,"a":{"b":NaN}}\n',
    '{"training_iteration":1,"config":{"lr":1},"trial_id":"t","timestamp":1700000000,"m":1}\n',
    '{"iteration":1,"total_loss":1,"eta_seconds":5,"data_time":1,"bbox/AP":2}\n',
    {"log_history": [{"step": 1, "epoch": 0.5, "eval_loss": 1}], "global_step": 1, "max_steps": 2},
    '{"job":"j","run":"r","metric":"m","step":1,"value":1,"timestamp":1700000000,"attempt":1}\n\n'
    '{"job":"j","run_id":"r","state":"failed","start_time":1,"params":{"a":1},"labels":{"b":"c"}}',
)
def table(data):
    name = "metrics.jsonl" if data.startswith((b"{", b"[")) else "metrics.csv"
    write({f"a/{name}": data, f"a/{name}.runs": data, "b/metrics.csv": b"step,loss\n1,2\n"})
    assert read_all(canonical=len(data) % 2 == 0)


@target(
    "lr: 1e-05\nbase: &a {x: [1, 2.5, null]}\nmore: {<<: *a, day: 2025-01-02}\npassword: p\n",
    "path: !!python/object/apply:pathlib.PosixPath [a, b]\nset: !!set {a}\nb: !!binary aGk=\n",
)
def params(data):
    write({"hparams.yaml": data})
    with refusals():
        flat = dict(flatten(read_params(ROOT / "hparams.yaml"), lambda key, problem: None))
        assert repr(json.loads(json.dumps(flat))) == repr(flat)


_SUMMARY = {
    "default_aggregation_strategies": ["final"],
    "metric_to_aggregation_strategies": {"val/*": "max,median"},
    "tags_to_ignore": ["system/*"],
    "time_to_accuracy": {"accuracy_tag": "val/accuracy", "accuracy_threshold": 0.5, "mode": "max"},
}
_CONDITIONS = {
    "loss_final": {"comparison": "less", "success_threshold": {"fixed_value": 1}},
    "default": {
        "comparison": "greater",
        "success_threshold": {"stddevs_from_mean": 2},
        "wait_for_n_points_of_history": 1,
    },
}
_GATE = {"metric_success_conditions": _CONDITIONS, "required_metrics": ["loss_final"]}


@target(_SUMMARY, {"metric_collection_config": _SUMMARY, "regression_test_config": _GATE})
def config(data):
    write({"config.json": data})
    with refusals():
        analysis.summarize(VIEW, ROOT / "config.json")
    with refusals():
        analysis.check([VIEW], config=ROOT / "config.json")


@target("lr<0.01", "'act' != \"a=b\"", "sizes=[1, 2]", "min.loss>=1e-3", "state=lost", "val/[a-c]*")
def filters(data):
    text = os.fsdecode(data)
    with refusals():
        where.select([VIEW], where.parse(text))
    assert set(matching(text[:1000], VIEW.metrics)) <= VIEW.metrics.keys()


@target("password='a b' --api-key x https://u:p@h/?sig=1 Bearer abc.def {\"token\": [1]}")
def redaction(data):
    text = os.fsdecode(data)
    assert "hunter2" * 4 not in without_secrets(f"{text}\n sk-{'hunter2' * 4}")
    assert len(list(without_secret_arguments(text.split()))) == len(text.split())


def answering(data):
    """In place of a client, with `data` as the body of every answer."""
    answer = SimpleNamespace(json=lambda: json.loads(data), headers={})
    return SimpleNamespace(url="http://127.0.0.1", request=lambda *args, **kwargs: answer)


def _group():
    group = {"labels": {"job": "job", "run": "run"}}
    for family, labels, value in [
        (schema.STATE, {"state": "finished"}, 1),
        (schema.START, {}, THEN),
        ("push_time_seconds", {}, THEN),
        (schema.PARAM, {"param": "lr", "value": "[0.1]"}, 1),
        (schema.INFO, {"team": "a"}, 1),
        (schema.DESCRIPTION, {"field": "objective", "value": "loss:min"}, 1),
    ]:
        group[family] = {"metrics": [{"labels": labels, "value": str(value)}]}
    return group


GROUP = _group()
_SERIES = {"metric": {"run": "a"}, "value": [1, "2"], "values": [[0.001, "1"], [0.002, "NaN"]]}


@target({"data": {"result": [_SERIES]}, "warnings": []}, {"data": [GROUP]})
def answers(data):
    api = query.Api(answering(data))
    for ask in (
        lambda: api.instant("up", timeout=1),
        lambda: api.raw("up", 0, 9, timeout=1),
        lambda: api.count("up", 0, 9, timeout=1),
        lambda: api.latest("up", 0, 9, parts=1, timeout=1),
        lambda: [repr(view) for view in GatewayReader(answering(data)).runs()],
    ):
        try:
            ask()
        except ConnectionError as error:
            assert len(str(error)) < 1000
