"""OpenTelemetry's standard variables. One for metrics beats the one for all signals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from urllib.parse import unquote

from mlmetrics._net.endpoint import Http, checked_http, parse_headers
from mlmetrics._util.env import env

DEFAULT_URL = "http://localhost:4318"


@dataclass(frozen=True, repr=False)
class Settings:
    http: Http
    gzip: bool
    timeout: float  # In seconds.
    resource: dict[str, str]


def standard_settings() -> Settings:
    compression = _choice("COMPRESSION", "none", "gzip")
    return Settings(_http(), compression == "gzip", _timeout(), _resource())


def standard_url() -> tuple[str, bool]:
    """The URL, and whether it is the whole one and not a base."""
    if _choice("PROTOCOL", "http/protobuf", "http/json", "grpc") == "grpc":
        raise ValueError(
            f"{_name('PROTOCOL')} is grpc, and this sink speaks HTTP; give the receiver's HTTP "
            "address, as in otlp=http://collector:4318"
        )
    name = _name("ENDPOINT")
    return env(name) or DEFAULT_URL, name == "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"


def _name(ending: str) -> str:
    own = f"OTEL_EXPORTER_OTLP_METRICS_{ending}"
    return own if env(own) else f"OTEL_EXPORTER_OTLP_{ending}"


def _choice(ending: str, *choices: str) -> str:
    """The first choice is the default."""
    value = (env(_name(ending)) or choices[0]).strip().lower()
    if value not in choices:
        raise ValueError(f"{_name(ending)} must be one of {', '.join(choices)}")
    return value


def _http() -> Http:
    headers, trusted = _name("HEADERS"), _name("CERTIFICATE")
    certificate, key = _name("CLIENT_CERTIFICATE"), _name("CLIENT_KEY")
    if env(key) and not env(certificate):
        raise ValueError(f"{key} is set without {certificate}")
    given = {
        "headers": parse_headers(headers),
        "ca_bundle": env(trusted),
        "client_cert": (env(certificate), env(key)) if env(key) else env(certificate),
    }
    names = {"headers": headers, "ca_bundle": trusted, "client_cert": f"{certificate} (or {key})"}
    return checked_http(given, names)


def _timeout() -> float:
    text = (env(_name("TIMEOUT")) or "0").strip()
    if not text.isdecimal():
        raise ValueError(f"{_name('TIMEOUT')} must be a whole number of milliseconds")
    return int(text) / 1000 or math.inf


def _resource() -> dict[str, str]:
    attributes = {}
    for item in filter(str.strip, (env("OTEL_RESOURCE_ATTRIBUTES") or "").split(",")):
        key, equals, value = item.partition("=")
        if not (equals and key.strip()):
            raise ValueError("OTEL_RESOURCE_ATTRIBUTES must look like key=value,other=value")
        attributes[unquote(key.strip())] = unquote(value.strip())
    if service := env("OTEL_SERVICE_NAME"):
        attributes["service.name"] = service.strip()
    return attributes
