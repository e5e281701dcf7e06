"""OpenTelemetry's standard variables. One for metrics beats the one for all signals.

They are shared with other programs, so as the specification asks, a value that cannot be used gets
a warning and is ignored.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

from mlmetrics._net.endpoint import Http, checked_http, endpoint, merged, parse_headers
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce

DEFAULT_URL = "http://localhost:4318"
# The attributes from which Prometheus makes the labels `job` and `instance`.
IDENTIFYING = ("service.name", "service.namespace", "service.instance.id")

_Value = TypeVar("_Value")
_once = WarnOnce()


@dataclass(frozen=True, repr=False)
class Settings:
    http: Http
    gzip: bool
    timeout: float  # In seconds.
    resource: dict[str, str]

    @property
    def names_the_service(self) -> bool:
        """Whether a store's `job` label is then something other than the run's job."""
        return "service.name" in self.resource or "service.namespace" in self.resource


def standard_settings() -> Settings:
    http = Http()
    for ending, parse in (("HEADERS", _headers), ("CERTIFICATE", _trusted)):
        http = merged(http, _setting(ending, parse, Http()))
    http = merged(http, _setting("CLIENT_CERTIFICATE", _client_certificate, Http()))
    if not http.client_cert:
        _setting("CLIENT_KEY", _lone_key, None)
    compression = _setting("COMPRESSION", partial(_choice, ("none", "gzip")), "none")
    return Settings(
        http, compression == "gzip", _setting("TIMEOUT", _timeout, math.inf), _resource()
    )


def standard_url() -> tuple[str, bool]:
    """The URL, and whether it is the whole one and not a base."""
    _setting("PROTOCOL", _protocol, None)
    return _setting("ENDPOINT", _url, (DEFAULT_URL, False))


def _setting(ending: str, parse: Callable[[str], _Value], default: _Value) -> _Value:
    """`parse` takes a variable's name, and raises a ValueError that names it."""
    for name in filter(env, _names(ending)):
        try:
            return parse(name)
        except ValueError as error:
            _once.warn((name, env(name)), f"{error}. The otlp sink ignores {name}.")
    return default


def _names(ending: str) -> tuple[str, str]:
    return f"OTEL_EXPORTER_OTLP_METRICS_{ending}", f"OTEL_EXPORTER_OTLP_{ending}"


def _text(name: str) -> str:
    return (env(name) or "").strip()


def _choice(choices: tuple[str, ...], name: str) -> str:
    if (value := _text(name).lower()) not in choices:
        raise ValueError(f"{name} is none of {', '.join(choices)}")
    return value


def _protocol(name: str) -> None:
    if _choice(("http/protobuf", "http/json", "grpc"), name) == "grpc":
        raise ValueError(
            f"{name} is grpc, and this sink speaks HTTP; if the endpoint does not, give the "
            "receiver's HTTP address, as in otlp=http://collector:4318"
        )


def _url(name: str) -> tuple[str, bool]:
    try:
        endpoint(_text(name), None, None)
    except ValueError as error:
        raise ValueError(f"In {name}, {error}") from None
    return _text(name), name == _names("ENDPOINT")[0]


def _headers(name: str) -> Http:
    return checked_http({"headers": parse_headers(name)}, {"headers": name})


def _trusted(name: str) -> Http:
    return checked_http({"ca_bundle": env(name)}, {"ca_bundle": name})


def _client_certificate(name: str) -> Http:
    key = next(filter(env, _names("CLIENT_KEY")), None)
    files = (env(name), env(key)) if key else env(name)
    return checked_http(
        {"client_cert": files}, {"client_cert": f"{name} or {key}" if key else name}
    )


def _lone_key(name: str) -> None:
    raise ValueError(f"{name} is set without a client certificate")


def _timeout(name: str) -> float:
    """The specification has milliseconds, but OpenTelemetry's Python SDK reads seconds."""
    with suppress(ValueError):
        if (number := float(_text(name))) >= 0:
            return number / 1000 if number >= 1000 else number or math.inf
    raise ValueError(f"{name} is not a number of milliseconds")


def _resource() -> dict[str, str]:
    attributes, name = {}, "OTEL_RESOURCE_ATTRIBUTES"
    for item in filter(str.strip, _text(name).split(",")):
        key, equals, value = item.partition("=")
        if equals and key.strip():
            attributes[unquote(key.strip())] = unquote(value.strip())
        else:
            problem = f"{name} has an item that is not key=value; write a comma in a value as %2C"
            _once.warn((name, env(name)), f"{problem}. The otlp sink ignores that item.")
    if service := _text("OTEL_SERVICE_NAME"):
        attributes["service.name"] = service
    return attributes
