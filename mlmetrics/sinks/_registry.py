"""The kinds of sink, and how a description (`kind`, `kind=target` or an object) becomes a sink."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from mlmetrics._util import plugins
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce, logger, without_credentials
from mlmetrics.sinks._base import BaseSink, Sink, from_target, variables_read_by
from mlmetrics.sinks._external import from_object, from_plugin

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Each built-in kind's module and class.
KINDS = {
    "pushgateway": ("_prometheus.pushgateway", "Pushgateway"),
    "remote-write": ("_prometheus.remote_write", "RemoteWrite"),
    "scrape": ("_prometheus.scrape", "Scrape"),
    "otlp": ("_otlp.sink", "Otlp"),
    "katib": ("_kubeflow.katib", "Katib"),
    "katib-file": ("_kubeflow.katib", "KatibFile"),
    "katib-push": ("_kubeflow.katib_push", "KatibPush"),
    "trainjob": ("_kubeflow.trainjob", "TrainJob"),
    "mlflow": ("_mlflow", "MLflow"),
    "graphite": ("_graphite", "Graphite"),
    "jsonl": ("_jsonl", "Jsonl"),
    "tensorboard": ("_tensorboard", "TensorBoard"),
    "notify": ("_notify", "Notify"),
    "console": ("_console", "Console"),
}

_broken_plugins = WarnOnce()


def parse_spec(text: str) -> tuple[str, str]:
    """The kind, in its usual spelling, and the target, which may be empty."""
    kind, _, target = text.partition("=")
    return kind.strip().lower().replace("_", "-"), target.strip()


def make(description: object, source: str = "") -> BaseSink:
    """One sink. An error begins with `source`, the argument or variable that described it."""
    prefix = f"{source}: " if source else ""
    if not isinstance(description, str):
        return from_object(description, prefix=prefix)
    kind, target = parse_spec(description)
    installed = {} if kind in KINDS else plugin_kinds()
    if kind not in KINDS and kind not in installed:
        # What is not a plain word may be a URL with a password in it.
        shown = repr(kind) if kind.replace("-", "").isalnum() else "that"
        raise ValueError(
            f"{prefix}{shown} is not a kind of sink; write kind or kind=target, with one of "
            + ", ".join({**KINDS, **installed})
        )
    try:
        if kind in installed:
            return from_plugin(installed[kind], kind, target or None)
        return from_target(class_of(kind), target or None)
    except (ValueError, OSError) as error:
        raise ValueError(without_credentials(f"{prefix}{kind}: {error}")) from None


def plugin_kinds() -> dict[str, EntryPoint]:
    return {parse_spec(name)[0]: p for name, p in plugins.installed("mlmetrics.sinks").items()}


def class_of(kind: str) -> type[BaseSink]:
    module, name = KINDS[kind]
    sink: type[BaseSink] = getattr(import_module(f".{module}", __package__), name)
    return sink


def variables() -> list[str]:
    """The environment variables that any built-in kind reads."""
    return list(dict.fromkeys(name for kind in KINDS for name in variables_read_by(class_of(kind))))


def in_environment() -> list[tuple[str, str]]:
    """The spec of each sink that the environment sets, and the variable that sets it."""
    listed = (env("MLMETRICS_SINKS") or "").split(",")
    found = [(text, "MLMETRICS_SINKS") for text in listed if text.strip()]
    url = env("MLMETRICS_PUSHGATEWAY")
    return [(f"pushgateway={url}", "MLMETRICS_PUSHGATEWAY"), *found] if url else found


def targets_in_environment(kind: str) -> list[str]:
    parsed = (parse_spec(text) for text, _ in in_environment())
    return [target for each, target in parsed if each == kind]


def configured(sinks: object, pushgateway: object, *, lenient: bool) -> list[BaseSink]:
    """The sinks of `init()`'s arguments and of the environment.

    A bad description raises, or if `lenient` is left out with a warning, as a broken plug-in is.
    """
    if isinstance(pushgateway, str):
        pushgateway = f"pushgateway={pushgateway}"
    # A generator of sinks has `send` and `close` too.
    is_one = isinstance(sinks, str | Sink) and not isinstance(sinks, Generator)
    if is_one or not isinstance(sinks, Iterable):
        sinks = [sinks]
    given = [(pushgateway, "pushgateway"), *((sink, "sinks") for sink in sinks)]
    made: dict[object, BaseSink] = {}
    for description, source in [*given, *in_environment()]:
        if description is None:
            continue
        try:
            sink = make(description, source)
        except (ValueError, ImportError) as error:
            message = f"{error}. The run goes on without this sink."
            if isinstance(error, plugins.BrokenPlugin):
                _broken_plugins.warn(message, message)
            elif lenient:
                logger.warning("%s", message)
            else:
                raise
        else:
            made.setdefault(sink.spec or id(description), sink)
    return list(made.values())
