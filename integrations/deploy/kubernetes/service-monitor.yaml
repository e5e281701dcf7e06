apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: pushgateway
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pushgateway}
  endpoints:
    - port: http
      interval: 1m
      scrapeTimeout: 30s
      # Keeps each run's own `job`.
      honorLabels: true
      relabelings:
        # These describe the gateway. On a run they would misroute its alerts, and start new series
        # with every new pod.
        - action: labeldrop
          regex: namespace|pod|service|container|endpoint
