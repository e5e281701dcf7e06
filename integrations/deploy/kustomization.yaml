# kubectl apply -k integrations/deploy
# See docs/operations/kubernetes.md. This file is here because it may only read files below its own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mlmetrics

resources:
  - kubernetes/namespace.yaml
  - kubernetes/gateway.yaml
  - kubernetes/expiry.yaml
  - kubernetes/service-monitor.yaml
  - kubernetes/rules.yaml

configMapGenerator:
  - name: mlmetrics-dashboard
    files: [mlmetrics.json=grafana/dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"  # What the sidecar of Grafana's chart looks for.

labels:
  - pairs:
      app.kubernetes.io/part-of: mlmetrics
      # Add what your Prometheus selects ServiceMonitors and PrometheusRules by, such as:
      # release: kube-prometheus-stack

images:
  - name: mlmetrics
    newName: mlmetrics  # Where you pushed the image of ./Dockerfile.
    newTag: 0.1.0
