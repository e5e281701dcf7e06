"""How a run looks to Prometheus. See docs/operations/prometheus.md."""
