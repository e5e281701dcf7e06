"""Sinks from their descriptions: `kind`, `kind=target`, or an object."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

from mlmetrics._util.env import env
from mlmetrics._util.log import logger
from mlmetrics.sinks._base import BaseSink, Sink, UserSink

# kind: (module, class)
KINDS = {
    "pushgateway": ("_prometheus.pushgateway", "Pushgateway"),
    "remote-write": ("_prometheus.remote_write", "RemoteWrite"),
    "scrape": ("_prometheus.scrape", "Scrape"),
    "katib": ("_kubeflow.katib", "Katib"),
    "katib-file": ("_kubeflow.katib", "KatibFile"),
    "katib-push": ("_kubeflow.katib_push", "KatibPush"),
    "trainjob": ("_kubeflow.trainjob", "TrainJob"),
    "mlflow": ("_mlflow", "MLflow"),
    "graphite": ("_graphite", "Graphite"),
    "jsonl": ("_jsonl", "Jsonl"),
    "tensorboard": ("_tensorboard", "TensorBoard"),
    "console": ("_console", "Console"),
}


def make(description: object, source: str) -> BaseSink:
    """One sink. An error names `source`, the argument or variable that described it."""
    if isinstance(description, BaseSink):
        return description
    if isinstance(description, Sink) and not isinstance(description, type):
        return UserSink(description)
    if not isinstance(description, str):
        raise TypeError(
            f"{source}: a {type(description).__name__} is not a sink; give text such as "
            "'jsonl=metrics.jsonl', or an object with send(batch, timeout) and close()"
        )
    word, _, target = (part.strip() for part in description.partition("="))
    kind = word.lower().replace("_", "-")
    if kind not in KINDS:
        # What is not a plain word may be a URL with a password in it.
        shown = repr(word) if kind.replace("-", "").isalnum() else "that"
        raise ValueError(
            f"{source}: {shown} is not a kind of sink; write kind or kind=target, with one of "
            + ", ".join(KINDS)
        )
    try:
        return class_of(kind)._from_target(target or None)
    except (ValueError, OSError) as error:
        raise ValueError(f"{source}: {kind}: {error}") from None


def class_of(kind: str) -> type[BaseSink]:
    module, name = KINDS[kind]
    sink: type[BaseSink] = getattr(import_module(f".{module}", __package__), name)
    return sink


def variables() -> list[str]:
    """The environment variables that any kind of sink reads."""
    return list(dict.fromkeys(name for kind in KINDS for name in class_of(kind)._variables))


def described(sinks: object = (), pushgateway: object = None) -> list[tuple[object, str]]:
    """The description and the source of each sink in force. Code adds to the environment's."""
    found: list[tuple[object, str]] = []
    if pushgateway is not None:
        is_url = isinstance(pushgateway, str)
        found.append((f"pushgateway={pushgateway}" if is_url else pushgateway, "pushgateway"))
    several = isinstance(sinks, Iterable) and not isinstance(sinks, str | Sink)
    each = sinks if several and isinstance(sinks, Iterable) else [sinks]
    found += [(sink, "sinks") for sink in each if sink is not None]
    if url := env("MLMETRICS_PUSHGATEWAY"):
        found.append((f"pushgateway={url}", "MLMETRICS_PUSHGATEWAY"))
    listed = (env("MLMETRICS_SINKS") or "").split(",")
    return found + [(text, "MLMETRICS_SINKS") for text in listed if text.strip()]


def configured(sinks: object, pushgateway: object, *, lenient: bool) -> list[BaseSink]:
    """A bad description raises, or if `lenient` warns and is left out."""
    made: dict[object, BaseSink] = {}
    for description, source in described(sinks, pushgateway):
        try:
            sink = make(description, source)
        except (ValueError, ImportError) as error:
            if not lenient:
                raise
            logger.warning("%s. The run goes on without this sink.", error)
        else:
            made.setdefault(id(description) if isinstance(sink, UserSink) else sink._spec, sink)
    return list(made.values())
