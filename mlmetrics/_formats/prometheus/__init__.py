"""How a run looks to Prometheus. See docs/prometheus.md."""
