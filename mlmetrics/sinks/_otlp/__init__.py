"""The sink for OpenTelemetry's protocol, over HTTP."""
