"""Sinks for Prometheus: the Pushgateway, remote write and a /metrics page."""
