# Prometheus for mlmetrics. Keep the parts that you use; see docs/operations/prometheus.md.
#
#   prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090 \
#     --web.enable-remote-write-receiver

global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

# With ../alertmanager/alertmanager.yml
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

# Remote write: without this, points more than an hour old are refused. It must cover your longest
# outage, and the age of the runs that you export.
storage:
  tsdb:
    out_of_order_time_window: 7d

# honor_labels keeps each run's own `job`. Without it every run gets the job_name below.
scrape_configs:
  - job_name: mlmetrics-pushgateway
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9091"]

  # Runs with MLMETRICS_SINKS=scrape=127.0.0.1:9400
  - job_name: mlmetrics-scrape
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9400"]
