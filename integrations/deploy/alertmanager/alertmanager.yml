# Sends each alert on a training run to the team in its `team` label, which a run gets from
# MLMETRICS_LABELS=team=vision. Put in your own teams and receivers.
#
#   alertmanager --config.file=alertmanager.yml --web.listen-address=127.0.0.1:9093 \
#     --cluster.listen-address=

route:
  # For runs with no team, or one that has no route.
  receiver: platform
  # A sweep whose trials all fail is one message.
  group_by: [alertname, team, namespace, job]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: ['team="vision"']
      receiver: vision
    - matchers: ['team="speech"']
      receiver: speech

# Most of these alerts end by age, not because the run recovered, so their end is not announced.
receivers:
  - name: platform
    webhook_configs:
      - {url: "http://127.0.0.1:5001/platform", send_resolved: false}
  - name: vision
    webhook_configs:
      - {url: "http://127.0.0.1:5001/vision", send_resolved: false}
  - name: speech
    webhook_configs:
      - {url: "http://127.0.0.1:5001/speech", send_resolved: false}
